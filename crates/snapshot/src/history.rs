//! One sandbox's snapshots, held by one caller at a time.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use holdpen_model::error::did_you_mean;
use holdpen_model::text::{printable, show};
use holdpen_model::time::Timestamp;
use holdpen_model::{Error, ErrorCode, RawPath, Result};
use holdpen_sys::locks::{self, Held};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Progress;
use crate::objects::Objects;
use crate::record::{Record, Snapshot};

/// Has the sandbox's supervisor bring the write log up to date, and keep it from now on. `None` if no command runs.
type Flush<'a> = Box<dyn Fn(&Tracking) -> Result<Option<Running>> + 'a>;

pub struct History<'a> {
    pub(crate) objects: Objects,
    pub(crate) record_file: PathBuf,
    pub(crate) state: PathBuf,
    pub(crate) progress: Progress<'a>,
    pub(crate) flush: Flush<'a>,
    /// One keeps a sweep away, and the other every other caller for this sandbox.
    _locks: [File; 2],
}

/// What a supervisor is to note, and where.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tracking {
    pub(crate) log: RawPath,
    pub(crate) roots: Vec<RawPath>,
}

/// A sandbox in which commands run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Running {
    pub(crate) period: u64,
    /// Those that they hold open for writing.
    pub(crate) open_files: Vec<RawPath>,
}

/// One of a sandbox's snapshots.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "SavedSnapshot")]
#[non_exhaustive]
pub struct Saved {
    pub name: Option<String>,
    pub taken_at: Timestamp,
    pub roots: Vec<RawPath>,
    /// Both are 0 for one that holdpen 0.1.0 took.
    pub files: u64,
    pub bytes: u64,
    /// `diff` and `undo` use it unless another is named: it was taken or restored last.
    pub is_current: bool,
}

pub(crate) fn folder_in(state: &Path) -> PathBuf {
    state.join("snapshots")
}

pub(crate) fn record_file(state: &Path, sandbox_id: &str) -> PathBuf {
    folder_in(state).join(format!("records/{sandbox_id}.json"))
}

pub(crate) fn log_file(record_file: &Path, generation: u64) -> PathBuf {
    record_file.with_extension(format!("{generation}.writes"))
}

pub(crate) fn open_lock(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).read(true).open(path)
}

/// While it is held, no sweep removes an object.
pub(crate) fn hold_off_sweeps(state: &Path) -> io::Result<File> {
    locks::shared(open_lock(&folder_in(state).join("lock"))?, Held::Briefly)
}

impl<'a> History<'a> {
    pub fn exists(state: &Path, sandbox_id: &str) -> bool {
        record_file(state, sandbox_id).exists()
    }

    /// An id of the `undo` that `--redo` would take back.
    pub fn last_undo(state: &Path, sandbox_id: &str) -> Option<String> {
        let steps = Record::read(&record_file(state, sandbox_id)).ok()?.journals.pop()?.steps;
        Some(steps.0.iter().map(|byte| format!("{byte:02x}")).collect())
    }

    /// `state` has no link in its path. It is left out of any root that holds it.
    pub fn open(state: &Path, sandbox_id: &str, progress: Progress<'a>) -> Result<Self> {
        let (folder, record_file) = (folder_in(state), record_file(state, sandbox_id));
        let lock = || {
            ["records", "objects", "latest"]
                .iter()
                .try_for_each(|name| fs::create_dir_all(folder.join(name)))?;
            let all = hold_off_sweeps(state)?;
            locks::exclusive(open_lock(&record_file.with_extension("lock"))?, Held::ForLong)
                .map(|own| [all, own])
        };
        let locks = lock().map_err(|cause| snapshot_error("open the snapshots", &cause))?;
        Ok(Self {
            objects: Objects(folder.join("objects")),
            record_file,
            state: state.into(),
            progress,
            flush: Box::new(|_| Ok(None)),
            _locks: locks,
        })
    }

    /// For a sandbox whose commands may be running. `flush` leads to [`crate::Tracker::flush`].
    #[must_use]
    pub fn supervised(self, flush: impl Fn(&Tracking) -> Result<Option<Running>> + 'a) -> Self {
        Self { flush: Box::new(flush), ..self }
    }

    /// Oldest first.
    pub fn list(&self) -> Result<Vec<Saved>> {
        let record = self.record_or_new()?;
        let saved = |own: &Snapshot| Saved {
            name: own.name.clone(),
            taken_at: own.taken_at,
            roots: own.trees.iter().map(|own| own.root.0.clone()).collect(),
            files: own.files,
            bytes: own.bytes,
            is_current: own.checkpoint == record.current,
        };
        Ok(record.snapshots.iter().map(saved).collect())
    }

    /// Its contents go at the next sweep.
    pub fn delete(&self, name: &str) -> Result<()> {
        let mut record = self.record()?;
        let checkpoint = record.find(Some(name))?.checkpoint;
        record.snapshots.retain(|own| own.checkpoint != checkpoint);
        match record.snapshots.last().map(|newest| newest.checkpoint) {
            Some(newest) if record.current == checkpoint => record.current = newest,
            _ => {}
        }
        record.write(&self.record_file).map_err(|cause| snapshot_error("delete the snapshot", &cause))
    }

    /// Of all its snapshots.
    pub fn roots(&self) -> Result<Vec<PathBuf>> {
        Ok(self.record_or_new()?.checkpoint.trees.into_iter().map(|own| own.root.0.0).collect())
    }

    pub(crate) fn record(&self) -> Result<Record> {
        Some(self.record_or_new()?).filter(|record| !record.snapshots.is_empty()).ok_or_else(no_snapshot)
    }

    pub(crate) fn record_or_new(&self) -> Result<Record> {
        Record::read(&self.record_file)
            .or_else(|cause| if cause.kind() == ErrorKind::NotFound { Record::new() } else { Err(cause) })
            .map_err(|cause| snapshot_error(format_args!("read {}", show(&self.record_file)), &cause))
    }

    pub(crate) fn log_file(&self, record: &Record) -> PathBuf {
        log_file(&self.record_file, record.checkpoint.log.generation)
    }
}

impl Record {
    /// Without a name, the current one.
    pub fn find(&self, name: Option<&str>) -> Result<&Snapshot> {
        let is_meant =
            |own: &&Snapshot| name.map_or(own.checkpoint == self.current, |_| own.name.as_deref() == name);
        self.snapshots.iter().find(is_meant).ok_or_else(|| {
            let Some(name) = name else { return no_snapshot() };
            let near = did_you_mean(name, self.snapshots.iter().filter_map(|own| own.name.as_deref()));
            let message = format!(
                "it has no snapshot named `{}`{near}; `holdpen snapshots` lists them",
                printable(name)
            );
            Error::new(ErrorCode::FileNotFound, message)
        })
    }
}

fn no_snapshot() -> Error {
    let message = "this sandbox has no snapshot; take one with `holdpen snapshot`, or use `run --snapshot`";
    Error::new(ErrorCode::FileNotFound, message)
}

pub(crate) fn snapshot_error(step: impl std::fmt::Display, cause: &io::Error) -> Error {
    let fix = match cause.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
            "; it does not fit on the disk, so free some space, run `holdpen cleanup`, or set HOLDPEN_HOME to a larger one"
        }
        _ => "",
    };
    Error::new(ErrorCode::FileWriteFailed, format!("cannot {step}: {cause}{fix}"))
}
