//! Keeps a sandbox's write log while its commands run. It costs nothing until the sandbox has a snapshot.

mod file_writes;
mod files;
mod found;
mod notifier;
mod ref_moves;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use holdpen_model::audit::{Action, Event};
use holdpen_model::{RawPath, Result};
use parking_lot::Mutex;

use crate::Progress;
use crate::checkpoint::Present;
use crate::history::{History, Running, Tracking, record_file, snapshot_error};
use crate::listing::Tally;
pub use file_writes::FileWrites;
use files::TrackedFiles;

pub struct Tracker {
    state: PathBuf,
    sandbox_id: String,
    /// Why no event names the files as the host does, if so.
    blindness: Option<&'static str>,
    period: Mutex<Option<Period>>,
}

/// The time from a first command's start until no command has a process.
struct Period {
    id: u64,
    files: Option<Arc<Mutex<TrackedFiles>>>,
}

impl Tracker {
    pub fn new(state: &Path, sandbox_id: &str, blindness: Option<&'static str>) -> Self {
        Self { state: state.into(), sandbox_id: sandbox_id.into(), blindness, period: Mutex::default() }
    }

    /// For the first of any commands, before it starts.
    pub fn begin(&self, progress: Progress<'_>) -> Result<()> {
        let id = holdpen_sys::random().map_or(1, u64::from_ne_bytes);
        *self.period.lock() = Some(Period { id, files: None });
        let Some((present, _)) = self.checkpoint(progress, |_| {})? else { return Ok(()) };
        if let Some(files) = self.files() {
            files.lock().keep_before_changing(present.authors.last_changed_by_others());
        }
        Ok(())
    }

    /// For when no command has a process left. Returns what the sandbox has changed, apart from what lies `aside`.
    pub fn end(&self, progress: Progress<'_>, aside: &[PathBuf]) -> Result<Option<Tally>> {
        // It ends while the history is held, so that no other checkpoint takes it for running afterwards.
        let stop = |present: &mut Present| {
            *self.period.lock() = None;
            present.record.checkpoint.period = None;
        };
        let saved = self.checkpoint(progress, stop);
        *self.period.lock() = None;
        Ok(saved?.map(|(present, new_bytes)| Tally { new_bytes, ..Tally::of(&present, aside) }))
    }

    /// As [`History::cover`], for a path that a running command is about to get.
    pub fn cover(&self, root: &Path) -> Result<bool> {
        if !History::exists(&self.state, &self.sandbox_id) {
            return Ok(true);
        }
        History::open(&self.state, &self.sandbox_id, &|_| {})?
            .supervised(|tracking| Ok(self.flush(tracking, &Vec::new)))
            .cover(root)
    }

    /// Also returns the bytes that it has added to the disk.
    fn checkpoint(
        &self,
        progress: Progress<'_>,
        adjust: impl FnOnce(&mut Present),
    ) -> Result<Option<(Present, u64)>> {
        // A first snapshot that is being taken has its lock, and no record yet.
        let record = record_file(&self.state, &self.sandbox_id);
        if !record.with_extension("lock").exists() && !record.exists() {
            return Ok(None);
        }
        let history = History::open(&self.state, &self.sandbox_id, progress)?;
        let history = history.supervised(|tracking| Ok(self.flush(tracking, &Vec::new)));
        let record = history.record_or_new()?;
        let Ok(snapshot) = record.find(None).cloned() else { return Ok(None) };
        let save = || {
            let mut present = Present::look(&history, record, &snapshot)?;
            adjust(&mut present);
            present.save(&history, history.objects.intake()?).map(|new_bytes| Some((present, new_bytes)))
        };
        save().map_err(|cause| snapshot_error("note what has changed", &cause))
    }

    /// Brings the log up to date, and starts it if need be. `open_files` are those that commands hold open for writing.
    pub fn flush(&self, tracking: &Tracking, open_files: &dyn Fn() -> Vec<RawPath>) -> Option<Running> {
        let (period, files) = {
            let mut period = self.period.lock();
            let Period { id, files } = period.as_mut()?;
            (*id, Arc::clone(files.get_or_insert_with(|| TrackedFiles::new(&self.state))))
        };
        files.lock().follow(tracking, self.blindness);
        // Only now, so that a file is either among these, or its opening is in the log.
        let open_files = open_files();
        files.lock().note_unsettled(&open_files);
        Some(Running { period, open_files })
    }

    /// For each event of a command, before its call goes on.
    pub fn observe(&self, event: &Event) {
        if matches!(event.action, Action::FileWrite | Action::FileDelete | Action::FileRename)
            && !event.details.missing
            && let Some(files) = self.files()
        {
            files.lock().observe(event);
        }
    }

    fn files(&self) -> Option<Arc<Mutex<TrackedFiles>>> {
        self.period.lock().as_ref()?.files.clone()
    }
}
