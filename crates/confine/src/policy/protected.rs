//! Files through which a command could run code on the host later. They are read-only in a writable grant.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use holdpen_model::policy::Policy;
use holdpen_model::rules::{Mark, PROTECTED_NAMES, Zone};
use holdpen_model::text::show;
use holdpen_model::{Error, Result, git_config};

use super::draft::Draft;
use super::resolved::Node;

pub fn add(draft: &mut Draft, policy: &Policy) -> Result<()> {
    for path in &policy.permissions.file_system.unprotected {
        let found = draft.host.find(path);
        // A command could have pointed such a link at another protected file.
        if !draft.has_link_in_reach(&found) {
            draft.add(&found, Mark::Unprotected);
        }
        for (link, _) in found.links.iter().filter(|(link, _)| link.file_name() == path.file_name()) {
            draft.mark(link, Mark::Unprotected);
        }
    }
    for file in &policy.settings.own_files {
        protect(draft, file);
    }
    // A grant of a hook, or of their folder, is no `--unprotect`.
    let is_hook = |path: &Path| path.ancestors().take(2).any(|up| up.ends_with(".git/hooks"));
    for grant in draft.writable.iter().filter(|grant| is_hook(grant)).cloned().collect::<Vec<PathBuf>>() {
        protect(draft, &grant);
    }
    let tops = draft.writable.iter().filter(|top| draft.policy.nodes.get(*top).is_some_and(Node::is_folder));
    for top in tops.cloned().collect::<Vec<PathBuf>>() {
        // No editor or shell of the host ever opens an app's own workspace.
        let is_an_apps = policy.settings.layout.is_some() && top == draft.policy.workspace;
        for name in PROTECTED_NAMES.iter().filter(|_| !is_an_apps) {
            protect(draft, &top.join(name));
        }
        let is_git_folder = top.ends_with(".git")
            || (draft.host.has(&top.join("HEAD")) && draft.host.has(&top.join("objects")));
        protect_git(draft, &if is_git_folder { top } else { top.join(".git") })?;
    }
    Ok(())
}

fn protect_git(draft: &mut Draft, path: &Path) -> Result<()> {
    let found = draft.host.find(path);
    if draft.zone(&found.real) == Zone::Write && !found.is_folder() && found.kind.is_some() {
        // In a linked worktree it is a file, which says where the hooks are.
        protect(draft, path);
        return Ok(());
    }
    // `git init` must be able to make a missing one. Hooks in that are the watch's to refuse.
    if found.kind.is_some() || draft.zone(&found.real) != Zone::Write {
        draft.pin_links(&found);
    }
    if draft.zone(&found.real) != Zone::Write || !found.is_folder() {
        return Ok(());
    }
    draft.add_node(&found);
    draft.policy.pins.insert(found.real.clone());
    draft.policy.git_folders.push(found.real.clone());
    let hooks = found.real.join("hooks");
    if draft.host.find(&hooks).closed_folder.is_some() || draft.host.has(&hooks) {
        protect(draft, &hooks);
    }
    protect_linked_hooks(draft, &hooks)?;
    protect_includes(draft, &found.real.join("config"), 0);
    Ok(())
}

/// A hook that is a link leads to a script that the host runs just the same.
fn protect_linked_hooks(draft: &mut Draft, hooks: &Path) -> Result<()> {
    let links = |entries: std::fs::ReadDir| {
        let link = |entry: std::fs::DirEntry| Ok(entry.file_type()?.is_symlink().then(|| entry.path()));
        entries.map(|entry| link(entry?)).collect::<std::io::Result<Vec<_>>>()
    };
    match std::fs::read_dir(hooks).and_then(links) {
        Ok(links) => links.iter().flatten().for_each(|link| protect(draft, link)),
        Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {}
        Err(_) if draft.policy.files().is_unprotected(hooks) => {}
        Err(cause) => {
            let hooks = show(hooks);
            return Err(Error::invalid(format!(
                "cannot list {hooks}, so the scripts that its hooks lead to cannot be protected: {cause}; make it \
                 readable, or use --unprotect {hooks}"
            )));
        }
    }
    Ok(())
}

/// The watch checks each save of git's own settings files. A file that they include is simply read-only.
fn protect_includes(draft: &mut Draft, config: &Path, depth: usize) {
    // Enough for any real set-up. Each level can multiply the files to read.
    const DEEPEST: usize = 3;
    let Ok(text) = holdpen_sys::files::read_regular(config, git_config::LARGEST_FILE) else { return };
    for included in git_config::includes(config, &text, &draft.policy.home).iter().take(16) {
        let real = draft.host.find(included).real;
        if draft.zone(&real) == Zone::Write {
            protect(draft, included);
        }
        if depth < DEEPEST && draft.zone(&real) == Zone::Protected {
            protect_includes(draft, included, depth + 1);
        }
    }
}

fn protect(draft: &mut Draft, path: &Path) {
    let found = draft.host.find(path);
    if let Some(folder) = &found.closed_folder {
        draft.mark(folder, Mark::Protected);
        draft.policy.nodes.entry(folder.clone()).or_insert(Node::Folder);
    }
    draft.add(&found, Mark::Protected);
    // If the path is a link, both the link and its target are protected.
    let own_links =
        found.links.iter().map(|(link, _)| link).filter(|link| link.file_name() == path.file_name());
    for link in own_links.clone() {
        draft.mark(link, Mark::Protected);
    }
    if own_links.chain([&found.real]).any(|name| draft.zone(name) == Zone::Protected) {
        draft.pin_links(&found);
        draft.policy.protected.extend(found.kind.map(|_| path.to_owned()));
    }
}
