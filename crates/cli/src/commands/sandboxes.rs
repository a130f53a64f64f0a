//! The commands that make, change and remove sandboxes.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use holdpen_manager::{Change, Changed, Direction, Manager};

use holdpen_model::sandbox::{Sandbox, Status};
use holdpen_model::text::{decode, encode, printable};
use holdpen_model::{Error, Result};
use serde_json::json;

use holdpen_model::policy::Denial;

use crate::args::{ChangeArgs, CreateArgs};
use crate::attach::confirm;
use crate::print::{Printer, counted, say, warn};

pub fn create(manager: &Manager, args: CreateArgs, printer: Printer) -> Result<i32> {
    let name = args.agent_id.or(args.name).unwrap_or_default();
    let sandbox = manager.create(&name, args.policy.sources()?)?;
    warn_of_policy(manager, &sandbox)?;
    if name == "last" {
        warn(&format!("`last` also means this folder's newest sandbox, so call this one {:.8}", sandbox.id));
    }
    let written = &sandbox.policy.permissions.file_system.write;
    if !written.is_empty() && !written.contains(&sandbox.root_path) {
        let (id, workspace) = (&sandbox.id, &sandbox.root_path);
        warn(&format!(
            "your `write` list leaves the workspace read-only; to change that: holdpen allow {id:.8} --allow-write {workspace}"
        ));
    }
    let files = &sandbox.policy.permissions.file_system;
    let is_idle = |place: &Path| {
        let mut grants = files.read.iter().chain(&files.write);
        let is_here = place == sandbox.origin.0 || place.parent() == Some(&sandbox.origin);
        is_here && grants.all(|grant| !grant.starts_with(place) && !place.starts_with(grant))
    };
    let idle = files.denied.iter().find(|denial| match denial {
        Denial::Path(path) => is_idle(path) && !path.exists(),
        Denial::Glob(glob) => glob.base.as_deref().is_some_and(is_idle),
    });
    if let Some(denial) = idle {
        warn(&format!(
            "the denial {denial} lies in this folder, which is not the sandbox's workspace; `**/NAME` applies there too"
        ));
    }
    report(manager, &sandbox.id, "Created", printer)
}

pub fn change(manager: &Manager, args: ChangeArgs, change: Change, printer: Printer) -> Result<i32> {
    let id = manager.find_usable(&args.id)?.id;
    let Changed { sandbox, unapplied, warnings } =
        manager.change_in_detail(&id, change, args.policy.sources()?)?;
    warn_of_policy(manager, &sandbox)?;
    warnings.iter().for_each(|warning| warn(warning));
    if unapplied.is_empty() {
        return report(manager, &id, "Changed", printer);
    }
    // A `run` has no next command that would get it.
    if sandbox.one_off {
        return Err(Error::failed(format!(
            "{}; start `holdpen run` again with it",
            unapplied.join(", and ")
        )));
    }
    unapplied.iter().for_each(|part| warn(part));
    report(manager, &id, "Changed the next commands of", printer)
}

pub fn stop(manager: &Manager, id: &str, printer: Printer) -> Result<i32> {
    let id = manager.find_to_end(id)?.id;
    manager.stop(&id)?;
    report(manager, &id, "Stopped", printer)
}

pub fn resume(manager: &Manager, id: &str, printer: Printer) -> Result<i32> {
    report(manager, &manager.resume(&manager.find(id)?.id)?.id, "Resumed", printer)
}

pub fn destroy(manager: &Manager, id: &str, is_sure: bool, printer: Printer) -> Result<i32> {
    let sandbox = manager.find(id)?;
    // A copy that is damaged must still be removable.
    let unapplied =
        manager.has_copy(&sandbox).then(|| manager.diff_of_fork(&sandbox, &[], false).ok()).flatten();
    if let Some(count @ 1..) = unapplied.map(|changes| changes.len()) {
        warn(&format!(
            "this fork has {} that `apply` has not brought over, which will be lost",
            counted(count, "change")
        ));
        if !is_sure && !printer.json && !confirm("Destroy it?") {
            return Err(Error::failed("it was not destroyed"));
        }
    }
    let snapshots = manager.snapshots(&sandbox).map_or(0, |all| all.len());
    if snapshots > 0 && !sandbox.one_off && sandbox.status != Status::Destroyed {
        let rest = match manager.can_undo_outside(&sandbox)? {
            true => format!(
                ". For its other writable folders, `holdpen undo {:.8}` works until the next `cleanup`",
                sandbox.id
            ),
            false => String::new(),
        };
        warn(&format!(
            "it has {}, and `undo` of its workspace goes with it{rest}",
            counted(snapshots, "snapshot")
        ));
    }
    manager.destroy(&sandbox.id)?;
    report(manager, &sandbox.id, "Destroyed", printer)
}

pub fn report(manager: &Manager, id: &str, verb: &str, printer: Printer) -> Result<i32> {
    let sandbox = manager.sandbox_by_id(id)?;
    if !printer.json && sandbox.status != Status::Destroyed {
        tell_ports(&sandbox);
    }
    printer.result(&sandbox, || format!("{verb} sandbox {} ({id})", printable(&sandbox.name)))
}

pub fn tell_ports(sandbox: &Sandbox) {
    sandbox.ports.iter().for_each(|port| say(&format!("port {} is published at {}", port.port, port.url)));
}

fn warn_of_policy(manager: &Manager, sandbox: &Sandbox) -> Result<()> {
    manager.summarise_policy(sandbox)?.warnings.iter().for_each(|warning| warn(warning));
    Ok(())
}

pub fn copy(manager: &Manager, source: &OsStr, destination: &OsStr, printer: Printer) -> Result<i32> {
    let (direction, (sandbox, inner), host) = match (inside(manager, source), inside(manager, destination)) {
        (Some(Ok(found)), None | Some(Err(_))) => (Direction::Out, found, destination),
        (None | Some(Err(_)), Some(Ok(found))) => (Direction::In, found, source),
        (Some(Err(error)), _) | (_, Some(Err(error))) => return Err(error),
        _ => {
            return Err(Error::invalid(
                "write one side, and only one, as ID:PATH, such as `cp notes.txt agent:.`",
            ));
        }
    };
    let skipped = manager.copy(&sandbox, direction, &inner, Path::new(host))?;
    skipped
        .iter()
        .for_each(|name| warn(&format!("{name} was left out: it is not a file, a folder or a link")));
    printer.result(&json!({ "success": true, "skipped": skipped }), String::new)
}

/// Reads `ID:PATH`. A name may hold colons, and a host path that does can start with `./`.
fn inside(manager: &Manager, word: &OsStr) -> Option<Result<(Sandbox, PathBuf)>> {
    let text = encode(word);
    let colons = text.match_indices(':').filter(|_| !text.starts_with('/') && !text.starts_with("./"));
    let found = |(index, _)| Ok((manager.find_usable(&text[..index])?, decode(&text[index + 1..]).into()));
    colons.map(found).reduce(|first, next| first.or_else(|error| next.or(Err(error))))
}
