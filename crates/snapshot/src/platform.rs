//! What only Unix knows of a file.

pub use own::*;

#[cfg(unix)]
mod own {
    use std::io;
    use std::path::{Path, PathBuf};

    use cap_std::fs::{Dir, Metadata, MetadataExt, Permissions, PermissionsExt};

    use crate::tree::Stamp;

    pub fn mode(metadata: &Metadata) -> u32 {
        metadata.mode() & 0o7777
    }

    pub fn owner(metadata: &Metadata) -> (u32, u32) {
        (metadata.uid(), metadata.gid())
    }

    pub fn stamp(metadata: &Metadata) -> Option<Stamp> {
        Some(Stamp { inode: metadata.ino(), changed: (metadata.ctime(), metadata.ctime_nsec() as u32) })
    }

    /// Whether we lack these rights of the owner, and could give them to ourselves.
    pub fn is_locked(metadata: &Metadata, rights: u32) -> bool {
        metadata.mode() & rights != rights
            && metadata.uid() != 0
            && metadata.uid() == rustix::process::geteuid().as_raw()
    }

    pub fn set_mode(folder: &Dir, name: &Path, mode: u32) -> io::Result<()> {
        folder.set_permissions(name, Permissions::from_mode(mode))
    }

    /// What root restores in another user's folder is that user's.
    pub fn set_owner(folder: &Dir, name: &Path, (user, group): (u32, u32)) {
        use holdpen_model::OrLog;

        let (user, group) = (rustix::fs::Uid::from_raw(user), rustix::fs::Gid::from_raw(group));
        rustix::fs::chownat(folder, name, Some(user), Some(group), rustix::fs::AtFlags::SYMLINK_NOFOLLOW)
            .or_log("restore a file's owner");
    }

    pub fn make_link(folder: &Dir, target: &Path, name: &Path) -> io::Result<()> {
        folder.symlink_contents(target, name)
    }

    pub fn free_bytes(folder: &Path) -> Option<u64> {
        rustix::fs::statvfs(folder).ok().map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    /// Past a few dozen files, flushing the whole disk is quicker.
    pub fn flush(files: &[PathBuf]) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        if let Some(any) = files.get(64) {
            return Ok(rustix::fs::syncfs(std::fs::File::open(any)?)?);
        }
        files.iter().try_for_each(|file| Ok(rustix::fs::fsync(std::fs::File::open(file)?)?))
    }
}

#[cfg(not(unix))]
mod own {
    use std::io;
    use std::path::{Path, PathBuf};

    use cap_std::fs::{Dir, Metadata};

    use crate::tree::Stamp;

    pub fn mode(metadata: &Metadata) -> u32 {
        if metadata.permissions().readonly() { 0o555 } else { 0o755 }
    }

    pub fn owner(_: &Metadata) -> (u32, u32) {
        (0, 0)
    }

    /// Any program can set each of a file's times here, so every file is read.
    pub fn stamp(_: &Metadata) -> Option<Stamp> {
        None
    }

    pub fn is_locked(_: &Metadata, _: u32) -> bool {
        false
    }

    pub fn set_mode(folder: &Dir, name: &Path, mode: u32) -> io::Result<()> {
        let mut rights = folder.symlink_metadata(name)?.permissions();
        rights.set_readonly(mode & 0o200 == 0);
        folder.set_permissions(name, rights)
    }

    pub fn set_owner(_: &Dir, _: &Path, _: (u32, u32)) {}

    pub fn make_link(folder: &Dir, target: &Path, name: &Path) -> io::Result<()> {
        cap_fs_ext::DirExt::symlink(folder, target, name)
    }

    pub fn free_bytes(_: &Path) -> Option<u64> {
        None
    }

    pub fn flush(files: &[PathBuf]) -> io::Result<()> {
        files.iter().try_for_each(|file| std::fs::File::options().write(true).open(file)?.sync_data())
    }
}
