//! The messages between the engine, init and each command's stub.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use holdpen_model::command::Wiring;
use holdpen_model::link::{Control, Progress};
use holdpen_model::{Error, RawPath, RawString};
use serde::{Deserialize, Serialize};

use crate::identity::Identity;
use crate::wall::{Refit, Wall};

/// How long a command has to end by itself after its timeout, in milliseconds.
pub const GRACE: u64 = 1000;

/// These two ports are below 1024, where no command can bind.
pub const DNS_STUB: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::new(127, 0, 0, 53)), 53);
pub const GATEWAY_PORT: u16 = 1019;
/// RFC 2544 keeps 198.18.0.0/15 off the Internet, and programs do not shun it as they do loopback.
pub const STAND_INS: Range = Range { first: Ipv4Addr::new(198, 18, 0, 1), size: 1 << 17 };

pub struct Range {
    pub first: Ipv4Addr,
    pub size: u32,
}

impl Range {
    pub fn mask(&self) -> Ipv4Addr {
        self.size.wrapping_neg().into()
    }
}

/// What init can open for the engine.
#[derive(Debug, Serialize, Deserialize)]
pub enum Errand {
    /// The DNS stub's socket and the gateway's listener.
    Gateway,
    Socket {
        ipv6: bool,
    },
    /// The sandbox's `/proc`, and a folder of its memory-backed file system.
    Gauges,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToInit {
    /// Answered with a result, and the descriptors.
    Fetch(Errand),
    /// The user and group maps are written.
    Mapped,
    /// Comes with the stub's end of the command's channel.
    Fork { command: u64 },
    /// Comes with a helper's end of a channel, on which it gets one [`Chore`].
    Help,
    /// Ends the command after this many milliseconds. `None` calls that off.
    KillAfter { command: u64, delay: Option<u64> },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Chore {
    /// Comes with the command's mount namespace.
    Refit(Refit),
    OnHost {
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
pub struct Blueprint {
    pub wall: Wall,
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
    /// Comes with the member lists of the cgroups.
    Go {
        timeout: Option<u64>,
        most_processes: Option<u64>,
    },
    Control(Control),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromStub {
    /// Comes with the filter's listener and the root where there is a wall, the streams, and the mount namespace of a wall that may widen.
    Started {
        pid: u32,
        program: RawPath,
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
