//! Finds the copy that a command has made of a file which it is about to delete. Such a move loses nothing.

use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::overwrites::Sample;

/// The command waits while they are read.
const MOST_UNREAD: usize = 5000;
const MOST_REMEMBERED: usize = 100_000;
/// Each of these tools deletes the file that it has compressed.
const COMPRESSED: [&str; 6] = ["gz", "bz2", "xz", "zst", "lz4", "br"];

#[derive(Default)]
pub struct Copies {
    /// The newest files that commands have made. They are read only once a file of the user's is to go.
    unread: VecDeque<PathBuf>,
    hasher: RandomState,
    by_contents: HashMap<u64, PathBuf>,
    /// The copies whose originals have gone, by inode and birth.
    only_copies: HashSet<(u64, Option<SystemTime>)>,
}

fn identity(path: &Path) -> Option<(u64, Option<SystemTime>)> {
    let metadata = path.symlink_metadata().ok().filter(|own| own.is_file() && own.len() > 0)?;
    Some((holdpen_sys::disk::inode_and_change_time(&metadata).0, metadata.created().ok()))
}

impl Copies {
    pub fn note_new_file(&mut self, path: PathBuf) {
        self.unread.truncate(MOST_UNREAD - 1);
        self.unread.push_front(path);
    }

    /// Whether the file has a copy in `grant`. That one then counts as the user's.
    pub fn take_over(&mut self, path: &Path, grant: &Path) -> bool {
        let is_compressed = |new: &&PathBuf| {
            new.extension().is_some_and(|own| COMPRESSED.iter().any(|ending| own == *ending))
                && new.with_extension("") == path
        };
        let compressed = self.unread.iter().find(is_compressed).cloned();
        for new in std::mem::take(&mut self.unread).into_iter().filter(|new| new.starts_with(grant)) {
            if let Some(key) = self.key(&new).filter(|_| self.by_contents.len() < MOST_REMEMBERED) {
                self.by_contents.insert(key, new);
            }
        }
        let copy = compressed.or_else(|| {
            let key = self.key(path).filter(|_| !self.by_contents.is_empty())?;
            self.by_contents.get(&key).filter(|copy| *copy != path && self.key(copy) == Some(key)).cloned()
        });
        let copy = copy.and_then(|copy| identity(&copy)).filter(|_| self.only_copies.len() < MOST_REMEMBERED);
        self.only_copies.extend(copy);
        copy.is_some()
    }

    pub fn is_only_copy(&self, path: &Path) -> bool {
        !self.only_copies.is_empty() && identity(path).is_some_and(|own| self.only_copies.contains(&own))
    }

    fn key(&self, path: &Path) -> Option<u64> {
        Some(self.hasher.hash_one((Sample::of(path)?, path.symlink_metadata().ok()?.len())))
    }
}
