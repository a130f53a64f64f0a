//! What the broker may change. It acts outside the ruleset, so it asks the policy itself, whatever the watch has said.

use std::os::fd::OwnedFd;
use std::path::Path;

use holdpen_model::rules::{Access, Zone};
use holdpen_sys::no_links;
use holdpen_trap::{Trap, read_link};
use rustix::fs::{self, CWD};
use rustix::io::{Errno, Result};

use crate::platform::SHARED_MEMORY;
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
        Zone::Private => policy
            .platform()
            .private
            .iter()
            .flat_map(|private| private.all())
            .any(|own| path.starts_with(own)),
        _ => false,
    }
}

/// A handle on the file behind one of the command's descriptors, if it may change that. Another thread may have
/// put another file there since the watch looked, so the handle's own path is judged.
pub fn changeable(policy: &ResolvedPolicy, trap: Trap<'_>, descriptor: i32) -> Result<OwnedFd> {
    let handle = trap.thread.handle(descriptor)?;
    let path = read_link(CWD, no_links::path_to(&handle))?;
    // A pipe, or a file without any name, is nobody else's.
    let is_nameless = !path.is_absolute() || fs::fstat(&handle)?.st_nlink == 0;
    (is_nameless || may_change(policy, &path)).then_some(handle).ok_or(Errno::ROFS)
}
