//! Turns the paths that a command wanted into few grants, and keeps credentials out of them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use holdpen_model::policy::{Denial, Folders};
use holdpen_model::rules::{credential, known_credential};
use holdpen_model::text::{encode, show};

use super::from_policy::portable;
use super::{DENIED, PolicyDraft, READ, WRITE};

/// With so many of its entries read, a folder is granted in their place.
const SEVERAL: usize = 5;
const MOST_SEARCHED: usize = 20_000;

#[derive(Default)]
pub struct Needs(BTreeMap<PathBuf, Need>);

struct Need {
    writes: bool,
    why: String,
}

/// Why a path is only ever granted by the user's own hand.
pub fn objection(path: &Path, folders: &Folders) -> Option<String> {
    let home = folders.home.canonicalize().unwrap_or_else(|_| folders.home.clone());
    match credential(path) {
        _ if home.starts_with(path) || folders.home.starts_with(path) => {
            Some("it holds your whole home folder".into())
        }
        what => what.map(|what| format!("it is a credential, and may hold {what}")),
    }
}

/// By name in the folder itself, and by the known places a little deeper.
fn credentials_in(folder: &Path) -> Vec<PathBuf> {
    let (mut found, mut waiting, mut left) =
        (Vec::new(), std::collections::VecDeque::from([(folder.to_owned(), 0)]), MOST_SEARCHED);
    while let Some((inner, depth)) = waiting.pop_front() {
        for entry in std::fs::read_dir(inner).into_iter().flatten().flatten().take(left) {
            let path = entry.path();
            left -= 1;
            if (if depth == 0 { credential(&path) } else { known_credential(&path) }).is_some() {
                found.push(path);
            } else if depth < 3 && entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                waiting.push_back((path, depth + 1));
            }
        }
    }
    found
}

impl Needs {
    /// Only what exists can be granted, so a path that is gone stands for the nearest folder that is not.
    pub fn add(&mut self, path: &Path, writes: bool, why: String) {
        let Some(existing) = path.ancestors().find(|up| up.exists()).filter(|up| writes || *up == path)
        else {
            return;
        };
        let why = if existing == path {
            why
        } else {
            format!("{why}: {}", show(path.strip_prefix(existing).unwrap_or(path)))
        };
        if self.0.get(existing).is_none_or(|known| writes && !known.writes) {
            self.0.insert(existing.into(), Need { writes, why });
        }
    }

    fn gather_siblings(&mut self, folders: &Folders) {
        let mut counts: BTreeMap<PathBuf, (usize, String)> = BTreeMap::new();
        for (folder, need) in self
            .0
            .iter()
            .filter(|(_, need)| !need.writes)
            .filter_map(|(path, need)| Some((path.parent()?, need)))
        {
            counts
                .entry(folder.into())
                .or_insert_with(|| (0, need.why.split(' ').next().unwrap_or_default().into()))
                .0 += 1;
        }
        // A folder at the top of the disk, or of the home folder's settings, is many programs'.
        let is_narrow = |folder: &Path| {
            folder.iter().count() > 2
                && objection(folder, folders).is_none()
                && !folder.ends_with(".config")
                && credentials_in(folder).is_empty()
        };
        for (folder, (count, program)) in
            counts.into_iter().filter(|(folder, (count, _))| *count >= SEVERAL && is_narrow(folder))
        {
            self.add(&folder, false, format!("{program} read {count} of its entries"));
        }
    }

    pub fn write_into(mut self, draft: &mut PolicyDraft, folders: &Folders) {
        self.gather_siblings(folders);
        for (path, Need { writes, why }) in &self.0 {
            let (key, name, objected) =
                (if *writes { WRITE } else { READ }, portable(path, folders), objection(path, folders));
            let covers = |up: &Path| {
                self.0.get(up).is_some_and(|outer| outer.writes || !writes)
                    && objection(up, folders).is_none()
            };
            if let Some(reason) = objected {
                draft.notes.push(format!(
                    "{} is NOT granted: {reason}. Its line is a comment, for you to decide.",
                    show(&name)
                ));
                draft.add(key, encode(name), format!("{why}, but {reason}"), false);
            } else if !path.ancestors().skip(1).any(covers) {
                for secret in credentials_in(path).iter().map(|secret| portable(secret, folders)) {
                    draft.notes.push(format!(
                        "{} lies in a grant and looks like a credential, so it is denied.",
                        show(&secret)
                    ));
                    draft.add(DENIED, Denial::Path(secret), "it looks like a credential", true);
                }
                draft.add(key, encode(name), why, true);
            }
        }
    }
}
