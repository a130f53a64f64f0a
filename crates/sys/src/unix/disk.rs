//! Files by their paths: modes, owners and true names.

use std::fs::{self, DirBuilder, File, Metadata, OpenOptions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, FileTypeExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

pub use std::os::unix::fs::symlink;

/// As `canonicalize`, in the form that users and other programs know.
pub fn real_path(path: impl AsRef<Path>) -> io::Result<PathBuf> {
    path.as_ref().canonicalize()
}

/// Whether the host could take one of its names for another file's, or for a device.
pub fn is_misleading(_path: &Path) -> bool {
    false
}

/// A new file gets this mode.
pub fn with_mode(mode: u32) -> OpenOptions {
    let mut options = File::options();
    options.mode(mode);
    options
}

pub fn set_mode(path: &Path, mode: u32) -> io::Result<()> {
    fs::set_permissions(path, PermissionsExt::from_mode(mode))
}

/// Makes a folder, and those above it, for its user alone.
pub fn make_private(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

pub fn umask() -> u32 {
    let umask = rustix::process::umask(Mode::from_raw_mode(0o077));
    rustix::process::umask(umask);
    umask.bits() as _
}

/// This process's user and group, where the host numbers them.
pub fn own_ids() -> Option<(u32, u32)> {
    Some((rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw()))
}

/// Its user and group, where the host numbers them.
pub fn owner(path: &Path) -> Option<(u32, u32)> {
    path.metadata().ok().map(|facts| (facts.uid(), facts.gid()))
}

pub fn set_owner(path: &Path, (user, group): (u32, u32)) -> io::Result<()> {
    std::os::unix::fs::chown(path, Some(user), Some(group))
}

pub fn inode(path: &Path) -> io::Result<u64> {
    path.metadata().map(|facts| facts.ino())
}

pub fn inode_of(file: &File) -> io::Result<u64> {
    file.metadata().map(|facts| facts.ino())
}

pub fn is_removed(file: &File) -> bool {
    file.metadata().is_ok_and(|facts| facts.nlink() == 0)
}

pub fn is_socket(kind: fs::FileType) -> bool {
    kind.is_socket()
}

pub fn is_device(kind: fs::FileType) -> bool {
    kind.is_char_device() || kind.is_block_device()
}

/// For a file that has just been opened.
pub fn overwrite(file: &File, bytes: &[u8]) -> io::Result<()> {
    file.write_all_at(bytes, 0)
}

pub(crate) fn bytes_taken(facts: &Metadata) -> u64 {
    facts.blocks() * 512
}

pub(crate) fn open_without_waiting(path: &Path, follows: bool) -> io::Result<File> {
    let mut flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    flags.set(OFlags::NOFOLLOW, !follows);
    Ok(rustix::fs::open(path, flags, Mode::empty())?.into())
}

/// Unlike the time of modification, a file's owner cannot set that one back.
pub fn inode_and_change_time(metadata: &Metadata) -> (u64, std::time::SystemTime) {
    let since =
        std::time::Duration::new(metadata.ctime().try_into().unwrap_or(0), metadata.ctime_nsec() as u32);
    (metadata.ino(), std::time::UNIX_EPOCH + since)
}

/// Only root can give a file to another user, so for others a file of their own stays theirs.
pub fn copy_owner_and_mode(from: &Metadata, to: &File) -> io::Result<()> {
    if rustix::process::geteuid().is_root() {
        std::os::unix::fs::fchown(to, Some(from.uid()), Some(from.gid()))?;
    }
    to.set_permissions(PermissionsExt::from_mode(from.mode() & 0o777))
}

pub fn has_other_name(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|facts| facts.is_file() && facts.nlink() > 1)
}

/// What this user may still write on the disk that holds it.
pub fn free_bytes(folder: &Path) -> Option<u64> {
    rustix::fs::statvfs(folder).ok().map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize))
}

/// Has the file take this much of the disk, which a mere length would not.
pub fn allocate(file: &File, bytes: u64) -> io::Result<()> {
    Ok(rustix::fs::fallocate(file, rustix::fs::FallocateFlags::empty(), 0, bytes)?)
}
