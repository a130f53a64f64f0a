//! Marks a sandbox that needs the process which is making or keeping it.

use std::fs::{self, File};
use std::path::PathBuf;

use holdpen_model::error::allow_missing;
use holdpen_model::{OrLog, Result};
use holdpen_sys::locks::{self, Held};

use crate::StateHome;

#[derive(Clone, Copy)]
pub enum Purpose {
    /// It has no record yet.
    Making,
    /// It goes when that process does.
    Temporary,
    /// Its files may be half removed.
    Destroying,
}

/// Its file is locked for as long as its process lives. Dropping it leaves the sandbox to be removed by another.
pub struct Mark {
    pub id: String,
    path: PathBuf,
    _lock: File,
}

impl Purpose {
    fn folder(self, home: &StateHome) -> PathBuf {
        home.root().join(match self {
            Self::Making => "making",
            Self::Temporary => "temporary",
            Self::Destroying => "destroying",
        })
    }

    pub fn begin(self, home: &StateHome, id: &str) -> Result<Mark> {
        let path = self.folder(home).join(id);
        home.make(&self.folder(home))?;
        // It gets its name only once it is locked, so that nobody takes it for abandoned.
        let draft = home.root().join(format!("{id}.mark"));
        let lock = File::create(&draft).and_then(|file| locks::exclusive(file, Held::Briefly));
        let lock = lock.and_then(|lock| fs::rename(&draft, &path).map(|()| lock));
        Ok(Mark { id: id.into(), path, _lock: lock.map_err(|cause| home.write_error(cause))? })
    }

    pub fn exists(self, home: &StateHome, id: &str) -> bool {
        self.folder(home).join(id).exists()
    }

    /// `None` unless its process has died, and nobody else is dealing with that.
    pub fn take_over(self, home: &StateHome, id: &str) -> Option<Mark> {
        let path = self.folder(home).join(id);
        let lock = File::open(&path)
            .ok()
            .filter(|file| file.try_lock().is_ok() && !holdpen_sys::disk::is_removed(file))?;
        Some(Mark { id: id.into(), path, _lock: lock })
    }

    pub fn abandoned(self, home: &StateHome) -> Vec<Mark> {
        let entries = fs::read_dir(self.folder(home)).into_iter().flatten().flatten();
        entries.filter_map(|entry| self.take_over(home, entry.file_name().to_str()?)).collect()
    }
}

impl Mark {
    pub fn end(self) {
        allow_missing(fs::remove_file(&self.path)).or_log("remove a sandbox's mark");
    }
}
