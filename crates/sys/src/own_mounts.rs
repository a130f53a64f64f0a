//! Shows one folder in place of another, to this process and to all that it starts, and to nobody else.

use std::fs;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::mount::{MountPropagationFlags, mount_bind, mount_change};
use rustix::process::{WaitOptions, getegid, geteuid, waitpid};
use rustix::thread::{CapabilitySet, CapabilitySets, UnshareFlags, set_capabilities};

use crate::process::{fork, unshare_namespaces};

/// Tries it on this folder, in a child.
pub fn are_allowed(folder: &Path) -> bool {
    let child = fork(|| i32::from(bind(&[(folder, folder)]).is_err()));
    let status = child.ok().and_then(|child| waitpid(Some(child), WaitOptions::empty()).ok()?);
    status.is_some_and(|(_, status)| status.exit_status() == Some(0))
}

/// Each pair is a folder, and where it is to show. This process must have no other thread.
pub fn bind(pairs: &[(&Path, &Path)]) -> io::Result<()> {
    let (user, group) = (geteuid(), getegid().as_raw());
    await_one_thread()?;
    // In a user namespace root could no longer become the project's owner.
    if user.is_root() {
        unshare_namespaces(UnshareFlags::NEWNS)?;
    } else {
        unshare_namespaces(UnshareFlags::NEWUSER | UnshareFlags::NEWNS)?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{0} {0} 1", user.as_raw()))?;
        fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
    }
    mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
    for (source, target) in pairs {
        mount_bind(*source, *target)?;
    }
    if !user.is_root() {
        let none = CapabilitySet::empty();
        set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    }
    Ok(())
}

/// A thread that has been joined stays in its process a moment longer.
pub fn await_one_thread() -> io::Result<()> {
    let deadline = Instant::now() + Duration::from_secs(5);
    while fs::read_dir("/proc/self/task")?.count() > 1 {
        if Instant::now() > deadline {
            return Err(io::Error::other("threads are running"));
        }
        std::thread::sleep(Duration::from_micros(200));
    }
    Ok(())
}
