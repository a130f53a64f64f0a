//! The watch's further duties where a sandbox has no namespaces. Whatever Landlock cannot judge, the kernel
//! is never left to do: the deputy does it, with the command's rights, on the arguments that were judged.

mod attributes;
mod files;
mod looks;
mod names;
mod processes;
mod sockets;

use std::collections::HashMap;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use holdpen_model::command::Caller;
use holdpen_sys::seccomp::Answer;
use parking_lot::Mutex;
use rustix::fs::OFlags;
use rustix::io::{Errno, Result};

pub use processes::Aim;
pub use sockets::OWN_SOCKET;

use super::Trap;
use super::shapes::{DESCRIPTOR, Follow, PathAt, at, plain};
use crate::wall::Coverage;
use attributes::Attribute;

pub struct Deputy {
    pub coverage: Coverage,
    init: u32,
    /// For the generated files.
    caller: Caller,
    /// Handles on the inner ends of the terminals that the command has made, by their numbers.
    terminals: Mutex<HashMap<String, OwnedFd>>,
    sockets: std::sync::Arc<Mutex<sockets::Kept>>,
    /// The inodes of the sockets that have lately asked for a name.
    askers: Mutex<std::collections::VecDeque<u64>>,
}

impl Deputy {
    pub fn new(coverage: Coverage, init: u32, caller: &Caller) -> Self {
        Self {
            coverage,
            init,
            caller: caller.clone(),
            terminals: Mutex::default(),
            sockets: Default::default(),
            askers: Mutex::default(),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Duty {
    Attribute { path: PathAt, follow: Follow, attribute: Attribute },
    Look(PathAt),
    List,
    Aim(Aim),
    MakeSocket,
    MakePair,
    Listen,
    Receive { has_header: bool },
}

impl Duty {
    pub fn of(call: &str) -> Option<Self> {
        let set = |path, follow, attribute| Self::Attribute { path, follow, attribute };
        let place = |call: &str| match call.as_bytes()[0] {
            b'f' => (DESCRIPTOR, Follow::Never),
            b'l' => (plain(0), Follow::Never),
            _ => (plain(0), Follow::Always),
        };
        Some(match call {
            "utime" => set(plain(0), Follow::Always, Attribute::Seconds),
            "utimes" => set(plain(0), Follow::Always, Attribute::Microseconds(1)),
            "futimesat" => set(at(0), Follow::Always, Attribute::Microseconds(2)),
            "utimensat" => set(at(0), Follow::ByFlags(3), Attribute::Nanoseconds),
            "setxattr" | "lsetxattr" | "fsetxattr" => {
                set(place(call).0, place(call).1, Attribute::SetExtended)
            }
            "removexattr" | "lremovexattr" | "fremovexattr" => {
                set(place(call).0, place(call).1, Attribute::RemoveExtended)
            }
            "getxattr" | "lgetxattr" | "listxattr" | "llistxattr" => Self::Look(plain(0)),
            "inotify_add_watch" => Self::Look(plain(1)),
            "getdents" | "getdents64" => Self::List,
            "kill" => Self::Aim(Aim::Kill),
            "fcntl" => Self::Aim(Aim::Owner),
            "setpriority" => Self::Aim(Aim::ByKind { process: 0 }),
            "ioprio_set" => Self::Aim(Aim::ByKind { process: 1 }),
            "tkill" | "tgkill" | "rt_sigqueueinfo" | "rt_tgsigqueueinfo" | "prlimit64"
            | "sched_setaffinity" | "sched_setparam" | "sched_setscheduler" | "sched_setattr" => {
                Self::Aim(Aim::Process)
            }
            "socket" => Self::MakeSocket,
            "socketpair" => Self::MakePair,
            "listen" => Self::Listen,
            "recvmsg" | "recvfrom" => Self::Receive { has_header: call == "recvmsg" },
            _ => return None,
        })
    }
}

impl Trap<'_> {
    pub(super) fn do_duty(&self, duty: Duty) -> Result<Answer> {
        let deputy = self.watch.deputy.as_ref().ok_or(Errno::NOSYS)?;
        let done = match duty {
            Duty::Attribute { path, follow, .. } => return self.set_attribute(path, self.follows(follow)),
            Duty::Look(path) => return self.look_without_mounts(path),
            Duty::List => return self.list(),
            Duty::Aim(aim) => self.aim(deputy, aim),
            Duty::MakeSocket => self.make_socket(deputy),
            Duty::MakePair => self.make_pair(),
            Duty::Listen => self.listen(deputy),
            Duty::Receive { has_header } => self.receive_answer(deputy, has_header),
        };
        Ok(done.unwrap_or_else(Answer::Fail))
    }

    fn acting<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.watch.shared.identity.acting(work)
    }

    fn number(&self, index: usize) -> u32 {
        self.argument(index) as u32
    }

    fn call(&self) -> &'static str {
        crate::wall::call_name(self.trapped.number).unwrap_or_default()
    }

    fn hand_over(&self, file: impl AsFd, closes_on_exec: bool) -> Result<Answer> {
        self.listener.answer_with(self.trapped.id, file, closes_on_exec).map(|()| Answer::Later)
    }

    fn write_back(&self, address: u64, bytes: &[u8]) -> Result<Answer> {
        let memory = self.caller.open("mem", OFlags::WRONLY)?;
        // Otherwise the thread's number might have been another process's by now.
        let is_written = self.listener.is_waiting(self.trapped.id)
            && rustix::io::pwrite(memory, bytes, address) == Ok(bytes.len());
        is_written.then_some(Answer::Succeed).ok_or(Errno::FAULT)
    }
}

/// A path that leads to exactly what the handle is on.
fn by_handle(handle: &OwnedFd) -> String {
    format!("/proc/self/fd/{}", handle.as_raw_fd())
}

fn errno(cause: std::io::Error) -> Errno {
    Errno::from_io_error(&cause).unwrap_or(Errno::INVAL)
}
