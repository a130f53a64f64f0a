//! Removes a folder that a hostile command has filled.

use std::ffi::CStr;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{self, AtFlags, CWD, Dir, FileType, Mode, OFlags};
use rustix::io::Errno;

pub use crate::files::size_beneath as size;

const FOLDER: OFlags = OFlags::DIRECTORY.union(OFlags::NOFOLLOW).union(OFlags::CLOEXEC);

/// Returns the bytes that it held. No process of its sandbox may be alive.
///
/// It follows no link, and moves deep folders up in place of descending, so no depth is too great.
pub fn remove(path: &Path) -> io::Result<u64> {
    let top = match open_up(CWD, path) {
        Err(Errno::NOENT) => return Ok(0),
        other => other?,
    };
    let mut freed = 0;
    loop {
        let folders = remove_files(&top, &mut freed)?;
        if folders.is_empty() {
            return std::fs::remove_dir(path).map(|()| freed);
        }
        for name in folders {
            let folder = open_up(&top, &*name)?;
            for inner in remove_files(&folder, &mut freed)? {
                fs::chmodat(&folder, &*inner, Mode::RWXU, AtFlags::empty())?;
                fs::renameat(&folder, &*inner, &top, format!("{:x}", u128::from_ne_bytes(crate::random()?)))?;
            }
            fs::unlinkat(&top, &*name, AtFlags::REMOVEDIR)?;
        }
    }
}

/// Go's module cache, for one, leaves its folders read-only.
fn open_up(parent: impl rustix::fd::AsFd, name: impl rustix::path::Arg + Copy) -> Result<OwnedFd, Errno> {
    if FileType::from_raw_mode(fs::statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode)
        != FileType::Directory
    {
        return Err(Errno::NOTDIR);
    }
    fs::chmodat(&parent, name, Mode::RWXU, AtFlags::empty())?;
    fs::openat(&parent, name, FOLDER, Mode::empty())
}

/// Returns the folders that are left.
fn remove_files(folder: &OwnedFd, freed: &mut u64) -> io::Result<Vec<Box<CStr>>> {
    let mut folders = Vec::new();
    for entry in Dir::read_from(folder)? {
        let entry = entry?;
        let name = entry.file_name();
        if name == c"." || name == c".." {
            continue;
        }
        let facts = fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?;
        if FileType::from_raw_mode(facts.st_mode) == FileType::Directory {
            folders.push(name.into());
        } else {
            fs::unlinkat(folder, name, AtFlags::empty())?;
            *freed += if facts.st_nlink == 1 { facts.st_blocks as u64 * 512 } else { 0 };
        }
    }
    Ok(folders)
}
