//! A sandbox as it is stored and shown.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::policy::Policy;
use crate::text::keywords;
use crate::time::Timestamp;
use crate::{Error, ErrorCode, RawPath, Result};

keywords!(Status, "a status" {
    Active = "active",
    Suspended = "suspended",
    Destroyed = "destroyed",
});

keywords!(Isolation, "an isolation" {
    Namespaces = "namespaces",
});

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Sandbox {
    pub id: String,
    #[serde(rename = "agentId")]
    pub name: String,
    pub status: Status,
    /// Made by `run`, for one command.
    pub one_off: bool,
    #[serde(flatten)]
    pub policy: Policy,
    pub resource_usage: Usage,
    pub root_path: RawPath,
    /// The folder that it was made from.
    pub origin: RawPath,
    pub created_at: Timestamp,
    pub last_accessed_at: Timestamp,
}

impl Sandbox {
    pub fn new(id: String, name: String, policy: Policy, workspace: &Path, origin: &Path) -> Self {
        let now = Timestamp::now();
        Self {
            id,
            name,
            status: Status::Active,
            one_off: false,
            policy,
            resource_usage: Usage::default(),
            root_path: RawPath::new(workspace),
            origin: RawPath::new(origin),
            created_at: now,
            last_accessed_at: now,
        }
    }

    pub fn check_not_destroyed(&self) -> Result<()> {
        if self.status != Status::Destroyed {
            return Ok(());
        }
        let name = crate::text::printable(&self.name);
        let message = format!("Sandbox already destroyed: {name}; make a new one with `holdpen create`");
        Err(Error::new(ErrorCode::WorkspaceNotFound, message))
    }
}

/// What a sandbox or a command has used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Usage {
    pub cpu_time: u64,
    pub peak_memory: u64,
}

impl Usage {
    pub fn add(&mut self, other: Self) {
        self.cpu_time += other.cpu_time;
        self.peak_memory = self.peak_memory.max(other.peak_memory);
    }
}

/// Where a sandbox's own folders lie on the host.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Site {
    pub workspace: RawPath,
    pub state: RawPath,
    /// What shows at the home folder's path.
    pub home_store: RawPath,
    /// What shows at `/tmp`. Without it, `/tmp` is kept in memory.
    pub tmp_store: Option<RawPath>,
}

impl Site {
    pub fn owns_workspace(&self) -> bool {
        self.tmp_store.is_some()
    }
}
