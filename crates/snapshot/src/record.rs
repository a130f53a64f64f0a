//! What is stored of one sandbox's snapshot. Trees and journals are objects, and are named here by their hashes.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::Path;

use holdpen_model::RawPath;
use holdpen_model::time::Timestamp;
use serde::{Deserialize, Serialize};

use crate::tree::{Change, Hash};

pub const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub format: u32,
    pub taken_at: Timestamp,
    /// What a file is called while it is being restored. No command can guess it.
    pub draft_name: String,
    pub roots: Vec<Root>,
    /// A command has begun, and `after` is not yet what it left.
    pub is_running: bool,
    /// Some command's end was missed, so its changes cannot be told from the user's.
    pub is_unsure: bool,
    /// Of each `undo` that has not been taken back, oldest first.
    pub journals: Vec<Journal>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Root {
    pub path: RawPath,
    #[serde(with = "hex::serde")]
    pub before: Hash,
    /// When the last command ended. The contents of its files are not kept.
    #[serde(with = "hex::serde")]
    pub after: Hash,
    /// What was changed between two commands.
    pub changed_by_user: BTreeSet<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Journal {
    #[serde(with = "hex::serde")]
    pub steps: Hash,
    pub is_done: bool,
}

/// For each root, from what was there to what was wanted. The contents of both are kept.
pub type Steps = Vec<Vec<Change>>;

impl Record {
    pub fn read(file: &Path) -> io::Result<Self> {
        let record: Self = serde_json::from_slice(&std::fs::read(file)?)?;
        (record.format == FORMAT)
            .then_some(record)
            .ok_or_else(|| io::Error::other("a newer holdpen took it; upgrade holdpen"))
    }

    pub fn write(&self, file: &Path) -> io::Result<()> {
        let mut draft = tempfile::NamedTempFile::new_in(file.with_file_name(""))?;
        draft.write_all(&serde_json::to_vec(self)?)?;
        draft.as_file().sync_data()?;
        draft.persist(file).map(drop).map_err(io::Error::from)
    }
}
