//! Files by way of their folder's handle, for where a command may be swapping links.

use std::io;
use std::path::Path;

use cap_fs_ext::{FollowSymlinks, OpenOptionsFollowExt, OpenOptionsSyncExt};
use cap_std::fs::{Dir, Metadata, OpenOptions};

pub use this_host::*;

/// Opens an absolute path through no link at all.
#[cfg(target_os = "linux")]
pub fn open_folder(real: &Path) -> io::Result<Dir> {
    use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    Ok(openat2(CWD, real, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?.into())
}

/// Opens an absolute path through no link at all.
#[cfg(not(target_os = "linux"))]
pub fn open_folder(real: &Path) -> io::Result<Dir> {
    let root =
        real.ancestors().last().filter(|root| root.is_absolute()).ok_or(io::ErrorKind::InvalidInput)?;
    let mut names = real.iter().skip(root.iter().count());
    let root = Dir::open_ambient_dir(root, cap_std::ambient_authority())?;
    names.try_fold(root, |folder, name| cap_fs_ext::DirExt::open_dir_nofollow(&folder, name))
}

/// It follows no link, and never waits.
pub fn reading() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.read(true).follow(FollowSymlinks::No).nonblock(true);
    #[cfg(unix)]
    cap_std::fs::OpenOptionsExt::custom_flags(&mut options, libc::O_NOCTTY);
    options
}

#[cfg(unix)]
mod this_host {
    use cap_std::fs::{DirBuilder, DirBuilderExt, MetadataExt, OpenOptionsExt};

    use super::{Dir, Metadata, OpenOptions, Path, io};

    pub fn creating(mode: u32) -> OpenOptions {
        OpenOptions::new().write(true).create_new(true).mode(mode & 0o777).clone()
    }

    pub fn mode_of(facts: &Metadata) -> u32 {
        facts.mode()
    }

    pub fn make_folder(parent: &Dir, name: &Path) -> io::Result<()> {
        parent.create_dir_with(name, DirBuilder::new().mode(0o755))
    }

    pub fn make_link(folder: &Dir, target: &Path, name: &str) -> io::Result<()> {
        folder.symlink_contents(target, name)
    }

    /// It follows no link.
    pub fn set_owner(folder: &Dir, name: &Path, (user, group): (u32, u32)) -> io::Result<()> {
        use rustix::fs::{AtFlags, Gid, Uid, chownat};
        Ok(chownat(
            folder,
            name,
            Some(Uid::from_raw(user)),
            Some(Gid::from_raw(group)),
            AtFlags::SYMLINK_NOFOLLOW,
        )?)
    }

    pub fn bytes_taken(facts: &Metadata) -> i64 {
        facts.blocks().cast_signed() * 512
    }
}

#[cfg(windows)]
mod this_host {
    use super::{Dir, Metadata, OpenOptions, Path, io};

    pub fn mode_of(_facts: &Metadata) -> u32 {
        0o644
    }

    pub fn creating(_mode: u32) -> OpenOptions {
        OpenOptions::new().write(true).create_new(true).clone()
    }

    pub fn make_folder(parent: &Dir, name: &Path) -> io::Result<()> {
        parent.create_dir(name)
    }

    /// It needs Developer Mode, and a relative target.
    pub fn make_link(folder: &Dir, target: &Path, name: &str) -> io::Result<()> {
        cap_fs_ext::DirExt::symlink(folder, target, name)
    }

    pub fn set_owner(_folder: &Dir, _name: &Path, _owner: (u32, u32)) -> io::Result<()> {
        Ok(())
    }

    pub fn bytes_taken(facts: &Metadata) -> i64 {
        facts.len().cast_signed()
    }
}
