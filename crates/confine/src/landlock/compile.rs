//! Compiles a resolved policy into Landlock rules.
//!
//! A rule covers all that is beneath its folder, and nothing can take a part of it back. So a grant that holds a
//! closed path is *split*: the folders on the way to that path get no rule, and their other children get one each.
//! What the policy allows and no rule covers, such as a new file in a split folder, the broker does.
//!
//! For `--allow-write /p --deny /p/.env` that is a rule to write for each folder in `/p`, and one to read all of `/p`.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use holdpen_model::rules::Zone;
use holdpen_model::{OrLog, RawPath};

use super::coverage::Coverage;
use crate::plan::{Plan, Right};
use crate::platform::DEVICES;
use crate::policy::{Node, ResolvedPolicy};

/// The compiler's only look at the host.
pub trait Folders {
    /// The plain files and folders in it. What cannot be listed gets no rule, and is left to the broker.
    fn children(&self, folder: &Path) -> Vec<Child>;
    fn inode(&self, file: &Path) -> Option<u64>;
}

pub struct Child {
    pub path: PathBuf,
    pub is_folder: bool,
}

/// Why a rule on a folder above a path would allow too much. Each closes more than the one before it.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Hole {
    /// It is writable, but must keep its name.
    Pinned,
    ReadOnly,
    Denied,
    /// No grant reaches it, as with the state folder.
    Absent,
}

struct Compiler<'a> {
    folders: &'a dyn Folders,
    holes: BTreeMap<&'a Path, Hole>,
    coverage: Coverage,
}

pub fn compile(policy: &ResolvedPolicy, folders: &dyn Folders) -> Plan {
    let holes = policy
        .nodes
        .iter()
        .filter_map(|(path, node)| Some((path.as_path(), hole(policy, path, node)?)))
        .collect();
    let mut compiler = Compiler { folders, holes, coverage: Coverage::default() };
    let pinned = compiler.holes.keys().filter(|path| !policy.glob_matches.contains(**path));
    let pins = pinned.map(|path| RawPath::new(policy.files().folded(path))).collect();
    if !policy.capabilities().has_ruleset {
        return Plan { pins, ..Plan::default() };
    }
    for name in DEVICES {
        compiler.coverage.add(&Path::new("/dev").join(name), Right::Device, None);
    }
    // The broker cannot start a program in the command's place. If the right to read were split too, no new program
    // in a split folder could start. So a denied file there stays readable to a racing thread, except under --strict.
    let splits_reading = if policy.is_strict { Hole::Denied } else { Hole::Absent };
    for (path, node) in &policy.nodes {
        match (node, policy.zone(path)) {
            (Node::Link(_) | Node::Text { .. } | Node::GrantedSocket, _) => {}
            (Node::PrivateDirectory, Zone::Private) => compiler.coverage.add(path, Right::Write, None),
            (Node::Device { .. }, Zone::Write) => compiler.give(path, Right::Device, Hole::Pinned, None),
            // The host may replace it by rename, and the rule would stay with the old one.
            (Node::File, Zone::Write) => compiler.give(path, Right::Write, Hole::Pinned, folders.inode(path)),
            (Node::File, Zone::Read) => compiler.give(path, Right::Read, Hole::Denied, folders.inode(path)),
            (_, Zone::Write) => {
                compiler.give(path, Right::Write, Hole::Pinned, None);
                compiler.give(path, Right::Read, splits_reading, None);
                // Nor can the broker bind a socket under the name that the command gave.
                compiler.give(path, Right::Bind, Hole::Absent, None);
            }
            (Node::Replaced("proc"), Zone::Private) | (_, Zone::Runtime | Zone::Read | Zone::Protected) => {
                compiler.give(path, Right::Read, Hole::Denied, None)
            }
            _ => {}
        }
    }
    Plan { rules: compiler.coverage.rules(), pins, ..Plan::default() }
}

fn hole(policy: &ResolvedPolicy, path: &Path, node: &Node) -> Option<Hole> {
    let pinned = policy.pins.contains(path).then_some(Hole::Pinned);
    match (node, policy.zone(path)) {
        (Node::PrivateDirectory | Node::GrantedSocket, _) => None,
        (Node::Link(_), _) | (_, Zone::Write) => pinned,
        (Node::Text { hides: true, .. }, _) | (_, Zone::Denied) => Some(Hole::Denied),
        (_, zone) if zone.shows_host() => Some(Hole::ReadOnly),
        _ => Some(Hole::Absent),
    }
}

impl Compiler<'_> {
    /// Gives the right to all at and beneath `path`, apart from the holes that close at least as much as `least`. With
    /// `Hole::Denied`, a read-only file is covered, and a denied or an absent one is left out.
    fn give(&mut self, path: &Path, right: Right, least: Hole, inode: Option<u64>) {
        if self.coverage.has_rule_over(path, right) {
            return;
        }
        let mut beneath = self.holes.range(path..).take_while(|(hole, _)| hole.starts_with(path));
        if !beneath.any(|(hole, kind)| *hole != path && *kind >= least) {
            return self.coverage.add(path, right, inode);
        }
        for Child { path, is_folder } in self.folders.children(path) {
            let is_closed = self.holes.get(&*path).is_some_and(|hole| *hole >= least && *hole > Hole::Pinned);
            // A file needs a rule only to be executed. The rule would keep its blocks in use after it is deleted.
            if !is_closed
                && (is_folder || right == Right::Read)
                && let Some(inode) = self.folders.inode(&path)
            {
                self.give(&path, right, least, Some(inode));
            }
        }
    }
}

pub struct HostFolders;

impl Folders for HostFolders {
    fn children(&self, folder: &Path) -> Vec<Child> {
        let entries = std::fs::read_dir(folder)
            .or_log(format_args!("list {}", folder.display()))
            .into_iter()
            .flatten()
            .flatten();
        let child = |entry: std::fs::DirEntry| {
            let kind = entry.file_type().ok().filter(|kind| kind.is_dir() || kind.is_file())?;
            Some(Child { path: entry.path(), is_folder: kind.is_dir() })
        };
        entries.filter_map(child).collect()
    }

    fn inode(&self, file: &Path) -> Option<u64> {
        file.symlink_metadata().ok().map(|metadata| metadata.ino())
    }
}
