//! Another process that this one is waiting for.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::sync::Mutex;

use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process};

use crate::local::Socket;
use crate::proc_text::Stat;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Other(Pid);

impl Other {
    /// `None` if nobody holds it now, or the holder is in another PID namespace.
    pub fn holding(lock: &File) -> Option<Self> {
        // A holder's line is `1: FLOCK ADVISORY WRITE PID MAJOR:MINOR:INODE 0 EOF`. btrfs gives `stat` another device.
        let inode = format!(":{}", lock.metadata().ok()?.ino());
        fs::read_to_string("/proc/locks").ok()?.lines().find_map(|line| {
            match line.split_whitespace().collect::<Vec<_>>()[..] {
                [_, "FLOCK", _, _, pid, file, ..] if file.ends_with(&inode) => {
                    Self::with_id(pid.parse().ok()?)
                }
                _ => None,
            }
        })
    }

    /// Does `look` unless another of the lock's waiters is looking. Reading `/proc/locks` holds up every lock of the
    /// machine, so hundreds that did it at once would keep the holder from ever letting go.
    pub fn in_turn<T>(lock: &File, look: impl FnOnce() -> T) -> Option<T> {
        // A record lock is apart from `flock`, and is shared by a process's threads.
        static OF_THIS_PROCESS: Mutex<()> = Mutex::new(());
        let _turn = OF_THIS_PROCESS.try_lock().ok()?;
        if matches!(
            fcntl_lock(lock, FlockOperation::NonBlockingLockExclusive),
            Err(Errno::AGAIN | Errno::ACCESS)
        ) {
            return None;
        }
        let seen = look();
        crate::or_log(fcntl_lock(lock, FlockOperation::NonBlockingUnlock), "let the next waiter look");
        Some(seen)
    }

    pub fn listening_to(socket: &Socket) -> Option<Self> {
        crate::host::peer(socket).ok().map(Self)
    }

    fn with_id(id: u32) -> Option<Self> {
        Pid::from_raw(id.try_into().ok()?).map(Self)
    }

    pub fn id(self) -> u32 {
        self.0.as_raw_pid().cast_unsigned()
    }

    fn states(self) -> impl Iterator<Item = char> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.id())).into_iter().flatten().flatten();
        threads.filter_map(|thread| Some(Stat::parse(&fs::read(thread.path().join("stat")).ok()?)?.state))
    }

    /// By a signal, and not by a debugger.
    pub fn is_stopped(self) -> bool {
        self.states().next() == Some('T')
    }

    /// Whether any of its threads computes, or waits for the disk.
    pub fn is_working(self) -> bool {
        self.states().any(|state| matches!(state, 'R' | 'D'))
    }

    /// Lets a stopped process run during `wait`, and stops it again.
    pub fn continued<T>(self, wait: impl FnOnce() -> T) -> T {
        let has_continued = kill_process(self.0, Signal::CONT).is_ok();
        let outcome = wait();
        if has_continued {
            crate::or_log(kill_process(self.0, Signal::STOP), "stop a process again");
        }
        outcome
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_one_waiter_looks_at_a_time() {
        let lock = File::from(rustix::fs::memfd_create("lock", rustix::fs::MemfdFlags::CLOEXEC).unwrap());
        assert_eq!(Other::in_turn(&lock, || Other::in_turn(&lock, || ())), Some(None));
        assert_eq!(Other::in_turn(&lock, || ()), Some(()));
    }
}
