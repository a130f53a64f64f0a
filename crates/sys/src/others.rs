//! Another process that this one is waiting for.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;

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
