//! Answers `stat` and its kin for a file that the kernel would not find by the path that was given.

use std::os::fd::OwnedFd;

use holdpen_sys::{no_links, status};
use holdpen_trap::{Query, Reply, Trap, errno_of};
use rustix::fs::{self, Access, AtFlags, CWD, FileType};
use rustix::io::{Errno, Result};

pub fn describe(trap: Trap<'_>, file: &OwnedFd, query: Query) -> Result<Reply> {
    match query {
        Query::Stat { buffer } => trap.write_back(buffer, &status::stat(file).map_err(errno_of)?)?,
        Query::Statx { buffer, mask } => {
            trap.write_back(buffer, &status::statx(file, mask).map_err(errno_of)?)?
        }
        Query::Access { mode } => {
            let wanted = Access::from_bits_retain(mode.cast_unsigned());
            trap.thread
                .identity()
                .acting(|| fs::accessat(CWD, no_links::path_to(file), wanted, AtFlags::EACCESS))?;
        }
        Query::ReadLink { buffer, room }
            if FileType::from_raw_mode(fs::fstat(file)?.st_mode) == FileType::Symlink =>
        {
            let mut target = fs::readlinkat(file, "", Vec::new())?.into_bytes();
            target.truncate(room as usize);
            return trap.write_back(buffer, &target).map(|()| Reply::Return(target.len()));
        }
        Query::ReadLink { .. } => return Err(Errno::INVAL),
        Query::ChangeFolder | Query::Other => return Ok(Reply::Proceed),
    }
    Ok(Reply::DONE)
}
