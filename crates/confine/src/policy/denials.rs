//! The paths that a policy closes.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use holdpen_model::Result;
use holdpen_model::policy::{Denial, Glob, Policy, SYSTEM_FOLDERS};
use holdpen_model::rules::{Mark, Zone};
use holdpen_model::text::show;

use super::draft::Draft;
use super::host_files::Found;
use super::resolved::Node;

/// Leaves room for one more name within the longest path that Linux takes.
const DEEPEST_FOLDER: usize = 4096 - 512;

/// Marks each denied path, and makes it a node if it exists. A glob only gives verdicts here.
pub fn add(draft: &mut Draft, policy: &Policy) -> Result<()> {
    let mut globs: BTreeMap<Option<PathBuf>, Vec<Glob>> = BTreeMap::new();
    for denial in &policy.permissions.file_system.denied {
        match denial {
            Denial::Path(path) if SYSTEM_FOLDERS.iter().any(|folder| path == *folder) => {
                let found = draft.host.find(path);
                draft.add(&found, Mark::SystemFolder);
                continue;
            }
            Denial::Path(path) => {
                let found = draft.host.find(path);
                deny(draft, &found);
            }
            Denial::Glob(glob) => {
                let base = glob.base.as_ref().map(|base| draft.host.find(base));
                if let Some(base) = &base {
                    draft.pin_links(base);
                }
                globs.entry(base.map(|base| base.real)).or_default().push(glob.clone());
            }
        }
        draft.policy.has_denials = true;
    }
    globs.iter().try_for_each(|(base, globs)| draft.policy.rules.files.deny_globs(base.as_deref(), globs))
}

/// Warns of the rules that were accepted, and that refuse less than their writer will expect.
pub fn warn_of_idle(draft: &mut Draft, policy: &Policy) {
    for denial in &policy.permissions.file_system.denied {
        let Denial::Path(path) = denial else { continue };
        let real = draft.host.find(path).real;
        if draft.zone(&real) == Zone::Private && !real.starts_with(&draft.policy.home) {
            draft.warn(format!(
                "--deny {} has no effect: the sandbox has its own, and never sees the host's",
                show(path)
            ));
        }
    }
    draft.policy.warnings.extend(policy.permissions.network.idle_denials());
    draft.policy.warnings.extend(policy.permissions.network.idle_http_rules());
    draft.policy.warnings.extend(policy.permissions.system_calls.misleading_allowance());
}

fn deny(draft: &mut Draft, found: &Found) {
    draft.pin_links(found);
    draft.add(
        found,
        if draft.policy.home.starts_with(&found.real) { Mark::DeniedWidely } else { Mark::Denied },
    );
    if let Some(folder) = &found.closed_folder {
        deny_whole(draft, folder);
    }
}

/// For a folder that may hold a denied file, and whose contents we cannot learn.
fn deny_whole(draft: &mut Draft, folder: &Path) {
    if draft.zone(folder) == Zone::Write {
        draft.warn(format!("{} cannot be searched for denied files, so all of it is denied", show(folder)));
    }
    draft.mark(folder, Mark::Denied);
    draft.policy.nodes.insert(folder.to_owned(), Node::Folder);
}

/// Walks the folders in which a glob can match, once, and makes each match a node.
pub fn add_glob_matches(draft: &mut Draft, policy: &Policy) {
    // How far down from each start a match can lie.
    let mut depths: BTreeMap<PathBuf, usize> = BTreeMap::new();
    for denial in &policy.permissions.file_system.denied {
        let Denial::Glob(glob) = denial else { continue };
        let base = glob.base.as_ref().map(|base| draft.host.find(base));
        if let Some(folder) = base.as_ref().and_then(|base| base.closed_folder.as_ref()) {
            deny_whole(draft, folder);
        }
        let starts: Vec<&PathBuf> = match &base {
            Some(base) => {
                let shown = draft.policy.grants.iter().chain(&draft.policy.runtime);
                shown.filter(|path| path.starts_with(&base.real)).chain([&base.real]).collect()
            }
            None => draft.policy.grants.iter().collect(),
        };
        for start in starts {
            let depth = depths.entry(start.clone()).or_default();
            *depth = glob.reach().max(*depth);
        }
    }
    let mut waiting: Vec<(PathBuf, usize)> = depths.clone().into_iter().collect();
    while let Some((folder, depth)) = waiting.pop() {
        if depth > 0 && draft.zone(&folder).shows_host() {
            let deeper = match_entries(draft, &folder).into_iter();
            let unvisited = deeper.filter(|inner| depths.get(inner).is_none_or(|own| *own < depth - 1));
            waiting.extend(unvisited.map(|inner| (inner, depth - 1)));
        }
    }
}

/// Makes nodes of a folder's denied entries, and returns its other folders.
fn match_entries(draft: &mut Draft, folder: &Path) -> Vec<PathBuf> {
    let typed =
        |entry: std::io::Result<fs::DirEntry>| entry.and_then(|entry| Ok((entry.path(), entry.file_type()?)));
    // Listing needs one permission and opening an entry another. `folder/.` tests both.
    let listed = fs::metadata(folder.join(".")).and_then(|_| fs::read_dir(folder)?.map(typed).collect());
    let entries: Vec<(PathBuf, fs::FileType)> = match listed {
        Ok(entries) if folder.as_os_str().len() < DEEPEST_FOLDER => entries,
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Vec::new(),
        _ => {
            deny_whole(draft, folder);
            Vec::new()
        }
    };
    let mut folders = Vec::new();
    for (path, kind) in entries {
        if draft.zone(&path) != Zone::Denied {
            folders.extend(kind.is_dir().then_some(path));
        } else if kind.is_symlink() {
            // A denied name that is a link denies what it leads to.
            let found = draft.host.find(&path);
            if draft.zone(&found.real).is_granted() && !draft.policy.grants.contains(&found.real) {
                deny(draft, &found);
            }
        } else if !draft.policy.nodes.contains_key(&path) {
            draft.policy.glob_matches.insert(path.clone());
            draft.policy.nodes.insert(path, if kind.is_dir() { Node::Folder } else { Node::File });
        }
    }
    folders
}
