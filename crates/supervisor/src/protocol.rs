//! The messages on a supervisor's socket. A caller first sends the bytes of the secret. That, the
//! greeting and `Stop` never change, so any version can stop any other.

use std::collections::BTreeMap;
use std::time::Duration;

use holdpen_model::Error;
use holdpen_model::audit::Event;
use holdpen_model::bytes::Base64;
use holdpen_model::command::{Caller, Invocation};
use holdpen_model::link::Control;
use holdpen_model::policy::{Holder, QuotaKind};
use holdpen_model::risk::HostFile;
use holdpen_snapshot::{Running, Tracking};
use serde::{Deserialize, Serialize};

use crate::handle::Update;
use crate::output_log::Output;

pub const VERSION: u32 = 3;

/// The answer to the secret. If that was right, the supervisor stays until the caller has gone.
#[derive(Debug, Serialize, Deserialize)]
pub struct Greeting {
    pub protocol: u32,
    #[serde(default)]
    pub is_refusal: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum CallerRequest {
    Stop,
    Reload,
    /// Saves the present figures.
    Measure,
    Start {
        invocation: Box<Invocation>,
        detached: bool,
    },
    /// Without a signal, every process of the command is killed.
    Kill {
        command: u64,
        signal: Option<i32>,
    },
    Wait {
        command: u64,
    },
    /// These three are for a detached command. A read of one that has ended gets `Done`.
    Read {
        command: u64,
        offsets: [u64; 2],
        patience: Duration,
    },
    Feed {
        command: u64,
        bytes: Base64,
        closes: bool,
    },
    Resize {
        command: u64,
        rows: u16,
        columns: u16,
    },
    /// The reply carries a connection to the engine, for one file operation.
    #[serde(rename = "Errand")]
    OpenFileChannel,
    FlushWrites(Tracking),
    /// A file method's operation, which its caller has logged.
    Score {
        event: Box<Event>,
        host_file: Option<HostFile>,
        caller: Box<Caller>,
    },
    /// These two follow a `Start` that is not detached.
    Control(Control),
    HandBack {
        streams: [bool; 4],
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Done,
    /// With each new grant that a running command cannot have, and why.
    Reloaded(Vec<String>),
    Holders(BTreeMap<QuotaKind, Holder>),
    Flushed(Option<Running>),
    Failed(Error),
    Started {
        command: u64,
        streams: [bool; 4],
        warnings: Vec<String>,
    },
    Output(Output),
    Update(Update),
    Alert(holdpen_monitor::Alert),
    Warning(String),
}
