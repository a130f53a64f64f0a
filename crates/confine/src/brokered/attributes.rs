//! Sets modes, owners, times, sizes and extended attributes. Landlock judges none of these but the size, and that
//! only from its third version, so the kernel is never left to make such a call.

use holdpen_sys::no_links;
use holdpen_trap::{Change, Ending, Located, Reply, Trap};
use rustix::fs::{self, AtFlags, CWD, FileType, Gid, Mode, OFlags, Uid, XattrFlags};
use rustix::io::{Errno, Result};

use super::rights::{OWN_SOCKET, changeable, may_change};
use crate::policy::ResolvedPolicy;

pub fn change(policy: &ResolvedPolicy, trap: Trap<'_>, at: &Located, change: &Change) -> Result<Reply> {
    let handle = match at.named_descriptor() {
        Some(descriptor) => changeable(policy, trap, descriptor)?,
        None if !policy.shows(at.real()) => return Err(Errno::NOENT),
        None => {
            at.unreachable.map_or(Ok(()), Err)?;
            let handle = trap.act(|| trap.view.open(at.real()))?;
            may_change(policy, at.real()).then_some(handle).ok_or(Errno::ROFS)?
        }
    };
    let (place, old_mode) = (no_links::path_to(&handle), fs::fstat(&handle)?.st_mode);
    let kind = FileType::from_raw_mode(old_mode);
    let id = |id: u32| (id != u32::MAX).then_some(id);
    trap.act(|| match change {
        // A link is left at the end of a path that was followed only if it leads round in a loop.
        _ if kind == FileType::Symlink && at.follows => Err(Errno::LOOP),
        _ if at.ending == Ending::Slash && kind != FileType::Directory => Err(Errno::NOTDIR),
        Change::Mode(_) if kind == FileType::Symlink => Err(Errno::OPNOTSUPP),
        Change::Mode(mode) => {
            let kept = if kind == FileType::Socket { OWN_SOCKET } else { 0 };
            fs::chmod(&place, Mode::from_raw_mode(mode & 0o7777 & !kept | old_mode & kept))
        }
        Change::Owner { user, group } => fs::chownat(
            &handle,
            "",
            id(*user).map(Uid::from_raw),
            id(*group).map(Gid::from_raw),
            AtFlags::EMPTY_PATH,
        ),
        Change::Size(_) if !matches!(kind, FileType::RegularFile | FileType::Directory) => Err(Errno::INVAL),
        Change::Size(size) => {
            fs::ftruncate(fs::open(&place, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?, *size)
        }
        Change::Times(times) => fs::utimensat(CWD, &place, times, AtFlags::empty()),
        Change::SetAttribute { name, value, flags } => {
            fs::setxattr(&place, name, value, XattrFlags::from_bits_retain(*flags))
        }
        Change::RemoveAttribute { name } => fs::removexattr(&place, name),
    })?;
    Ok(Reply::DONE)
}
