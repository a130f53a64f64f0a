//! File operations that holdpen's own program carries out inside the wall. So each reaches just what a command can,
//! is logged and metered like one, and works on every backend.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::RawPath;
use crate::time::Timestamp;

/// The hidden first argument that makes `holdpen` do one. The second is the [`FileMethod`], as JSON.
pub const WORD: &str = "__file";
pub const MOST_LISTED: usize = 100_000;

/// A path is absolute, or starts in the workspace or at `~`. Each variant's comment says what goes to standard output.
/// After a failure, standard error has an [`crate::Error`] as JSON.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum FileMethod {
    /// A [`FileFacts`].
    Stat(RawPath),
    /// A list of [`FileFacts`], down to this depth.
    List {
        path: RawPath,
        depth: usize,
    },
    /// Whether it was missing.
    MakeFolder(RawPath),
    Remove {
        path: RawPath,
        recursive: bool,
    },
    Rename {
        from: RawPath,
        to: RawPath,
    },
    /// The bytes.
    Download {
        path: RawPath,
        archive: Option<Archive>,
    },
    /// Standard input has pieces, each after its length in four bytes. An empty one is the last, so a cut input replaces nothing.
    Upload {
        path: RawPath,
        archive: Option<Archive>,
        mode: Option<u32>,
    },
    /// An empty line once it watches, and then a [`FileEvent`] a line, until standard input ends.
    Watch {
        path: RawPath,
        recursive: bool,
    },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub enum Archive {
    #[serde(rename = "tar")]
    Tar,
    #[serde(rename = "tar.gz")]
    TarGz,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum FileKind {
    File,
    Folder,
    Link,
    Special,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FileFacts {
    /// In a listing, it starts at the listed folder.
    pub path: RawPath,
    #[serde(rename = "type")]
    pub kind: FileKind,
    pub size: u64,
    pub mode: u32,
    pub modified_at: Timestamp,
    /// What a link leads to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<RawPath>,
    /// What lies at a link's end, if anything does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target_type: Option<FileKind>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target_size: Option<u64>,
    /// It belongs to the user that commands run as.
    pub is_own: bool,
    /// Why a listing lacks this folder's entries.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum FileChange {
    Created,
    Modified,
    Removed,
    /// Events were lost, so the folder must be listed again.
    Overflow,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FileEvent {
    #[serde(rename = "type")]
    pub change: FileChange,
    /// It starts at the watched folder.
    pub path: RawPath,
    pub is_directory: bool,
}
