//! What only Unix knows of a file.

use std::path::Path;
use std::time::SystemTime;

use cap_std::fs::Metadata;
pub use own::*;

use crate::tree::Stamp;

/// Of a link itself.
pub fn metadata_at(path: &Path) -> Option<Metadata> {
    path.symlink_metadata().ok().map(Metadata::from_just_metadata)
}

pub fn stamp_at(path: &Path) -> Option<Stamp> {
    stamp(&metadata_at(path)?)
}

/// `None` for a folder, whose time follows what it holds.
pub fn changed_at(path: &Path) -> Option<SystemTime> {
    let metadata = metadata_at(path).filter(|own| !own.is_dir())?;
    stamp(&metadata).map(Stamp::time).or_else(|| Some(metadata.modified().ok()?.into_std()))
}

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

    pub fn set_file_mode(file: &std::fs::File, mode: u32) -> io::Result<()> {
        file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(mode))
    }

    pub fn finish_folder(folder: &Path, mode: u32, modified: std::time::SystemTime) -> io::Result<()> {
        let handle = std::fs::File::open(folder)?;
        handle.set_modified(modified).and_then(|()| set_file_mode(&handle, mode))
    }

    /// Makes the two files share their blocks, until one is written.
    pub fn clone(source: &std::fs::File, copy: &std::fs::File) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        return Ok(rustix::fs::ioctl_ficlone(copy, source)?);
        #[cfg(not(target_os = "linux"))]
        return Err((source, copy, io::ErrorKind::Unsupported).2.into());
    }

    /// Less than its size, for a file with holes.
    pub fn bytes_taken(file: &std::fs::File) -> u64 {
        Metadata::from_file(file).map_or(0, |own| own.len().min(own.blocks().saturating_mul(512)))
    }

    /// Of a file that has several names.
    pub fn shared_inode(metadata: &Metadata) -> Option<u64> {
        (metadata.is_file() && metadata.nlink() > 1).then(|| metadata.ino())
    }

    /// Where its next bytes lie, from `offset` on. `None` if the rest is a hole.
    pub fn next_data(file: &std::fs::File, offset: u64) -> Option<u64> {
        match rustix::fs::seek(file, rustix::fs::SeekFrom::Data(offset)) {
            Err(rustix::io::Errno::NXIO) => None,
            found => Some(found.unwrap_or(offset)),
        }
    }

    /// Gives the disk back the first bytes of a file, where the host can.
    pub fn free_start(path: &Path, length: u64) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        if length > 1 << 20 {
            use rustix::fs::FallocateFlags as Flags;
            let file = std::fs::File::options().write(true).open(path)?;
            rustix::fs::fallocate(file, Flags::PUNCH_HOLE | Flags::KEEP_SIZE, 0, length)?;
        }
        #[cfg(not(target_os = "linux"))]
        let _ = (path, length);
        Ok(())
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

    pub fn set_file_mode(file: &std::fs::File, mode: u32) -> io::Result<()> {
        let mut rights = file.metadata()?.permissions();
        rights.set_readonly(mode & 0o200 == 0);
        file.set_permissions(rights)
    }

    pub fn finish_folder(_: &Path, _: u32, _: std::time::SystemTime) -> io::Result<()> {
        Ok(())
    }

    pub fn clone(_: &std::fs::File, _: &std::fs::File) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn bytes_taken(file: &std::fs::File) -> u64 {
        file.metadata().map_or(0, |own| own.len())
    }

    pub fn shared_inode(_: &Metadata) -> Option<u64> {
        None
    }

    pub fn next_data(_: &std::fs::File, offset: u64) -> Option<u64> {
        Some(offset)
    }

    pub fn free_start(_: &Path, _: u64) -> io::Result<()> {
        Ok(())
    }

    pub fn flush(files: &[PathBuf]) -> io::Result<()> {
        files.iter().try_for_each(|file| std::fs::File::options().write(true).open(file)?.sync_data())
    }
}
