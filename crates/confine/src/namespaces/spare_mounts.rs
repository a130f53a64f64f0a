//! Tells whether mounts that were made ahead of a command are still those that it would get now.
//!
//! The command's policy is resolved afresh as always, so a new denied file or a revoked grant gives another plan.
//! What is left to see is whether the same plan would give other mounts: a mount stays with its file, and not its path.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use holdpen_model::RawPath;
use holdpen_sys::{no_links, wait};
use rustix::event::PollFlags;
use rustix::fs::{self, AtFlags, CWD, Statx, StatxAttributes, StatxFlags};

use super::live_mounts::LiveMounts;
use crate::confinement::SpareWall;
use crate::plan::{Base, Mount, Plan, Source};
use crate::policy::ResolvedPolicy;

/// Each takes a descriptor.
const MOST_PINS: usize = 64;

pub struct SpareMounts {
    plan: Arc<Plan>,
    /// Linux flags it when the host mounts or unmounts anything.
    host_mounts: File,
    /// A pin does not show in the new root. Its handle keeps a new file from getting the same inode number.
    pinned: Vec<(RawPath, OwnedFd)>,
    _points: LiveMounts,
}

impl SpareMounts {
    pub fn claim(policy: &ResolvedPolicy, plan: &Arc<Plan>) -> io::Result<Self> {
        let pins: Vec<&RawPath> =
            plan.mounts.iter().flat_map(|mount| &mount.pins).map(|(pin, _)| pin).collect();
        if pins.len() > MOST_PINS {
            return Err(io::Error::other("it has too many pins"));
        }
        let hold = |pin: &RawPath| Ok((pin.clone(), no_links::open(CWD, pin)?));
        Ok(Self {
            plan: Arc::clone(plan),
            host_mounts: File::open("/proc/self/mountinfo")?,
            pinned: pins.into_iter().map(hold).collect::<io::Result<_>>()?,
            _points: LiveMounts::claim(policy, plan)?,
        })
    }
}

impl SpareWall for SpareMounts {
    fn is_current(&self, wanted: &Plan, root: &OwnedFd) -> bool {
        let news = wait::ready([(self.host_mounts.as_fd(), PollFlags::PRI)], Some(Instant::now()));
        self.plan.mounts == wanted.mounts
            && news.is_ok_and(|[has_changed]| !has_changed)
            && self
                .pinned
                .iter()
                .all(|(pin, held)| look(held, "".as_ref()).is_some_and(|held| is_at(pin, &held)))
            && wanted.mounts.iter().all(|mount| is_in_place(mount, root))
    }
}

fn is_in_place(mount: &Mount, root: &OwnedFd) -> bool {
    let path = mount.path.strip_prefix("/").unwrap_or(&mount.path);
    // Linux drops a mount whose point the host deletes or replaces, and a command can move a private folder.
    let mounted = || {
        let found = look(no_links::open(root, &Path::new(".").join(path)).ok()?, "".as_ref())?;
        found.stx_attributes.contains(StatxAttributes::MOUNT_ROOT).then_some(found)
    };
    match (&mount.source, mount.base) {
        (Source::Host { .. } | Source::Device, _) => {
            mounted().is_some_and(|found| is_at(&mount.path, &found))
        }
        (Source::Stored(store), _) => mounted().is_some_and(|found| is_at(store, &found)),
        // Nobody can change an empty folder of ours.
        (_, Base::Empty) => true,
        (Source::Link(target), _) => fs::readlinkat(root, path, Vec::new())
            .is_ok_and(|found| found.as_bytes() == target.as_os_str().as_encoded_bytes()),
        _ => mounted().is_some(),
    }
}

/// Whether the host has that file at the path now.
fn is_at(path: &Path, file: &Statx) -> bool {
    let identity = |file: &Statx| (file.stx_dev_major, file.stx_dev_minor, file.stx_ino);
    look(CWD, path).is_some_and(|found| identity(&found) == identity(file))
}

fn look(start: impl AsFd, path: &Path) -> Option<Statx> {
    fs::statx(start, path, AtFlags::SYMLINK_NOFOLLOW | AtFlags::EMPTY_PATH, StatxFlags::INO).ok()
}
