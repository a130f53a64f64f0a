//! Handles on paths that hold no symbolic link. A path that was resolved earlier has none, so a link in it now
//! was planted since, and following it would lead somewhere that nobody has judged.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;

use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
use rustix::io::{Errno, Result};

/// A handle on the path itself, even if its last name is a link.
pub fn open(start: impl AsFd, path: &Path) -> Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    openat2(start, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

/// A handle on the folder that holds the path, and the path's last name.
pub fn open_parent(start: impl AsFd, path: &Path) -> Result<(OwnedFd, &Path)> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
    let parent = if parent.as_os_str().is_empty() { Path::new(".") } else { parent };
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    Ok((openat2(start, parent, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?, name.as_ref()))
}

/// A path that leads to exactly the handle's file, for calls that take no `O_PATH` descriptor.
pub fn path_to(handle: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", handle.as_raw_fd())
}
