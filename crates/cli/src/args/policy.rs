//! The flags that shape a policy.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use super::placement::PlacementArgs;
use clap::Args;
use holdpen_manager::Sources;
use holdpen_model::policy::{
    Ask, AuditLevel, CallsLayer, EnvRule, FilesLayer, Layer, MonitorMode, NetworkLayer, PermissionsLayer,
    QuotaKind, QuotaLayer,
};
use holdpen_model::text::{decode, encode};
use holdpen_model::units::{KIB, MIB, Unit};
use holdpen_model::{Error, RawPath, Result};

/// A limit that `none` lifts.
#[derive(Clone, Copy)]
pub struct Limit(pub Option<u64>);

pub fn limit(unit: Unit) -> impl Fn(&str) -> Result<Limit> + Clone {
    move |text| unit.parse_limit(text).map(Limit)
}

#[derive(Args, Default)]
#[command(next_help_heading = "Policy")]
pub struct PolicyArgs {
    /// Add a ready-made set of rules, such as npm, pypi or claude-code
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    profile: Vec<String>,
    /// Read rules from a TOML or JSON file
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// The file's `permissions`, as JSON
    #[arg(long, value_name = "JSON")]
    permissions: Option<String>,
    /// The file's `quota`, as JSON
    #[arg(long, value_name = "JSON")]
    quota: Option<String>,
    /// Host paths to read, comma-separated or repeated
    #[arg(long, value_name = "PATHS")]
    allow_read: Vec<OsString>,
    /// Host paths to read and write
    #[arg(long, value_name = "PATHS")]
    allow_write: Vec<OsString>,
    /// Paths or globs, such as '**/.env', that are neither read nor written
    #[arg(long, value_name = "PATHS")]
    deny: Vec<OsString>,
    /// Make a protected hook or settings file writable
    #[arg(long, value_name = "PATHS")]
    unprotect: Vec<OsString>,
    /// Hosts to reach: name, *.name, *, an address or a range, each with an optional :PORT
    #[arg(long, value_name = "HOSTS", value_delimiter = ',')]
    allowed_hosts: Vec<String>,
    /// Hosts never to reach
    #[arg(long, value_name = "HOSTS", value_delimiter = ',')]
    denied_hosts: Vec<String>,
    /// Requests to let through to an allowed host, such as 'GET|HEAD api.example.com/v1/**'; it then gets no others
    #[arg(long, value_name = "RULE")]
    allow_http: Vec<String>,
    /// Requests to refuse, such as 'DELETE api.example.com/**'
    #[arg(long, value_name = "RULE")]
    deny_http: Vec<String>,
    /// The variable holds a placeholder inside, and its real value goes to this host alone
    #[arg(long, value_name = "NAME@HOST[:PORT]")]
    secret: Vec<String>,
    /// Read a secret's value from a file, and not from your variable
    #[arg(long, value_name = "NAME=FILE")]
    secret_file: Vec<String>,
    /// Take a secret's value from a shell line that runs on the host, such as 'GH_TOKEN=gh auth token'
    #[arg(long, value_name = "NAME=LINE")]
    secret_command: Vec<String>,
    /// Hosts that take any credential, although they have a secret
    #[arg(long, value_name = "HOSTS", value_delimiter = ',')]
    allow_foreign_keys: Vec<String>,
    /// Keep the OAuth login of Claude Code or Codex outside, like its API key
    #[arg(long)]
    hide_login: bool,
    /// Resolve this name so; it must still be allowed
    #[arg(long, value_name = "NAME:ADDRESS", value_delimiter = ',')]
    add_host: Vec<String>,
    /// Reach a port inside from the host's loopback; host port 0 picks a free one
    #[arg(long, value_name = "[HOST_PORT:]PORT", value_delimiter = ',')]
    publish: Vec<String>,
    /// A Unix socket of the host to connect to
    #[arg(long, value_name = "PATHS")]
    allow_socket: Vec<OsString>,
    /// Use your ssh agent and known hosts, to push and to sign commits; no private key enters
    #[arg(long)]
    ssh_agent: bool,
    /// Use the machine's GPUs
    #[arg(long)]
    gpu: bool,
    /// Devices to use, such as /dev/kvm
    #[arg(long, value_name = "PATHS")]
    device: Vec<OsString>,
    /// System calls to allow: exec, fork, kill, ptrace or a Linux name
    #[arg(long, value_name = "CALLS", value_delimiter = ',')]
    allow_syscall: Vec<String>,
    /// System calls to refuse
    #[arg(long, value_name = "CALLS", value_delimiter = ',')]
    deny_syscall: Vec<String>,
    /// Pass a variable; its value is never logged
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,
    /// Hold what the policy does not allow until a person answers; with types, such as file:delete, those too
    #[arg(long, value_name = "TYPES", num_args = 0..=1, require_equals = true, value_delimiter = ',')]
    ask: Option<Vec<String>>,
    /// How long to wait for an answer; 60s by default
    #[arg(long, value_name = "DURATION", value_parser = super::duration)]
    ask_timeout: Option<u64>,
    /// Tell a refused program why, on its own standard error; the profiles of agents imply it
    #[arg(long)]
    explain: bool,
    /// What to log: full, changes (no reads) or off (only the lifecycle)
    #[arg(long, value_name = "LEVEL")]
    audit: Option<AuditLevel>,
    /// What a high risk score does: suspend, alert or off
    #[arg(long, value_name = "MODE")]
    monitor: Option<MonitorMode>,
    /// Set the monitor's thresholds, such as mass-deletion=500, alert=50 or halfLife=5m
    #[arg(long, value_name = "KEY=VALUE")]
    threshold: Vec<String>,
    /// A shell line to run on the host for each alert, which it gets as JSON on its input
    #[arg(long, value_name = "COMMAND")]
    on_alert: Option<String>,
    /// First record the writable folders, for `diff` and `undo`; the profiles of agents imply it
    #[arg(long)]
    snapshot: bool,
    /// Take no snapshot, whatever a profile says
    #[arg(long, conflicts_with = "snapshot")]
    no_snapshot: bool,

    /// Refuse to start where one of your rules would be only a guardrail
    #[arg(long)]
    strict: bool,
    /// End each command after this long, such as 30s or 5m
    #[arg(long, value_name = "DURATION", value_parser = limit(Unit::Milliseconds))]
    timeout: Option<Limit>,
    #[command(flatten)]
    placement: PlacementArgs,
    #[command(flatten)]
    limits: QuotaArgs,
}

#[derive(Args, Default)]
#[command(next_help_heading = "Quotas (`none` lifts one)", allow_negative_numbers = true)]
pub struct QuotaArgs {
    /// CPU time over the sandbox's life
    #[arg(long, value_name = "MS", value_parser = limit(Unit::Milliseconds))]
    cpu: Option<Limit>,
    /// CPU rate; 100 is one core
    #[arg(long, value_name = "N", value_parser = limit(Unit::Count))]
    cpu_percent: Option<Limit>,
    /// Memory, such as 512M or 2g; a bare number is MiB
    #[arg(long, value_name = "SIZE", value_parser = limit(Unit::Size(MIB)))]
    memory: Option<Limit>,
    /// What the sandbox may add to the disk
    #[arg(long, value_name = "SIZE", value_parser = limit(Unit::Size(MIB)))]
    storage: Option<Limit>,
    /// Bandwidth, in KiB a second
    #[arg(long, value_name = "KBPS", value_parser = limit(Unit::Size(KIB)))]
    network: Option<Limit>,
    /// Outbound connections over the sandbox's life
    #[arg(long, value_name = "N", value_parser = limit(Unit::Count))]
    requests: Option<Limit>,
    /// Processes and threads at one time
    #[arg(long, value_name = "N", value_parser = limit(Unit::Count))]
    processes: Option<Limit>,
    /// The size of the log, past which the command ends
    #[arg(long, value_name = "SIZE", value_parser = limit(Unit::Size(MIB)))]
    audit_size: Option<Limit>,
}

impl QuotaArgs {
    pub fn layer(&self) -> QuotaLayer {
        let given = [
            (QuotaKind::CpuTime, self.cpu),
            (QuotaKind::CpuRate, self.cpu_percent),
            (QuotaKind::Memory, self.memory),
            (QuotaKind::Storage, self.storage),
            (QuotaKind::Bandwidth, self.network),
            (QuotaKind::Connections, self.requests),
            (QuotaKind::Processes, self.processes),
            (QuotaKind::Audit, self.audit_size),
        ];
        QuotaLayer(given.into_iter().filter_map(|(kind, limit)| Some((kind, limit?.0))).collect())
    }
}

impl PolicyArgs {
    pub fn sources(self) -> Result<Sources> {
        let paths = |words: &[OsString]| {
            let paths =
                words.iter().flat_map(|word| split_paths(word)).map(|path| RawPath::new(decode(&path)));
            (!words.is_empty()).then(|| paths.collect())
        };
        let denied: Vec<String> = self.deny.iter().flat_map(|word| split_paths(word)).collect();
        let ask = self.ask.map(|types| parsed("--ask", &types)).transpose()?;
        let permissions = PermissionsLayer {
            file_system: FilesLayer {
                read: paths(&self.allow_read),
                write: paths(&self.allow_write),
                denied: parsed("--deny", &denied)?,
                unprotected: paths(&self.unprotect),
            },
            network: NetworkLayer {
                allowed: parsed("--allowed-hosts", &self.allowed_hosts)?,
                denied: parsed("--denied-hosts", &self.denied_hosts)?,
                hosts: parsed("--add-host", &self.add_host)?,
                publish: parsed("--publish", &self.publish)?,
                sockets: paths(&self.allow_socket),
                allowed_http: parsed("--allow-http", &self.allow_http)?,
                denied_http: parsed("--deny-http", &self.deny_http)?,
                foreign_keys: parsed("--allow-foreign-keys", &self.allow_foreign_keys)?,
            },
            system_calls: CallsLayer {
                allowed: parsed("--allow-syscall", &self.allow_syscall)?,
                denied: parsed("--deny-syscall", &self.deny_syscall)?,
            },
            env: Some(env_rules(&self.env)?),
            secrets: parsed("--secret", &self.secret)?,
            secret_files: parsed("--secret-file", &self.secret_file)?,
            secret_commands: parsed("--secret-command", &self.secret_command)?,
            secret_values: None,
            hide_login: self.hide_login.then_some(true),
            ssh_agent: self.ssh_agent.then_some(true),
            gpu: self.gpu.then_some(true),
            devices: paths(&self.device),
            ask: ask.map(|types| types.map_or(Ask::Outside(true), Ask::Types)),
            explain: self.explain.then_some(true),
            audit: self.audit,
            monitor: self.monitor,
            thresholds: (!self.threshold.is_empty())
                .then(|| self.threshold.join(",").parse())
                .transpose()
                .map_err(|error: Error| error.within("--threshold"))?,
        };
        Ok(Sources {
            file: self.policy,
            report: None,
            document: None,
            permissions_json: self.permissions,
            quota_json: self.quota,
            flags: Layer { profiles: self.profile, permissions, quota: self.limits.layer() },
            timeout: self.timeout.map(|limit| limit.0),
            ask_timeout: self.ask_timeout,
            on_alert: self.on_alert,
            strict: self.strict,
            snapshot: (self.snapshot || self.no_snapshot).then_some(self.snapshot),
            ..self.placement.sources()
        })
    }
}

/// Not left to the parser, whose errors would repeat a secret.
pub fn env_rules(words: &[OsString]) -> Result<Vec<EnvRule>> {
    words.iter().map(|word| EnvRule::parse(word).map_err(|error| error.within("--env"))).collect()
}

fn parsed<T: FromStr<Err = Error>>(flag: &str, words: &[String]) -> Result<Option<Vec<T>>> {
    let each = words.iter().map(|word| word.parse().map_err(|error: Error| error.within(flag)));
    (!words.is_empty()).then(|| each.collect()).transpose()
}

/// Splits at commas: but not in a path that exists, within a glob's braces, or after a backslash.
fn split_paths(word: &OsStr) -> Vec<String> {
    let text = encode(word);
    if !text.contains(',') || Path::new(word).symlink_metadata().is_ok() {
        return vec![text];
    }
    let (mut paths, mut path, mut depth) = (Vec::new(), String::new(), 0usize);
    let mut chars = text.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '\\' if chars.peek() == Some(&',') => path.extend(chars.next()),
            ',' if depth == 0 => {
                paths.push(std::mem::take(&mut path));
                while chars.next_if_eq(&' ').is_some() {}
            }
            _ => {
                depth = (depth + usize::from(c == '{')).saturating_sub(usize::from(c == '}'));
                path.push(c);
            }
        }
    }
    paths.into_iter().chain([path]).filter(|path| !path.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commas_separate_paths_unless_escaped_or_in_braces() {
        assert_eq!(split_paths(r"a, b\,c,*.{pem,key},".as_ref()), ["a", "b,c", "*.{pem,key}"]);
    }
}
