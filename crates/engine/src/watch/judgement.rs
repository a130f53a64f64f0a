//! What the watch concludes of a path, and of a whole call.

use std::path::PathBuf;

use holdpen_model::policy::Approval;
use holdpen_model::rules::{Cause, Refusal, Verdict};
use holdpen_trap::Reply;
use rustix::io::Errno;

pub enum Judgement {
    Allowed,
    /// It is not allowed, but the host lacks it too, so there is nothing to refuse.
    Missing,
    /// It is judged again once a person has answered.
    Held(PendingApproval),
    Refused {
        refusal: Refusal,
        /// Tools look for it unasked, and do without it.
        is_probe: bool,
        /// `None` leaves the refusal to the wall, whose errors programs expect: it is absent, or read-only.
        errno: Option<Errno>,
    },
}

impl Judgement {
    pub fn forbidden(refusal: Refusal) -> Self {
        Self::Refused { refusal, is_probe: false, errno: Some(Errno::ACCESS) }
    }

    /// The first of two that is not `Allowed`.
    pub fn then(self, next: impl FnOnce() -> Self) -> Self {
        if matches!(self, Self::Allowed) { next() } else { self }
    }
}

/// Whether the refusal rests on a denial or a protection, and not on the lack of a grant.
pub fn is_guard(verdict: &Verdict) -> bool {
    !verdict.allowed && matches!(verdict.cause, Cause::Denial(_) | Cause::Protected(_))
}

pub enum Outcome {
    Reply(Reply),
    Hold(PendingApproval),
}

/// Why a call does not go on to the broker.
pub enum Stop {
    Fail(Errno),
    Hold(PendingApproval),
}

impl From<Errno> for Stop {
    fn from(errno: Errno) -> Self {
        Self::Fail(errno)
    }
}

pub struct PendingApproval {
    pub approval: Approval,
    pub reason: String,
    /// The path as the command spelt it.
    pub named: PathBuf,
    pub action: OnApproval,
}

/// What the watch does after a yes, besides widening the wall.
#[derive(Clone, Copy, PartialEq)]
pub enum OnApproval {
    Nothing,
    MakeFile {
        flags: rustix::fs::OFlags,
        mode: u32,
    },
    MakeFolder {
        mode: u32,
    },
    Delete {
        is_folder: bool,
    },
    /// Takes what the caller goes on to start as approved too.
    TrustCaller,
}
