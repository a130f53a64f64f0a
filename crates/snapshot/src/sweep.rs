//! Removes the snapshots of sandboxes that have gone, and the contents that no other has.

use std::collections::HashSet;
use std::fs;
use std::io;
use std::path::Path;

use holdpen_model::Result;

use crate::history::{folder_in, open_lock, snapshot_error};
use crate::objects::Objects;
use crate::record::{Record, Steps};
use crate::tree::{Content, Hash, Tree};

/// Returns the bytes that it freed. While a snapshot is in use, it leaves all to the next time.
pub fn sweep(state: &Path, is_needed: &dyn Fn(&str) -> bool) -> Result<u64> {
    let folder = folder_in(state);
    let Some(_alone) = open_lock(&folder.join("lock")).ok().filter(|lock| lock.try_lock().is_ok()) else {
        return Ok(0);
    };
    remove_unused(&folder, is_needed).map_err(|cause| snapshot_error("remove old snapshots", &cause))
}

fn remove_unused(folder: &Path, is_needed: &dyn Fn(&str) -> bool) -> io::Result<u64> {
    let list =
        |folder: &Path| fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>();
    let (objects, mut used, mut whole) =
        (Objects(folder.join("objects")), HashSet::<Hash>::new(), HashSet::<Hash>::new());
    for file in list(&folder.join("records"))? {
        if file.extension().is_none_or(|ending| ending != "json")
            || !is_needed(&file.file_stem().unwrap_or_default().to_string_lossy())
        {
            fs::remove_file(file)?;
            continue;
        }
        let record = Record::read(&file)?;
        for root in &record.roots {
            used.extend([root.before, root.after]);
            if whole.insert(root.before) {
                used.extend(objects.load::<Tree>(&root.before)?.files().map(|(_, hash)| *hash));
            }
        }
        for journal in &record.journals {
            let replaced =
                objects.load::<Steps>(&journal.steps)?.into_iter().flatten().filter_map(|step| step.old);
            used.extend(
                replaced
                    .filter_map(
                        |node| if let Content::File { hash, .. } = node.content { Some(hash) } else { None },
                    )
                    .chain([journal.steps]),
            );
        }
    }
    // First, or a later snapshot could take contents for kept that are not.
    for pointer in list(&folder.join("latest"))? {
        if !fs::read(&pointer)?.try_into().is_ok_and(|hash: Hash| whole.contains(&hash)) {
            fs::remove_file(pointer)?;
        }
    }
    let (used, mut freed): (HashSet<_>, _) = (used.iter().map(|hash| objects.path(hash)).collect(), 0);
    for group in list(&objects.0)? {
        for object in list(&group)?.into_iter().filter(|object| !used.contains(object)) {
            freed += object.metadata()?.len();
            fs::remove_file(object)?;
        }
        // It fails for a group that still holds an object, which is the usual case.
        let _ = fs::remove_dir(group);
    }
    Ok(freed)
}
