//! One sandbox's snapshot, and who has changed what since.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use holdpen_model::text::{decode, show};
use holdpen_model::time::Timestamp;
use holdpen_model::{Error, ErrorCode, OrLog, RawPath, Result};
use schemars::JsonSchema;
use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::Progress;
use crate::objects::Objects;
use crate::record::{FORMAT, Record, Root};
use crate::scan::{Contents, LARGE, Scan};
use crate::tree::{self, Content, Hash, Tree};

pub struct History<'a> {
    pub(crate) objects: Objects,
    pub(crate) record_file: PathBuf,
    state: PathBuf,
    progress: Progress<'a>,
    /// One keeps a sweep away, and the other every other caller for this sandbox.
    _locks: [File; 2],
}

/// A snapshot that has been taken.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Snapshot")]
#[non_exhaustive]
pub struct Taken {
    pub taken_at: Timestamp,
    /// The folders and files that it covers.
    pub roots: Vec<RawPath>,
    pub files: u64,
    pub bytes: u64,
    /// What it added to the disk. Contents that an earlier one has are shared.
    pub new_bytes: u64,
    /// What could not be read, and so cannot be restored.
    pub left_out: Vec<RawPath>,
}

/// A root at the snapshot, at the last command's end, and now.
pub(crate) struct Moments {
    pub before: Arc<Tree>,
    pub after: Arc<Tree>,
    pub now: Tree,
}

pub(crate) fn folder_in(state: &Path) -> PathBuf {
    state.join("snapshots")
}

pub(crate) fn open_lock(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).read(true).open(path)
}

impl Root {
    pub fn on_host(&self, path: &str) -> PathBuf {
        self.path.with_file_name("").join(path.split('/').map(decode).collect::<PathBuf>())
    }
}

impl<'a> History<'a> {
    pub fn exists(state: &Path, sandbox_id: &str) -> bool {
        folder_in(state).join(format!("records/{sandbox_id}.json")).exists()
    }

    /// `state` has no link in its path. It is left out of any root that holds it.
    pub fn open(state: &Path, sandbox_id: &str, progress: Progress<'a>) -> Result<Self> {
        let (folder, open) = (folder_in(state), open_lock);
        let record_file = folder.join(format!("records/{sandbox_id}.json"));
        let lock = || {
            ["records", "objects", "latest"]
                .iter()
                .try_for_each(|name| fs::create_dir_all(folder.join(name)))?;
            let all = open(&folder.join("lock"))?;
            all.lock_shared()?;
            let own = open(&record_file.with_extension("lock"))?;
            own.lock().map(|()| [all, own])
        };
        let locks = lock().map_err(|cause| snapshot_error("open the snapshots", &cause))?;
        Ok(Self {
            objects: Objects(folder.join("objects")),
            record_file,
            state: state.into(),
            progress,
            _locks: locks,
        })
    }

    /// Replaces the sandbox's earlier one. No root may lie in another.
    pub fn take(&self, roots: &[PathBuf]) -> Result<Taken> {
        let taken = Taken {
            taken_at: Timestamp::now(),
            roots: roots.iter().map(RawPath::new).collect(),
            files: 0,
            bytes: 0,
            new_bytes: 0,
            left_out: Vec::new(),
        };
        self.take_into(taken).map_err(|cause| snapshot_error("take the snapshot", &cause))
    }

    fn take_into(&self, mut taken: Taken) -> io::Result<Taken> {
        let (intake, mut roots) = (self.objects.intake()?, Vec::new());
        // It names the last tree of this root, whichever sandbox's that was.
        let latest = |root: &Path| {
            folder_in(&self.state)
                .join("latest")
                .join(hex::encode(Sha256::digest(root.as_os_str().as_encoded_bytes())))
        };
        for path in &taken.roots {
            let known: Option<Hash> = fs::read(latest(path)).ok().and_then(|hash| hash.try_into().ok());
            let (known, earlier) = known
                .and_then(|hash| {
                    Some((Some(hash), self.objects.load(&hash).or_log("load the previous snapshot")?))
                })
                .unwrap_or_default();
            let scan = Scan {
                root: path,
                left_out: &self.state,
                earlier: &earlier,
                contents: Contents::Keep(&intake),
                progress: self.progress,
            };
            let tree =
                scan.run().map_err(|cause| io::Error::new(cause.kind(), format!("{path}: {cause}")))?;
            let hash = known.filter(|_| tree == earlier).map_or_else(|| intake.save(&tree), Ok)?;
            let root =
                Root { path: path.clone(), before: hash, after: hash, changed_by_user: Default::default() };
            tree.files()
                .for_each(|(size, _)| (taken.files, taken.bytes) = (taken.files + 1, taken.bytes + size));
            for (folder, items) in &tree.0 {
                let closed = items.iter().filter(|item| item.node.content == Content::Closed);
                taken
                    .left_out
                    .extend(closed.map(|item| RawPath(root.on_host(&tree::join(folder, &item.name)))));
            }
            roots.push(root);
        }
        taken.new_bytes = intake.commit()?;
        roots.iter().try_for_each(|root| fs::write(latest(&root.path), root.before))?;
        let token = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), 0);
        let draft_name = format!(".holdpen-{token:016x}");
        let record = Record {
            format: FORMAT,
            taken_at: taken.taken_at,
            draft_name,
            roots,
            is_running: false,
            is_unsure: false,
            journals: Vec::new(),
        };
        record.write(&self.record_file).map(|()| taken)
    }

    pub fn roots(&self) -> Result<Vec<PathBuf>> {
        Ok(self.record()?.roots.into_iter().map(|root| root.path.0).collect())
    }

    pub(crate) fn record(&self) -> Result<Record> {
        Record::read(&self.record_file).map_err(|cause| match cause.kind() {
            ErrorKind::NotFound => Error::new(
                ErrorCode::FileNotFound,
                "this sandbox has no snapshot; take one with `holdpen snapshot`, or use `run --snapshot`",
            ),
            _ => snapshot_error(format_args!("read {}", show(&self.record_file)), &cause),
        })
    }

    pub(crate) fn moments(&self, root: &Root) -> io::Result<Moments> {
        let before: Arc<Tree> = Arc::new(self.objects.load(&root.before)?);
        let after = if root.after == root.before {
            Arc::clone(&before)
        } else {
            Arc::new(self.objects.load(&root.after)?)
        };
        let contents =
            Contents::Compare(before.files().map(|(size, _)| size).filter(|size| *size > LARGE).collect());
        let now = Scan {
            root: &root.path,
            left_out: &self.state,
            earlier: &after,
            contents,
            progress: self.progress,
        }
        .run();
        Ok(Moments {
            now: now.map_err(|cause| io::Error::new(cause.kind(), format!("{}: {cause}", root.path)))?,
            before,
            after,
        })
    }

    /// For when the sandbox gets its first command. `is_fresh` says that the snapshot has only just been taken.
    pub fn note_start(&self, is_fresh: bool) -> Result<()> {
        let mut record = self.record()?;
        record.is_unsure |= std::mem::replace(&mut record.is_running, true);
        for root in record.roots.iter_mut().filter(|_| !is_fresh) {
            let Ok(Moments { before, after, now }) = self.moments(root) else {
                record.is_unsure = true;
                continue;
            };
            root.changed_by_user.extend(after.changes_to(&now).into_iter().map(|change| change.path));
            root.changed_by_user.retain(|path| before.get(path) != now.get(path));
        }
        record.write(&self.record_file).map_err(|cause| snapshot_error("note the command's start", &cause))
    }

    /// For when its last process has gone. Returns how many paths differ from the snapshot.
    pub fn note_end(&self) -> Result<usize> {
        let mut record = self.record()?;
        let mut note = || {
            let (intake, mut count) = (self.objects.intake()?, 0);
            for root in &mut record.roots {
                let Moments { before, after, now } = self.moments(root)?;
                count += before.changes_to(&now).len();
                root.after = if now == *after { root.after } else { intake.save(&now)? };
            }
            intake.commit()?;
            record.is_running = false;
            record.write(&self.record_file).map(|()| count)
        };
        note().map_err(|cause| snapshot_error("note what the command has changed", &cause))
    }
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
