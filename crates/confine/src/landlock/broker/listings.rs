//! Lists a folder that only leads to a grant. As with mounts, it holds just what the command may see.

use std::collections::{BTreeMap, HashMap};
use std::ffi::{OsStr, OsString};
use std::fs::DirEntry;
use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};

use holdpen_model::rules::{Access, Cause};
use holdpen_trap::{Reply, Trap};
use parking_lot::Mutex;
use rustix::io::{Errno, Result};

use crate::policy::ResolvedPolicy;

const MOST_UNDER_WAY: usize = 256;

/// Each with its inode and its `d_type`.
type Entries = BTreeMap<OsString, (u64, u8)>;

/// The last name that each listing has given, by process and folder. A descriptor's own position is out of our reach.
#[derive(Default)]
pub struct Listings(Mutex<HashMap<(u32, PathBuf), OsString>>);

impl Listings {
    /// For each `open`, so that a listing which was given up is not taken up again.
    pub fn restart(&self, trap: Trap<'_>, folder: &Path) {
        self.0.lock().retain(|(pid, own), _| (*pid, own.as_path()) != (trap.thread.actor.pid, folder));
    }

    pub fn next(
        &self,
        policy: &ResolvedPolicy,
        trap: Trap<'_>,
        descriptor: i32,
        buffer: Option<(u64, u32)>,
    ) -> Result<Reply> {
        let folder = trap.thread.path_of(descriptor)?;
        if !folder.is_absolute() || policy.decide_file(Access::Read, &folder).cause != Cause::OnTheWay {
            return Ok(Reply::Proceed);
        }
        let (place, room) = buffer.ok_or(Errno::NOSYS)?;
        let (entries, key, mut under_way) =
            (entries(policy, &folder), (trap.thread.actor.pid, folder), self.0.lock());
        let (mut bytes, mut last) = (Vec::new(), under_way.remove(&key).unwrap_or_default());
        for (name, (inode, kind)) in entries {
            if name <= last {
                continue;
            }
            let record = record(&name, inode, kind);
            match (bytes.len() + record.len() > room as usize, bytes.is_empty()) {
                (true, true) => return Err(Errno::INVAL),
                (true, false) => break,
                (false, _) => bytes.extend(record),
            }
            last = name;
        }
        if !bytes.is_empty() {
            trap.write_back(place, &bytes)?;
            if under_way.len() >= MOST_UNDER_WAY {
                under_way.clear();
            }
            under_way.insert(key, last);
        }
        Ok(Reply::Return(bytes.len()))
    }
}

/// `/tmp` has the sandbox's own files beside the ways to its grants.
fn entries(policy: &ResolvedPolicy, folder: &Path) -> Entries {
    let within = |folder: &Path| std::fs::read_dir(folder).into_iter().flatten().flatten();
    let scratch = policy.platform().private.as_ref().and_then(|private| private.scratch.as_ref());
    let of_the_host =
        within(folder).filter(|entry| policy.shows(&entry.path()) && Some(&entry.path()) != scratch);
    let is_own = |entry: &DirEntry| policy.relocated(&folder.join(entry.file_name()), true).is_some();
    let own = policy.relocated(folder, true).into_iter().flat_map(|private| within(&private)).filter(is_own);
    let describe = |entry: DirEntry| {
        let kind = match entry.file_type() {
            Ok(kind) if kind.is_dir() => libc::DT_DIR,
            Ok(kind) if kind.is_file() => libc::DT_REG,
            Ok(kind) if kind.is_symlink() => libc::DT_LNK,
            _ => libc::DT_UNKNOWN,
        };
        (entry.file_name(), (entry.ino(), kind))
    };
    // C libraries skip an entry whose inode is 0.
    let dots = [".", ".."].map(|name| (name.into(), (1, libc::DT_DIR)));
    of_the_host.chain(own).map(describe).chain(dots).collect()
}

/// A `struct linux_dirent64`: the inode, a position, the record's length, the type and the name, padded to 8 bytes.
fn record(name: &OsStr, inode: u64, kind: u8) -> Vec<u8> {
    let length = (19 + name.len() + 1).next_multiple_of(8);
    let mut bytes =
        [&inode.to_ne_bytes()[..], &[0; 8], &(length as u16).to_ne_bytes(), &[kind], name.as_encoded_bytes()]
            .concat();
    bytes.resize(length, 0);
    bytes
}
