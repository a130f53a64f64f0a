//! Removes the snapshots of sandboxes that have gone, and the contents that no other has.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use holdpen_model::{OrLog, Result};

use crate::authors::Authors;
use crate::history::{folder_in, log_file, open_lock, snapshot_error};
use crate::objects::Objects;
use crate::platform;
use crate::record::Record;
use crate::tree::{Content, Hash, Node, Tree};
use crate::undo::Steps;
use crate::write_log::{self, Entry};

/// A snapshot that begins meanwhile waits for no more than this.
const LONGEST_TURN: Duration = Duration::from_millis(100);
const PAUSE: Duration = Duration::from_millis(2);
const MOST_TRIES: usize = 1000;

/// Returns the bytes that it freed. While a snapshot stays in use, it leaves the rest to the next time.
pub fn sweep(state: &Path, is_needed: &dyn Fn(&str) -> bool) -> Result<u64> {
    let folder = folder_in(state);
    let Ok(lock) = open_lock(&folder.join("lock")) else { return Ok(0) };
    let mut sweep = Sweep {
        objects: Objects(folder.join("objects")),
        folder,
        is_needed,
        used: Used::default(),
        freed: 0,
    };
    let mut work = || {
        // The long part needs no lock. What it misses, or fails on, is seen in each turn.
        sweep.mark().or_log("look through the snapshots");
        let mut unused = sweep.unused()?;
        while (0..MOST_TRIES).any(|_| lock.try_lock().inspect_err(|_| sleep(PAUSE)).is_ok()) {
            sweep.take_turn(&mut unused)?;
            lock.unlock()?;
            if unused.is_empty() {
                break;
            }
            sleep(PAUSE);
        }
        Ok(sweep.freed)
    };
    work().map_err(|cause| snapshot_error("remove old snapshots", &cause))
}

struct Sweep<'a> {
    folder: PathBuf,
    objects: Objects,
    is_needed: &'a dyn Fn(&str) -> bool,
    used: Used,
    freed: u64,
}

#[derive(Default)]
struct Used {
    objects: HashSet<Hash>,
    /// The trees of snapshots.
    whole: HashSet<Hash>,
    /// The lists of authors that have been read.
    authors: HashSet<Hash>,
}

impl Used {
    fn add_node(&mut self, node: Option<Node>) {
        if let Some(Node { content: Content::File { hash, .. }, .. }) = node {
            self.objects.insert(hash);
        }
    }

    fn add(&mut self, objects: &Objects, record: &Record, log: &Path) -> io::Result<()> {
        for tree in record.snapshots.iter().flat_map(|snapshot| &snapshot.trees).map(|own| own.tree.0) {
            if !self.whole.contains(&tree) {
                self.objects
                    .extend(objects.load::<Tree>(&tree)?.files().map(|(_, hash)| *hash).chain([tree]));
                self.whole.insert(tree);
            }
        }
        self.objects.extend(record.checkpoint.trees.iter().map(|own| own.tree.0));
        if let Some(authors) = record.checkpoint.authors.filter(|own| !self.authors.contains(&own.0)) {
            self.objects.extend(objects.load::<Authors>(&authors.0)?.kept_contents().chain([authors.0]));
            self.authors.insert(authors.0);
        }
        for (_, entry) in write_log::read(log, record.checkpoint.log.read_to).all {
            if let Entry::Touch { found: Some(found), .. } = entry {
                self.add_node(found.node);
            }
        }
        for journal in &record.journals {
            self.objects.extend([journal.steps].into_iter().chain(journal.extras).map(|own| own.0));
            for step in objects.load::<Steps>(&journal.steps.0)?.into_iter().flatten() {
                self.add_node(step.old);
            }
        }
        Ok(())
    }
}

fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect()
}

impl Sweep<'_> {
    /// Returns the files of the records that are not needed.
    fn mark(&mut self) -> io::Result<Vec<PathBuf>> {
        let (mut files, mut kept) = (list(&self.folder.join("records"))?, HashSet::new());
        for file in files.iter().filter(|file| file.extension().is_some_and(|ending| ending == "json")) {
            if (self.is_needed)(&file.file_stem().unwrap_or_default().to_string_lossy()) {
                let record = Record::read(file)?;
                let log = log_file(file, record.checkpoint.log.generation);
                self.used.add(&self.objects, &record, &log)?;
                kept.extend([file.clone(), log]);
            }
        }
        files.retain(|file| !kept.contains(file));
        Ok(files)
    }

    fn is_used(&self, object: &Path) -> bool {
        let hash =
            object.file_name().and_then(|name| hex::decode(name.as_encoded_bytes()).ok()?.try_into().ok());
        hash.is_some_and(|hash: Hash| self.used.objects.contains(&hash))
    }

    /// With the drafts of snapshots, which are either named or dead by our turn.
    fn unused(&self) -> io::Result<Vec<PathBuf>> {
        let all = list(&self.objects.0)?.into_iter().flat_map(|group| list(&group).unwrap_or_default());
        Ok(all.filter(|object| !self.is_used(object)).collect())
    }

    fn take_turn(&mut self, unused: &mut Vec<PathBuf>) -> io::Result<()> {
        self.mark()?.iter().try_for_each(fs::remove_file)?;
        // First, or a later snapshot could take contents for kept that are not.
        for pointer in list(&self.folder.join("latest"))? {
            if !fs::read(&pointer)?.try_into().is_ok_and(|hash: Hash| self.used.whole.contains(&hash)) {
                fs::remove_file(pointer)?;
            }
        }
        let deadline = Instant::now() + LONGEST_TURN;
        while let Some(object) = unused.pop_if(|_| Instant::now() < deadline) {
            if let Some(file) = fs::File::open(&object).ok().filter(|_| !self.is_used(&object)) {
                self.freed += platform::bytes_taken(&file);
                drop(file);
                fs::remove_file(object)?;
            }
        }
        for group in list(&self.objects.0)?.into_iter().filter(|_| unused.is_empty()) {
            // It fails for a group that still holds an object, which is the usual case.
            let _ = fs::remove_dir(group);
        }
        Ok(())
    }
}
