//! The mount call that rustix lacks.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use rustix::mount::MountAttrFlags;

use crate::checked;

/// Adds attributes to a mount, and to those beneath it if `recursive`. It clears none, so the
/// flags that the host has locked never make it fail.
pub fn restrict(mount: impl AsFd, attributes: MountAttrFlags, recursive: bool) -> io::Result<()> {
    set_attributes(mount, attributes, MountAttrFlags::empty(), recursive)
}

/// For a mount that we made read-only ourselves.
pub fn make_writable(mount: impl AsFd) -> io::Result<()> {
    set_attributes(mount, MountAttrFlags::empty(), MountAttrFlags::MOUNT_ATTR_RDONLY, false)
}

fn set_attributes(
    mount: impl AsFd,
    set: MountAttrFlags,
    clear: MountAttrFlags,
    recursive: bool,
) -> io::Result<()> {
    let change = libc::mount_attr {
        attr_set: set.bits().into(),
        attr_clr: clear.bits().into(),
        propagation: 0,
        userns_fd: 0,
    };
    let flags = libc::AT_EMPTY_PATH | if recursive { libc::AT_RECURSIVE } else { 0 };
    let (mount, size) = (mount.as_fd().as_raw_fd(), size_of_val(&change));
    // SAFETY: the path is NUL-terminated, and `size` is that of `change`, which the kernel only reads.
    checked(unsafe {
        libc::syscall(libc::SYS_mount_setattr, mount, c"".as_ptr(), flags, &raw const change, size)
    })
    .map(drop)
}
