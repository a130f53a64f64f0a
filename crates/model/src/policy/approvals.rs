//! What a person has said yes to, and what still needs a yes.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Host, HostRule, Network, PermissionType, Permissions};
use crate::installs;
use crate::rules::{Access, Cause, Refusal};
use crate::text::{command_line, decode, encode, printable, quote};

/// A type of operation on one target: a resolved path, a host, a command line or a package.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Approval {
    #[serde(rename = "type")]
    pub kind: PermissionType,
    pub target: String,
}

impl Approval {
    pub fn of_file(access: Access, path: &Path) -> Self {
        let kind = match access {
            Access::Read => PermissionType::FileRead,
            Access::Write => PermissionType::FileWrite,
            Access::Delete => PermissionType::FileDelete,
        };
        Self { kind, target: encode(path) }
    }

    pub fn of_command(argv: &[String]) -> Self {
        let words: Vec<_> = argv.iter().map(|word| decode(word)).collect();
        Self { kind: PermissionType::CommandExecute, target: command_line(&words) }
    }

    pub fn path(&self) -> Option<PathBuf> {
        self.kind.access().map(|_| decode(&self.target).into())
    }

    pub fn host(&self) -> Option<(Host, Option<u16>)> {
        self.kind.opens_a_host().then(|| Host::parse_with_port(&self.target).ok()).flatten()
    }

    /// A folder covers what is beneath it, a host all its ports, and a bare program any arguments.
    /// Whatever may be written or deleted may also be read.
    pub fn covers(&self, other: &Self) -> bool {
        if let Some((own, theirs)) = self.path().zip(other.path()) {
            return theirs.starts_with(own)
                && (self.kind == other.kind || other.kind == PermissionType::FileRead);
        }
        if let Some(((own, port), (theirs, their_port))) = self.host().zip(other.host()) {
            return own == theirs && (port.is_none() || port == their_port);
        }
        let is_its_program = self.kind == PermissionType::CommandExecute
            && other.target.split_once(' ').is_some_and(|(program, _)| program == self.target);
        self.kind == other.kind && (self.target == other.target || is_its_program)
    }

    /// For a command or an install that was not approved.
    /// `can_install` is whether an approval would get system packages installed, as under `docker`.
    pub fn refusal(&self, can_install: bool) -> Refusal {
        let (what, reason) = match self.kind {
            PermissionType::CommandExecute => ("command execute", "it was not approved"),
            PermissionType::InstallSystem => ("package install", "system packages need an approval"),
            _ => ("package install", "it was not approved"),
        };
        Refusal {
            kind: self.kind.word().into(),
            target: self.target.clone(),
            message: format!("Permission denied: {what}"),
            reason: reason.into(),
            hint: match self.kind == PermissionType::InstallSystem && !can_install {
                true => "no flag allows this: install system packages on the host, or as a command of their own with --backend docker".into(),
                false => format!("approve {} {} under --ask", self.kind, quote(&printable(&self.target))),
            },
        }
    }
}

impl PermissionType {
    pub fn access(self) -> Option<Access> {
        match self {
            Self::FileRead => Some(Access::Read),
            Self::FileWrite => Some(Access::Write),
            Self::FileDelete => Some(Access::Delete),
            _ => None,
        }
    }

    pub fn is_network(self) -> bool {
        self.opens_a_host() || self == Self::NetworkRequest
    }

    pub fn opens_a_host(self) -> bool {
        matches!(self, Self::NetworkAccess | Self::NetworkDownload)
    }
}

impl Permissions {
    /// Those that are granted, and those that are approved.
    pub fn writable_paths(&self) -> impl Iterator<Item = PathBuf> {
        let approved = self.approved.iter().filter(|given| given.kind == PermissionType::FileWrite);
        self.file_system.write.iter().map(|path| path.0.clone()).chain(approved.filter_map(Approval::path))
    }

    pub fn is_approved(&self, wanted: &Approval) -> bool {
        self.approved.iter().any(|given| given.covers(wanted))
    }

    /// Whether an operation that the rules allow must wait for a yes all the same.
    pub fn holds(&self, wanted: &Approval) -> bool {
        let is_held = wanted.kind == PermissionType::InstallSystem || self.ask.types().contains(&wanted.kind);
        is_held && !self.is_approved(wanted)
    }

    /// Whether a running command's wall may have to take in another path.
    pub fn may_widen(&self) -> bool {
        self.ask.is_on() || self.approved.iter().any(|given| given.kind.access().is_some())
    }

    pub fn may_connect(&self) -> bool {
        self.ask.is_on() || !self.reachable(&[]).allowed.is_empty()
    }

    /// The approvals that the installs of this command line still need.
    pub fn to_install(&self, argv: &[String]) -> Vec<Approval> {
        installs::recognise(argv).into_iter().filter(|wanted| self.holds(wanted)).collect()
    }

    /// The host rules, with every approved host that no denial names. `own` are one command's approvals.
    pub fn reachable<'a>(&'a self, own: &[Approval]) -> Cow<'a, Network> {
        let mut network = Cow::Borrowed(&self.network);
        for (host, port) in self.approved.iter().chain(own).filter_map(Approval::host) {
            if self.network.decide(&host, port).cause == Cause::NoRule {
                network.to_mut().allowed.push(HostRule::only(host, port));
            }
        }
        network
    }

    /// The approval that a connection lacks, where one would let it through.
    pub fn to_connect(&self, host: &Host, port: Option<u16>, own: &[Approval]) -> Option<Approval> {
        let held_as = self.ask.types().iter().copied().find(|kind| kind.opens_a_host());
        let wanted = || Approval {
            kind: held_as.unwrap_or(PermissionType::NetworkAccess),
            target: host.with_port(port),
        };
        let is_given = || self.approved.iter().chain(own).any(|given| given.covers(&wanted()));
        let would_open = || {
            let alone = Network { allowed: vec![HostRule::only(host.clone(), port)], ..Network::default() };
            alone.decide(host, port).allowed
        };
        let lacks_it = match self.network.decide(host, port).cause {
            Cause::HostRule(_) => held_as.is_some(),
            Cause::NoRule => would_open(),
            _ => false,
        };
        (lacks_it && !is_given()).then(wanted)
    }
}
