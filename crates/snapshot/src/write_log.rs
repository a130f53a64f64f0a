//! The paths that a sandbox has written since the last checkpoint. Each is noted before its call goes on.
//!
//! The audit log has most of this too, but it can be switched off or pruned, and it hides the values of secrets in paths.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::time::SystemTime;

use holdpen_git::RefUpdate;
use holdpen_model::{OrLog, RawPath};
use serde::{Deserialize, Serialize};

use crate::tree::{Node, Stamp};

/// Between two checkpoints. Reading it back takes about as much memory.
pub const MOST_BYTES: u64 = 256 << 20;
const LONGEST_ENTRY: u32 = 1 << 16;

/// These are stored, in this order.
#[derive(Debug, Serialize, Deserialize)]
pub enum Entry {
    /// The sandbox is about to change it. `found` is set where someone else may have done so first.
    Touch {
        path: RawPath,
        removes: bool,
        found: Option<Found>,
    },
    /// The same for all in a folder that comes from outside the roots.
    TouchBeneath(RawPath),
    /// The same for every name of a file with several.
    TouchInode(u64),
    /// holdpen has written it for the sandbox, and left it so.
    Left {
        path: RawPath,
        stamp: Option<Stamp>,
    },
    ByOthers {
        path: RawPath,
        inode: Option<u64>,
    },
    /// `--force` has taken back what others did to it.
    Forced(RawPath),
    Ref(RefMove),
    /// From here on the log lacks writes, for this reason.
    Gap(String),
    /// From here on it may lack [`Entry::ByOthers`], for this reason.
    Doubt(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Found {
    /// A file's contents are among the objects, or else it is `Closed`.
    pub node: Option<Node>,
    pub stamp: Option<Stamp>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RefMove {
    /// The shared git folder.
    pub folder: RawPath,
    pub update: RefUpdate,
    /// The commits that its old and new values led to.
    pub commits: [Option<String>; 2],
    /// The sandbox made the new one, and did not just pick it.
    pub is_own_commit: bool,
}

pub struct WriteLog(File);

/// What was read.
#[derive(Default)]
pub struct Entries {
    /// Each with its offset.
    pub all: Vec<(u64, Entry)>,
    pub end: u64,
    /// The last time at which the sandbox was known to be watched.
    pub last_written: Option<SystemTime>,
}

impl WriteLog {
    pub fn open(path: &Path) -> io::Result<Self> {
        holdpen_sys::files::private().append(true).create(true).open(path).map(Self)
    }

    /// In one call, so that other writers cannot come between. Returns the bytes.
    pub fn append(&self, entries: &[Entry]) -> io::Result<u64> {
        let mut bytes = Vec::new();
        for entry in entries {
            let body = postcard::to_stdvec(entry).map_err(io::Error::other)?;
            bytes.extend((body.len() as u32).to_le_bytes());
            bytes.extend(body);
        }
        (&self.0).write_all(&bytes).map(|()| bytes.len() as u64)
    }

    /// It needs no room on the disk.
    pub fn mark_time(&self) {
        self.0.set_modified(SystemTime::now()).or_log("mark the time in the write log");
    }
}

/// A log that is missing or damaged ends in a gap.
pub fn read(path: &Path, start: u64) -> Entries {
    let mut entries = Entries { end: start, ..Entries::default() };
    let mut read = || {
        let mut file = BufReader::new(File::open(path)?);
        let metadata = file.get_ref().metadata()?;
        let mut offset = file.seek(SeekFrom::Start(start))?;
        (entries.end, entries.last_written) = (metadata.len().max(start), metadata.modified().ok());
        while offset < metadata.len() {
            let mut length = [0; 4];
            file.read_exact(&mut length)?;
            let mut body = vec![0; u32::from_le_bytes(length).min(LONGEST_ENTRY) as usize];
            file.read_exact(&mut body)?;
            entries.all.push((offset, postcard::from_bytes(&body).map_err(io::Error::other)?));
            offset += 4 + body.len() as u64;
            // An entry that was being appended has been read whole.
            entries.end = entries.end.max(offset);
        }
        io::Result::Ok(())
    };
    if read().or_log("read the write log").is_none() {
        entries.all.push((entries.end, Entry::Gap("the list of its writes could not be kept".into())));
    }
    entries
}
