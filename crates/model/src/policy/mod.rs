//! A policy as its user wrote it: complete and checked, with paths absolute but not yet resolved.

mod agent;
mod approvals;
mod builder;
mod calls;
mod ceiling;
mod denial;
mod document;
mod edit;
mod hook;
mod hosts;
mod http;
mod profiles;
mod quota;
mod secrets;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use agent::{Agent, ApiKey, HomeFile, Login};
pub use approvals::Approval;
pub use builder::{Defaults, Folders, PolicyBuilder};
pub use calls::{Call, CallName, SystemCalls};
pub use ceiling::Ceiling;
pub use denial::{Denial, Glob};
pub use document::{
    CallsLayer, EnvRule, FilesLayer, Format, Layer, MAX_POLICY_BYTES, NetworkLayer, PermissionsLayer,
    switch_or_types,
};
pub use hook::Hook;
pub use hosts::{Host, HostAlias, HostName, HostRule, PortMapping};
pub use http::HttpRule;
pub use profiles::Profile;
pub use quota::{Holder, Limit, Quota, QuotaKind, QuotaLayer};
pub use secrets::{Destination, NamedSource, SecretRule, SecretSource, SecretValues};

use crate::backend::{Isolation, Placement};
use crate::risk::Thresholds;
use crate::text::keywords;
use crate::time::Timestamp;
use crate::{RawPath, RawString};

/// The most rules that a policy may hold, over all its lists.
pub const MAX_RULES: usize = 20_000;

/// Denied by default. Denying them again leaves the runtime within them.
pub const SYSTEM_FOLDERS: [&str; 3] = ["/etc", "/usr", "/sys"];

/// The values of `--env NAME=VALUE`. They stay out of [`Policy`], which is printed and logged.
pub type EnvValues = BTreeMap<String, RawString>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Policy {
    pub permissions: Permissions,
    pub quota: Quota,
    pub settings: Settings,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Permissions {
    pub file_system: FileSystem,
    pub network: Network,
    pub system_calls: SystemCalls,
    pub env: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<SecretRule>,
    /// An agent's OAuth login stays outside too.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub hide_login: bool,
    /// The caller's ssh agent, known hosts and signing settings.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub ssh_agent: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub gpu: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub devices: Vec<RawPath>,
    pub ask: Ask,
    /// A refused program is told why, on its own standard error.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub explain: bool,
    pub audit: AuditLevel,
    pub monitor: MonitorMode,
    #[serde(skip_serializing_if = "Thresholds::is_empty")]
    pub thresholds: Thresholds,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub approved: Vec<Approval>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FileSystem {
    pub read: Vec<RawPath>,
    pub write: Vec<RawPath>,
    pub denied: Vec<Denial>,
    pub unprotected: Vec<RawPath>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Network {
    pub allowed: Vec<HostRule>,
    pub denied: Vec<HostRule>,
    pub hosts: Vec<HostAlias>,
    pub publish: Vec<PortMapping>,
    pub sockets: Vec<RawPath>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub allowed_http: Vec<HttpRule>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub denied_http: Vec<HttpRule>,
    /// These hosts take any credential, although they have a secret.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub foreign_keys: Vec<HostRule>,
}

/// What no policy file can set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Settings {
    pub profiles: Vec<String>,
    /// The hosts that only a profile allows. The user's denial of one takes it out of `network.allowed`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub profile_hosts: Vec<HostRule>,
    /// The HTTP rules of its profiles, which no list in a file replaces.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub profile_requests: Vec<HttpRule>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub secret_sources: BTreeMap<String, SecretSource>,
    /// The policy's files and the report, which no command may change.
    pub own_files: Vec<RawPath>,
    pub timeout: Option<u64>,
    pub ask_timeout: Option<u64>,
    pub on_alert: Option<Hook>,
    pub strict: bool,
    #[serde(skip_serializing_if = "Placement::is_default")]
    pub placement: Placement,
    /// What `auto` found at the sandbox's first start. Every later start must have the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chosen_isolation: Option<Isolation>,
    /// A snapshot is taken before its first command.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub snapshot: bool,
    /// An agent's own folders. `undo` leaves them unless they are named, or it would bring back a spent login.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub not_undone: Vec<RawPath>,
    /// The approvals that the next command gets.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub approved_once: Vec<Approval>,
    /// The system folders that the user has denied too. Nothing in them can be approved.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub restated_denials: Vec<RawPath>,
    /// Set where the workspace has folders for installed packages.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub layout: Option<Layout>,
    /// Set where the sandbox works on a copy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fork: Option<Fork>,
    #[serde(skip_serializing_if = "Agent::is_empty")]
    pub agent: Agent,
    /// An app's own words for finding it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Its commands are stopped when nobody has used it for so many milliseconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle_timeout: Option<u64>,
    /// The workspace is `$HOME`, and has the second name [`WORKSPACE_ALIAS`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub home_is_workspace: bool,
    /// It is destroyed then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Fork {
    pub folders: Vec<ForkedFolder>,
    /// Its command sees each copy at the path of the original.
    pub is_mounted: bool,
    /// The id of the stored sandbox that was copied. A fork of `run` has none.
    pub parent: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ForkedFolder {
    pub original: RawPath,
    pub copy: RawPath,
}

impl Fork {
    /// The copies, at the paths where its commands see them.
    pub fn places(&self) -> impl Iterator<Item = &RawPath> {
        self.folders.iter().map(|own| if self.is_mounted { &own.original } else { &own.copy })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Layout {
    /// The folder of the host's Python, on which the workspace's environment rests.
    pub python: Option<RawPath>,
}

/// Where programs that were written for hosted sandboxes expect to work.
pub const WORKSPACE_ALIAS: &str = "/home/user";

/// `true` holds what the policy does not allow. A list also holds allowed operations of its types.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Ask {
    Outside(bool),
    Types(Vec<PermissionType>),
}

impl Default for Ask {
    fn default() -> Self {
        Self::Outside(false)
    }
}

impl Ask {
    pub fn is_on(&self) -> bool {
        matches!(self, Self::Outside(true)) || !self.types().is_empty()
    }

    pub fn types(&self) -> &[PermissionType] {
        match self {
            Self::Outside(_) => &[],
            Self::Types(types) => types,
        }
    }
}

keywords!(PermissionType, "a permission type" {
    FileRead = "file:read",
    FileWrite = "file:write",
    FileDelete = "file:delete",
    CommandExecute = "command:execute",
    NetworkAccess = "network:access",
    NetworkDownload = "network:download",
    InstallNpm = "package:install:npm",
    InstallPython = "package:install:python",
    InstallSystem = "package:install:system",
    NetworkRequest = "network:request",
});

keywords!(#[derive(Default)] AuditLevel, "an audit level" {
    Off = "off",
    Changes = "changes",
    #[default]
    Full = "full",
});

keywords!(#[derive(Default)] MonitorMode, "a monitor mode" {
    #[default]
    Suspend = "suspend",
    Alert = "alert",
    Off = "off",
});

impl Policy {
    /// Spells each path as another machine does.
    pub fn map_paths(
        &mut self,
        change: &dyn Fn(&std::path::Path) -> crate::Result<std::path::PathBuf>,
    ) -> crate::Result<()> {
        let (Permissions { file_system: files, network, approved, .. }, settings) =
            (&mut self.permissions, &mut self.settings);
        let lists = [
            &mut files.read,
            &mut files.write,
            &mut files.unprotected,
            &mut network.sockets,
            &mut settings.own_files,
            &mut settings.agent.optional,
        ];
        for path in lists.into_iter().flatten() {
            path.0 = change(path)?;
        }
        for denial in &mut files.denied {
            *denial = denial.clone().map_path(change)?;
        }
        for given in approved {
            if let Some(path) = given.path() {
                given.target = crate::text::encode(change(&path)?);
            }
        }
        Ok(())
    }
    fn rule_count(&self) -> usize {
        let Permissions { file_system: files, network, system_calls: calls, env, .. } = &self.permissions;
        let paths = files.read.len() + files.write.len() + files.denied.len() + files.unprotected.len();
        let hosts = network.allowed.len() + network.denied.len() + network.hosts.len();
        let ports = network.publish.len() + network.sockets.len();
        let requests =
            network.allowed_http.len() + network.denied_http.len() + self.permissions.secrets.len();
        paths + hosts + ports + requests + calls.allowed.len() + calls.denied.len() + env.len()
    }
}
