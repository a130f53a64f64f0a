//! What the log holds.

use std::borrow::Cow;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::risk::{HostFile, Loss, Origin};
use crate::rules::Refusal;
use crate::text::{keywords, printable_json};
use crate::time::Timestamp;

keywords!(Action, "an audit action" {
    Create = "create",
    Execute = "execute",
    Destroy = "destroy",
    SetQuota = "set-quota",
    SetPermissions = "set-permissions",
    QuotaExceeded = "quota-exceeded",
    PermissionCheck = "permission-check",
    PermissionDenied = "permission-denied",
    Approval = "approval",
    Alert = "alert",
    Snapshot = "snapshot",
    Undo = "undo",
    FileRead = "file-read",
    FileWrite = "file-write",
    FileDelete = "file-delete",
    FileRename = "file-rename",
    Spawn = "spawn",
    Dns = "dns",
    Connect = "connect",
    Request = "request",
});

/// Something that a command tried.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    pub action: Action,
    pub target: String,
    pub details: Details,
    pub time: Timestamp,
}

impl Event {
    pub fn new(action: Action, target: String, details: Details) -> Self {
        Self { action, target, details, time: Timestamp::now() }
    }

    /// Turns the attempt into its refusal.
    #[must_use]
    pub fn refused(mut self, refusal: Refusal) -> Self {
        self.action = Action::PermissionDenied;
        self.details.refusal = Some(Box::new(refusal));
        self
    }
}

/// The process behind an event.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Actor {
    /// As the sandbox sees it.
    pub pid: u32,
    pub program: Arc<str>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Details {
    pub operation: Cow<'static, str>,
    pub command_id: u64,
    #[serde(flatten)]
    pub actor: Option<Actor>,
    /// Where the target's links led, if elsewhere.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resolved: Option<String>,
    /// The other path of a rename or a link.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
    /// Where the links on the way to a rename's other path led, if elsewhere.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resolved_to: Option<String>,
    /// The rename swaps its two paths.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub exchanges: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub argv: Vec<String>,
    /// For a program's start: the process that has made its process.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<u32>,
    /// The path lies outside the grants, but the host lacks it too.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub missing: bool,
    /// A tool's look for optional settings.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub probe: bool,
    /// The connection leaves the sandbox.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub outbound: bool,
    #[serde(skip)]
    pub host_file: Option<HostFile>,
    /// The file that a rename lands on. The supervisor takes it out before the event is logged.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replaced: Option<HostFile>,
    #[serde(skip)]
    pub loss: Option<Loss>,
    /// Whose the deleted or moved file is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
    #[serde(flatten)]
    pub refusal: Option<Box<Refusal>>,
    #[serde(flatten)]
    pub traffic: Option<Box<Traffic>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
    #[serde(flatten)]
    pub request: Option<Box<Exchange>>,
    /// The names of the secrets that went with a request, or whose placeholders went where they do not belong.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<String>,
}

/// An HTTP request, and what came of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Exchange {
    pub method: String,
    /// Without its query.
    pub path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
}

/// What passed over one connection.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Traffic {
    pub host: String,
    pub port: u16,
    /// The one that was dialled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<std::net::IpAddr>,
    pub bytes_sent: u64,
    pub bytes_received: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// An entry before it has a place in the chain.
#[derive(Clone, Debug)]
pub struct Draft {
    pub action: Action,
    pub target: String,
    /// A JSON object.
    pub details: String,
    pub time: Timestamp,
}

impl Draft {
    pub fn new(action: Action, target: impl Into<String>, details: &impl Serialize) -> Self {
        let details = printable_json(serde_json::to_string(details).unwrap_or_else(|_| "{}".into()));
        Self { action, target: target.into(), details, time: Timestamp::now() }
    }

    pub fn result(&self) -> &'static str {
        match self.action {
            Action::PermissionDenied | Action::QuotaExceeded => "denied",
            _ => "allowed",
        }
    }
}

/// A stored entry. Its fields are text as stored, since a tampered row must still be shown.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub id: i64,
    pub sandbox_id: String,
    /// Its place in the sandbox's chain, from 1.
    pub sequence: i64,
    pub action: String,
    pub target: String,
    pub result: String,
    pub details: Box<RawValue>,
    pub timestamp: String,
    pub hash: String,
}
