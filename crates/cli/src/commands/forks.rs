//! `fork` and `apply`.

use holdpen_manager::{Manager, Sandbox};
use holdpen_model::Result;

use super::sandboxes::report;
use super::snapshots::{moves, say_each};
use crate::args::ApplyArgs;
use crate::print::{Printer, counted, say, warn};

pub fn fork(manager: &Manager, id: &str, name: &str, printer: Printer) -> Result<i32> {
    let sandbox = manager.fork(&manager.find(id)?, name)?;
    for grant in
        sandbox.policy.permissions.file_system.write.iter().filter(|own| !own.starts_with(&sandbox.root_path))
    {
        warn(&format!("{grant} is not copied, and both sandboxes may write there"));
    }
    report(manager, &sandbox.id, "Created", printer)
}

pub fn apply(manager: &Manager, args: &ApplyArgs, printer: Printer) -> Result<i32> {
    let sandbox = manager.find(&args.id)?;
    let done = manager.apply(&sandbox, &args.paths)?;
    done.warnings.iter().for_each(|warning| warn(warning));
    say_each("conflict in", &done.conflicts);
    say_each("left out", &done.kept);
    printer.result(&done, || {
        let target = sandbox.policy.settings.fork.as_ref().and_then(|fork| fork.parent.as_ref()).unwrap_or(&sandbox.id);
        let (applied, conflicts) = (counted(done.applied.len(), "path"), counted(done.conflicts.len(), "conflict"));
        let summary = match done.applied.is_empty() && done.refs.is_empty() {
            true if done.conflicts.is_empty() && done.kept.is_empty() => "The fork has nothing left to apply".into(),
            true => "Nothing was applied".into(),
            false => format!("Applied {applied}, {} of them merged, with {conflicts}; `holdpen undo {target:.8}` takes that back", done.merged.len()),
        };
        moves(&done.refs).chain([summary]).collect::<Vec<_>>().join("\n")
    })?;
    Ok(i32::from(!done.conflicts.is_empty() || !done.kept.is_empty()))
}

/// For the end of a `run --fork`.
pub fn tell_changes(sandbox: &Sandbox) -> Result<()> {
    let (changes, id) = (Manager::open()?.diff_of_fork(sandbox, &[], false)?, &sandbox.id);
    let commits: usize = changes.iter().map(|one| one.commits.len()).sum();
    let paths = counted(changes.iter().filter(|one| one.git_ref.is_none()).count(), "path");
    let commits =
        if commits == 0 { String::new() } else { format!(" and made {}", counted(commits, "commit")) };
    say(&match changes.is_empty() {
        true => format!("the fork has no changes; `holdpen destroy {id:.8}` removes its copy"),
        false => format!(
            "the fork has changed {paths}{commits}; see `holdpen diff {id:.8}`, and bring that over with `holdpen apply {id:.8}`"
        ),
    });
    Ok(())
}
