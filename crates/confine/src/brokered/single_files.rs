//! Saves a file that is granted without its folder. Programs write a draft and rename it over the file, which takes a
//! right to the folder. So the draft lies in a private folder, and that rename becomes a copy.

use std::fs::File;
use std::io::{self, Seek};
use std::os::fd::OwnedFd;
use std::path::Path;

use holdpen_model::OrLog;
use holdpen_model::rules::Access;
use holdpen_sys::no_links;
use holdpen_trap::{Reply, Syscall, Trap, errno_of};
use rustix::fs::{self, AtFlags, CWD, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};

use super::rights::{may_change, plain_file};
use crate::policy::ResolvedPolicy;

/// The command's other calls wait during the copy.
const LARGEST: i64 = 256 << 20;

/// `None` for any other call than such a rename.
pub fn save(policy: &ResolvedPolicy, trap: Trap<'_>, call: &Syscall) -> Option<Result<Reply>> {
    let Syscall::Rename { from, to, flags } = call else { return None };
    let may_delete = |path| may_change(policy, path) && policy.decide_file(Access::Delete, path).allowed;
    let is_save =
        policy.is_single_file(to.real()) && may_change(policy, to.real()) && may_delete(from.real());
    let copy = || {
        let handle = plain_file(trap.view.open(from.real())?)?;
        let metadata = fs::fstat(&handle)?;
        match *flags {
            0 if metadata.st_size <= LARGEST => {}
            0 => return Err(Errno::XDEV),
            libc::RENAME_NOREPLACE => return Err(Errno::EXIST),
            _ => return Err(Errno::INVAL),
        }
        let mut draft = File::open(no_links::path_to(&handle)).map_err(errno_of)?;
        replace(&mut draft, to.real(), metadata.st_mode & 0o777).map_err(errno_of)?;
        let (folder, name) = trap.view.open_entry(from)?;
        fs::unlinkat(folder, name, AtFlags::empty())
    };
    is_save.then(|| trap.act(copy).map(|()| Reply::DONE))
}

/// In one step where the folder allows that, so that a crash leaves the old file or the new one.
fn replace(draft: &mut File, path: &Path, mode: u32) -> io::Result<()> {
    let (folder, name) = no_links::open_parent(CWD, path)?;
    let beside = format!(".holdpen-{:016x}", u64::from_ne_bytes(holdpen_sys::random()?));
    match open(&folder, beside.as_ref(), OFlags::CREATE | OFlags::EXCL) {
        Ok(mut new) => {
            let written =
                io::copy(draft, &mut new).and_then(|_| Ok(fs::fchmod(&new, Mode::from_raw_mode(mode))?));
            let renamed = written
                .and_then(|()| new.sync_all())
                .and_then(|()| Ok(fs::renameat(&folder, &beside, &folder, name)?));
            let Err(cause) = renamed else { return Ok(()) };
            fs::unlinkat(&folder, &beside, AtFlags::empty()).or_log("remove a draft");
            // In a container the file is a mount point.
            if Errno::from_io_error(&cause) != Some(Errno::BUSY) {
                return Err(cause);
            }
        }
        Err(Errno::ACCESS | Errno::ROFS) => {}
        Err(errno) => return Err(errno.into()),
    }
    draft.rewind()?;
    let mut old = open(&folder, name, OFlags::empty())?;
    let length = io::copy(draft, &mut old)?;
    old.set_len(length)
}

fn open(folder: &OwnedFd, name: &Path, flags: OFlags) -> Result<File> {
    let mode = Mode::from_raw_mode(if flags.contains(OFlags::CREATE) { 0o600 } else { 0 });
    let flags = flags | OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    fs::openat2(folder, name, flags, mode, ResolveFlags::NO_SYMLINKS).map(File::from)
}
