//! Takes each event of one command through the monitor and into the log. Only a harmless read goes on before that.

use std::sync::Arc;

use holdpen_model::audit::{Action, Details, Event};
use holdpen_model::policy::AuditLevel;
use holdpen_model::risk::EXCEEDED;
use holdpen_model::rules::{Refusal, is_project_file};

use crate::behaviour::Behaviour;
use crate::command::CommandState;
use crate::recorder::Recorder;
use crate::sandbox::SandboxState;

#[derive(Clone)]
pub struct CommandEvents {
    pub sandbox: Arc<SandboxState>,
    pub command: Arc<CommandState>,
    pub behaviour: Arc<Behaviour>,
}

impl CommandEvents {
    /// A call with an effect waits here while the sandbox is suspended. `false` means that it must not go on.
    pub fn record(&self, event: Event) -> bool {
        let Self { sandbox, command, behaviour } = self;
        let can_wait = command.scene.read().is_harmless(&event);
        let Some(mut event) = sandbox.backlog.offer(command, event, can_wait) else { return true };
        catch_up(sandbox, behaviour);
        if let Some(guard) = &sandbox.git_guard {
            guard.observe(&event);
        }
        sandbox.tracker.observe(&event);
        let alert = behaviour.score(&command.scene.read(), &mut event);
        event.details.replaced = None;
        sandbox.secrets.read().hide_in(&mut event);
        if let Some(refusal) = event.details.refusal.as_deref().filter(|_| !event.details.probe) {
            command.tally.lock().add_denial(refusal);
        }
        if let Some(refusal) = event
            .details
            .refusal
            .as_deref()
            .filter(|own| event.details.probe && is_project_file(own.target.as_ref()))
        {
            command.tally.lock().suspect = Some(refusal.clone());
        }
        let push = |event| log(sandbox, command, event, Recorder::push);
        let is_suspended =
            sandbox.suspension.is_suspended() || alert.as_ref().is_some_and(|alert| alert.suspended);
        let held = (is_suspended && has_effect(&event)).then(|| event.clone());
        let is_recorded = push(event);
        if let Some(alert) = alert {
            behaviour.raise(&command.invocation.caller, alert);
        }
        match held.filter(|_| !sandbox.await_resumption(command)) {
            Some(event) => {
                let refusal = never_resumed(&event);
                push(event.refused(refusal));
                false
            }
            None => is_recorded,
        }
    }

    /// For the placeholders of these secrets, which were sent where they do not belong.
    pub fn record_placeholders(&self, action: Action, target: &str, secrets: Vec<String>, of: &Details) {
        if !secrets.is_empty() {
            self.record(Event::new(
                action,
                target.into(),
                Details { operation: "placeholder".into(), secrets, ..of.clone() },
            ));
        }
    }
}

/// Scores and logs the reads that have gone on already.
pub fn catch_up(sandbox: &SandboxState, behaviour: &Behaviour) {
    sandbox.backlog.drain(|command, mut event| {
        let alert = behaviour.score(&command.scene.read(), &mut event);
        sandbox.secrets.read().hide_in(&mut event);
        log(sandbox, command, event, Recorder::push_past);
        if let Some(alert) = alert {
            behaviour.raise(&command.invocation.caller, alert);
        }
    });
}

/// `false` if the log takes no more events.
fn log(
    sandbox: &SandboxState,
    command: &CommandState,
    event: Event,
    push: fn(&Recorder, Event) -> bool,
) -> bool {
    if command.policy.permissions.audit == AuditLevel::Off {
        return true;
    }
    let (recorder, mut reads) = (&sandbox.recorder, command.reads.lock());
    let is_open = if reads.is_repeat(&event) {
        if reads.are_counts_due() {
            reads.take_counts().into_iter().for_each(|counts| recorder.push_draft(counts));
        }
        recorder.failure().is_none()
    } else {
        drop(reads);
        push(recorder, event)
    };
    sandbox.backlog.set_open(is_open);
    is_open
}

/// Whether the event's call would change something, or reach outside.
fn has_effect(event: &Event) -> bool {
    event.details.outbound
        || matches!(event.action, Action::FileWrite | Action::FileDelete | Action::FileRename | Action::Spawn)
        || (event.action == Action::Connect && event.target.starts_with('/'))
}

/// Corrects the log for a call that was logged as allowed, but whose command ended while the call was held.
fn never_resumed(event: &Event) -> Refusal {
    Refusal {
        kind: "monitor".into(),
        target: event.target.clone(),
        message: EXCEEDED.into(),
        reason: "the command ended while the sandbox was suspended".into(),
        hint: "--monitor alert".into(),
    }
}
