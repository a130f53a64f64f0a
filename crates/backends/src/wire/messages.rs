//! What a supervisor and an engine elsewhere say to each other. The greeting checks only the version, so
//! the serialised names must not change within one.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::time::Duration;

use holdpen_model::RawPath;
use holdpen_model::audit::{Details, Event};
use holdpen_model::backend::Isolation;
use holdpen_model::command::Invocation;
use holdpen_model::link::{Control, Limits, Progress};
use holdpen_model::policy::{Approval, Holder, Host, Policy, QuotaKind};
use holdpen_model::risk::HostFile;
use serde::{Deserialize, Serialize};

/// Starts the line that holds the engine's answer to its setup. A launcher may print other lines before it.
pub const GREETING: &str = concat!("holdpen engine ", env!("CARGO_PKG_VERSION"), " ");
pub const HEARTBEAT: Duration = Duration::from_secs(5);
/// A channel can be half open, so an engine that has heard nothing for this long ends its commands.
pub const LONGEST_SILENCE: Duration = Duration::from_secs(30);
/// The first byte on a connection's stream is 0, or the place of the dial's failure here, counted from 1.
/// Only the engine uses the numbers, which there are Linux's.
pub const DIAL_FAILURES: [(ErrorKind, i32); 4] = [
    (ErrorKind::HostUnreachable, libc::EHOSTUNREACH),
    (ErrorKind::ConnectionRefused, libc::ECONNREFUSED),
    (ErrorKind::TimedOut, libc::ETIMEDOUT),
    (ErrorKind::NetworkUnreachable, libc::ENETUNREACH),
];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hello {
    pub isolation: Isolation,
    pub holders: BTreeMap<QuotaKind, Holder>,
}

/// Each is a method of `Engine` or of `Process`, and has that method's reply.
#[derive(Debug, Serialize, Deserialize)]
pub enum EngineRequest {
    Prepare {
        command: u64,
        policy: Box<Policy>,
        invocation: Box<Invocation>,
    },
    /// With a stream each for standard input, output, error and the terminal. The reply says which are in use.
    Start {
        command: u64,
        #[serde(rename = "lanes")]
        streams: [u64; 4],
    },
    Control {
        command: u64,
        control: Control,
    },
    Allow {
        command: u64,
        policy: Box<Policy>,
    },
    Forget {
        command: u64,
    },
    SetLimits(Limits),
    AwaitReading,
    Measure {
        is_empty: bool,
    },
    SetFrozen(bool),
    OpenFiles,
    Reach {
        #[serde(rename = "lane")]
        stream: u64,
        port: u16,
    },
    /// The stream carries one file operation.
    #[serde(rename = "Errand")]
    OpenFileChannel {
        #[serde(rename = "lane")]
        stream: u64,
    },
    Beat,
}

/// What the engine says of one command. They are taken in order.
#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    Record(Box<Event>, Option<HostFile>),
    HostHas(RawPath),
    TimesOfCommands(RawPath),
    LookUp {
        name: String,
        details: Box<Details>,
    },
    Admit {
        host: Host,
        port: u16,
        details: Box<Details>,
        #[serde(rename = "lane")]
        stream: u64,
    },
    Ask {
        wanted: Approval,
        reason: String,
    },
    /// The call with this number is no longer waited for.
    Withdraw(u64),
    Progress(Progress),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Admitted {
    Inside,
    Refused,
    Held(Approval),
    Outside,
}
