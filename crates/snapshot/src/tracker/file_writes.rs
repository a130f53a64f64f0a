//! Notes what holdpen itself writes for a sandbox, as `writeFile` and `cp` do.

use std::cell::RefCell;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use holdpen_model::{RawPath, Result};

use super::found::Keeper;
use crate::history::{History, snapshot_error};
use crate::platform;
use crate::write_log::{Entry, WriteLog};

/// No snapshot is taken or restored while it lives.
pub struct FileWrites {
    log: WriteLog,
    roots: Vec<PathBuf>,
    /// Every snapshot has the files that are older.
    since: SystemTime,
    keeper: RefCell<Keeper>,
    _history: History<'static>,
}

impl FileWrites {
    /// `None` for a sandbox without a snapshot.
    pub fn begin(state: &Path, sandbox_id: &str) -> Result<Option<Self>> {
        if !History::exists(state, sandbox_id) {
            return Ok(None);
        }
        let history = History::open(state, sandbox_id, &|_| {})?;
        let record = history.record_or_new()?;
        let Some(oldest) = record.snapshots.first() else { return Ok(None) };
        let log = WriteLog::open(&history.log_file(&record))
            .map_err(|cause| snapshot_error("note the write", &cause))?;
        // The clock of files lags behind.
        let since = oldest.taken_at.before(std::time::Duration::from_millis(20)).into();
        let (roots, keeper) = (history.roots()?, RefCell::new(Keeper::new(state)));
        Ok(Some(Self { log, roots, since, keeper, _history: history }))
    }

    /// `write` makes or replaces the path, which has no link on its way.
    pub fn around<T>(&self, path: &Path, write: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let Some(root) = self.roots.iter().find(|root| path.starts_with(root)) else { return write() };
        let metadata = platform::metadata_at(path);
        let is_old =
            metadata.as_ref().and_then(platform::stamp).is_some_and(|stamp| stamp.time() < self.since);
        let found = (!is_old).then(|| self.keeper.borrow_mut().keep(root, path, metadata.as_ref()));
        self.log.append(&[Entry::Touch { path: RawPath::new(path), removes: false, found }])?;
        let written = write()?;
        // A folder's stamp changes with what it holds.
        if !path.symlink_metadata().is_ok_and(|own| own.is_dir()) {
            self.log.append(&[Entry::Left { path: RawPath::new(path), stamp: platform::stamp_at(path) }])?;
        }
        Ok(written)
    }
}
