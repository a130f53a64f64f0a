//! Where each trapped call keeps its arguments. The numbers are register indexes, as in its manual page.

use holdpen_sys::ipc::Kind;
use libc::{AT_REMOVEDIR, AT_SYMLINK_FOLLOW, AT_SYMLINK_NOFOLLOW};
use rustix::fs::{OFlags, ResolveFlags, Timespec, Timestamps, UTIME_NOW};
use rustix::io::{Errno, Result};

use crate::arguments::{Arguments, LONGEST_PATH};
use crate::syscall::{Change, Open, OpenHow, Query, ReceiveBuffers, Syscall};
use crate::view::Follow::{self, Entry, No, Yes};
use crate::view::Located;

/// Linux's own limits.
const MOST_MESSAGES: u32 = 1024;
const LONGEST_ATTRIBUTE_NAME: usize = 256;
const LONGEST_ATTRIBUTE: u64 = 64 << 10;
const MESSAGE_HEADER: u64 = size_of::<libc::mmsghdr>() as u64;

type Decoder = fn(&Arguments<'_>) -> Result<Syscall>;

/// Fails with `ENOSYS` for a call that it does not know, so that none goes ahead unseen.
pub fn decode(name: &str, arguments: &Arguments<'_>) -> Result<Syscall> {
    decoder(name).ok_or(Errno::NOSYS)?(arguments)
}

pub fn is_decoded(name: &str) -> bool {
    decoder(name).is_some()
}

fn decoder(name: &str) -> Option<Decoder> {
    of_names(name)
        .or_else(|| of_queries(name))
        .or_else(|| of_changes(name))
        .or_else(|| of_others(name))
        .or_else(|| of_ipc(name))
}

/// The calls that open, start, make, move or delete a file.
fn of_names(name: &str) -> Option<Decoder> {
    Some(match name {
        "openat" => |a| open(a.unsigned(2), || a.unsigned(3), |follow| a.path_at(0, follow)),
        "open" => |a| open(a.unsigned(1), || a.unsigned(2), |follow| a.path(0, follow)),
        "creat" => |a| {
            let flags = OFlags::CREATE | OFlags::WRONLY | OFlags::TRUNC;
            open(flags.bits(), || a.unsigned(1), |follow| a.path(0, follow))
        },
        "openat2" => openat2,
        "execve" => |a| Ok(Syscall::Exec { argv: a.thread.arguments(a.pointer(1))?, at: a.path(0, Yes)? }),
        "execveat" => |a| {
            Ok(Syscall::Exec { argv: a.thread.arguments(a.pointer(2))?, at: a.path_with_flags(0, a.int(4))? })
        },
        "mkdir" => |a| Ok(Syscall::Make { at: a.path(0, Entry)?, is_folder: true, mode: a.unsigned(1) }),
        "mkdirat" => |a| Ok(Syscall::Make { at: a.path_at(0, Entry)?, is_folder: true, mode: a.unsigned(2) }),
        "mknod" => |a| Ok(Syscall::Make { at: a.path(0, Entry)?, is_folder: false, mode: a.unsigned(1) }),
        "mknodat" => {
            |a| Ok(Syscall::Make { at: a.path_at(0, Entry)?, is_folder: false, mode: a.unsigned(2) })
        }
        "unlink" => |a| Ok(Syscall::Delete { at: a.path(0, Entry)?, is_folder: false }),
        "rmdir" => |a| Ok(Syscall::Delete { at: a.path(0, Entry)?, is_folder: true }),
        "unlinkat" => |a| match a.int(2) {
            flags @ (0 | AT_REMOVEDIR) => {
                Ok(Syscall::Delete { at: a.path_at(0, Entry)?, is_folder: flags != 0 })
            }
            _ => Err(Errno::INVAL),
        },
        "rename" => |a| Ok(Syscall::Rename { from: a.path(0, Entry)?, to: a.path(1, Entry)?, flags: 0 }),
        "renameat" => {
            |a| Ok(Syscall::Rename { from: a.path_at(0, Entry)?, to: a.path_at(2, Entry)?, flags: 0 })
        }
        "renameat2" => |a| {
            Ok(Syscall::Rename { from: a.path_at(0, Entry)?, to: a.path_at(2, Entry)?, flags: a.unsigned(4) })
        },
        "link" => |a| Ok(Syscall::Link { from: a.path(0, No)?, to: a.path(1, Entry)? }),
        "linkat" => |a| {
            // Unlike the other calls, it follows a link only when asked to.
            let flags =
                if a.int(4) & AT_SYMLINK_FOLLOW == 0 { a.int(4) | AT_SYMLINK_NOFOLLOW } else { a.int(4) };
            Ok(Syscall::Link { from: a.path_with_flags(0, flags)?, to: a.path_at(2, Entry)? })
        },
        "symlink" => |a| Ok(Syscall::Symlink { target: a.string(0, LONGEST_PATH)?, at: a.path(1, Entry)? }),
        "symlinkat" => {
            |a| Ok(Syscall::Symlink { target: a.string(0, LONGEST_PATH)?, at: a.path_at(1, Entry)? })
        }
        _ => return None,
    })
}

/// The calls that only look at a file.
fn of_queries(name: &str) -> Option<Decoder> {
    fn query(at: Result<Located>, query: Query) -> Result<Syscall> {
        Ok(at.map_or(Syscall::Unread, |at| Syscall::Stat { at, query }))
    }
    Some(match name {
        "newfstatat" => |a| query(a.path_with_flags(0, a.int(3)), Query::Stat { buffer: a.pointer(2) }),
        "statx" => |a| {
            query(a.path_with_flags(0, a.int(2)), Query::Statx { buffer: a.pointer(4), mask: a.unsigned(3) })
        },
        "fstat" => |a| query(a.descriptor(0), Query::Stat { buffer: a.pointer(1) }),
        "stat" => |a| query(a.path(0, Yes), Query::Stat { buffer: a.pointer(1) }),
        "lstat" => |a| query(a.path(0, No), Query::Stat { buffer: a.pointer(1) }),
        "access" => |a| query(a.path(0, Yes), Query::Access { mode: a.int(1) }),
        "faccessat" => |a| query(a.path_at(0, Yes), Query::Access { mode: a.int(2) }),
        "faccessat2" => |a| query(a.path_with_flags(0, a.int(3)), Query::Access { mode: a.int(2) }),
        "readlink" => |a| query(a.path(0, No), Query::ReadLink { buffer: a.pointer(1), room: a.unsigned(2) }),
        "readlinkat" => {
            |a| query(a.path_at(0, No), Query::ReadLink { buffer: a.pointer(2), room: a.unsigned(3) })
        }
        "chdir" => |a| query(a.path(0, Yes), Query::ChangeFolder),
        "fchdir" => |a| query(a.descriptor(0), Query::ChangeFolder),
        "getxattr" | "listxattr" | "statfs" => |a| query(a.path(0, Yes), Query::Other),
        "lgetxattr" | "llistxattr" => |a| query(a.path(0, No), Query::Other),
        "inotify_add_watch" => |a| query(a.path(1, Yes), Query::Other),
        "getdents" => |a| Ok(Syscall::List { descriptor: a.int(0), buffer: None }),
        "getdents64" => {
            |a| Ok(Syscall::List { descriptor: a.int(0), buffer: Some((a.pointer(1), a.unsigned(2))) })
        }
        _ => return None,
    })
}

/// The calls that change a file's metadata or size.
fn of_changes(name: &str) -> Option<Decoder> {
    fn change(at: Result<Located>, change: Change) -> Result<Syscall> {
        Ok(Syscall::Change { at: at?, change })
    }
    fn owner(a: &Arguments<'_>, index: usize) -> Change {
        Change::Owner { user: a.unsigned(index), group: a.unsigned(index + 1) }
    }
    Some(match name {
        "chmod" => |a| change(a.path(0, Yes), Change::Mode(a.unsigned(1))),
        "fchmod" => |a| change(a.descriptor(0), Change::Mode(a.unsigned(1))),
        "fchmodat" => |a| change(a.path_at(0, Yes), Change::Mode(a.unsigned(2))),
        "fchmodat2" => |a| change(a.path_with_flags(0, a.int(3)), Change::Mode(a.unsigned(2))),
        "chown" => |a| change(a.path(0, Yes), owner(a, 1)),
        "lchown" => |a| change(a.path(0, No), owner(a, 1)),
        "fchown" => |a| change(a.descriptor(0), owner(a, 1)),
        "fchownat" => |a| change(a.path_with_flags(0, a.int(4)), owner(a, 2)),
        "truncate" => |a| change(a.path(0, Yes), Change::Size(a.long(1))),
        "utime" => |a| change(a.path(0, Yes), times(a, 1, None)?),
        "utimes" => |a| change(a.path(0, Yes), times(a, 1, Some(1000))?),
        // Without a name, these two change the descriptor's own file.
        "futimesat" => |a| {
            change(
                if a.pointer(1) == 0 { a.descriptor(0) } else { a.path_at(0, Yes) },
                times(a, 2, Some(1000))?,
            )
        },
        "utimensat" => |a| {
            change(
                if a.pointer(1) == 0 { a.descriptor(0) } else { a.path_with_flags(0, a.int(3)) },
                times(a, 2, Some(1))?,
            )
        },
        "setxattr" => |a| change(a.path(0, Yes), set_attribute(a)?),
        "lsetxattr" => |a| change(a.path(0, No), set_attribute(a)?),
        "fsetxattr" => |a| change(a.descriptor(0), set_attribute(a)?),
        "removexattr" => |a| change(a.path(0, Yes), Change::RemoveAttribute { name: attribute_name(a)? }),
        "lremovexattr" => |a| change(a.path(0, No), Change::RemoveAttribute { name: attribute_name(a)? }),
        "fremovexattr" => |a| change(a.descriptor(0), Change::RemoveAttribute { name: attribute_name(a)? }),
        "fallocate" => |a| {
            Ok(Syscall::Allocate {
                descriptor: a.int(0),
                mode: a.int(1),
                start: a.long(2),
                length: a.long(3),
            })
        },
        _ => return None,
    })
}

/// The calls on sockets and on other processes.
fn of_others(name: &str) -> Option<Decoder> {
    /// The first argument says whether the second is a process, a group or a user.
    fn by_kind(a: &Arguments<'_>, process: u32) -> Result<Syscall> {
        let target = match a.unsigned(0).wrapping_sub(process) {
            0 => a.int(1),
            1 => a.int(1).wrapping_neg(),
            _ => -1,
        };
        Ok(Syscall::OnProcess { target })
    }
    Some(match name {
        "socket" => {
            |a| Ok(Syscall::Socket { family: a.unsigned(0) as u16, kind: a.unsigned(1), protocol: a.int(2) })
        }
        "socketpair" => |a| {
            Ok(Syscall::SocketPair {
                family: a.unsigned(0) as u16,
                kind: a.unsigned(1),
                descriptors: a.long(3),
            })
        },
        "bind" => |a| {
            Ok(Syscall::Bind { socket: a.socket(), address: a.address(a.pointer(1), a.unsigned(2), Entry)? })
        },
        "getsockname" => |a| {
            Ok(Syscall::AddressOf {
                socket: a.int(0),
                is_peer: false,
                buffer: a.pointer(1),
                length: a.pointer(2),
            })
        },
        "getpeername" => |a| {
            Ok(Syscall::AddressOf {
                socket: a.int(0),
                is_peer: true,
                buffer: a.pointer(1),
                length: a.pointer(2),
            })
        },
        // Only SIGCHLD is trapped.
        "rt_sigaction" => |a| Ok(Syscall::HandleChildren { action: a.pointer(1) }),
        "getcwd" => |a| Ok(Syscall::CurrentFolder { buffer: a.pointer(0), room: a.unsigned(1) }),
        "listen" => |a| Ok(Syscall::Listen { socket: a.socket() }),
        "connect" => |a| {
            Ok(Syscall::Connect { socket: a.socket(), address: a.address(a.pointer(1), a.unsigned(2), Yes)? })
        },
        "sendto" => |a| {
            let addresses = vec![a.address(a.pointer(4), a.unsigned(5), Yes)?];
            Ok(Syscall::Send {
                socket: a.socket(),
                addresses,
                payload: Some((a.long(1), a.long(2) as usize)),
            })
        },
        "sendmsg" => |a| {
            Ok(Syscall::Send {
                socket: a.socket(),
                addresses: a.message_addresses(a.pointer(1), 1, 0)?,
                payload: None,
            })
        },
        "sendmmsg" => |a| {
            let addresses =
                a.message_addresses(a.pointer(1), a.unsigned(2).min(MOST_MESSAGES).into(), MESSAGE_HEADER)?;
            Ok(Syscall::Send { socket: a.socket(), addresses, payload: None })
        },
        "recvmsg" => {
            |a| Ok(Syscall::Receive { socket: a.socket(), buffers: ReceiveBuffers::Header(a.long(1)) })
        }
        "recvfrom" => |a| {
            let buffers = ReceiveBuffers::Plain {
                bytes: a.long(1),
                room: a.long(2),
                sender: a.long(4),
                sender_length: a.long(5),
            };
            Ok(Syscall::Receive { socket: a.socket(), buffers })
        },
        "kill" | "tkill" | "tgkill" | "rt_sigqueueinfo" | "rt_tgsigqueueinfo" | "prlimit64"
        | "sched_setaffinity" | "sched_setparam" | "sched_setscheduler" | "sched_setattr" => {
            |a| Ok(Syscall::OnProcess { target: a.int(0) })
        }
        // Only F_SETOWN is trapped, which names who gets the descriptor's signals.
        "fcntl" => |a| Ok(Syscall::OnProcess { target: a.int(2) }),
        "setpriority" => |a| by_kind(a, 0),
        "ioprio_set" => |a| by_kind(a, 1),
        _ => return None,
    })
}

/// The calls of System V IPC.
fn of_ipc(name: &str) -> Option<Decoder> {
    fn get(a: &Arguments<'_>, kind: Kind, size: u64, flags: usize) -> Result<Syscall> {
        Ok(Syscall::IpcGet { kind, key: a.int(0), size, flags: a.int(flags) })
    }
    fn on(a: &Arguments<'_>, kind: Kind, command: Option<i32>) -> Result<Syscall> {
        Ok(Syscall::IpcUse { kind, id: a.int(0), command })
    }
    Some(match name {
        "shmget" => |a| get(a, Kind::Memory, a.long(1), 2),
        "semget" => |a| get(a, Kind::Semaphores, a.unsigned(1).into(), 2),
        "msgget" => |a| get(a, Kind::Queue, 0, 1),
        "shmat" => |a| on(a, Kind::Memory, None),
        "shmctl" => |a| on(a, Kind::Memory, Some(a.int(1))),
        "semop" | "semtimedop" => |a| on(a, Kind::Semaphores, None),
        "semctl" => |a| on(a, Kind::Semaphores, Some(a.int(2))),
        "msgsnd" | "msgrcv" => |a| on(a, Kind::Queue, None),
        "msgctl" => |a| on(a, Kind::Queue, Some(a.int(1))),
        _ => return None,
    })
}

fn creates(flags: OFlags) -> bool {
    flags.contains(OFlags::CREATE) || flags.contains(OFlags::TMPFILE)
}

fn follow_of(flags: OFlags) -> Follow {
    if flags.contains(OFlags::NOFOLLOW) || flags.contains(OFlags::CREATE | OFlags::EXCL) { No } else { Yes }
}

fn open(
    flags: u32,
    mode: impl FnOnce() -> u32,
    locate: impl FnOnce(Follow) -> Result<Located>,
) -> Result<Syscall> {
    // `open` ignores the bits that are no flags, and a mode that it has no use for.
    const KNOWN_FLAGS: u32 = 0o37_777_703;
    let flags = OFlags::from_bits_retain(flags & KNOWN_FLAGS);
    let mode = if creates(flags) { mode() & 0o7777 } else { 0 };
    Ok(Syscall::Open(Open { at: locate(follow_of(flags))?, flags, mode, how: None }))
}

/// Its `struct open_how` has three fields, and any later ones must be zero.
fn openat2(a: &Arguments<'_>) -> Result<Syscall> {
    let mut bytes = match a.long(3) {
        ..24 => return Err(Errno::INVAL),
        size @ 24..=4096 => vec![0; size as usize],
        _ => return Err(Errno::TOOBIG),
    };
    a.thread.bytes(a.pointer(2), &mut bytes)?;
    if bytes[24..].iter().any(|byte| *byte != 0) {
        return Err(Errno::TOOBIG);
    }
    let field = |index: usize| a.noted(u64::from_ne_bytes(bytes.as_chunks().0[index]));
    let flags = OFlags::from_bits_retain(field(0).try_into().map_err(|_| Errno::INVAL)?);
    let (mode, resolve) = (field(1), ResolveFlags::from_bits(field(2)).ok_or(Errno::INVAL)?);
    if mode > if creates(flags) { 0o7777 } else { 0 } {
        return Err(Errno::INVAL);
    }
    let (folder, name) = (a.int(0), a.string(1, LONGEST_PATH)?);
    let at = match resolve.contains(ResolveFlags::IN_ROOT) {
        true => a.locate_in_root(folder, &name, follow_of(flags))?,
        false => a.locate(folder, &name, follow_of(flags))?,
    };
    Ok(Syscall::Open(Open { at, flags, mode: mode as u32, how: Some(OpenHow { resolve, folder, name }) }))
}

/// Two times, each of seconds and, where `scale` turns it into nanoseconds, a fraction. Null means now.
fn times(a: &Arguments<'_>, index: usize, scale: Option<i64>) -> Result<Change> {
    let word = |place: u64| {
        a.thread.word(a.pointer(index).wrapping_add(8 * place)).map(|word| a.noted(word).cast_signed())
    };
    let time = |which: u64| match scale {
        _ if a.pointer(index) == 0 => Ok::<_, Errno>(Timespec { tv_sec: 0, tv_nsec: UTIME_NOW }),
        Some(scale) => {
            Ok(Timespec { tv_sec: word(2 * which)?, tv_nsec: word(2 * which + 1)?.saturating_mul(scale) })
        }
        None => Ok(Timespec { tv_sec: word(which)?, tv_nsec: 0 }),
    };
    Ok(Change::Times(Timestamps { last_access: time(0)?, last_modification: time(1)? }))
}

fn attribute_name(a: &Arguments<'_>) -> Result<std::ffi::OsString> {
    a.string(1, LONGEST_ATTRIBUTE_NAME)
        .map_err(|errno| if errno == Errno::NAMETOOLONG { Errno::RANGE } else { errno })
}

fn set_attribute(a: &Arguments<'_>) -> Result<Change> {
    let length = Some(a.long(3)).filter(|length| *length <= LONGEST_ATTRIBUTE).ok_or(Errno::TOOBIG)?;
    let mut value = vec![0; length as usize];
    a.thread.bytes(a.pointer(2), &mut value)?;
    Ok(Change::SetAttribute { name: attribute_name(a)?, value: a.noted(value), flags: a.unsigned(4) })
}
