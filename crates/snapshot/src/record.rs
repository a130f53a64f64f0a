//! What is stored of one sandbox's snapshots. Trees, authors and journals are objects, named here by their hashes.

use std::io::{self, Write};
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use holdpen_model::time::Timestamp;
use serde::{Deserialize, Serialize};

use crate::root::Root;
use crate::tree::Hash;

const FORMAT: u32 = 2;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    format: u32,
    /// What a file is called while it is being restored. No command can guess it.
    pub draft_name: String,
    /// Oldest first.
    pub snapshots: Vec<Snapshot>,
    /// The checkpoint of the snapshot that was taken or restored last.
    pub current: u64,
    pub checkpoint: Checkpoint,
    /// Of each `undo` that has not been taken back, oldest first.
    pub journals: Vec<Journal>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    pub name: Option<String>,
    pub taken_at: Timestamp,
    /// The number of the checkpoint that it was.
    pub checkpoint: u64,
    pub trees: Vec<RootTree>,
    pub files: u64,
    pub bytes: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RootTree {
    pub root: Root,
    pub tree: Object,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Object(#[serde(with = "hex::serde")] pub Hash);

/// The last time at which the folders were scanned, and each change was given its author.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Checkpoint {
    pub number: u64,
    /// By the clock of files, when the scan began.
    pub began: SystemTime,
    /// The contents of their files are not kept.
    pub trees: Vec<RootTree>,
    pub authors: Option<Object>,
    /// If commands were running: the id of their period, which lasts until none is.
    pub period: Option<u64>,
    pub log: LogPosition,
    /// Why authors may be wrong, each with the last checkpoint to which that applies.
    pub doubts: Vec<(String, u64)>,
    /// What 0.1.0 knew, until the next checkpoint has turned it into authors.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inherited: Option<Inherited>,
}

/// How far the write log has been read.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LogPosition {
    pub generation: u64,
    /// The calls from here to `read_to` may have taken effect after the scan.
    pub unsettled_from: u64,
    pub read_to: u64,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Inherited {
    /// For each root, what was changed between two commands.
    pub changed_by_user: Vec<Vec<String>>,
    /// Some command's end was missed.
    pub is_unsure: bool,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Journal {
    /// A list of changes for each of the `roots`.
    pub steps: Object,
    pub is_done: bool,
    #[serde(default)]
    pub roots: Vec<Root>,
    #[serde(default)]
    pub extras: Option<Object>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct FirstFormat {
    taken_at: Timestamp,
    draft_name: String,
    roots: Vec<FirstRoot>,
    is_running: bool,
    is_unsure: bool,
    journals: Vec<Journal>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct FirstRoot {
    path: Root,
    before: Object,
    after: Object,
    changed_by_user: Vec<String>,
}

impl Record {
    pub fn new() -> io::Result<Self> {
        let checkpoint = Checkpoint {
            number: 0,
            began: UNIX_EPOCH,
            trees: Vec::new(),
            authors: None,
            period: None,
            log: LogPosition::default(),
            doubts: Vec::new(),
            inherited: None,
        };
        let draft_name = format!(".holdpen-{}", hex::encode(holdpen_sys::random::<8>()?));
        Ok(Self {
            format: FORMAT,
            draft_name,
            snapshots: Vec::new(),
            current: 0,
            checkpoint,
            journals: Vec::new(),
        })
    }

    pub fn read(file: &Path) -> io::Result<Self> {
        #[derive(Deserialize)]
        struct Any {
            format: u32,
        }
        let bytes = std::fs::read(file)?;
        match serde_json::from_slice::<Any>(&bytes)?.format {
            1 => Self::migrated(serde_json::from_slice(&bytes)?),
            FORMAT => Ok(serde_json::from_slice(&bytes)?),
            _ => Err(io::Error::other("a newer holdpen took it; upgrade holdpen")),
        }
    }

    fn migrated(old: FirstFormat) -> io::Result<Self> {
        let trees = |pick: fn(&FirstRoot) -> Object| {
            old.roots.iter().map(|own| RootTree { root: own.path.clone(), tree: pick(own) }).collect()
        };
        let mut record = Self { draft_name: old.draft_name, ..Self::new()? };
        let (trees_before, taken_at) = (trees(|own| own.before), old.taken_at);
        record.snapshots =
            vec![Snapshot { name: None, taken_at, checkpoint: 0, trees: trees_before, files: 0, bytes: 0 }];
        let changed_by_user = old.roots.iter().map(|own| own.changed_by_user.clone()).collect();
        record.checkpoint = Checkpoint {
            number: 1,
            began: taken_at.into(),
            trees: trees(|own| own.after),
            period: old.is_running.then_some(0),
            doubts: vec![("holdpen 0.1.0 took this snapshot".into(), 1)],
            inherited: Some(Inherited { changed_by_user, is_unsure: old.is_unsure }),
            ..record.checkpoint
        };
        let roots: Vec<Root> = old.roots.into_iter().map(|own| own.path).collect();
        record.journals =
            old.journals.into_iter().map(|own| Journal { roots: roots.clone(), ..own }).collect();
        Ok(record)
    }

    pub fn write(&self, file: &Path) -> io::Result<()> {
        write_whole(file, &serde_json::to_vec(self)?)
    }
}

/// Replaces the file in one step.
pub fn write_whole(file: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(file.with_file_name(""))?;
    draft.write_all(bytes)?;
    draft.as_file().sync_data()?;
    draft.persist(file).map(drop).map_err(io::Error::from)
}
