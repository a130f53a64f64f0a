//! Takes a snapshot.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use holdpen_model::text::printable;
use holdpen_model::time::Timestamp;
use holdpen_model::{Error, OrLog, RawPath, Result};
use schemars::JsonSchema;
use serde::Serialize;

use crate::checkpoint::{Begun, Moments, Present, Trees};
use crate::history::{History, folder_in, snapshot_error};
use crate::objects::Intake;
use crate::record::{Object, Record, RootTree, Snapshot};
use crate::root::Root;
use crate::scan::{Contents, Scan};

const MOST_SNAPSHOTS: usize = 1000;
const LONGEST_NAME: usize = 200;

/// A snapshot that has been taken.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Snapshot")]
#[non_exhaustive]
pub struct Taken {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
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

/// A snapshot that is to be taken.
pub struct Wanted<'a> {
    /// It replaces the one of the same name.
    pub name: Option<&'a str>,
    pub roots: &'a [PathBuf],
    /// Only the files that this picks can be restored from it.
    pub only: Option<&'a (dyn Fn(&Path) -> bool + Sync)>,
}

impl History<'_> {
    /// One without a name replaces the last such one. No root may lie in another.
    pub fn take(&self, roots: &[PathBuf], name: Option<&str>) -> Result<Taken> {
        let record = self.record_or_new()?;
        name.map(|name| check_name(&record, name)).transpose()?;
        let taken = take(self, record, &Wanted { name, roots, only: None });
        taken.map(|(taken, _)| taken).map_err(|cause| snapshot_error("take the snapshot", &cause))
    }

    /// Adds a path that has become writable to the current snapshot, as it is now. `false` if it holds one of that snapshot's
    /// roots, and so cannot be covered.
    pub fn cover(&self, root: &Path) -> Result<bool> {
        let record = self.record_or_new()?;
        let Ok(snapshot) = record.find(None).cloned() else { return Ok(true) };
        if snapshot.trees.iter().any(|own| root.starts_with(&own.root.0)) || root.starts_with("/dev") {
            return Ok(true);
        }
        let overlaps = |own: &RootTree| {
            own.root.0.0 != root && (own.root.0.starts_with(root) || root.starts_with(&own.root.0))
        };
        if record.checkpoint.trees.iter().any(overlaps) {
            return Ok(false);
        }
        let add = || {
            let (roots, mut trees) = ([root.to_owned()], Trees::new(&self.objects));
            let (begun, intake) = (Begun::new(self, record, &roots)?, self.objects.intake()?);
            let scanned =
                scan(self, root, &Wanted { name: None, roots: &roots, only: None }, &intake, &mut trees)?;
            let added = scanned.stored.map(|tree| RootTree { root: scanned.root.clone(), tree });
            let mut present = begun.finish(self, vec![scanned], &mut trees, Some(&snapshot))?;
            for own in present.record.snapshots.iter_mut().filter(|own| own.checkpoint == snapshot.checkpoint)
            {
                own.trees.extend(added.clone());
            }
            present.save(self, intake).map(|_| true)
        };
        add().map_err(|cause| snapshot_error("add it to the snapshot", &cause))
    }
}

fn check_name(record: &Record, name: &str) -> Result<()> {
    let objection = if name.trim().is_empty() || name.len() > LONGEST_NAME || printable(name) != name {
        format!("give the snapshot a name of 1 to {LONGEST_NAME} bytes, without control characters")
    } else if record.find(Some(name)).is_ok() {
        format!(
            "it has a snapshot named `{name}`; choose another name, or use `holdpen snapshots --delete` first"
        )
    } else if record.snapshots.len() >= MOST_SNAPSHOTS {
        format!(
            "a sandbox can have {MOST_SNAPSHOTS} snapshots; remove some with `holdpen snapshots --delete`"
        )
    } else {
        return Ok(());
    };
    Err(Error::invalid(objection))
}

pub fn take(history: &History<'_>, mut record: Record, wanted: &Wanted<'_>) -> io::Result<(Taken, Present)> {
    let (name, taken_at) = (wanted.name.map(str::to_owned), Timestamp::now());
    record.snapshots.retain(|own| own.name != name);
    let (begun, intake) = (Begun::new(history, record, wanted.roots)?, history.objects.intake()?);
    let mut trees = Trees::new(&history.objects);
    let scanned = wanted.roots.iter().map(|root| scan(history, root, wanted, &intake, &mut trees));
    let scanned: Vec<Moments> = scanned.collect::<io::Result<_>>()?;
    let roots = wanted.roots.iter().map(RawPath::new).collect();
    let mut taken =
        Taken { name: name.clone(), taken_at, roots, files: 0, bytes: 0, new_bytes: 0, left_out: Vec::new() };
    for Moments { root, now, .. } in &scanned {
        for (size, _) in now.files() {
            (taken.files, taken.bytes) = (taken.files + 1, taken.bytes.saturating_add(size));
        }
        taken.left_out.extend(now.closed().map(|path| RawPath(root.on_host(&path))));
    }
    let stored = |own: &Moments| Some(RootTree { root: own.root.clone(), tree: own.stored? });
    let own_trees: Vec<RootTree> = scanned.iter().filter_map(stored).collect();
    let mut present = begun.finish(history, scanned, &mut trees, None)?;
    let (checkpoint, Taken { files, bytes, .. }) = (present.since, &taken);
    present.record.current = checkpoint;
    present.record.snapshots.push(Snapshot {
        name,
        taken_at,
        checkpoint,
        trees: own_trees.clone(),
        files: *files,
        bytes: *bytes,
    });
    taken.new_bytes = present.save(history, intake)?;
    for RootTree { root, tree } in own_trees.iter().filter(|_| wanted.only.is_none()) {
        fs::write(latest(history, &root.0), tree.0).or_log("note the latest snapshot of a folder");
    }
    Ok((taken, present))
}

/// It names the last tree of this root whose contents are all kept, whichever sandbox's that was.
fn latest(history: &History<'_>, root: &Path) -> PathBuf {
    let name = hex::encode(crate::contents::hash(root.as_os_str().as_encoded_bytes()));
    folder_in(&history.state).join("latest").join(name)
}

fn scan(
    history: &History<'_>,
    root: &Path,
    wanted: &Wanted<'_>,
    intake: &Intake<'_>,
    trees: &mut Trees<'_>,
) -> io::Result<Moments> {
    let known = fs::read(latest(history, root)).ok().and_then(|hash| hash.try_into().ok()).map(Object);
    let (known, earlier) = known
        .and_then(|object| Some((Some(object), trees.load(object).or_log("load the previous snapshot")?)))
        .unwrap_or_default();
    let root = Root(RawPath::new(root));
    let is_picked = |path: &str| wanted.only.is_none_or(|only| only(&root.on_host(path)));
    let contents = Contents::Keep(intake, &is_picked);
    let now = Scan {
        root: &root.0,
        left_out: &history.state,
        earlier: &earlier,
        contents,
        progress: history.progress,
    }
    .run()?;
    let (now, stored) = match known.filter(|_| now == *earlier) {
        Some(known) => (earlier, known),
        None => intake.save(&now).map(|hash| (Arc::new(now), Object(hash)))?,
    };
    Ok(Moments { root, before: Some(Arc::clone(&now)), now, stored: Some(stored) })
}
