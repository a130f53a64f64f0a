//! Counts the bytes that commands add to any file system, with no walk. The watch names each file
//! before it changes, and the ledger follows that file until nobody has it open.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::fs::{self, Mode, OFlags, ResolveFlags, Stat};

use holdpen_sys::process_tree::OpenFiles;

/// How long a call that the watch has let through may take to happen.
const IN_FLIGHT: Duration = Duration::from_secs(1);
/// Even an empty file takes an inode and a name.
const SMALLEST: i64 = 512;
const CROWD: usize = 400;

type Inode = (u64, u64);

struct Followed {
    handle: OwnedFd,
    counted: i64,
    /// When the watch last named it, unless that call is known to be over.
    named_at: Option<Instant>,
}

/// A file that does not exist yet.
struct Expected {
    thread: u32,
    root: Arc<OwnedFd>,
    path: PathBuf,
    since: Instant,
}

#[derive(Default)]
pub struct Ledger {
    /// Added less removed.
    pub used: i64,
    followed: HashMap<Inode, Followed>,
    expected: Vec<Expected>,
    latest: Option<(u32, Inode)>,
    kept_last_time: usize,
}

impl Ledger {
    /// `thread` is about to change or remove the path, or make it if `may_make`.
    pub fn before_change(&mut self, thread: u32, root: &Arc<OwnedFd>, path: &Path, may_make: bool) {
        // Its earlier call is over, or it would not be making this one.
        self.find_expected(|expected| expected.thread == thread || !may_make, Some(thread));
        if let Some(earlier) =
            self.latest.take_if(|(by, _)| *by == thread).and_then(|(_, inode)| self.followed.get_mut(&inode))
        {
            earlier.named_at = None;
        }
        match open(root, path) {
            Ok(handle) => {
                self.latest = self.follow(handle, false, Some(Instant::now())).map(|inode| (thread, inode))
            }
            Err(_) if may_make => self.expected.push(Expected {
                thread,
                root: Arc::clone(root),
                path: path.into(),
                since: Instant::now(),
            }),
            Err(_) => {}
        }
    }

    fn find_expected(&mut self, chosen: impl Fn(&Expected) -> bool, is_past: Option<u32>) {
        for expected in self.expected.extract_if(.., |expected| chosen(expected)).collect::<Vec<_>>() {
            let is_over = is_past == Some(expected.thread);
            match open(&expected.root, &expected.path) {
                Ok(handle) => _ = self.follow(handle, true, (!is_over).then_some(expected.since)),
                Err(_) if !is_over && expected.since.elapsed() < IN_FLIGHT => self.expected.push(expected),
                Err(_) => {}
            }
        }
    }

    /// What a file held before we first saw it is not ours, unless it `is_new`.
    fn follow(&mut self, handle: OwnedFd, is_new: bool, named_at: Option<Instant>) -> Option<Inode> {
        let metadata = fs::fstat(&handle).ok()?;
        let inode = (metadata.st_dev, metadata.st_ino);
        let counted = if is_new { 0 } else { size(&metadata) };
        let followed = self.followed.entry(inode).or_insert(Followed { handle, counted, named_at });
        followed.named_at = followed.named_at.max(named_at);
        Some(inode)
    }

    pub fn is_empty(&self) -> bool {
        self.followed.is_empty() && self.expected.is_empty()
    }

    /// Each followed file takes a descriptor of ours.
    pub fn is_crowded(&self) -> bool {
        self.followed.len() > self.kept_last_time + CROWD
    }

    /// With `list_open`, it also lets go of the files that are closed, and credits the deleted ones.
    pub fn update(&mut self, list_open: Option<&mut dyn FnMut() -> OpenFiles>) {
        self.find_expected(|_| true, None);
        let mut open = list_open.map(|list| list());
        for handle in open.iter_mut().flat_map(|open| open.nameless.drain(..)) {
            // One that we deleted is followed already, so this one was made without a name.
            self.follow(handle, true, None);
        }
        let has_listed = open.is_some();
        self.followed.retain(|inode, file| {
            let Ok(metadata) = fs::fstat(&file.handle) else { return false };
            let is_open = open.as_ref().is_none_or(|open| open.is_partial || open.all.contains(inode));
            let is_gone = metadata.st_nlink == 0 && !is_open;
            let now = if is_gone { 0 } else { size(&metadata) };
            self.used += now - std::mem::replace(&mut file.counted, now);
            !is_gone && (is_open || file.named_at.is_some_and(|time| time.elapsed() < IN_FLIGHT))
        });
        if has_listed {
            self.kept_last_time = self.followed.len();
        }
    }
}

fn size(metadata: &Stat) -> i64 {
    (metadata.st_blocks * 512).max(SMALLEST)
}

fn open(root: &OwnedFd, path: &Path) -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    fs::openat2(root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS)
}
