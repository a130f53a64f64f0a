//! One command, from its start to its saved result.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use holdpen_model::Result;
use holdpen_model::audit::Event;
use holdpen_model::command::{CommandResult, CommandStatus, FAILED_BY_HOLDPEN};
use holdpen_model::link::{Control, Exit, Process, Progress, Streams, Witness};
use holdpen_model::policy::{AuditLevel, Policy, QuotaKind};
use holdpen_model::rules::Refusal;
use holdpen_model::time::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{Prepared, Supervisor};

/// The log has every refusal. A result keeps the last so many different ones.
const MOST_DENIALS: usize = 100;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Update {
    Stopped(i32),
    WantsKeyboard,
    Finished { result: Box<CommandResult>, leaves_processes: bool },
}

/// A command as its caller sees it, in this process or through a socket.
pub trait Running: Send + Sync {
    fn warnings(&self) -> Vec<String>;

    /// Waits for news. [`Update::Finished`] is the last.
    fn next(&self) -> Result<Update>;

    fn control(&self, control: Control);

    /// Runs `pause`, which may stop this whole process, while it holds no lock that others need.
    fn at_rest(&self, pause: &dyn Fn()) {
        pause();
    }

    /// Gives back the outputs that background processes still write to.
    fn hand_back(&self, _streams: Streams) {}
}

pub struct Command {
    pub(crate) id: u64,
    pub(crate) policy: Policy,
    supervisor: Arc<Supervisor>,
    process: Arc<dyn Process>,
    line: String,
    started: Instant,
    denials: Mutex<Vec<Refusal>>,
    /// Why holdpen ended it.
    ending: Mutex<Option<String>>,
    is_finished: AtomicBool,
}

impl Command {
    pub(crate) fn start(
        supervisor: &Arc<Supervisor>,
        prepared: Prepared,
        line: String,
    ) -> Result<(Arc<Self>, Streams)> {
        supervisor.recorder.reopen(prepared.policy.quota.get(QuotaKind::Audit));
        let command = Arc::new(Self {
            id: prepared.id,
            policy: prepared.policy,
            supervisor: Arc::clone(supervisor),
            process: prepared.process,
            line,
            started: Instant::now(),
            denials: Mutex::default(),
            ending: Mutex::default(),
            is_finished: AtomicBool::new(false),
        });
        supervisor.commands.lock().insert(command.id, Arc::clone(&command));
        match command.process.start(Arc::clone(&command) as Arc<dyn Witness>) {
            Ok(streams) => Ok((command, streams)),
            Err(error) => {
                command.finish(Exit {
                    code: FAILED_BY_HOLDPEN,
                    error: Some(error.message.clone()),
                    ..Exit::default()
                });
                Err(error)
            }
        }
    }

    pub(crate) fn end(&self, reason: &str) {
        self.ending.lock().get_or_insert_with(|| reason.to_owned());
        self.process.control(Control::Kill);
    }

    /// Waits this long at most for its end, which [`Running::next`] then tells at once.
    pub fn ends_within(&self, time: Duration) -> bool {
        self.supervisor.recorder.store().rehearse_ending(&self.supervisor.id);
        self.process.ends_within(time)
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.is_finished.load(Ordering::Acquire)
    }

    /// Waits for the processes that a finished command has left.
    pub(crate) fn outlast(&self) {
        self.wait_until_gone();
        let supervisor = &self.supervisor;
        // If this cannot be saved, neither can the sandbox's next command be.
        let _ = supervisor
            .recorder
            .commit(|writer| writer.set_command_status(&supervisor.id, self.id, CommandStatus::Exited, None));
        self.leave();
    }

    fn wait_until_gone(&self) {
        while !matches!(self.process.next(), Progress::Gone) {}
    }

    fn leave(&self) {
        self.supervisor.commands.lock().remove(&self.id);
        self.supervisor.commands_changed.notify_all();
    }

    fn finish(&self, exit: Exit) -> Update {
        let supervisor = &self.supervisor;
        let duration = self.started.elapsed().as_millis() as u64;
        let ending = self
            .ending
            .lock()
            .clone()
            .or_else(|| supervisor.recorder.failure().map(|failure| failure.message));
        let must_end = supervisor.one_off || exit.timed_out || ending.is_some();
        if exit.leaves_processes && must_end {
            self.process.control(Control::Kill);
            self.wait_until_gone();
        }
        let leaves_processes = exit.leaves_processes && !must_end;
        let mut result = CommandResult {
            sandbox_id: supervisor.id.clone(),
            command_id: self.id,
            exit_code: if ending.is_some() { FAILED_BY_HOLDPEN } else { exit.code },
            signal: exit.signal,
            timed_out: exit.timed_out,
            duration,
            resource_usage: exit.usage,
            isolation: supervisor.engine.isolation(),
            guardrails: exit.guardrails,
            denials: self.denials.lock().clone(),
            not_enforced: self.policy.not_enforced(),
            warnings: [self.warnings(), exit.warnings].concat(),
            error: ending.or(exit.error),
        };
        for text in result.warnings.iter_mut().chain(&mut result.error) {
            supervisor.secrets.read().hide(text);
        }
        if let Err(failure) = self.save(&result, leaves_processes) {
            result.exit_code = FAILED_BY_HOLDPEN;
            result.error.get_or_insert(failure.within("the log cannot be written").message);
        }
        self.is_finished.store(true, Ordering::Release);
        if leaves_processes {
            let _commands = supervisor.commands.lock();
            supervisor.commands_changed.notify_all();
        } else {
            self.leave();
        }
        Update::Finished { result: Box::new(result), leaves_processes }
    }

    fn save(&self, result: &CommandResult, leaves_processes: bool) -> Result<()> {
        let status = if leaves_processes { CommandStatus::Background } else { CommandStatus::Exited };
        self.supervisor.recorder.commit(|writer| {
            writer.end_command(&self.line, result, status)?;
            let mut sandbox = writer.sandbox(&result.sandbox_id)?;
            sandbox.resource_usage.add(result.resource_usage);
            sandbox.last_accessed_at = Timestamp::now();
            if sandbox.one_off {
                writer.mark_destroyed(&mut sandbox, "its command ended")
            } else {
                writer.update(&sandbox)
            }
        })
    }
}

impl Running for Command {
    fn warnings(&self) -> Vec<String> {
        self.process.warnings()
    }

    fn next(&self) -> Result<Update> {
        Ok(match self.process.next() {
            Progress::Stopped(signal) => Update::Stopped(signal),
            Progress::WantsKeyboard => Update::WantsKeyboard,
            Progress::Exited(exit) => self.finish(exit),
            Progress::Gone => return Err(holdpen_model::Error::failed("the command has already finished")),
        })
    }

    fn control(&self, control: Control) {
        self.process.control(control);
    }

    fn at_rest(&self, pause: &dyn Fn()) {
        let store = self.supervisor.recorder.store();
        // A failure stays with the recorder, which ends the command.
        let _ = self.supervisor.recorder.commit_to(&store, |_| Ok(()));
        pause();
    }
}

impl Witness for Command {
    fn record(&self, mut event: Event) -> bool {
        self.supervisor.secrets.read().hide_in(&mut event);
        if let Some(refusal) = event.details.refusal.as_deref().filter(|_| !event.details.probe) {
            let mut denials = self.denials.lock();
            if !denials.contains(refusal) {
                let surplus = (denials.len() + 1).saturating_sub(MOST_DENIALS);
                denials.drain(..surplus);
                denials.push(refusal.clone());
            }
        }
        self.policy.permissions.audit == AuditLevel::Off || self.supervisor.recorder.push(event)
    }
}
