//! The paths that a policy opens.

use holdpen_model::command::Caller;
use holdpen_model::policy::{Denial, Policy, SYSTEM_FOLDERS};
use holdpen_model::rules::{Mark, PNPM_STORE, Zone};
use holdpen_model::text::show;
use holdpen_model::{Error, Result};
use holdpen_sys::disk;

use super::draft::Draft;
use super::host_files::Found;
use super::resolved::Node;
use crate::platform::DEVICES;

/// The workspace, and holdpen's state folder, which stays closed under any grant.
pub fn add_own_folders(draft: &mut Draft, caller: &Caller) -> Result<()> {
    let paths = &draft.policy.platform.paths;
    let (state, workspace) = (draft.host.find(&paths.state), draft.host.find(&paths.workspace));
    if paths.owns_workspace() {
        draft.add(&workspace, Mark::Own);
    } else if !paths.copies.is_empty() {
        for copy in paths.copies.iter().map(|copy| draft.host.find(copy)).collect::<Vec<Found>>() {
            draft.add(&copy, Mark::Own);
        }
    } else if workspace.real.starts_with(&state.real) {
        let state = show(&state.real);
        return Err(Error::invalid(format!("this folder lies in holdpen's state, {state}; start elsewhere")));
    }
    draft.add(&state, Mark::State);
    draft.add(&workspace, Mark::Workspace);
    let home = draft.host.find(&caller.home);
    draft.show_links(&workspace);
    draft.show_links(&home);
    // Pointing one of these elsewhere would swap the database and the key.
    for (link, target) in &state.links {
        draft.pin_link(link, target);
    }
    draft.policy.pnpm_store = home.real.join(PNPM_STORE);
    (draft.policy.workspace, draft.policy.home) = (workspace.real, home.real);
    Ok(())
}

pub fn add(draft: &mut Draft, policy: &Policy, caller: &Caller) {
    let files = &policy.permissions.file_system;
    draft.writable = policy.permissions.writable_paths().map(|path| draft.host.find(&path).real).collect();
    let readable = files.read.iter().map(|path| (path, Mark::Read));
    for (path, mark) in readable.chain(files.write.iter().map(|path| (path, Mark::Write))) {
        let found = draft.host.find(path);
        match objection(draft, &found) {
            Some(objection) => draft.warn(format!("{path} is not granted: {objection}")),
            // A deeper grant beats a denial, and a command could have chosen where this one lies.
            None if draft.has_link_in_reach(&found) && is_near_a_denial(draft, &found, &files.denied) => {
                let real = show(&found.real);
                draft.warn(format!("{path} is not granted: a command could have made a link on its way; if you mean {real}, grant that"));
            }
            // The grant that holds the link holds its target too. A command could have pointed the link into a protected
            // folder, where a mark of its own would make the target writable.
            None if draft.has_link_in_reach(&found) && mark == Mark::Write => {
                draft.add_node(&found);
                draft.policy.grants.insert(found.real);
            }
            None => grant(draft, &found, mark),
        }
    }
    draft.policy.grants.insert(draft.policy.workspace.clone());
    draft.writable.retain(|path| draft.policy.grants.contains(path));

    let logical = caller.logical_folder.as_ref().map(|folder| draft.host.find(folder));
    if let Some(found) = logical.filter(|found| draft.zone(&found.real).is_granted()) {
        draft.show_links(&found);
    }
}

fn is_near_a_denial(draft: &mut Draft, found: &Found, denials: &[Denial]) -> bool {
    denials.iter().any(|denial| match denial {
        Denial::Path(path) if SYSTEM_FOLDERS.iter().any(|folder| path == *folder) => false,
        Denial::Path(path) => found.real.starts_with(draft.host.find(path).real),
        Denial::Glob(_) => true,
    })
}

fn objection(draft: &Draft, found: &Found) -> Option<String> {
    let real = &found.real;
    if let Some(link) = draft.planted_link(found) {
        let (link, real) = (show(link), show(real));
        return Some(format!("a command could have made the link {link}; if you mean {real}, grant that"));
    }
    let objection = match () {
        () if found.closed_folder.is_some() => "you may not open the folder that holds it",
        () if found.node().is_none() => "it does not exist; create it, and the next command has it",
        () if draft.zone(real) == Zone::State => "it lies in holdpen's own state",
        () if real.starts_with("/proc") || real == "/dev" => "/proc and /dev are always private",
        () if found.is_socket() => "it is a socket; use --allow-socket",
        () => return None,
    };
    Some(objection.into())
}

pub fn grant(draft: &mut Draft, found: &Found, mark: Mark) {
    let real = &found.real;
    // Every sandbox has these.
    if real.strip_prefix("/dev").is_ok_and(|name| DEVICES.iter().any(|own| name == *own)) {
        return;
    }
    let holds_devices = found.is_folder() && real.starts_with("/dev") && !real.starts_with("/dev/shm");
    if holds_devices || found.kind.is_some_and(disk::is_device) {
        // A read-only mount does not stop a write to a device.
        if mark == Mark::Read {
            return draft.warn(format!("{} is a device, which only --allow-write opens", show(real)));
        }
        draft.policy.nodes.insert(real.clone(), Node::Device { is_folder: holds_devices });
    } else if found.kind.is_some_and(|kind| kind.is_file())
        && !real.ancestors().skip(1).any(|up| draft.writable.contains(up))
    {
        draft.policy.single_files.insert(real.clone());
    }
    draft.add(found, mark);
    draft.show_links(found);
    draft.policy.grants.insert(real.clone());
}
