//! The messages between the engine, init and each command's stub.

use std::collections::BTreeMap;

use holdpen_model::command::Wiring;
use holdpen_model::link::{Control, Progress};
use holdpen_model::{Error, RawPath, RawString};
use serde::{Deserialize, Serialize};

use crate::wall::Plan;

/// How long a command has to end by itself after its timeout, in milliseconds.
pub const GRACE: u64 = 1000;

#[derive(Debug, Serialize, Deserialize)]
pub enum ToInit {
    /// The user and group maps are written.
    Mapped,
    /// Comes with the stub's end of the command's channel.
    Fork { command: u64 },
    /// Ends the command after this many milliseconds. `None` calls that off.
    KillAfter { command: u64, delay: Option<u64> },
}

/// The first message to a stub.
#[derive(Debug, Serialize, Deserialize)]
pub struct Blueprint {
    pub plan: Plan,
    /// Each instruction as one number.
    pub filter: Vec<u64>,
    /// Lets the command's own start pass the filter.
    pub password: u64,
    pub argv: Vec<RawString>,
    pub env: BTreeMap<String, RawString>,
    pub cwd: RawPath,
    pub umask: u32,
    pub wiring: Wiring,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToStub {
    Go { timeout: Option<u64> },
    Control(Control),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromStub {
    /// Comes with the filter's listener, the new root, and then the streams.
    Started {
        pid: u32,
        program: RawPath,
        streams: [bool; 4],
    },
    NotRunnable {
        code: i32,
        message: String,
    },
    Failed(Error),
    Progress(Progress),
}
