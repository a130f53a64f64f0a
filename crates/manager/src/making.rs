//! Marks a sandbox that is being made, and so has no record yet.

use std::fs::{self, File};
use std::path::PathBuf;

use holdpen_model::error::allow_missing;
use holdpen_model::{OrLog, Result};
use holdpen_store::StateHome;

/// Its file is locked for as long as its maker lives. Dropping it leaves the file to `cleanup`.
pub struct Making {
    pub id: String,
    path: PathBuf,
    _lock: File,
}

fn folder(home: &StateHome) -> PathBuf {
    home.root().join("making")
}

impl Making {
    pub fn begin(home: &StateHome, id: &str) -> Result<Self> {
        let path = folder(home).join(id);
        home.make(&folder(home))?;
        loop {
            let lock = File::create(&path)
                .and_then(|file| file.lock().map(|()| file))
                .map_err(|cause| home.write_error(cause))?;
            // A clean-up may have come between the two steps.
            if !holdpen_sys::disk::is_removed(&lock) {
                return Ok(Self { id: id.into(), path, _lock: lock });
            }
        }
    }

    pub fn exists(home: &StateHome, id: &str) -> bool {
        folder(home).join(id).exists()
    }

    /// Those whose maker has died.
    pub fn abandoned(home: &StateHome) -> Vec<Self> {
        let take = |entry: fs::DirEntry| {
            let lock = File::open(entry.path()).ok().filter(|file| file.try_lock().is_ok())?;
            Some(Self { id: entry.file_name().into_string().ok()?, path: entry.path(), _lock: lock })
        };
        fs::read_dir(folder(home)).into_iter().flatten().flatten().filter_map(take).collect()
    }

    pub fn end(self) {
        allow_missing(fs::remove_file(&self.path)).or_log("remove the mark of a sandbox being made");
    }
}
