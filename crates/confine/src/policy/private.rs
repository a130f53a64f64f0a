//! The folders that a sandbox has to itself: its home, `/tmp`, `/dev`, `/proc` and `/run`.

use std::path::{Path, PathBuf};

use holdpen_model::rules::{Mark, Zone};

use super::draft::{Draft, OWN_LINKS};
use super::resolved::Node;
use crate::platform::{DEVICE_LINKS, DEVICES, PrivateDirectories};

pub fn add(draft: &mut Draft) {
    let private = draft.policy.platform.private.clone();
    let replaced =
        ["tmp", "dev", "proc", "run"].map(|name| (Path::new("/").join(name), Node::Replaced(name)));
    for (path, node) in [(draft.policy.home.clone(), Node::Home)].into_iter().chain(replaced) {
        // There is nothing to mount on, and we create nothing in the user's folders.
        if draft.zone(&path).shows_host() && !path.is_dir() {
            continue;
        }
        // Without mounts the host's own are in their place, and only `/proc` stays open.
        let is_hidden = private.is_some() && path != Path::new("/proc");
        draft.mark(&path, if is_hidden { Mark::Hidden } else { Mark::Private });
        draft.policy.nodes.insert(path, node);
    }
    if let Some(private) = private {
        return add_at_own_paths(draft, &private);
    }
    draft.mark(&draft.policy.home.clone(), Mark::Home);
    close_the_projects_folder(draft);
    for (link, target) in OWN_LINKS {
        draft.mark(link.as_ref(), Mark::Link);
        if !draft.policy.nodes.keys().any(|other| other.starts_with(link)) {
            draft.policy.nodes.insert(link.into(), Node::Link(target.into()));
        }
    }
}

/// Unless that name is taken, as on a host whose user is called `user`.
pub fn add_workspace_alias(draft: &mut Draft) {
    let alias = Path::new(holdpen_model::policy::WORKSPACE_ALIAS);
    let is_taken =
        || draft.zone(alias).shows_host() || draft.policy.nodes.keys().any(|node| node.starts_with(alias));
    if !draft.policy.home_is_workspace || is_taken() {
        return;
    }
    if draft.policy.platform.private.is_some() {
        draft.policy.workspace_alias = Some(alias);
    } else {
        draft.mark(alias, Mark::Link);
        draft.policy.nodes.insert(alias.into(), Node::Link(draft.policy.workspace.clone()));
    }
}

/// The folder that holds the project would be a part of a private folder, and `mkdir ../second` would succeed and
/// vanish. So it is read-only, unless tools need it: it is the home folder, `/tmp`, or one such as `~/.config`.
fn close_the_projects_folder(draft: &mut Draft) {
    let Some(folder) = draft.policy.workspace.parent().map(Path::to_owned) else { return };
    let is_needed = draft.policy.nodes.contains_key(&folder)
        || folder.strip_prefix(&draft.policy.home).is_ok_and(|rest| {
            rest.as_os_str().as_encoded_bytes().starts_with(b".")
                && !draft.policy.platform.paths.owns_workspace()
        });
    if !is_needed && matches!(draft.zone(&folder), Zone::Private | Zone::State) {
        draft.mark(&folder, Mark::Hidden);
        draft.policy.nodes.insert(folder, Node::AboveProject);
    }
}

fn add_at_own_paths(draft: &mut Draft, private: &PrivateDirectories) {
    for folder in private.all() {
        // A user who has granted it means the host's.
        if draft.policy.grants.contains(folder) {
            continue;
        }
        if draft.zone(folder) == Zone::State {
            draft.mark(folder, Mark::Own);
        }
        draft.mark(folder, Mark::Private);
        draft.policy.nodes.insert(folder.to_owned(), Node::PrivateDirectory);
    }
    for name in DEVICES.into_iter().chain(["ptmx", "pts", "shm"]) {
        draft.mark(&Path::new("/dev").join(name), Mark::Private);
    }
    let in_dev = DEVICE_LINKS.into_iter().filter(|(name, _)| *name != "ptmx");
    let in_dev = in_dev.map(|(name, target)| (Path::new("/dev").join(name), PathBuf::from(target)));
    let to_tmp = private.short_tmp().zip(private.tmp.clone()).filter(|(short, real)| short != real);
    for (link, target) in in_dev.chain(to_tmp) {
        draft.mark(&link, Mark::Link);
        draft.policy.nodes.insert(link, Node::Link(target));
    }
}
