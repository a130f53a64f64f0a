//! A command: how it is asked for, and what came of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::backend::{Backend, Isolation};
use crate::policy::{Holder, QuotaKind};
use crate::rules::Refusal;
use crate::sandbox::Usage;
use crate::secrets::Interception;
use crate::text::keywords;
use crate::time::Timestamp;
use crate::{RawPath, RawString};

pub const TIMED_OUT: i32 = 124;
pub const FAILED_BY_HOLDPEN: i32 = 125;
pub const NOT_RUNNABLE: i32 = 126;
pub const NOT_FOUND: i32 = 127;

/// Set inside every sandbox, to its id.
pub const SANDBOX_VARIABLE: &str = "HOLDPEN_SANDBOX";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Invocation {
    pub argv: Vec<RawString>,
    pub cwd: RawPath,
    pub env: BTreeMap<String, RawString>,
    /// The variables of `env` that came from `--env`, whose values must stay out of the log.
    pub secret_names: Vec<String>,
    pub caller: Caller,
    /// Host files that the user named to be run. They join the runtime.
    pub programs: Vec<RawPath>,
    pub timeout: Option<u64>,
    /// Marks the requests that this command waits for, so that its terminal can show them.
    pub ticket: String,
    pub wiring: Wiring,
    /// The supervisor takes it out before an engine gets the rest.
    #[serde(default)]
    pub interception: Option<Arc<Interception>>,
    /// The engine runs its own program in the place of the first word, and the command gets no record.
    #[serde(default)]
    pub is_file_method: bool,
}

/// What the runtime takes from the person who starts a command.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Caller {
    pub home: RawPath,
    pub user_name: Option<String>,
    /// The caller's own `PATH`. One set by `--env` opens nothing.
    pub path: Vec<RawPath>,
    /// Other host paths that its environment names, such as certificate bundles.
    pub tool_paths: Vec<RawPath>,
    /// The current folder as the shell spells it, through links.
    pub logical_folder: Option<RawPath>,
    pub umask: u32,
    /// The settings of its package registries, as files to show inside.
    pub settings_files: Vec<(RawPath, String)>,
    /// Lists of certificates to show in place of the machine's. Their bytes are spelt as [`crate::text::encode`] does.
    #[serde(default)]
    pub trust_files: Vec<(RawPath, String)>,
    pub proxies: Proxies,
    /// Its ssh agent, where the policy lets that in.
    #[serde(default)]
    pub sockets: Vec<RawPath>,
    #[serde(default)]
    pub shell: Option<String>,
    /// A file that has not changed since this time holds nothing that the sandbox wrote.
    #[serde(default)]
    pub untouched_before: Option<std::time::SystemTime>,
    /// What of its environment will not work inside.
    #[serde(default)]
    pub warnings: Vec<String>,
}

/// `HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY`. The gateway uses them, and the command never sees them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Proxies {
    pub http: Option<String>,
    pub https: Option<String>,
    pub exempt: String,
}

/// How the command's standard streams are made. Each is a pipe unless it is on the terminal.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Wiring {
    pub terminal: Option<Terminal>,
    /// Both outputs go to one place, so they share a pipe and keep their order.
    pub joined_output: bool,
    /// A detached command's input stays open, for later callers to write to.
    #[serde(default)]
    pub keeps_input: bool,
    /// Its input is `/dev/null`. Given an empty pipe, `rg` would search that in place of the current folder.
    #[serde(default)]
    pub lacks_input: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Terminal {
    /// Which of the three standard streams are on it.
    pub streams: [bool; 3],
    pub rows: u16,
    pub columns: u16,
    pub modes: Vec<u32>,
    /// Otherwise the command gets the keyboard only once it tries to use it.
    pub has_keyboard: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CommandResult {
    pub sandbox_id: String,
    pub command_id: u64,
    pub exit_code: i32,
    /// The signal that ended it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signal: Option<i32>,
    pub timed_out: bool,
    pub duration: u64,
    pub resource_usage: Usage,
    pub quota_held_by: BTreeMap<QuotaKind, Holder>,
    #[serde(default)]
    pub backend: Backend,
    pub isolation: Isolation,
    pub guardrails: Vec<String>,
    pub denials: Vec<Refusal>,
    /// The messages of the monitor's alerts.
    pub alerts: Vec<String>,
    pub warnings: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

keywords!(CommandStatus, "a command status" {
    Running = "running",
    /// It has ended, and processes that it started live on.
    Background = "background",
    Exited = "exited",
    /// Its supervisor died, and the command with it.
    Lost = "lost",
});

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CommandRecord {
    pub command_id: u64,
    pub command: String,
    pub status: CommandStatus,
    pub detached: bool,
    pub started_at: Timestamp,
    pub exit_code: Option<i32>,
    #[serde(skip)]
    pub result: Option<CommandResult>,
}

impl Invocation {
    /// For a command that starts beside the first of a `run`. It gets that one's values of the variables that are
    /// `passed`, and trusts no file that the first may have made.
    pub fn take_after(&mut self, first: &Self, interception: Option<&Arc<Interception>>, passed: &[String]) {
        if let Some(interception) = interception {
            self.env.extend(interception.variables.clone());
            self.caller.trust_files.clone_from(&first.caller.trust_files);
            self.interception = Some(Arc::clone(interception));
        }
        self.caller.untouched_before = first.caller.untouched_before;
        for (name, value) in first.env.iter().filter(|(name, _)| passed.contains(name)) {
            if !self.secret_names.contains(name) {
                self.env.insert(name.clone(), value.clone());
                self.secret_names.push(name.clone());
            }
        }
    }
}
