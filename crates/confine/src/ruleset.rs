//! Puts a plan's Landlock rules in force. Behind mounts they are a second layer, which holds even for a
//! descriptor that leads out of the new root. Without mounts they are the whole wall of the files.

use std::os::fd::{AsFd, OwnedFd};

use holdpen_model::{Context, Error, OrLog, Result};
use holdpen_sys::no_links;
use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, PathBeneath, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetStatus, Scope,
};
use rustix::fs::{CWD, FileType};

use crate::plan::{self, Right};
use crate::platform::landlock_version;

/// The landlock crate leaves out the rights that this kernel does not know.
const NEWEST: ABI = ABI::V9;
/// The first version that lets a file move from one folder to another.
pub const OLDEST_VERSION: u32 = 2;

impl plan::Ruleset {
    /// In the stub, last of all: no rule would let it make the command's `terminal` afterwards.
    pub fn restrict(&self, terminal: Option<&OwnedFd>) -> Result<()> {
        if self.rules.is_empty() {
            return Ok(());
        }
        let mut ruleset = Ruleset::default().handle_access(AccessFs::from_all(NEWEST));
        if self.closes_tcp {
            ruleset = ruleset.and_then(|ruleset| ruleset.handle_access(AccessNet::from_all(ABI::V4)));
        }
        let mut ruleset = ruleset.and_then(Ruleset::create).cannot("create a Landlock ruleset")?;
        for rule in &self.rules {
            // What has gone, or has come to lie behind a link, gets no rule, and so stays closed.
            if let Some(place) =
                no_links::open(CWD, &rule.path).or_log(format_args!("open {} for Landlock", rule.path))
            {
                ruleset = add(ruleset, place, rule.right)?;
            }
        }
        if let Some(terminal) = terminal {
            ruleset = add(ruleset, terminal, Right::Device)?;
        }
        enforce(ruleset)
    }
}

fn add(ruleset: RulesetCreated, place: impl AsFd, right: Right) -> Result<RulesetCreated> {
    let all =
        AccessFs::from_all(NEWEST) & !(AccessFs::ResolveUnix | AccessFs::MakeChar | AccessFs::MakeBlock);
    let mut rights: BitFlags<AccessFs> = match right {
        Right::Read => AccessFs::from_read(NEWEST),
        Right::Write => all & !AccessFs::IoctlDev,
        Right::Device => all,
        Right::Bind => AccessFs::MakeSock.into(),
        Right::Connect => AccessFs::ResolveUnix.into(),
    };
    if !rustix::fs::fstat(&place)
        .is_ok_and(|metadata| FileType::from_raw_mode(metadata.st_mode) == FileType::Directory)
    {
        rights &= AccessFs::from_file(NEWEST);
    }
    if rights.is_empty() {
        return Ok(ruleset);
    }
    ruleset.add_rule(PathBeneath::new(place, rights)).cannot("add a Landlock rule")
}

/// For an init without a PID namespace. The commands of one sandbox can then signal each other, and nobody else.
pub fn keep_signals_in() -> Result<()> {
    // Any ruleset forbids moves between folders, unless a rule allows them.
    let anywhere =
        PathBeneath::new(no_links::open(CWD, "/".as_ref()).cannot("open the root")?, AccessFs::Refer);
    let ruleset =
        Ruleset::default().handle_access(AccessFs::Refer).and_then(|ruleset| ruleset.scope(Scope::Signal));
    enforce(
        ruleset
            .and_then(Ruleset::create)
            .and_then(|ruleset| ruleset.add_rule(anywhere))
            .cannot("create a Landlock ruleset")?,
    )
}

fn enforce(ruleset: RulesetCreated) -> Result<()> {
    let status = ruleset.restrict_self().cannot("apply Landlock")?.ruleset;
    if status == RulesetStatus::NotEnforced || landlock_version() < OLDEST_VERSION {
        return Err(Error::unavailable("cannot apply Landlock; run `holdpen doctor`"));
    }
    Ok(())
}
