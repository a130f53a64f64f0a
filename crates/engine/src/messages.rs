//! The messages between the engine, init and each command's stub.

use std::collections::BTreeMap;
use std::sync::Arc;

use holdpen_confine::{MountUpdate, Plan, Resource, Ruleset};
use holdpen_model::command::Wiring;
use holdpen_model::link::{Control, Progress};
use holdpen_model::{Error, RawPath, RawString};
use holdpen_sys::identity::Identity;
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub enum ToInit {
    /// The engine has done its part of init's set-up.
    Admitted,
    /// Answered with a result, and the descriptors.
    Fetch(Resource),
    /// Comes with the stub's end of the command's channel.
    Fork { stub: u64 },
    /// Comes with a helper's end of a channel, on which it gets one [`HelperRequest`].
    Help,
    /// Ends its command after this many milliseconds. `None` calls that off.
    KillAfter { stub: u64, delay: Option<u64> },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum HelperRequest {
    /// Comes with the command's mount namespace.
    UpdateMounts(MountUpdate),
    ChangeHost {
        identity: Identity,
        path: RawPath,
        change: HostChange,
    },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum HostChange {
    MakeFile,
    MakeFolder { mode: u32 },
    Delete { is_folder: bool },
}

/// The first message to a stub.
#[derive(Debug, Serialize, Deserialize)]
pub struct EnterSpec {
    pub plan: Arc<Plan>,
    /// It has no command yet, and reports [`FromStub::Entered`].
    pub is_spare: bool,
}

/// The second: the rest of the wall, and the program to start in it.
#[derive(Debug, Serialize, Deserialize)]
pub struct ExecSpec {
    pub ruleset: Ruleset,
    pub filter: CompiledFilter,
    pub argv: Vec<RawString>,
    pub env: BTreeMap<String, RawString>,
    pub cwd: RawPath,
    pub umask: u32,
    pub wiring: Wiring,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct CompiledFilter {
    /// Each BPF instruction as one number.
    pub program: Vec<u64>,
    /// Lets the command's own start pass the filter.
    pub exec_cookie: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToStub {
    /// Comes with the member lists of the cgroups.
    Go {
        timeout: Option<u64>,
        most_processes: Option<u64>,
    },
    Control(Control),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromStub {
    /// Comes with its root, if it has a wall.
    Entered,
    /// Comes with the filter's listener and the command's root if it `is_watched`, then the streams that are present,
    /// and then the mount namespace of a wall that may widen.
    Started {
        pid: u32,
        program: RawPath,
        is_watched: bool,
        waits_killably: bool,
        streams: [bool; 4],
    },
    NotRunnable {
        code: i32,
        message: String,
        program: Option<RawPath>,
    },
    Failed(Error),
    Progress(Progress),
}
