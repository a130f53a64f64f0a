//! Landlock as the whole wall of the files. A rule covers all beneath it, so a grant that holds something
//! closed is split into its other children.

use std::collections::{BTreeMap, HashMap};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use holdpen_model::rules::Zone;
use holdpen_model::{Context, RawPath, Result};
use landlock::{
    ABI, Access, AccessFs, AccessNet, PathBeneath, Ruleset, RulesetAttr, RulesetCreatedAttr, Scope,
};
use rustix::fs::{CWD, FileType};
use serde::{Deserialize, Serialize};

use super::backstop::{NEWEST, enforce};
use crate::probe;
use crate::survey::{Landmark, Survey};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Right {
    Read,
    Write,
    Device,
}

pub type Rules = Vec<(RawPath, Right)>;

/// What the kernel lets a command do by itself.
#[derive(Default)]
pub struct Coverage {
    /// A child of a split folder has its inode too, since its rule stays with that if it is replaced.
    rules: HashMap<PathBuf, (Right, Option<u64>)>,
    /// Each with whether even a writable grant is split for it.
    holes: BTreeMap<PathBuf, bool>,
    is_total: bool,
}

impl Coverage {
    pub fn of(survey: &Survey, has_landlock: bool) -> Self {
        let zone = |path: &Path| survey.rules.files.zone(path);
        let hole = |(path, landmark): (&PathBuf, &Landmark)| match (landmark, zone(path)) {
            (Landmark::Link(_), _) => survey.state_links.contains(path).then(|| (path.clone(), true)),
            (Landmark::Text(_), _) | (_, Zone::Denied) => Some((path.clone(), false)),
            (Landmark::Sheltered | Landmark::GrantedSocket, _) => None,
            (_, zone) => (!zone.shows_host()).then(|| (path.clone(), true)),
        };
        let mut coverage = Self {
            holes: survey.landmarks.iter().filter_map(hole).collect(),
            is_total: !has_landlock,
            ..Self::default()
        };
        coverage.rules.extend(
            crate::survey::devices::DEVICES.map(|name| (Path::new("/dev").join(name), (Right::Device, None))),
        );
        for (path, landmark) in survey.landmarks.iter().filter(|_| has_landlock) {
            match (landmark, zone(path)) {
                (
                    Landmark::Link(_) | Landmark::Generated(_) | Landmark::Text(_) | Landmark::GrantedSocket,
                    _,
                ) => {}
                (Landmark::Sheltered, Zone::Private) => {
                    _ = coverage.rules.insert(path.clone(), (Right::Write, None))
                }
                (Landmark::Device { .. }, Zone::Write) => coverage.add(path, Right::Device, None),
                (_, Zone::Write) => coverage.add(path, Right::Write, None),
                (Landmark::Private("proc"), Zone::Private)
                | (_, Zone::Runtime | Zone::Read | Zone::Protected) => coverage.add(path, Right::Read, None),
                _ => {}
            }
        }
        coverage
    }

    fn holes_from<'a>(&'a self, path: &'a Path) -> impl Iterator<Item = (&'a PathBuf, &'a bool)> {
        self.holes.range(path.to_owned()..).take_while(move |(hole, _)| hole.starts_with(path))
    }

    fn add(&mut self, path: &Path, right: Right, inode: Option<u64>) {
        if path.ancestors().any(|up| self.rules.get(up).is_some_and(|(given, _)| *given >= right)) {
            return;
        }
        let splits = |is_hard: &bool| *is_hard || right == Right::Read;
        if !self.holes_from(path).any(|(hole, is_hard)| hole != path && splits(is_hard)) {
            self.rules.insert(path.to_owned(), (right, inode));
            return;
        }
        for entry in std::fs::read_dir(path).into_iter().flatten().flatten() {
            let (child, facts) =
                (entry.path(), entry.metadata().ok().filter(|facts| facts.is_dir() || facts.is_file()));
            if let Some(facts) = facts.filter(|_| !self.holes.get(&child).is_some_and(splits)) {
                self.add(&child, right, Some(facts.ino()));
            }
        }
    }

    pub fn covers(&self, path: &Path, writes: bool) -> bool {
        let reaches = |up: &Path| {
            let is_same = |inode: u64| up.symlink_metadata().is_ok_and(|facts| facts.ino() == inode);
            self.rules
                .get(up)
                .is_some_and(|(right, inode)| (!writes || *right > Right::Read) && inode.is_none_or(is_same))
        };
        self.is_total || path.ancestors().any(reaches)
    }

    /// Whether moving the path would take along something that must stay out of reach.
    pub fn is_anchored(&self, path: &Path) -> bool {
        self.holes_from(path).any(|(_, is_hard)| *is_hard)
    }

    pub fn rules(&self) -> Option<Rules> {
        (!self.is_total)
            .then(|| self.rules.iter().map(|(path, (right, _))| (RawPath::new(path), *right)).collect())
    }
}

pub fn apply(rules: &Rules, terminal: Option<&OwnedFd>) -> Result<()> {
    probe::require_landlock()?;
    let all = AccessFs::from_all(NEWEST);
    // The watch connects and binds, so the command is given no right to.
    let ruleset = Ruleset::default()
        .handle_access(all)
        .and_then(|ruleset| ruleset.handle_access(AccessNet::from_all(ABI::V4)));
    let mut ruleset = ruleset.and_then(Ruleset::create).cannot("create a Landlock ruleset")?;
    let device = all & !(AccessFs::ResolveUnix | AccessFs::MakeChar | AccessFs::MakeBlock);
    // What has gone, or has come to lie behind a link, gets no rule.
    let opened = rules.iter().filter_map(|(path, right)| Some((super::open(CWD, path).ok()?, *right)));
    for (place, right) in opened.chain(
        terminal.and_then(|terminal| terminal.try_clone().ok()).map(|terminal| (terminal, Right::Device)),
    ) {
        let rights = match right {
            Right::Read => AccessFs::from_read(NEWEST),
            Right::Write => device & !AccessFs::IoctlDev,
            Right::Device => device,
        };
        let is_folder = rustix::fs::fstat(&place)
            .is_ok_and(|facts| FileType::from_raw_mode(facts.st_mode) == FileType::Directory);
        let rights = if is_folder { rights } else { rights & AccessFs::from_file(NEWEST) };
        ruleset = ruleset.add_rule(PathBeneath::new(place, rights)).cannot("add a Landlock rule")?;
    }
    enforce(ruleset)
}

/// For init, so that the commands of one sandbox can signal each other, and nobody else.
pub fn keep_signals_in() -> Result<()> {
    if !probe::landlock_holds_signals() {
        return Ok(());
    }
    // Any ruleset forbids moves between folders unless it allows them.
    let anywhere = PathBeneath::new(super::open(CWD, "/".as_ref()).cannot("open the root")?, AccessFs::Refer);
    let ruleset =
        Ruleset::default().handle_access(AccessFs::Refer).and_then(|ruleset| ruleset.scope(Scope::Signal));
    enforce(
        ruleset
            .and_then(Ruleset::create)
            .and_then(|ruleset| ruleset.add_rule(anywhere))
            .cannot("create a Landlock ruleset")?,
    )
}
