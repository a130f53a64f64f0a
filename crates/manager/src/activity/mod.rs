//! Sums up a sandbox's log: what it ran, changed and reached, and what it was refused.

mod changes;
mod commands;
mod counted;

use holdpen_model::Result;
use holdpen_model::audit::Action;
use holdpen_model::policy::AuditLevel;
use holdpen_model::rules::Refusal;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use changes::ChangedPath;
pub use commands::RanCommand;

use crate::{Backend, Manager, Sandbox};
use changes::Writes;
use commands::Commands;
use counted::{Counted, MOST_LISTED};

const ACTIONS: [Action; 10] = [
    Action::FileWrite,
    Action::FileDelete,
    Action::FileRename,
    Action::Spawn,
    Action::Connect,
    Action::PermissionDenied,
    Action::Execute,
    Action::Alert,
    Action::QuotaExceeded,
    Action::Undo,
];

/// What a sandbox did, as `holdpen report` shows it. Each list is in the order of the log.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Activity {
    /// Its own commands, and those that an agent among them gave to a shell.
    pub commands: Vec<RanCommand>,
    /// By its snapshot, or else by its log.
    pub changes: Vec<ChangedPath>,
    /// Those outside the sandbox.
    pub hosts: Vec<HostReached>,
    /// Without the tools' looks for optional settings.
    pub refusals: Vec<Refused>,
    /// The monitor's, and those of quotas.
    pub alerts: Vec<RaisedAlert>,
    /// Why a list is not whole.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(default)]
    pub warnings: Vec<String>,
}

/// One host and port.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct HostReached {
    /// With its port.
    pub host: String,
    /// Those that failed too.
    pub connections: u64,
    /// Over the connections that have ended.
    pub bytes_sent: u64,
    /// The same.
    pub bytes_received: u64,
}

/// One operation that was refused.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Refused {
    /// With the flag that would allow it.
    #[serde(flatten)]
    pub refusal: Refusal,
    /// How often.
    pub count: u64,
}

/// One alert.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct RaisedAlert {
    /// The monitor's pattern, or such as `quota-exceeded`.
    #[serde(rename = "type")]
    pub kind: String,
    /// For a person.
    pub message: String,
}

/// The parts of an entry's details that are needed here.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Brief {
    #[serde(rename = "type")]
    kind: String,
    message: String,
    reason: String,
    hint: String,
    target: String,
    count: Option<u64>,
    outbound: bool,
    bytes_sent: Option<u64>,
    bytes_received: u64,
}

impl Manager {
    /// It may still be running.
    pub fn report(&self, sandbox: &Sandbox) -> Result<Activity> {
        let mut commands = Commands::new(sandbox, self.store.commands(&sandbox.id)?);
        let (mut writes, mut was_undone) = (Writes::new(sandbox), false);
        let (mut hosts, mut refusals, mut alerts) = (Counted::new(), Counted::new(), Counted::new());
        let brief = |details: &str| serde_json::from_str::<Brief>(details).unwrap_or_default();
        self.store.scan(&sandbox.id, &ACTIONS, |action, target, details| match action {
            Action::Execute => commands.take_execute(details),
            Action::Spawn => commands.take_spawn(details),
            Action::Undo => was_undone = true,
            // Within a string, these quotes would be escaped.
            Action::PermissionDenied if details.contains(r#""probe":true"#) => {}
            Action::PermissionDenied => take_refusal(&mut refusals, target, brief(details)),
            Action::Connect => {
                take_connection(&mut hosts, &as_in_the_policy(sandbox, target), brief(details))
            }
            Action::Alert | Action::QuotaExceeded => take_alert(&mut alerts, action, target, brief(details)),
            _ => writes.take(action, target, details),
        })?;
        let mut warnings = Vec::new();
        if sandbox.policy.permissions.audit == AuditLevel::Off || sandbox.backend() == Backend::None {
            warnings.push("it has `--audit off` or no wall, so its log holds only its own commands".into());
        }
        if self.store.head(&sandbox.id)?.is_some_and(|head| head.start.sequence > 0) {
            warnings.push("the oldest part of its log has been pruned".into());
        }
        warnings.extend(
            was_undone.then(|| "`undo` has since been used; `holdpen diff` shows what is left".into()),
        );
        if [commands.is_cut(), writes.is_cut(), hosts.is_cut, refusals.is_cut, alerts.is_cut].contains(&true)
        {
            warnings.push(format!("a list holds only the first {MOST_LISTED}; `holdpen audit` has all"));
        }
        let mut differences = (!was_undone).then(|| self.diff(sandbox, &[], false).ok()).flatten();
        if let Some(all) = differences.as_mut().filter(|_| sandbox.one_off && self.has_copy(sandbox)) {
            let listed: std::collections::HashSet<_> = all.iter().map(|own| own.path.0.clone()).collect();
            all.extend(self.diff_of_apply(sandbox).into_iter().filter(|own| !listed.contains(&own.path.0)));
        }
        Ok(Activity {
            commands: commands.finish(),
            changes: writes.finish(differences),
            hosts: hosts.items,
            refusals: refusals.items,
            alerts: alerts.items,
            warnings,
        })
    }
}

fn take_refusal(all: &mut Counted<Refused>, target: &str, brief: Brief) {
    let Brief { kind, message, reason, hint, count, .. } = brief;
    let target = if brief.target.is_empty() { target.into() } else { brief.target };
    let key = format!("{kind} {target}");
    if let Some(one) =
        all.entry(&key, || Refused { refusal: Refusal { kind, target, message, reason, hint }, count: 0 })
    {
        one.count += count.unwrap_or(1);
    }
}

/// A program that is given `localhost` connects to one of its addresses.
fn as_in_the_policy(sandbox: &Sandbox, target: &str) -> String {
    let port = target.strip_prefix("[::1]:").or(target.strip_prefix("127.0.0.1:"));
    let is_allowed = |name: &String| {
        sandbox.policy.permissions.network.allowed.iter().any(|rule| rule.to_string() == *name)
    };
    port.map(|port| format!("localhost:{port}")).filter(is_allowed).unwrap_or_else(|| target.into())
}

fn take_connection(all: &mut Counted<HostReached>, target: &str, brief: Brief) {
    let new = || HostReached { host: target.into(), ..HostReached::default() };
    if let Some(one) =
        (brief.outbound || brief.bytes_sent.is_some()).then(|| all.entry(target, new)).flatten()
    {
        one.connections += if brief.bytes_sent.is_none() { brief.count.unwrap_or(1) } else { 0 };
        one.bytes_sent += brief.bytes_sent.unwrap_or(0);
        one.bytes_received += brief.bytes_received;
    }
}

fn take_alert(
    all: &mut Counted<RaisedAlert>,
    action: Action,
    target: &str,
    Brief { kind, message, .. }: Brief,
) {
    let kind = if action == Action::Alert { kind } else { action.word().into() };
    let message = match action {
        _ if !message.is_empty() => message,
        Action::Alert => format!("it came near its {target} quota"),
        _ => format!("it reached its {target} quota"),
    };
    all.entry(&message.clone(), || RaisedAlert { kind, message });
}
