//! Opens, makes, moves and deletes what the rules allow and the ruleset does not cover: an approved path, a
//! name in a split folder, a stand-in.

use std::os::fd::OwnedFd;
use std::path::Path;

use holdpen_model::audit::Action;
use holdpen_model::rules::{Access, Zone};
use holdpen_sys::seccomp::Answer;
use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, RenameFlags};
use rustix::io::{Errno, Result};

use super::{Deputy, by_handle, errno};
use crate::watch::caller::LONGEST_PATH;
use crate::watch::view::Located;
use crate::watch::{Shape, Trap};

impl Trap<'_> {
    /// How a refusal looks that mounts would have made.
    pub(in crate::watch) fn as_the_wall_would(&self, path: &Path, action: Action) -> Answer {
        let writes = matches!(action, Action::FileWrite | Action::FileDelete | Action::FileRename);
        match () {
            () if self.watch.deputy.is_none() => Answer::Proceed,
            () if writes && path.parent().is_none_or(|folder| self.is_inside(folder)) => {
                Answer::Fail(Errno::ROFS)
            }
            () => Answer::Fail(Errno::NOENT),
        }
    }

    /// Takes a call that has been judged and logged to its end. `to` is the new name of a move or a link.
    pub(in crate::watch) fn see_through(
        &self,
        answer: Answer,
        at: &Located,
        to: Option<&Located>,
    ) -> Result<Answer> {
        let Some((deputy, shape)) =
            self.watch.deputy.as_ref().zip(self.shape).filter(|_| answer == Answer::Proceed)
        else {
            return Ok(answer);
        };
        let done = match shape {
            _ if self.is_strangers(deputy, at.real()) => Err(Errno::NOENT),
            Shape::Change { .. } | Shape::Deputy(_) => self.change(at, shape),
            _ if at.is_descriptor => Ok(Answer::Proceed),
            Shape::Open { flags, .. } => self.open_for_caller(
                deputy,
                at,
                OFlags::from_bits_retain(self.number(flags)),
                self.number(flags + 1),
            ),
            Shape::Creat => self.open_for_caller(
                deputy,
                at,
                OFlags::CREATE | OFlags::WRONLY | OFlags::TRUNC,
                self.number(1),
            ),
            Shape::Start { .. } => Ok(Answer::Proceed),
            _ => self.change_names(deputy, shape, at, to),
        };
        Ok(done.unwrap_or_else(Answer::Fail))
    }

    /// The devices and `/proc` count as private, but are the host's.
    pub(super) fn may_change(&self, path: &Path) -> bool {
        let is_sheltered = || {
            self.survey.shelter.iter().flat_map(|shelter| shelter.folders()).any(|own| path.starts_with(own))
        };
        match self.rules.files.zone(path) {
            Zone::Write => {
                self.verdict(Access::Write, path).allowed
                    && (!path.starts_with("/dev") || path.starts_with("/dev/shm"))
            }
            zone => zone == Zone::Private && is_sheltered(),
        }
    }

    /// What it may not is left to Landlock, which refuses it.
    fn may_open(&self, path: &Path, writes: bool) -> bool {
        let is_device =
            matches!(self.view.kind(path), Some(FileType::CharacterDevice | FileType::BlockDevice));
        !is_device
            && !path.starts_with("/dev/pts")
            && if writes { self.may_change(path) } else { self.verdict(Access::Read, path).allowed }
    }

    fn open_for_caller(&self, deputy: &Deputy, at: &Located, flags: OFlags, mode: u32) -> Result<Answer> {
        let (path, writes) = (at.real(), flags.intersects(OFlags::WRONLY | OFlags::RDWR | OFlags::CREATE));
        let file = if let Some(file) = self.stand_in(deputy, path).filter(|_| !writes) {
            file?
        } else if flags.contains(OFlags::PATH) || path.starts_with("/proc") {
            return Ok(Answer::Proceed);
        } else if let Some(terminal) = self.open_terminal(deputy, path, flags) {
            terminal?
        } else if (!at.is_moved && deputy.coverage.covers(path, writes)) || !self.may_open(path, writes) {
            return Ok(Answer::Proceed);
        } else {
            self.acting(|| open(path, flags, || self.caller.permitted(mode)))?
        };
        self.hand_over(file, flags.contains(OFlags::CLOEXEC))
    }

    /// `/dev/pts` holds the user's other terminals too, so the command gets only those that it has made.
    fn open_terminal(&self, deputy: &Deputy, path: &Path, flags: OFlags) -> Option<Result<OwnedFd>> {
        let flags = flags & (OFlags::RWMODE | OFlags::NONBLOCK) | OFlags::NOCTTY | OFlags::CLOEXEC;
        let make = || {
            let outer = fs::open("/dev/ptmx", flags, Mode::empty())?;
            let name = rustix::pty::ptsname(&outer, Vec::new())?;
            let handle = fs::open(&name, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
            deputy.terminals.lock().insert(name.to_string_lossy().into_owned(), handle);
            Ok(outer)
        };
        match path.to_str().filter(|_| path.starts_with("/dev"))? {
            "/dev/ptmx" | "/dev/pts/ptmx" => Some(self.acting(make)),
            name => deputy
                .terminals
                .lock()
                .get(name)
                .map(|handle| self.acting(|| fs::open(by_handle(handle), flags, Mode::empty()))),
        }
    }

    fn change_names(
        &self,
        deputy: &Deputy,
        shape: Shape,
        at: &Located,
        to: Option<&Located>,
    ) -> Result<Answer> {
        let (both, takes_away) =
            ([at].into_iter().chain(to), matches!(shape, Shape::Delete { .. } | Shape::Rename { .. }));
        let is_pinned = |one: &Located| {
            deputy.coverage.is_anchored(one.real())
                || self.survey.pins.iter().any(|pin| pin.starts_with(one.real()))
        };
        if takes_away && both.clone().any(is_pinned) {
            return Err(Errno::BUSY);
        }
        let folder = |one: &Located| one.real().parent().unwrap_or(one.real()).to_owned();
        let is_the_kernels =
            both.clone().all(|one| !one.is_moved && deputy.coverage.covers(&folder(one), true));
        // Landlock refuses what is not allowed, as it does a link to a file that is only readable.
        if is_the_kernels
            || !both.clone().all(|one| self.may_change(one.real()) && self.may_change(&folder(one)))
        {
            let is_there = matches!(shape, Shape::Make { .. }) && self.view.exists(at);
            return if is_there { Err(Errno::EXIST) } else { Ok(Answer::Proceed) };
        }
        let target = matches!(shape, Shape::Symlink { .. })
            .then(|| self.caller.string(self.argument(0), LONGEST_PATH))
            .transpose()?;
        self.acting(|| {
            let (folder, name) = crate::wall::open_parent(CWD, at.real()).map_err(errno)?;
            let other = to.map(|to| crate::wall::open_parent(CWD, to.real())).transpose().map_err(errno)?;
            match (shape, other) {
                (Shape::Make { path, operation }, _) => {
                    let mode = self.number(path.name.unwrap_or_default() + 1);
                    match (operation, FileType::from_raw_mode(mode)) {
                        ("mkdir", _) => fs::mkdirat(&folder, name, Mode::RWXU)?,
                        (_, kind @ (FileType::Fifo | FileType::RegularFile)) => {
                            fs::mknodat(&folder, name, kind, Mode::RUSR, 0)?
                        }
                        _ => return Err(Errno::PERM),
                    }
                    // Our own umask would have taken bits away.
                    fs::chmod(
                        by_handle(&crate::wall::open(&folder, name)?),
                        self.caller.permitted(mode & 0o1777),
                    )
                }
                (Shape::Delete { path }, _) => {
                    let is_folder = self.call() == "rmdir"
                        || (path.folder.is_some() && self.number(2) & libc::AT_REMOVEDIR as u32 != 0);
                    fs::unlinkat(folder, name, if is_folder { AtFlags::REMOVEDIR } else { AtFlags::empty() })
                }
                (Shape::Rename { flags, .. }, Some((new_folder, new_name))) => {
                    let flags = RenameFlags::from_bits_retain(flags.map_or(0, |flags| self.number(flags)));
                    fs::renameat_with(folder, name, new_folder, new_name, flags)
                }
                (Shape::Link { .. }, Some((new_folder, new_name))) => {
                    fs::linkat(folder, name, new_folder, new_name, AtFlags::empty())
                }
                _ => fs::symlinkat(target.ok_or(Errno::NOSYS)?, folder, name),
            }
        })?;
        Ok(Answer::Succeed)
    }
}

/// Through no link, and without waiting for the other end of a FIFO.
fn open(path: &Path, flags: OFlags, mode: impl Fn() -> Mode) -> Result<OwnedFd> {
    let (folder, name) = match path.parent() {
        Some(_) => crate::wall::open_parent(CWD, path).map_err(errno)?,
        None => (crate::wall::open(CWD, path)?, Path::new(".")),
    };
    let ours = flags | OFlags::NOFOLLOW | OFlags::NOCTTY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let make = |flags| {
        fs::openat(&folder, name, flags, Mode::RUSR | Mode::WUSR)
            .and_then(|file| fs::fchmod(&file, mode()).map(|()| file))
    };
    let file = match () {
        () if flags.contains(OFlags::TMPFILE) => make(ours),
        () if flags.contains(OFlags::CREATE) => match make(ours | OFlags::EXCL) {
            Err(Errno::EXIST) if !flags.contains(OFlags::EXCL) => {
                fs::openat(&folder, name, ours - OFlags::CREATE, Mode::empty())
            }
            made => made,
        },
        () => fs::openat(&folder, name, ours, Mode::empty()),
    }?;
    fs::fcntl_setfl(&file, flags).map(|()| file)
}
