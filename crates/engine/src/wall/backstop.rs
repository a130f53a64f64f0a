//! Landlock, behind the mounts. It keeps a command within the new root whatever descriptor it is
//! handed, and on new kernels refuses the host's Unix sockets, which no mount flag does.

use std::path::Path;

use holdpen_model::{Context, Error, Result};
use landlock::{
    ABI, Access, AccessFs, BitFlags, PathBeneath, PathFd, Ruleset, RulesetAttr, RulesetCreatedAttr,
    RulesetStatus,
};

use super::plan::{Plan, Source};
use crate::probe;

pub(super) const NEWEST: ABI = ABI::V9;

pub fn apply(plan: &Plan) -> Result<()> {
    probe::require_landlock()?;
    let all = AccessFs::from_all(NEWEST);
    let write = all & !AccessFs::ResolveUnix;
    let writable = plan.steps.iter().filter(|step| {
        matches!(
            step.source,
            Source::Host { writable: true } | Source::Device | Source::Stored(_) | Source::Staged(_)
        )
    });
    let writable = writable
        .map(|step| (&*step.path, if step.is_folder { write } else { write & AccessFs::from_file(NEWEST) }));
    let sockets = plan.socket_places.iter().map(|place| (&**place, BitFlags::from(AccessFs::ResolveUnix)));
    let sockets = sockets.filter(|_| probe::landlock_refuses_sockets());

    // Rights that this kernel does not know are left out. `require_landlock` has set the floor.
    let mut ruleset = Ruleset::default()
        .handle_access(all)
        .and_then(Ruleset::create)
        .cannot("create a Landlock ruleset")?;
    // A ruleset cannot grow, so it must leave room for what an approval mounts.
    let everywhere = if plan.may_widen { write } else { AccessFs::from_read(NEWEST) };
    for (path, rights) in [(Path::new("/"), everywhere)].into_iter().chain(writable).chain(sockets) {
        let place = PathFd::new(path).cannot("open a path for Landlock")?;
        ruleset = ruleset.add_rule(PathBeneath::new(place, rights)).cannot("add a Landlock rule")?;
    }
    enforce(ruleset)
}

pub(super) fn enforce(ruleset: landlock::RulesetCreated) -> Result<()> {
    match ruleset.restrict_self().cannot("apply Landlock")?.ruleset {
        RulesetStatus::NotEnforced => Err(Error::unavailable("cannot apply Landlock; run `holdpen doctor`")),
        RulesetStatus::FullyEnforced | RulesetStatus::PartiallyEnforced => Ok(()),
    }
}
