//! Builds a command's result from the engine's exit report and the command's tally, and saves it.

use holdpen_model::Result;
use holdpen_model::backend::Isolation;
use holdpen_model::command::{CommandResult, CommandStatus, FAILED_BY_HOLDPEN};
use holdpen_model::link::{Effect, Exit};
use holdpen_model::policy::Host;
use holdpen_model::rules::{Cause, Operation, Refusal, Verdict};
use holdpen_model::time::Timestamp;

use crate::command::{CommandState, FIRST, Overrun, Tally};
use crate::services::Services;

/// `duration` is in milliseconds, and `cpu_time_before` is the sandbox's CPU time when the command started.
pub fn build(
    services: &Services,
    command: &CommandState,
    exit: Exit,
    duration: u64,
    cpu_time_before: u64,
) -> CommandResult {
    let Services { sandbox, quotas, .. } = services;
    let Tally { mut usage, warnings, overruns, mut denials, suspect, failure_warnings } =
        command.tally.lock().clone();
    let end_reason = command.end_reason().map(str::to_owned);
    // A stub that was killed has reported no CPU time, so the sandbox's own count stands in.
    usage.cpu_time = exit.cpu_time.unwrap_or(quotas.cpu_time().saturating_sub(cpu_time_before));
    usage.peak_memory = usage.peak_memory.max(exit.largest_process);
    usage.peak_processes = usage.peak_processes.max(1);
    quotas.raise_peaks(usage.peak_memory);

    let has_failed = exit.code != 0;
    if has_failed {
        let mut servers = servers_of_the_host(&exit.unserved_ports);
        servers.retain(|server| !denials.contains(server));
        denials.extend(servers);
        denials.extend(suspect.filter(|_| denials.is_empty()));
    }
    let mut refusals = Vec::new();
    for (kind, Overrun { effect, limit, used }) in overruns {
        if effect == Effect::MayRefuse && has_failed {
            quotas.log_breach(command, kind, limit, used);
        }
        if effect == Effect::Refuses || (effect == Effect::MayRefuse && has_failed) {
            refusals.push(kind.breach(limit, used));
        }
    }
    let exit_code = if end_reason.is_some() { FAILED_BY_HOLDPEN } else { exit.code };
    let error = end_reason.or_else(|| has_failed.then(|| refusals.pop()).flatten()).or(exit.error);
    let failure_warnings = failure_warnings.into_iter().filter(|_| has_failed).collect();
    let mut result = CommandResult {
        sandbox_id: sandbox.id.clone(),
        command_id: command.id,
        exit_code,
        signal: exit.signal,
        timed_out: exit.timed_out,
        duration,
        resource_usage: usage,
        quota_held_by: quotas.holders(),
        backend: command.policy.settings.placement.backend,
        isolation: sandbox
            .engine
            .isolation()
            .or(command.policy.settings.chosen_isolation)
            .unwrap_or(Isolation::Container),
        guardrails: exit.guardrails,
        denials,
        alerts: command.alerts.lock().messages(),
        warnings: [command.process.warnings(), exit.warnings, failure_warnings, warnings, refusals].concat(),
        error,
    };
    for text in result.warnings.iter_mut().chain(&mut result.error) {
        sandbox.secrets.read().hide(text);
    }
    result
}

/// `localhost` is the sandbox's own, so a client that looks for a server of the host is only told that nobody listens.
fn servers_of_the_host(tried: &[u16]) -> Vec<Refusal> {
    let (served, host) = (
        if tried.is_empty() { Vec::new() } else { holdpen_sys::net::listening_ports() },
        "localhost".parse::<Host>(),
    );
    let refusal = |port: &u16| {
        Some(
            Verdict::deny(Cause::OwnLoopback)
                .refusal(Operation::Connect { host: host.as_ref().ok()?, port: Some(*port) }),
        )
    };
    tried.iter().filter(|port| served.contains(port)).filter_map(refusal).collect()
}

/// With its first command, a one-off sandbox is marked as destroyed in the same transaction.
/// A file method has no `line`, and no record.
pub fn save(
    services: &Services,
    line: Option<&str>,
    result: &CommandResult,
    leaves_processes: bool,
) -> Result<()> {
    let status = if leaves_processes { CommandStatus::Background } else { CommandStatus::Exited };
    services.sandbox.recorder.commit(|writer| {
        line.map(|line| writer.end_command(line, result, status)).transpose()?;
        let mut sandbox = services.quotas.balance(writer)?;
        sandbox.last_accessed_at = Timestamp::now();
        if sandbox.one_off && result.command_id == FIRST {
            writer.mark_destroyed(&mut sandbox, "its command ended")
        } else {
            writer.update(&sandbox)
        }
    })
}
