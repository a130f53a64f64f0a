//! The paths that a policy closes.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use holdpen_model::Result;
use holdpen_model::policy::{Denial, Glob, SYSTEM_FOLDERS};
use holdpen_model::rules::{Mark, Zone};
use holdpen_model::text::show;

use super::host::Found;
use super::{Landmark, Survey};

/// Leaves room for one more name within the longest path that Linux takes.
const DEEPEST_FOLDER: usize = 4096 - 512;

impl Survey {
    pub(super) fn add_denials(&mut self, denials: &[Denial]) -> Result<()> {
        let mut globs: BTreeMap<Option<PathBuf>, Vec<Glob>> = BTreeMap::new();
        for denial in denials {
            match denial {
                Denial::Path(path) if SYSTEM_FOLDERS.iter().any(|folder| path == *folder) => {
                    let found = self.host.find(path);
                    self.mark(&found, Mark::SystemFolder);
                    continue;
                }
                Denial::Path(path) => {
                    let found = self.host.find(path);
                    if found.kind.is_none() && found.closed_folder.is_none() && self.could_appear(&found.real)
                    {
                        self.guardrails.insert(format!("--deny {}", show(path)));
                    }
                    self.deny(&found);
                }
                Denial::Glob(glob) => {
                    let base = glob.base.as_ref().map(|base| self.host.find(base));
                    base.iter().for_each(|base| self.pin_links(base));
                    let base = base.map(|base| base.real);
                    let holds_a_grant = |base: &Path| self.grants.iter().any(|grant| grant.starts_with(base));
                    if base.as_deref().is_none_or(|base| self.could_appear(base) || holds_a_grant(base)) {
                        self.guardrails.insert(format!("--deny {}", show(glob.to_string())));
                    }
                    globs.entry(base).or_default().push(glob.clone());
                }
            }
            self.has_denials = true;
        }
        globs.iter().try_for_each(|(base, globs)| self.rules.files.deny_globs(base.as_deref(), globs))
    }

    /// Whether a file that the host put there would show inside. The home folder hides a wider grant.
    fn could_appear(&self, path: &Path) -> bool {
        let nearest = path.ancestors().find(|up| self.grants.contains(*up) || *up == self.home);
        nearest.is_some_and(|up| self.grants.contains(up)) && self.zone(path).is_granted()
    }

    fn deny(&mut self, found: &Found) {
        self.pin_links(found);
        self.mark(found, if self.home.starts_with(&found.real) { Mark::DeniedWidely } else { Mark::Denied });
        if let Some(folder) = &found.closed_folder {
            self.close(folder);
        }
    }

    /// Covers a folder whose contents we cannot learn.
    fn close(&mut self, folder: &Path) {
        if self.zone(folder) == Zone::Write {
            let folder = show(folder);
            self.warnings
                .push(format!("{folder} cannot be searched for denied files, so all of it is denied"));
        }
        self.rules.files.mark(folder, Mark::Denied);
        self.landmarks.insert(folder.to_owned(), Landmark::Folder);
    }

    /// Walks the folders in which a glob can match, once.
    pub(super) fn add_glob_matches(&mut self, denials: &[Denial]) {
        let mut depths: BTreeMap<PathBuf, usize> = BTreeMap::new();
        for denial in denials {
            let Denial::Glob(glob) = denial else { continue };
            let base = glob.base.as_ref().map(|base| self.host.find(base));
            if let Some(folder) = base.as_ref().and_then(|base| base.closed_folder.as_ref()) {
                self.close(folder);
            }
            let starts: Vec<&PathBuf> = match &base {
                Some(base) => {
                    let shown = self.grants.iter().chain(&self.runtime);
                    shown.filter(|path| path.starts_with(&base.real)).chain([&base.real]).collect()
                }
                None => self.grants.iter().collect(),
            };
            for start in starts {
                let depth = depths.entry(start.clone()).or_default();
                *depth = glob.reach().max(*depth);
            }
        }
        let mut waiting: Vec<(PathBuf, usize)> = depths.clone().into_iter().collect();
        while let Some((folder, depth)) = waiting.pop() {
            if depth > 0 && self.zone(&folder).shows_host() {
                let deeper = self.match_entries(&folder).into_iter();
                let unvisited = deeper.filter(|inner| depths.get(inner).is_none_or(|own| *own < depth - 1));
                waiting.extend(unvisited.map(|inner| (inner, depth - 1)));
            }
        }
    }

    /// Notes the denied entries of a folder, and returns its other folders.
    fn match_entries(&mut self, folder: &Path) -> Vec<PathBuf> {
        let typed = |entry: std::io::Result<fs::DirEntry>| {
            entry.and_then(|entry| Ok((entry.path(), entry.file_type()?)))
        };
        // Listing needs one permission and opening an entry another. `folder/.` tests both.
        let listed = fs::metadata(folder.join(".")).and_then(|_| fs::read_dir(folder)?.map(typed).collect());
        let entries: Vec<(PathBuf, fs::FileType)> = match listed {
            Ok(entries) if folder.as_os_str().len() < DEEPEST_FOLDER => entries,
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                Vec::new()
            }
            _ => {
                self.close(folder);
                Vec::new()
            }
        };
        let mut folders = Vec::new();
        for (path, kind) in entries {
            if self.zone(&path) != Zone::Denied {
                folders.extend(kind.is_dir().then_some(path));
            } else if kind.is_symlink() {
                // A denied name that is a link denies what it leads to.
                let found = self.host.find(&path);
                if self.zone(&found.real).is_granted() && !self.grants.contains(&found.real) {
                    self.deny(&found);
                }
            } else if !self.landmarks.contains_key(&path) {
                self.glob_matches.insert(path.clone());
                self.landmarks.insert(path, if kind.is_dir() { Landmark::Folder } else { Landmark::File });
            }
        }
        folders
    }
}
