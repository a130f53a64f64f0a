//! The pure rules behind every verdict. `holdpen_confine::ResolvedPolicy` fills them in, and others ask that.

mod advice;
mod explain;
mod files;
mod hosts;
mod http;
mod known_files;
mod paths;

use std::path::Path;

pub use explain::Refusal;
pub use files::{FileRules, Mark, Zone};
pub use hosts::{AddressKind, may_dial};
pub use http::{HttpRequest, HttpVerdict};
pub use known_files::{
    PNPM_SETTINGS, PNPM_STORE, PROTECTED_NAMES, credential, is_gpu, is_optional_cache, is_optional_setting,
    is_output_folder, is_probe_from, is_project_file, known_credential,
};

use crate::RawPath;
use crate::policy::{Call, CallName, Host, HostRule, Permissions, SystemCalls};

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Access {
    Read,
    Write,
    Delete,
}

#[derive(Clone, Copy, Debug)]
pub enum Operation<'a> {
    /// `path` has its links resolved. `host_only` marks a host file that a private folder hides.
    File { access: Access, path: &'a Path, host_only: bool },
    /// `None` is a call that no policy can allow.
    Call { name: &'a str, call: Option<Call> },
    /// Without a port: whether any port of the host may be reached.
    Connect { host: &'a Host, port: Option<u16> },
    /// `name` is as it was asked for, and may be no host name at all.
    LookUp { name: &'a str },
    /// A Unix socket that the host bound.
    HostSocket { path: &'a Path },
}

/// The rule behind a verdict.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    Private,
    Runtime,
    /// A folder on the way to a grant. It lists only what is granted.
    OnTheWay,
    ReadGrant(RawPath),
    WriteGrant(RawPath),
    Denial(String),
    SystemFolder(RawPath),
    Protected(RawPath),
    /// A change to one of git's settings files, with the setting that it would add if that is known.
    GitConfig(RawPath, Option<String>),
    State,
    HostRule(HostRule),
    HostDenial(HostRule),
    OwnLoopback,
    /// An allowed name led to an address of a kind that its rule does not reach.
    Address(AddressKind),
    NotTcp,
    TooManyOpen(usize),
    /// The gateway could not tell which name a client asked for.
    Unreadable(&'static str),
    SocketGrant,
    CallRule,
    /// The call is allowed, apart from these uses.
    CallRuleExcept(String),
    OpensTheWall,
    NoRule,
    NotApproved,
    TopOfGrant,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub allowed: bool,
    pub cause: Cause,
}

impl Verdict {
    pub fn allow(cause: Cause) -> Self {
        Self { allowed: true, cause }
    }

    pub fn deny(cause: Cause) -> Self {
        Self { allowed: false, cause }
    }
}

/// A policy with its paths resolved on one host at one moment.
#[derive(Debug, Default)]
pub struct Rules {
    pub files: FileRules,
    pub sockets: Vec<RawPath>,
    pub permissions: Permissions,
}

impl Rules {
    pub fn decide(&self, operation: Operation<'_>) -> Verdict {
        match operation {
            Operation::File { access, path, host_only } => self.files.decide(access, path, host_only),
            Operation::Call { call: None, .. } => Verdict::deny(Cause::OpensTheWall),
            Operation::Call { call: Some(call), .. } => {
                Verdict { allowed: self.permissions.system_calls.allows(call), cause: Cause::CallRule }
            }
            Operation::Connect { host, port } => self.permissions.network.decide(host, port),
            Operation::LookUp { name } => self.permissions.network.decide_name(name),
            Operation::HostSocket { path } => match self.files.zone(path) {
                Zone::State => Verdict::deny(Cause::State),
                Zone::Denied => self.files.decide(Access::Write, path, false),
                _ if self.sockets.iter().any(|socket| socket.0 == path) => Verdict::allow(Cause::SocketGrant),
                _ => Verdict::deny(Cause::NoRule),
            },
        }
    }
}

impl SystemCalls {
    /// A name is more specific than its group, and denial wins a tie.
    pub fn allows(&self, call: Call) -> bool {
        let says = |name: CallName| {
            let denied = self.denied.contains(&name);
            (denied || self.allowed.contains(&name)).then_some(!denied)
        };
        let by_group = || call.group.and_then(|group| says(CallName::Group(group)));
        says(CallName::Single(call.name)).or_else(by_group).unwrap_or(!call.is_switched())
    }
}
