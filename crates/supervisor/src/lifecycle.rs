//! One command's life cycle, from its start to its saved result and the end of its last process.

use std::sync::Arc;
use std::time::{Duration, Instant};

use holdpen_model::command::{CommandStatus, FAILED_BY_HOLDPEN};
use holdpen_model::link::{Control, EventSink, Exit, Progress, Streams};
use holdpen_model::policy::QuotaKind;
use holdpen_model::risk::EXCEEDED;
use holdpen_model::rules::Refusal;
use holdpen_model::{Error, ErrorCode, OrLog, Result};
use holdpen_sys::signals::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

use crate::command::{CommandState, FIRST};
use crate::handle::{CommandHandle, Listener, Update};
use crate::prepared::Prepared;
use crate::result;
use crate::sandbox::SandboxState;
use crate::services::Services;
use crate::sink::CommandSink;

/// How long to wait for the results of ended commands to be saved.
pub(crate) const LAST_WRITES: Duration = Duration::from_secs(3);

const LONGEST_REFRESH: Duration = Duration::from_secs(60);

pub struct SupervisedCommand {
    pub(crate) state: Arc<CommandState>,
    services: Services,
    sink: Arc<CommandSink>,
    /// Its command line, with secrets hidden.
    line: String,
    started: Instant,
    /// The sandbox's CPU time at the start.
    cpu_time_before: u64,
}

impl SupervisedCommand {
    /// Lists the command as running. Its record is in the database already.
    pub(crate) fn new(services: &Services, prepared: Prepared, line: String) -> Arc<Self> {
        let sandbox = &services.sandbox;
        sandbox.recorder.reopen(prepared.policy.quota.get(QuotaKind::Audit));
        let state = Arc::new(CommandState::new(prepared, &sandbox.workspace));
        let command = Arc::new(Self {
            sink: Arc::new(CommandSink::new(services, &state)),
            state: Arc::clone(&state),
            services: services.clone(),
            line,
            started: Instant::now(),
            cpu_time_before: services.quotas.cpu_time(),
        });
        if let Err(error) = sandbox.commands.insert(state) {
            let warning = format!("`undo` may miss what this command changes: {}", error.message);
            command.state.tally.lock().warnings.push(warning);
        }
        command
    }

    /// Waits for the approvals that its start needs. Without them, the command is over.
    pub fn await_approvals(&self, is_wanted: &dyn Fn() -> bool) -> Result<()> {
        let Some(Refusal { message, target, reason, .. }) = self.sink.approvals.ask_to_start(is_wanted)
        else {
            return Ok(());
        };
        let target: String = target.chars().take(200).collect();
        Err(self
            .refuse_start(Error::new(ErrorCode::PermissionDenied, format!("{message}: {target} ({reason})"))))
    }

    pub fn refuse_start(&self, error: Error) -> Error {
        self.state.process.control(Control::Kill);
        self.fail(error)
    }

    pub fn start(&self) -> Result<Streams> {
        let sandbox = &self.services.sandbox;
        log::debug!("command {} of sandbox {} starts", self.state.id, sandbox.id);
        if let Some(guard) = &sandbox.git_guard {
            guard.cover(&self.state).map_err(|error| self.refuse_start(error))?;
        }
        let sink = Arc::clone(&self.sink) as Arc<dyn EventSink>;
        let streams = self.state.process.start(sink).map_err(|error| self.fail(error))?;
        if sandbox.one_off && self.state.id == FIRST {
            // Every other holdpen command repairs too, and does report a failure.
            sandbox.recorder.store().repair_all().or_log("repair the records of dead supervisors");
        }
        Ok(streams)
    }

    fn fail(&self, error: Error) -> Error {
        self.finish(Exit { code: FAILED_BY_HOLDPEN, error: Some(error.message.clone()), ..Exit::default() });
        error
    }

    /// Waits this long at most for its end, which [`CommandHandle::next`] then returns at once.
    pub fn ends_within(&self, time: Duration) -> bool {
        self.state.process.ends_within(time)
    }

    /// Waits for the processes that a finished command has left running.
    pub(crate) fn await_background(&self) {
        let Services { sandbox, quotas, .. } = &self.services;
        self.wait_until_gone();
        self.close_accounts(!self.state.is_ending());
        // If this cannot be saved, neither can the sandbox's next command be, and that one reports it.
        let saved = sandbox.recorder.commit(|writer| {
            writer.set_command_status(&sandbox.id, self.state.id, CommandStatus::Exited, None)?;
            writer.update(&quotas.balance(writer)?)
        });
        saved.or_log("save the end of a command's background processes");
        self.leave();
    }

    fn leave(&self) {
        let sandbox = &self.services.sandbox;
        if let Some(guard) = &sandbox.git_guard {
            guard.release(self.state.id);
        }
        sandbox.commands.remove(self.state.id);
    }

    fn wait_until_gone(&self) {
        while !matches!(self.state.process.next(), Progress::Gone) {}
    }

    /// Ends what must not outlive the command, and takes the last reading. Returns whether any process stays.
    fn wind_up(&self, exit: &Exit) -> bool {
        let Services { sandbox, quotas, .. } = &self.services;
        self.services.catch_up();
        if sandbox.one_off && self.state.id == FIRST {
            for other in sandbox.commands.all().iter().filter(|other| other.id != FIRST) {
                other.end("the `run` beside which it ran has ended");
            }
            sandbox.commands.await_all_removed(|id| *id != FIRST, LAST_WRITES);
        }
        if exit.leaves_processes {
            quotas.take_reading(None);
            sandbox.check_git(true);
        }
        if let Some(failure) = sandbox.recorder.failure() {
            self.state.set_end_reason(&failure.message);
        }
        let was_ended = exit.timed_out || self.state.is_ending();
        if exit.leaves_processes && !sandbox.one_off && !was_ended {
            return true;
        }
        if exit.leaves_processes {
            self.state.process.control(Control::Kill);
            self.wait_until_gone();
        }
        self.close_accounts(!was_ended && exit.signal.is_none());
        false
    }

    /// For when its last process is gone.
    fn close_accounts(&self, delivers_last_bytes: bool) {
        // Its new tokens are on their way, and the old ones are spent.
        let refreshing = self.state.refreshing.try_lock_for(LONGEST_REFRESH);
        self.services.gateway.close_connections(self.state.id, delivers_last_bytes);
        drop(refreshing);
        self.services.quotas.take_reading(Some(self.state.id));
        self.services.sandbox.check_git(true);
        crate::approvals::close_requests(&self.services.sandbox, &self.state);
        self.services.catch_up();
        let counts = self.state.reads.lock().take_counts();
        counts.into_iter().for_each(|entry| self.services.sandbox.recorder.push_draft(entry));
    }

    fn finish(&self, exit: Exit) -> Update {
        let (sandbox, id) = (&self.services.sandbox, self.state.id);
        let duration = self.started.elapsed().as_millis() as u64;
        let leaves_processes = self.wind_up(&exit);
        let mut result = result::build(&self.services, &self.state, exit, duration, self.cpu_time_before);
        let line = Some(&*self.line).filter(|_| !self.state.invocation.is_file_method);
        if let Err(failure) = result::save(&self.services, line, &result, leaves_processes) {
            result.exit_code = FAILED_BY_HOLDPEN;
            result.error.get_or_insert(failure.within("the log cannot be written").message);
        }
        // The batch that was just saved may be the one that passes the log's quota.
        let failure = sandbox.recorder.failure().filter(|_| result.error.is_none());
        result.warnings.extend(failure.map(|failure| failure.message));
        log::debug!(
            "command {id} of sandbox {} ended with {} after {duration} ms",
            sandbox.id,
            result.exit_code
        );
        self.state.mark_finished();
        if leaves_processes {
            sandbox.commands.wake_waiters();
        } else {
            self.leave();
        }
        Update::Finished { result: Box::new(result), leaves_processes }
    }
}

impl CommandHandle for SupervisedCommand {
    fn warnings(&self) -> Vec<String> {
        self.state.process.warnings()
    }

    fn next(&self) -> Result<Update> {
        Ok(match self.state.process.next() {
            Progress::Stopped(signal) => Update::Stopped(signal),
            Progress::WantsKeyboard => Update::WantsKeyboard,
            Progress::Exited(exit) => self.finish(exit),
            Progress::Gone => return Err(Error::failed("the command has already finished")),
        })
    }

    fn on_notice(&self, listener: Listener) {
        self.state.alerts.lock().listen(listener);
    }

    fn control(&self, control: Control) {
        send_control(&self.services.sandbox, &self.state, control);
    }

    fn at_rest(&self, pause: &dyn Fn()) {
        self.services.catch_up();
        let recorder = &self.services.sandbox.recorder;
        let store = recorder.store();
        // The recorder remembers a failure, and ends the command.
        recorder.commit_to(&store, |_| Ok(())).or_log("write the log before a pause");
        pause();
    }
}

/// Passes a caller's signal or other control on to the command.
pub(crate) fn send_control(sandbox: &SandboxState, command: &CommandState, control: Control) {
    let asks_to_end = match control {
        Control::Signal(signal) | Control::SignalGroup(signal) => {
            [SIGINT, SIGTERM, SIGHUP, SIGQUIT].contains(&signal)
        }
        _ => control == Control::Kill,
    };
    // A frozen process handles no signal until it is resumed, so it is killed instead.
    if asks_to_end && sandbox.suspension.is_suspended() {
        return command.end(&format!(
            "{EXCEEDED}, so the command was ended; if its work was meant, use `--monitor alert` or --threshold"
        ));
    }
    command.process.control(control);
}
