//! Removes the snapshots of sandboxes that have gone, and the contents that no other has.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use holdpen_model::Result;

use crate::authors::Authors;
use crate::history::{folder_in, log_file, open_lock, snapshot_error};
use crate::objects::Objects;
use crate::platform;
use crate::record::Record;
use crate::tree::{Content, Hash, Node, Tree};
use crate::undo::Steps;
use crate::write_log::{self, Entry};

/// Returns the bytes that it freed. While a snapshot is in use, it leaves all to the next time.
pub fn sweep(state: &Path, is_needed: &dyn Fn(&str) -> bool) -> Result<u64> {
    let folder = folder_in(state);
    let Some(_alone) = open_lock(&folder.join("lock")).ok().filter(|lock| lock.try_lock().is_ok()) else {
        return Ok(0);
    };
    remove_unused(&folder, is_needed).map_err(|cause| snapshot_error("remove old snapshots", &cause))
}

#[derive(Default)]
struct Used {
    objects: HashSet<Hash>,
    /// The trees of snapshots.
    whole: HashSet<Hash>,
}

impl Used {
    fn add_node(&mut self, node: Option<Node>) {
        if let Some(Node { content: Content::File { hash, .. }, .. }) = node {
            self.objects.insert(hash);
        }
    }

    fn add(&mut self, objects: &Objects, record: &Record, log: &Path) -> io::Result<()> {
        for tree in record.snapshots.iter().flat_map(|snapshot| &snapshot.trees).map(|own| own.tree.0) {
            if self.whole.insert(tree) {
                self.objects
                    .extend(objects.load::<Tree>(&tree)?.files().map(|(_, hash)| *hash).chain([tree]));
            }
        }
        self.objects.extend(record.checkpoint.trees.iter().map(|own| own.tree.0));
        if let Some(authors) = record.checkpoint.authors {
            self.objects.extend(objects.load::<Authors>(&authors.0)?.kept_contents().chain([authors.0]));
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

fn remove_unused(folder: &Path, is_needed: &dyn Fn(&str) -> bool) -> io::Result<u64> {
    let (objects, mut used, mut kept) = (Objects(folder.join("objects")), Used::default(), HashSet::new());
    let files = list(&folder.join("records"))?;
    for file in files.iter().filter(|file| file.extension().is_some_and(|ending| ending == "json")) {
        if is_needed(&file.file_stem().unwrap_or_default().to_string_lossy()) {
            let record = Record::read(file)?;
            let log = log_file(file, record.checkpoint.log.generation);
            used.add(&objects, &record, &log)?;
            kept.extend([file.clone(), log]);
        }
    }
    files.iter().filter(|file| !kept.contains(*file)).try_for_each(fs::remove_file)?;
    // First, or a later snapshot could take contents for kept that are not.
    for pointer in list(&folder.join("latest"))? {
        if !fs::read(&pointer)?.try_into().is_ok_and(|hash: Hash| used.whole.contains(&hash)) {
            fs::remove_file(pointer)?;
        }
    }
    let (used, mut freed): (HashSet<_>, _) =
        (used.objects.iter().map(|hash| objects.path(hash)).collect(), 0);
    for group in list(&objects.0)? {
        for object in list(&group)?.into_iter().filter(|object| !used.contains(object)) {
            freed += platform::bytes_taken(&fs::File::open(&object)?);
            fs::remove_file(object)?;
        }
        // It fails for a group that still holds an object, which is the usual case.
        let _ = fs::remove_dir(group);
    }
    Ok(freed)
}
