//! What the broker may change. It acts outside the ruleset, so it asks the policy itself, whatever the watch has said.

use std::os::fd::OwnedFd;
use std::path::Path;

use holdpen_model::rules::{Access, Zone};
use holdpen_model::spelling::borrowed;
use holdpen_sys::no_links;
use holdpen_trap::{Trap, read_link};
use rustix::fs::{self, CWD, FileType};
use rustix::io::{Errno, Result};

use crate::platform::{DEVICES, SHARED_MEMORY};
use crate::policy::ResolvedPolicy;

/// Marks the socket files that the sandbox has bound. Such a file gets its mode from its socket, on which the broker
/// sets the sticky bit. That bit means nothing else there, and the broker lets no command set or clear it.
pub const OWN_SOCKET: u32 = 0o1000;

/// The devices and `/proc` count as private, but here they are the host's.
pub fn may_change(policy: &ResolvedPolicy, path: &Path) -> bool {
    match policy.zone(path) {
        Zone::Write => {
            policy.decide_file(Access::Write, path).allowed
                && (!path.starts_with("/dev") || path.starts_with(SHARED_MEMORY))
        }
        // Where there are mounts, they hold for the broker too.
        Zone::Private => policy
            .platform()
            .private
            .as_ref()
            .is_none_or(|private| private.all().any(|own| path.starts_with(own))),
        _ => false,
    }
}

/// Without mounts, `/dev` holds the host's terminals and shared memory beside the sandbox's devices.
pub fn may_read(policy: &ResolvedPolicy, path: &Path) -> bool {
    match policy.zone(path) {
        Zone::Private => may_change(policy, path) || is_own_device(path),
        _ => policy.decide_file(Access::Read, path).allowed,
    }
}

pub fn is_own_device(path: &Path) -> bool {
    path.strip_prefix("/dev").is_ok_and(|name| DEVICES.iter().any(|device| name == *device))
}

/// A handle on the file behind one of the command's descriptors, if it may change that. Another thread may have
/// put another file there since the watch looked, so the handle's own path is judged.
pub fn changeable(policy: &ResolvedPolicy, trap: Trap<'_>, descriptor: i32) -> Result<OwnedFd> {
    let handle = trap.thread.handle(descriptor)?;
    let path = read_link(CWD, no_links::path_to(&handle))?;
    // A file that has lost its name is judged by the one that it had: the host may have replaced a denied file.
    let bytes = path.as_os_str().as_encoded_bytes();
    let earlier = borrowed(bytes.strip_suffix(b" (deleted)").unwrap_or(bytes));
    let never_had_one =
        !path.is_absolute() || (bytes.starts_with(b"/memfd:") && fs::fstat(&handle)?.st_nlink == 0);
    let is_own = never_had_one || (may_change(policy, &path) && may_change(policy, earlier.as_ref()));
    is_own.then_some(handle).ok_or(Errno::ROFS)
}

pub fn plain_file(handle: OwnedFd) -> Result<OwnedFd> {
    (FileType::from_raw_mode(fs::fstat(&handle)?.st_mode) == FileType::RegularFile)
        .then_some(handle)
        .ok_or(Errno::ACCESS)
}
