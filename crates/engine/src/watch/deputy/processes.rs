//! Keeps signals, limits and priorities among the sandbox's own processes. Others seem not to exist.

use std::path::Path;

use holdpen_sys::seccomp::Answer;
use rustix::io::{Errno, Result};

use super::Deputy;
use crate::descendants;
use crate::watch::Trap;

/// How a call names whom it is for. All do so in registers, which no other thread can change.
#[derive(Clone, Copy, Debug)]
pub enum Aim {
    /// By its first argument, where 0 is the caller.
    Process,
    /// The same, where a negative number is a group, and -1 is everyone.
    Kill,
    /// As `kill`, by the third argument.
    Owner,
    /// By its second, which is a process if the first is this, a group if it is one more, and otherwise a user.
    ByKind { process: u32 },
}

impl Trap<'_> {
    pub(super) fn aim(&self, deputy: &Deputy, aim: Aim) -> Result<Answer> {
        let signed = |index| self.number(index).cast_signed();
        let target = match aim {
            Aim::Process | Aim::Kill => signed(0),
            Aim::Owner => signed(2),
            Aim::ByKind { process } if self.number(0) == process => signed(1),
            Aim::ByKind { process } if self.number(0) == process + 1 => signed(1).wrapping_neg(),
            Aim::ByKind { .. } => return Err(Errno::PERM),
        };
        // A group lies within one session, and the sandbox's sessions hold nobody else.
        let has_member = |group: u32| {
            let all = descendants::open_proc()
                .map(|proc| descendants::with_all_beneath(&proc, vec![deputy.init]))
                .unwrap_or_default();
            all.into_iter().skip(1).any(|pid| descendants::stat(pid).is_some_and(|stat| stat.group == group))
        };
        let is_own = match target.unsigned_abs() {
            0 => true,
            pid if target > 0 => pid == self.caller.actor.pid || descendants::is_beneath(deputy.init, pid),
            group => group != 1 && has_member(group),
        };
        is_own.then_some(Answer::Proceed).ok_or(Errno::SRCH)
    }

    /// Whether it is the `/proc` folder of a process outside the sandbox, or lies in one.
    pub(super) fn is_strangers(&self, deputy: &Deputy, path: &Path) -> bool {
        let pid = path.strip_prefix("/proc").ok().and_then(|rest| rest.iter().next()?.to_str()?.parse().ok());
        pid.is_some_and(|pid| pid != self.caller.actor.pid && !descendants::is_beneath(deputy.init, pid))
    }
}
