//! A folder or a file that is recorded, and the two ways to spell what lies in it.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use holdpen_model::RawPath;
use holdpen_model::text::{decode, encode};
use serde::{Deserialize, Serialize};

use crate::folder::{Folder, TO_READ};
use crate::tree;

/// Absolute, and without links.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Root(pub RawPath);

impl Root {
    /// `path` is as a tree spells it.
    pub fn on_host(&self, path: &str) -> PathBuf {
        self.0.with_file_name("").join(path.split('/').map(decode).collect::<PathBuf>())
    }

    /// The inverse. `None` for a path elsewhere.
    pub fn in_tree(&self, path: &Path) -> Option<String> {
        let rest = path.strip_prefix(&self.0).ok()?;
        Some(self.0.file_name().into_iter().chain(rest).map(encode).collect::<Vec<_>>().join("/"))
    }

    /// A plain file, and its size.
    pub fn open(&self, path: &str) -> io::Result<(File, u64)> {
        let (folder, name) = tree::split(path);
        Folder::above(&self.0)?.descend(folder, TO_READ)?.read(decode(name).as_ref())
    }

    pub fn read(&self, path: &str, most: u64) -> io::Result<Vec<u8>> {
        crate::contents::read_whole(self.open(path)?.0, most)
    }
}
