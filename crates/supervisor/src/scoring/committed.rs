//! Tells whether git holds a file as it is, so that deleting it loses nothing.

use std::collections::{HashMap, HashSet};
use std::fs::Metadata;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use holdpen_git::index::{Index, Staged};
use holdpen_git::{blob_id, layout};
use holdpen_model::text::encode;
use holdpen_sys::files::read_unlinked;

/// The command waits while a file is hashed.
const LARGEST_HASHED: u64 = 16 << 20;
const MOST_REPOSITORIES: usize = 64;
const MOST_ENTRIES: usize = 2_000_000;

/// By the top of each worktree.
#[derive(Default)]
pub struct Committed(HashMap<PathBuf, Repository>);

/// All that its index has listed. The objects stay when an entry goes.
#[derive(Default)]
struct Repository {
    hasher: RandomState,
    /// The hashes of each entry's id, and of its path with its size and time.
    entries: HashSet<u64>,
    /// The time and the size of the index that was read last.
    read: Option<(SystemTime, u64)>,
    id_length: usize,
}

impl Committed {
    pub fn holds(&mut self, path: &Path) -> bool {
        let Ok(metadata) = path.symlink_metadata() else { return false };
        let Some((top, own)) = path.ancestors().skip(1).find_map(|up| Some((up, layout::own_folder(up)?)))
        else {
            return false;
        };
        if self.0.len() >= MOST_REPOSITORIES && !self.0.contains_key(top) {
            self.0.clear();
        }
        let repository = self.0.entry(top.into()).or_default();
        repository.holds(top, path, &metadata)
            || (repository.read_anew(&own) && repository.holds(top, path, &metadata))
    }
}

impl Repository {
    fn holds(&self, top: &Path, path: &Path, metadata: &Metadata) -> bool {
        // As git tells, which is right for a file that a filter or a line ending makes differ from its object.
        let is_unchanged = || {
            let time = metadata.modified().ok()?.duration_since(UNIX_EPOCH).ok()?;
            let name = path.strip_prefix(top).ok()?.iter().map(encode).collect::<Vec<_>>().join("/");
            Some(self.has((&name, metadata.len() as u32, (time.as_secs() as u32, time.subsec_nanos()))))
        };
        let has_object = || {
            read_unlinked(path, LARGEST_HASHED).is_ok_and(|bytes| self.has(blob_id(&bytes, self.id_length)))
        };
        !self.entries.is_empty() && (is_unchanged() == Some(true) || has_object())
    }

    fn has(&self, key: impl std::hash::Hash) -> bool {
        self.entries.contains(&self.hasher.hash_one(key))
    }

    /// `false` if the index has not changed.
    fn read_anew(&mut self, git_folder: &Path) -> bool {
        let file = git_folder.join("index");
        let stamp = file.metadata().and_then(|own| Ok((own.modified()?, own.len()))).ok();
        if std::mem::replace(&mut self.read, stamp) == stamp || self.entries.len() > MOST_ENTRIES {
            return false;
        }
        self.id_length = layout::id_length(&layout::shared_folder(git_folder));
        for (name, stages) in Index::read(&file, self.id_length).unwrap_or_default().0 {
            for Staged { entry, size, modified, .. } in stages {
                self.entries
                    .extend([self.hasher.hash_one(entry.id), self.hasher.hash_one((&name, size, modified))]);
            }
        }
        true
    }
}
