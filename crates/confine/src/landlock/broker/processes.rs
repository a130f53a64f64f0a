//! Keeps signals, limits and priorities among the sandbox's own processes. Others seem not to exist.
//!
//! These calls name their target in a register, which no other thread can change, so the kernel may make them.

use std::path::Path;

use holdpen_sys::descendants;
use holdpen_trap::{Reply, Trap};
use rustix::io::{Errno, Result};

pub struct OwnProcesses {
    pub init: u32,
}

impl OwnProcesses {
    /// `target` is as for `kill`.
    pub fn check(&self, trap: Trap<'_>, target: i32) -> Result<Reply> {
        let is_own = match target.unsigned_abs() {
            0 => true,
            pid if target > 0 => self.has(trap, pid),
            // A group lies within one session, and the sandbox's sessions hold nobody else.
            group => {
                let all = descendants::with_all_beneath(&descendants::open_proc()?, vec![self.init]);
                group != 1
                    && all
                        .into_iter()
                        .skip(1)
                        .any(|pid| descendants::stat(pid).is_some_and(|stat| stat.group == group))
            }
        };
        is_own.then_some(Reply::Proceed).ok_or(Errno::SRCH)
    }

    /// Whether it is the `/proc` folder of a process outside the sandbox, or lies in one.
    pub fn is_strangers(&self, trap: Trap<'_>, path: &Path) -> bool {
        let pid = path.strip_prefix("/proc").ok().and_then(|rest| rest.iter().next()?.to_str()?.parse().ok());
        pid.is_some_and(|pid| !self.has(trap, pid))
    }

    fn has(&self, trap: Trap<'_>, pid: u32) -> bool {
        pid == trap.thread.actor.pid || descendants::is_beneath(self.init, pid)
    }
}
