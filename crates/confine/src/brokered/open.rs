//! Opens a file in the command's place, and hands the descriptor over.
//!
//! The file is opened from the command's root by its resolved path, through no link, so it is the one that was judged.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use holdpen_sys::{no_links, wait};
use holdpen_trap::{Open, OpenHow, Reply, Trap};
use rustix::fs::{self, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};

/// How often the other end of a FIFO is looked for.
const FIFO_GAP: Duration = Duration::from_millis(5);

/// The mode for a new file or folder. Linux applies our own umask to it, and not the command's.
pub struct NewMode {
    pub requested: Mode,
    /// What it must be set to afterwards, where the two umasks differ.
    corrected: Option<u32>,
}

impl NewMode {
    pub fn of(trap: Trap<'_>, mode: u32) -> Result<Self> {
        static OWN_UMASK: OnceLock<Option<u32>> = OnceLock::new();
        let umask = trap.thread.umask()?;
        // With the same umask the kernel gets it all right, even in a folder with a default ACL.
        let corrected = (*OWN_UMASK.get_or_init(holdpen_sys::host::own_umask) != Some(umask))
            .then_some(mode & 0o7777 & !umask);
        Ok(Self { requested: Mode::from_raw_mode(corrected.unwrap_or(mode & 0o7777)), corrected })
    }

    /// `made` is called only if there is something to correct.
    pub fn correct(&self, made: impl FnOnce() -> Result<OwnedFd>) -> Result<()> {
        let Some(mode) = self.corrected else { return Ok(()) };
        let made = made()?;
        // A new folder inherits the setgid bit.
        let now = fs::fstat(&made)?.st_mode;
        match now & 0o777 == mode & 0o777 {
            true => Ok(()),
            false => fs::chmod(no_links::path_to(&made), Mode::from_raw_mode(now & 0o7000 | mode & 0o777)),
        }
    }
}

pub fn open(trap: Trap<'_>, call: &Open) -> Result<Reply> {
    // `openat2` has a fallback in most programs, and `open` has none.
    let unsupported = if call.how.is_some() { Errno::NOSYS } else { Errno::ACCESS };
    // Opened by us, these would be our own process's, and our own terminal.
    if call.at.real().starts_with("/proc") || call.at.real() == "/dev/tty" {
        return Err(unsupported);
    }
    if let Some(how) = &call.how {
        check_resolution(trap, call, how)?;
    }
    let mut flags = call.flags;
    // Linux cannot hand over an O_PATH descriptor. One for reading serves the same purposes.
    if flags.contains(OFlags::PATH) {
        match trap.view.kind(call.at.real()) {
            None | Some(FileType::Directory | FileType::RegularFile) => {
                flags &= OFlags::DIRECTORY | OFlags::CLOEXEC
            }
            Some(_) => return Err(unsupported),
        }
    }
    let may_create = flags.contains(OFlags::CREATE) || flags.contains(OFlags::TMPFILE);
    let mode = may_create.then(|| NewMode::of(trap, call.mode)).transpose()?;
    let waits = !flags.contains(OFlags::NONBLOCK);
    let file = match trap.act(|| open_without_waiting(trap, call, flags, mode.as_ref())) {
        Err(Errno::NXIO) if waits && trap.view.kind(call.at.real()) == Some(FileType::Fifo) => {
            let (handle, identity) = (trap.view.open(call.at.real())?, trap.thread.identity());
            let reopen = move || {
                identity.acting(|| {
                    fs::open(
                        no_links::path_to(&handle),
                        ours(flags) - OFlags::CREATE - OFlags::NOFOLLOW,
                        Mode::empty(),
                    )
                })
            };
            return await_fifo(trap, flags, move || {
                reopen().map(Some).or_else(|errno| (errno == Errno::NXIO).then_some(None).ok_or(errno))
            });
        }
        Err(Errno::ACCESS) if call.flags.contains(OFlags::PATH) => return Err(unsupported),
        opened => opened?,
    };
    let metadata = fs::fstat(&file)?;
    match FileType::from_raw_mode(metadata.st_mode) {
        // Major number 1 holds null, zero and random, and /dev/mem needs a capability.
        FileType::CharacterDevice if fs::major(metadata.st_rdev) == 1 => {}
        FileType::CharacterDevice | FileType::BlockDevice => return Err(unsupported),
        FileType::Fifo if waits && flags & OFlags::RWMODE == OFlags::RDONLY => {
            let has_writer = move || match wait::readable([file.as_fd()], Some(Instant::now())) {
                Ok([true]) => file.try_clone().map(Some).map_err(|_| Errno::MFILE),
                _ => Ok(None),
            };
            return await_fifo(trap, flags, has_writer);
        }
        _ if fs::fstatfs(&file)?.f_type == fs::PROC_SUPER_MAGIC => return Err(unsupported),
        _ => {}
    }
    hand_over(file, flags)
}

/// The watch must never wait for the other end of a FIFO, nor gain a terminal.
fn ours(flags: OFlags) -> OFlags {
    flags | OFlags::NOCTTY | OFlags::NONBLOCK | OFlags::CLOEXEC
}

fn hand_over(file: OwnedFd, flags: OFlags) -> Result<Reply> {
    fs::fcntl_setfl(&file, flags)?;
    Ok(Reply::File { file, closes_on_exec: flags.contains(OFlags::CLOEXEC) })
}

fn open_without_waiting(
    trap: Trap<'_>,
    call: &Open,
    flags: OFlags,
    mode: Option<&NewMode>,
) -> Result<OwnedFd> {
    let (folder, name) = trap.view.open_entry(&call.at)?;
    let open = |flags, mode| fs::openat2(&folder, &name, ours(flags), mode, ResolveFlags::NO_SYMLINKS);
    let Some(mode) = mode else { return open(flags, Mode::empty()) };
    if mode.corrected.is_none() {
        return open(flags, mode.requested);
    }
    // Only a file that this very call has made may have its mode corrected.
    match open(if flags.contains(OFlags::CREATE) { flags | OFlags::EXCL } else { flags }, mode.requested) {
        Err(Errno::EXIST) if !flags.contains(OFlags::EXCL) => open(flags, mode.requested),
        made => {
            made.and_then(|file| mode.correct(|| rustix::io::fcntl_dupfd_cloexec(&file, 0)).map(|()| file))
        }
    }
}

/// Lets the kernel walk the path as it was given, to learn whether that breaks the limits that the command set.
fn check_resolution(trap: Trap<'_>, call: &Open, OpenHow { resolve, folder, name }: &OpenHow) -> Result<()> {
    if resolve.is_empty() {
        return Ok(());
    }
    let is_confined = resolve.intersects(ResolveFlags::BENEATH | ResolveFlags::IN_ROOT);
    let stops_at_link =
        call.flags.contains(OFlags::NOFOLLOW) || call.flags.contains(OFlags::CREATE | OFlags::EXCL);
    let flags =
        OFlags::PATH | OFlags::CLOEXEC | if stops_at_link { OFlags::NOFOLLOW } else { OFlags::empty() };
    let walked = match name.as_encoded_bytes().starts_with(b"/") && !is_confined {
        true => fs::openat2(trap.view.root(), name, flags, Mode::empty(), *resolve | ResolveFlags::IN_ROOT),
        false => fs::openat2(trap.thread.handle(*folder)?, name, flags, Mode::empty(), *resolve),
    };
    match walked {
        Err(errno @ (Errno::XDEV | Errno::LOOP | Errno::INVAL | Errno::AGAIN)) => Err(errno),
        // A link may have changed between our own resolving and that walk.
        _ if is_confined
            && !call.at.is_moved()
            && !call.at.real().starts_with(trap.thread.path_of(*folder)?) =>
        {
            Err(Errno::XDEV)
        }
        _ => Ok(()),
    }
}

/// Waits on a thread of its own until `try_open` gives the FIFO, or the command stops waiting.
fn await_fifo(
    trap: Trap<'_>,
    flags: OFlags,
    try_open: impl Fn() -> Result<Option<OwnedFd>> + Send + 'static,
) -> Result<Reply> {
    trap.notification.reply_later(move |notification| {
        loop {
            notification.check_for_signals()?;
            match try_open()? {
                Some(file) => return hand_over(file, flags),
                None => std::thread::sleep(FIFO_GAP),
            }
        }
    })
}
