//! One command, from its start to its saved result.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use holdpen_model::audit::{Details, Event};
use holdpen_model::command::{CommandResult, CommandStatus, FAILED_BY_HOLDPEN, Invocation};
use holdpen_model::link::{Admission, Control, Effect, EventSink, Exit, Process, Progress, Streams};
use holdpen_model::policy::{Approval, AuditLevel, Host, HostName, Policy, QuotaKind};
use holdpen_model::risk::EXCEEDED;
use holdpen_model::rules::Refusal;
use holdpen_model::sandbox::Usage;
use holdpen_model::text::encode;
use holdpen_model::time::Timestamp;
use holdpen_model::{Error, ErrorCode, Result};
use holdpen_monitor::{Alert, Scene};
use holdpen_sys::signals::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::approvals::Answers;
use crate::{Prepared, Supervisor, conduct};

/// The log has every refusal. A result keeps the last so many different ones.
const MOST_DENIALS: usize = 100;
const MOST_TROUBLES: usize = 5;
const MOST_ALERTS: usize = 50;

pub type AlertListener = Box<dyn Fn(&Alert) + Send + Sync>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Update {
    Stopped(i32),
    WantsKeyboard,
    /// The listener has had an alert.
    Alerted,
    Finished {
        result: Box<CommandResult>,
        leaves_processes: bool,
    },
}

/// A command as its caller sees it, in this process or through a socket.
pub trait Running: Send + Sync {
    fn warnings(&self) -> Vec<String>;

    /// Waits for news. [`Update::Finished`] is the last.
    fn next(&self) -> Result<Update>;

    fn control(&self, control: Control);

    /// It gets every alert, those that came before too, on any thread.
    fn on_alert(&self, listener: AlertListener);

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
    pub(crate) invocation: Invocation,
    pub(crate) answers: Mutex<Answers>,
    pub(crate) supervisor: Arc<Supervisor>,
    pub(crate) tally: Mutex<Tally>,
    pub(crate) scene: Scene,
    /// The latest alerts, and who hears of each.
    alerts: Mutex<(Vec<Alert>, Option<AlertListener>)>,
    process: Arc<dyn Process>,
    line: String,
    started: Instant,
    /// The sandbox's CPU time at the start.
    cpu_time_before: u64,
    is_finished: AtomicBool,
}

/// What gathers for the result while the command runs.
#[derive(Clone, Default)]
pub(crate) struct Tally {
    pub usage: Usage,
    pub warnings: Vec<String>,
    /// Each with its limit and its use.
    pub breaches: BTreeMap<QuotaKind, (Effect, u64, u64)>,
    denials: Vec<Refusal>,
    /// Told only if the command fails.
    troubles: BTreeSet<String>,
    /// Why holdpen ended it.
    ending: Option<String>,
}

impl Command {
    pub(crate) fn new(supervisor: &Arc<Supervisor>, prepared: Prepared, line: String) -> Arc<Self> {
        supervisor.recorder.reopen(prepared.policy.quota.get(QuotaKind::Audit));
        let files = &prepared.policy.permissions.file_system;
        let grants = files.read.iter().chain(&files.write).map(encode).collect();
        let scene = Scene {
            workspace: encode(&supervisor.workspace),
            home: encode(&prepared.invocation.caller.home),
            grants,
        };
        let command = Arc::new(Self {
            scene,
            alerts: Mutex::default(),
            id: prepared.id,
            policy: prepared.policy,
            invocation: prepared.invocation,
            answers: Mutex::new(Answers { approved: prepared.approved, ..Answers::default() }),
            supervisor: Arc::clone(supervisor),
            tally: Mutex::default(),
            process: prepared.process,
            line,
            started: Instant::now(),
            cpu_time_before: supervisor.account.lock().total.cpu_time,
            is_finished: AtomicBool::new(false),
        });
        let mut commands = supervisor.commands.lock();
        if commands.is_empty() {
            supervisor.set_busy(true);
        }
        commands.insert(command.id, Arc::clone(&command));
        supervisor.commands_changed.notify_all();
        command
    }

    /// Waits for the approvals that its start needs. Without them, the command is over.
    pub fn await_approvals(&self, is_wanted: &dyn Fn() -> bool) -> Result<()> {
        let Some(Refusal { message, target, reason, .. }) = self.clear_start(is_wanted) else {
            return Ok(());
        };
        let target: String = target.chars().take(200).collect();
        Err(self
            .refuse_start(Error::new(ErrorCode::PermissionDenied, format!("{message}: {target} ({reason})"))))
    }

    pub fn refuse_start(&self, error: Error) -> Error {
        self.process.control(Control::Kill);
        self.fail(error)
    }

    pub fn start(self: &Arc<Self>) -> Result<Streams> {
        let tidy = || {
            if self.supervisor.one_off {
                let store = self.supervisor.recorder.store();
                store.rehearse_ending(&self.supervisor.id);
                // The next call that does not start a run reports a failure.
                let _ = store.repair_all();
            }
        };
        self.process.start(Arc::clone(self) as Arc<dyn EventSink>, &tidy).map_err(|error| self.fail(error))
    }

    fn fail(&self, error: Error) -> Error {
        self.finish(Exit { code: FAILED_BY_HOLDPEN, error: Some(error.message.clone()), ..Exit::default() });
        error
    }

    pub(crate) fn is_ending(&self) -> bool {
        self.tally.lock().ending.is_some()
    }

    pub(crate) fn end(&self, reason: &str) {
        self.tally.lock().ending.get_or_insert_with(|| reason.to_owned());
        self.process.control(Control::Kill);
    }

    pub(crate) fn tell(&self, alert: &Alert) {
        let (alerts, listener) = &mut *self.alerts.lock();
        alerts.drain(..(alerts.len() + 1).saturating_sub(MOST_ALERTS));
        alerts.push(alert.clone());
        listener.iter().for_each(|hear| hear(alert));
    }

    pub(crate) fn note_trouble(&self, trouble: String) {
        let troubles = &mut self.tally.lock().troubles;
        troubles.extend((troubles.len() < MOST_TROUBLES).then_some(trouble));
    }

    /// Waits this long at most for its end, which [`Running::next`] then tells at once.
    pub fn ends_within(&self, time: Duration) -> bool {
        self.process.ends_within(time)
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.is_finished.load(Ordering::Acquire)
    }

    /// Waits for the processes that a finished command has left.
    pub(crate) fn outlast(&self) {
        self.wait_until_gone();
        let supervisor = &self.supervisor;
        let delivers = self.tally.lock().ending.is_none();
        self.close_accounts(delivers);
        // If this cannot be saved, neither can the sandbox's next command be.
        let _ = supervisor.recorder.commit(|writer| {
            writer.set_command_status(&supervisor.id, self.id, CommandStatus::Exited, None)?;
            writer.update(&supervisor.balance(writer)?)
        });
        self.leave();
    }

    fn wait_until_gone(&self) {
        while !matches!(self.process.next(), Progress::Gone) {}
    }

    fn leave(&self) {
        let mut commands = self.supervisor.commands.lock();
        if commands.remove(&self.id).is_some() && commands.is_empty() {
            self.supervisor.set_busy(false);
        }
        self.supervisor.commands_changed.notify_all();
    }

    /// Ends what must not outlive the command, and takes the last reading. Returns whether any process stays.
    fn wind_up(&self, exit: &Exit) -> bool {
        let supervisor = &self.supervisor;
        if exit.leaves_processes {
            supervisor.take_reading(None);
        }
        if let Some(failure) = supervisor.recorder.failure() {
            self.tally.lock().ending.get_or_insert(failure.message);
        }
        let was_ended = exit.timed_out || self.tally.lock().ending.is_some();
        if exit.leaves_processes && !supervisor.one_off && !was_ended {
            return true;
        }
        if exit.leaves_processes {
            self.process.control(Control::Kill);
            self.wait_until_gone();
        }
        self.close_accounts(!was_ended && exit.signal.is_none());
        false
    }

    /// For when its last process is gone.
    fn close_accounts(&self, delivers_last_bytes: bool) {
        self.supervisor.gateway.settle(self.id, delivers_last_bytes);
        self.supervisor.take_reading(Some(self.id));
    }

    fn finish(&self, exit: Exit) -> Update {
        let duration = self.started.elapsed().as_millis() as u64;
        let leaves_processes = self.wind_up(&exit);
        let mut result = self.result(exit, duration);
        if let Err(failure) = self.save(&result, leaves_processes) {
            result.exit_code = FAILED_BY_HOLDPEN;
            result.error.get_or_insert(failure.within("the log cannot be written").message);
        }
        // The last batch may be the one that passes the limit.
        let failure = self.supervisor.recorder.failure().filter(|_| result.error.is_none());
        result.warnings.extend(failure.map(|failure| failure.message));
        self.is_finished.store(true, Ordering::Release);
        if leaves_processes {
            let _commands = self.supervisor.commands.lock();
            self.supervisor.commands_changed.notify_all();
        } else {
            self.leave();
        }
        Update::Finished { result: Box::new(result), leaves_processes }
    }

    fn result(&self, exit: Exit, duration: u64) -> CommandResult {
        let supervisor = &self.supervisor;
        let Tally { mut usage, warnings, breaches, denials, troubles, ending } = self.tally.lock().clone();
        let mut account = supervisor.account.lock();
        // A stub that was killed has reported nothing.
        usage.cpu_time = exit.cpu_time.unwrap_or(account.total.cpu_time.saturating_sub(self.cpu_time_before));
        usage.peak_memory = usage.peak_memory.max(exit.largest_process);
        usage.peak_processes = usage.peak_processes.max(1);
        account.total.peak_memory = account.total.peak_memory.max(usage.peak_memory);
        account.total.peak_processes = account.total.peak_processes.max(1);
        drop(account);

        let has_failed = exit.code != 0;
        let mut refusals = Vec::new();
        for (kind, (effect, limit, used)) in breaches {
            if effect == Effect::MayRefuse && has_failed {
                self.log_breach(kind, limit, used);
            }
            if effect == Effect::Refuses || (effect == Effect::MayRefuse && has_failed) {
                refusals.push(kind.breach(limit, used));
            }
        }
        let exit_code = if ending.is_some() { FAILED_BY_HOLDPEN } else { exit.code };
        let error = ending.or_else(|| has_failed.then(|| refusals.pop()).flatten()).or(exit.error);
        let troubles = troubles.into_iter().filter(|_| has_failed).collect();
        let mut result = CommandResult {
            sandbox_id: supervisor.id.clone(),
            command_id: self.id,
            exit_code,
            signal: exit.signal,
            timed_out: exit.timed_out,
            duration,
            resource_usage: usage,
            quota_held_by: supervisor.holders(),
            backend: self.policy.settings.placement.backend,
            isolation: supervisor.engine.isolation(),
            guardrails: exit.guardrails,
            denials,
            alerts: self.alerts.lock().0.iter().map(|alert| alert.message.clone()).collect(),
            warnings: [self.warnings(), exit.warnings, troubles, warnings, refusals].concat(),
            error,
        };
        result
            .warnings
            .iter_mut()
            .chain(&mut result.error)
            .for_each(|text| _ = supervisor.secrets.read().hide(text));
        result
    }

    fn save(&self, result: &CommandResult, leaves_processes: bool) -> Result<()> {
        let status = if leaves_processes { CommandStatus::Background } else { CommandStatus::Exited };
        self.supervisor.recorder.commit(|writer| {
            writer.end_command(&self.line, result, status)?;
            let mut sandbox = self.supervisor.balance(writer)?;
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
            Progress::Gone => return Err(Error::failed("the command has already finished")),
        })
    }

    fn on_alert(&self, hear: AlertListener) {
        let (alerts, listener) = &mut *self.alerts.lock();
        alerts.iter().for_each(&hear);
        *listener = Some(hear);
    }

    fn control(&self, control: Control) {
        let asks_to_end = match control {
            Control::Signal(signal) | Control::SignalGroup(signal) => {
                [SIGINT, SIGTERM, SIGHUP, SIGQUIT].contains(&signal)
            }
            _ => control == Control::Kill,
        };
        // A frozen process would act on no signal until it was resumed.
        if asks_to_end && self.supervisor.conduct.is_suspended() {
            return self.end(&format!("{EXCEEDED}, so the command was ended; if its work was meant, use `--monitor alert` or --threshold"));
        }
        self.process.control(control);
    }

    fn at_rest(&self, pause: &dyn Fn()) {
        let store = self.supervisor.recorder.store();
        // A failure stays with the recorder, which ends the command.
        let _ = self.supervisor.recorder.commit_to(&store, |_| Ok(()));
        pause();
    }
}

impl EventSink for Command {
    fn record(&self, mut event: Event) -> bool {
        let alert = self.judge_conduct(&mut event);
        self.supervisor.secrets.read().hide_in(&mut event);
        if let Some(refusal) = event.details.refusal.as_deref().filter(|_| !event.details.probe) {
            let denials = &mut self.tally.lock().denials;
            if !denials.contains(refusal) {
                denials.drain(..(denials.len() + 1).saturating_sub(MOST_DENIALS));
                denials.push(refusal.clone());
            }
        }
        let push =
            |event| self.policy.permissions.audit == AuditLevel::Off || self.supervisor.recorder.push(event);
        let is_suspended =
            self.supervisor.conduct.is_suspended() || alert.as_ref().is_some_and(|alert| alert.suspended);
        let held = (is_suspended && conduct::has_effect(&event)).then(|| event.clone());
        let is_recorded = push(event);
        alert.into_iter().for_each(|alert| self.raise(alert));
        match held.filter(|_| !self.await_resumption()) {
            Some(event) => {
                let refusal = conduct::refusal(&event);
                push(event.refused(refusal));
                false
            }
            None => is_recorded,
        }
    }

    fn ask(&self, wanted: &Approval, reason: &str, is_wanted: &dyn Fn() -> bool) -> bool {
        self.seek_approval(wanted, reason, is_wanted)
    }

    fn look_up(&self, name: &str, details: Details) -> Option<HostName> {
        self.judge_name(name, details)
    }

    fn admit(self: Arc<Self>, host: &Host, port: u16, details: Details) -> Admission {
        self.judge_connection(host, port, details)
    }
}
