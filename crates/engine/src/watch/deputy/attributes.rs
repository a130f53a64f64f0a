//! Sets modes, owners, times, sizes and extended attributes, of which Landlock judges few or none.

use std::os::fd::OwnedFd;

use holdpen_model::audit::Action;
use holdpen_model::rules::Access;
use holdpen_sys::seccomp::Answer;
use rustix::fs::{self, AtFlags, CWD, FileType, Gid, Mode, OFlags, Timespec, Timestamps, Uid, XattrFlags};
use rustix::io::{Errno, Result};

use super::{Duty, OWN_SOCKET, by_handle};
use crate::watch::caller::read_link;
use crate::watch::files::{Intent, Judgement};
use crate::watch::shapes::{Follow, PathAt};
use crate::watch::view::Located;
use crate::watch::{Shape, Trap};

const LARGEST_VALUE: u64 = 64 << 10;

/// The first three are the forms in which calls take times. One has the index of that argument.
#[derive(Clone, Copy, Debug)]
pub enum Attribute {
    Seconds,
    Microseconds(usize),
    Nanoseconds,
    SetExtended,
    RemoveExtended,
}

impl Trap<'_> {
    /// Logged only where it is refused, since with mounts it is not seen at all.
    pub(super) fn set_attribute(&self, path: PathAt, follow: bool) -> Result<Answer> {
        // `futimens` passes no name.
        let path = PathAt {
            name: path.name.filter(|name| path.folder.is_none() || self.argument(*name) != 0),
            ..path
        };
        let Some(located) = self.locate(path, follow)? else {
            return self.see_through(Answer::Proceed, &Located::nowhere(), None);
        };
        let answer = match self.judge(&located, Intent::Use(Access::Write)) {
            Judgement::Allowed | Judgement::Missing => Answer::Proceed,
            // `touch` tries this after a refused `open`, which has been logged.
            _ if !self.is_inside(located.real()) => Answer::Fail(Errno::NOENT),
            other => self.conclude(&located, other, Action::FileWrite, self.details("attribute")),
        };
        self.see_through(answer, &located, None)
    }

    pub(super) fn change(&self, at: &Located, shape: Shape) -> Result<Answer> {
        let (Shape::Change { path, follow, .. } | Shape::Deputy(Duty::Attribute { path, follow, .. })) =
            shape
        else {
            return Err(Errno::NOSYS);
        };
        let handle = self.handle_to_change(at, path, follow)?;
        let (place, mode) = (by_handle(&handle), fs::fstat(&handle)?.st_mode);
        let kind = FileType::from_raw_mode(mode);
        if kind == FileType::Symlink && self.follows(follow) && !at.is_descriptor {
            return Err(Errno::LOOP);
        }
        let first = path.name.unwrap_or_default() + 1;
        match shape {
            Shape::Change { mode: Some(_), .. } if kind == FileType::Symlink => Err(Errno::OPNOTSUPP),
            Shape::Change { mode: Some(index), .. } => {
                let kept = if kind == FileType::Socket { OWN_SOCKET } else { 0 };
                self.acting(|| {
                    fs::chmod(place, Mode::from_raw_mode(self.number(index) & 0o7777 & !kept | mode & kept))
                })
            }
            Shape::Change { operation: "chown", .. } => {
                let id = |index| Some(self.number(index)).filter(|id| *id != u32::MAX);
                self.acting(|| {
                    fs::chownat(
                        &handle,
                        "",
                        id(first).map(Uid::from_raw),
                        id(first + 1).map(Gid::from_raw),
                        AtFlags::EMPTY_PATH,
                    )
                })
            }
            Shape::Deputy(Duty::Attribute { attribute, .. }) => self.set(&place, attribute),
            _ if !matches!(kind, FileType::RegularFile | FileType::Directory) => Err(Errno::INVAL),
            _ => self.acting(|| {
                fs::ftruncate(
                    fs::open(place, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?,
                    self.argument(1),
                )
            }),
        }?;
        Ok(Answer::Succeed)
    }

    fn handle_to_change(&self, at: &Located, path: PathAt, follow: Follow) -> Result<OwnedFd> {
        if !at.is_descriptor {
            let handle = self.acting(|| self.view.open(at.real(), false))?;
            return self.may_change(at.real()).then_some(handle).ok_or(Errno::ROFS);
        }
        let takes_no_name =
            matches!(follow, Follow::ByFlags(flags) if self.number(flags) & libc::AT_EMPTY_PATH as u32 != 0);
        if !takes_no_name && path.name.is_some_and(|name| self.argument(name) != 0) {
            return Err(Errno::NOENT);
        }
        // Another thread may have put another file behind the descriptor since it was judged.
        let handle = self
            .caller
            .handle(path.folder.map_or(libc::AT_FDCWD, |folder| self.number(folder).cast_signed()))?;
        let name = read_link(CWD, by_handle(&handle))?;
        let is_nobodys = !name.is_absolute() || fs::fstat(&handle)?.st_nlink == 0;
        (is_nobodys || self.may_change(&name)).then_some(handle).ok_or(Errno::ROFS)
    }

    fn set(&self, place: &str, attribute: Attribute) -> Result<()> {
        let name = || {
            self.caller
                .string(self.argument(1), 256)
                .map_err(|errno| if errno == Errno::NAMETOOLONG { Errno::RANGE } else { errno })
        };
        let times = match attribute {
            Attribute::Seconds => self.times(1, None),
            Attribute::Microseconds(index) => self.times(index, Some(1000)),
            Attribute::Nanoseconds => self.times(2, Some(1)),
            Attribute::RemoveExtended => {
                return name().and_then(|name| self.acting(|| fs::removexattr(place, name)));
            }
            Attribute::SetExtended => {
                let (name, mut value) = (
                    name()?,
                    vec![
                        0;
                        Some(self.argument(3)).filter(|size| *size <= LARGEST_VALUE).ok_or(Errno::TOOBIG)?
                            as usize
                    ],
                );
                self.caller.bytes(self.argument(2), &mut value)?;
                return self.acting(|| {
                    fs::setxattr(place, name, &value, XattrFlags::from_bits_retain(self.number(4)))
                });
            }
        }?;
        self.acting(|| fs::utimensat(CWD, place, &times, AtFlags::empty()))
    }

    /// Two times, each of seconds and, with a `scale` to nanoseconds, a fraction.
    fn times(&self, index: usize, scale: Option<i64>) -> Result<Timestamps> {
        let word =
            |place: u64| self.caller.word(self.argument(index).wrapping_add(8 * place)).map(u64::cast_signed);
        let time = |which: u64| match scale {
            _ if self.argument(index) == 0 => Ok::<_, Errno>(Timespec { tv_sec: 0, tv_nsec: fs::UTIME_NOW }),
            Some(scale) => {
                Ok(Timespec { tv_sec: word(2 * which)?, tv_nsec: word(2 * which + 1)?.saturating_mul(scale) })
            }
            None => Ok(Timespec { tv_sec: word(which)?, tv_nsec: 0 }),
        };
        Ok(Timestamps { last_access: time(0)?, last_modification: time(1)? })
    }
}
