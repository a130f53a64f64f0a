//! A sandbox as it is stored and shown.

use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::audit::Traffic;
use crate::backend::{Backend, Isolation};
use crate::policy::{Permissions, Policy, PortMapping, Quota, QuotaKind, Settings};
use crate::text::keywords;
use crate::time::Timestamp;
use crate::{Error, ErrorCode, RawPath, Result};

keywords!(Status, "a status" {
    Active = "active",
    Suspended = "suspended",
    Destroyed = "destroyed",
});

#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Sandbox {
    pub id: String,
    #[serde(rename = "agentId")]
    pub name: String,
    pub status: Status,
    /// Made by `run`, for one command.
    pub one_off: bool,
    /// Which server's it is. The command line's own are `cli`.
    pub owner: String,
    #[serde(flatten, serialize_with = "show_policy")]
    #[schemars(with = "ShownPolicy<'static>")]
    pub policy: Policy,
    pub resource_usage: Usage,
    pub ports: Vec<Port>,
    pub root_path: RawPath,
    /// The folder that it was made from.
    pub origin: RawPath,
    pub created_at: Timestamp,
    pub last_accessed_at: Timestamp,
}

#[derive(Serialize, JsonSchema)]
struct ShownPolicy<'a> {
    backend: Backend,
    /// Null under the backend `none`, where no rule holds.
    permissions: Option<&'a Permissions>,
    quota: &'a Quota,
    settings: &'a Settings,
}

fn show_policy<S: serde::Serializer>(policy: &Policy, serializer: S) -> Result<S::Ok, S::Error> {
    let Policy { permissions, quota, settings } = policy;
    let backend = settings.placement.backend;
    ShownPolicy { backend, permissions: (backend != Backend::None).then_some(permissions), quota, settings }
        .serialize(serializer)
}

impl Sandbox {
    pub fn backend(&self) -> Backend {
        self.policy.settings.placement.backend
    }

    /// The one that was asked for, or else the one that `auto` chose at its first start.
    #[doc(hidden)]
    pub fn isolation(&self) -> Option<Isolation> {
        let Settings { placement, chosen_isolation, .. } = &self.policy.settings;
        if self.backend() == Backend::None {
            Some(Isolation::None)
        } else {
            placement.isolation.or(*chosen_isolation)
        }
    }

    pub fn new(id: String, name: String, policy: Policy, workspace: &Path, origin: &Path) -> Self {
        let now = Timestamp::now();
        Self {
            id,
            name,
            status: Status::Active,
            one_off: false,
            owner: "cli".into(),
            policy,
            resource_usage: Usage::default(),
            ports: Vec::new(),
            root_path: RawPath::new(workspace),
            origin: RawPath::new(origin),
            created_at: now,
            last_accessed_at: now,
        }
    }

    #[doc(hidden)]
    pub fn has_expired(&self) -> bool {
        self.policy.settings.expires_at.is_some_and(|time| time <= Timestamp::now())
    }

    /// Whether it may start or change anything.
    pub fn check_active(&self) -> Result<()> {
        if self.status != Status::Suspended {
            return self.check_not_destroyed();
        }
        let (exceeded, id) = (crate::risk::EXCEEDED, &self.id);
        let message = format!(
            "{exceeded}, so the sandbox is suspended; see `holdpen monitor {id:.8}`, and lift that with `holdpen resume {id:.8}`"
        );
        Err(Error::new(ErrorCode::PermissionDenied, message))
    }

    pub fn check_not_destroyed(&self) -> Result<()> {
        if self.status != Status::Destroyed {
            return Ok(());
        }
        let name = crate::text::printable(&self.name);
        let why = if self.has_expired() { ", whose lifetime is over" } else { "" };
        let message = format!("Sandbox already destroyed: {name}{why}; make a new one with `holdpen create`");
        Err(Error::new(ErrorCode::WorkspaceNotFound, message))
    }
}

/// A port inside, and where the host reaches it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Port {
    pub port: u16,
    pub host_port: u16,
    pub url: String,
    /// The rule that asked for it.
    pub mapping: PortMapping,
}

impl Port {
    pub fn new(mapping: PortMapping, host_port: u16) -> Self {
        Self { port: mapping.port, host_port, url: format!("http://127.0.0.1:{host_port}"), mapping }
    }
}

/// What a sandbox or a command has used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Usage {
    pub cpu_time: u64,
    pub memory: u64,
    pub peak_memory: u64,
    pub storage: u64,
    pub peak_storage: u64,
    pub processes: u64,
    pub peak_processes: u64,
    /// Outbound connections.
    pub network: u64,
    pub bytes_sent: u64,
    pub bytes_received: u64,
}

impl Usage {
    pub fn observe(&mut self, memory: u64, processes: u64, storage: u64) {
        (self.memory, self.peak_memory) = (memory, self.peak_memory.max(memory));
        (self.processes, self.peak_processes) = (processes, self.peak_processes.max(processes));
        (self.storage, self.peak_storage) = (storage, self.peak_storage.max(storage));
    }

    pub fn add_traffic(&mut self, traffic: &Traffic) {
        self.bytes_sent += traffic.bytes_sent;
        self.bytes_received += traffic.bytes_received;
    }

    /// `None` for a rate, and for the log, which keeps its own size.
    pub fn of(&self, kind: QuotaKind) -> Option<u64> {
        match kind {
            QuotaKind::CpuTime => Some(self.cpu_time),
            QuotaKind::Memory => Some(self.memory),
            QuotaKind::Storage => Some(self.storage),
            QuotaKind::Connections => Some(self.network),
            QuotaKind::Processes => Some(self.processes),
            QuotaKind::CpuRate | QuotaKind::Bandwidth | QuotaKind::Audit => None,
        }
    }

    pub fn peak_of(&self, kind: QuotaKind) -> Option<u64> {
        match kind {
            QuotaKind::Memory => Some(self.peak_memory),
            QuotaKind::Storage => Some(self.peak_storage),
            QuotaKind::Processes => Some(self.peak_processes),
            _ => None,
        }
    }
}

/// Where a sandbox's own folders lie on the host.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SandboxPaths {
    pub workspace: RawPath,
    pub state: RawPath,
    /// What shows at the home folder's path.
    pub home_store: RawPath,
    /// What shows at `/tmp`. Without it, `/tmp` is kept in memory.
    pub tmp_store: Option<RawPath>,
    /// Lists the sandbox's cgroups, so that they can be removed after a kill.
    pub cgroup_note: RawPath,
    /// A fork's copies, where commands work on them inside the state folder.
    #[serde(default)]
    pub copies: Vec<RawPath>,
}

impl SandboxPaths {
    pub fn owns_workspace(&self) -> bool {
        self.tmp_store.is_some()
    }
}
