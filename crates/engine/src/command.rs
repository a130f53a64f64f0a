//! The engine's handle on one command.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use holdpen_model::command::{FAILED_BY_HOLDPEN, TIMED_OUT};
use holdpen_model::link::{Control, EventSink, Exit, Launch, Process, Progress, Streams};
use holdpen_model::policy::Policy;
use holdpen_model::{Context, Error, OrLog, RawString, Result};
use holdpen_sys::channel::Channel;
use holdpen_sys::wait;
use holdpen_trap::Notifier;
use parking_lot::Mutex;

use crate::init_link::{InitLink, Stub};
use crate::messages::{FromStub, ToInit, ToStub};
use crate::watch::{SandboxServices, Watch, WatchThread};

/// How long a command has to end by itself after its timeout, in milliseconds.
const GRACE: u64 = 1000;
const MOST_WARNINGS: usize = 5;

pub struct EngineCommand {
    stub_id: u64,
    argv: Vec<RawString>,
    timeout: Option<u64>,
    /// init holds the other end too, until every process of the command is gone.
    stub: Channel,
    init: Arc<InitLink>,
    watch: Arc<Watch>,
    services: Arc<SandboxServices>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    deadline: Option<Instant>,
    /// How many questions hold the timeout, and what was left of it.
    pauses: usize,
    time_left: Option<Duration>,
    /// An end that [`Process::next`] has yet to tell.
    early_exit: Option<Exit>,
    has_exited: bool,
    is_killed: bool,
}

impl EngineCommand {
    pub fn new(
        launch: &Launch<'_>,
        stub: Stub,
        init: Arc<InitLink>,
        services: Arc<SandboxServices>,
        watch: Watch,
    ) -> Self {
        Self {
            stub_id: stub.id,
            argv: launch.invocation.argv.clone(),
            timeout: launch.invocation.timeout,
            stub: stub.channel,
            init,
            watch: Arc::new(watch),
            services,
            state: Mutex::default(),
        }
    }

    fn kill_after(&self, delay: Option<u64>) {
        self.init.wake();
        // If init has been killed, its stub may still be alive.
        if self.init.tell(&ToInit::KillAfter { stub: self.stub_id, delay }, &[]).is_err() && delay == Some(0)
        {
            self.stub.send(&ToStub::Control(Control::Kill)).or_log("write to the stub");
        }
    }

    fn hold_timeout(&self, control: Control) {
        let mut state = self.state.lock();
        let is_pause = control == Control::PauseTimeout;
        state.pauses = if is_pause { state.pauses + 1 } else { state.pauses.saturating_sub(1) };
        if state.has_exited || state.is_killed {
            return;
        } else if let Some(deadline) =
            state.deadline.take_if(|deadline| is_pause && *deadline > Instant::now())
        {
            state.time_left = Some(deadline.saturating_duration_since(Instant::now()));
            self.kill_after(None);
        } else if let Some(left) = state.time_left.filter(|_| state.pauses == 0) {
            (state.time_left, state.deadline) = (None, Instant::now().checked_add(left));
            self.kill_after(Some(left.as_millis() as u64 + GRACE));
        } else {
            return;
        }
        self.stub.send(&ToStub::Control(control)).or_log("write to the stub");
    }

    fn finish(&self, mut exit: Exit) -> Progress {
        self.state.lock().has_exited = true;
        if self.timeout.is_some() && exit.leaves_processes && !exit.timed_out {
            self.kill_after(None);
        }
        self.services.meter.command_ended(exit.cpu_time.unwrap_or(0));
        exit.guardrails =
            self.watch.first_policy.guardrails().union(&self.watch.upheld.all()).cloned().collect();
        exit.warnings = self.watch.warnings.all().into_iter().take(MOST_WARNINGS).collect();
        exit.warnings.extend(self.watch.broker.warnings());
        exit.warnings.extend(self.watch.private_files.warnings(&self.watch.first_policy, &self.argv));
        exit.unserved_ports = self
            .watch
            .unserved_ports
            .0
            .lock()
            .difference(&self.services.bound_ports.0.lock())
            .copied()
            .take(64)
            .collect();
        self.watch.widener.lock().wall.take_if(|_| !exit.leaves_processes);
        if let Some(failure) = self.watch.failure.get().cloned() {
            (exit.code, exit.error) = (FAILED_BY_HOLDPEN, Some(failure));
        }
        Progress::Exited(exit)
    }
}

impl Process for EngineCommand {
    fn warnings(&self) -> Vec<String> {
        self.watch.first_policy.warnings().to_vec()
    }

    fn start(&self, sink: Arc<dyn EventSink>) -> Result<Streams> {
        let (cgroups, most_processes) = self.services.meter.admit()?;
        if let Some(timeout) = self.timeout {
            self.state.lock().deadline = Instant::now().checked_add(Duration::from_millis(timeout));
            self.kill_after(Some(timeout + GRACE));
        }
        // A stub that has failed has left its reason to be read.
        self.stub
            .send_with(&ToStub::Go { timeout: self.timeout, most_processes }, &cgroups)
            .or_log("write to the stub");
        // Until the watch runs, every trapped call waits.
        let watcher = WatchThread::spawn(&self.watch, sink)
            .inspect_err(|_| self.kill_after(Some(0)))
            .cannot("start the watch")?;
        self.init.await_word(&self.stub).inspect_err(|_| self.kill_after(Some(0)))?;
        match self.stub.receive_with().cannot("hear from the sandbox")? {
            Some((FromStub::Started { pid, program, is_watched, waits_killably, streams }, descriptors)) => {
                let mut descriptors = descriptors.into_iter();
                let watched = is_watched
                    .then(|| descriptors.next().zip(descriptors.next()).ok_or_else(vanished))
                    .transpose()?;
                let streams = Streams::unpack(streams, &mut descriptors);
                self.watch.widener.lock().mount_namespace = descriptors.next();
                watcher.record_start(pid, &program, &self.argv);
                if let Some((listener, root)) = watched {
                    watcher.begin(Notifier::new(listener, waits_killably), root);
                }
                Ok(streams)
            }
            Some((FromStub::NotRunnable { code, message, program }, _)) => {
                if let Some(program) = program {
                    watcher.record_failed_start(&program);
                }
                self.state.lock().early_exit = Some(Exit { code, error: Some(message), ..Exit::default() });
                Ok(Streams::default())
            }
            Some((FromStub::Failed(error), _)) => Err(error),
            Some((FromStub::Entered | FromStub::Progress(_), _)) | None => Err(vanished()),
        }
    }

    fn ends_within(&self, time: Duration) -> bool {
        if wait::readable([self.stub.as_fd()], Some(Instant::now() + time))
            .is_ok_and(|[has_report]| has_report)
            && let Ok(Some(FromStub::Progress(Progress::Exited(exit)))) = self.stub.receive()
        {
            self.state.lock().early_exit = Some(exit);
        }
        self.state.lock().early_exit.is_some()
    }

    fn next(&self) -> Progress {
        let early_exit = self.state.lock().early_exit.take();
        if let Some(exit) = early_exit {
            return self.finish(exit);
        }
        let is_throttled = |report: &_| {
            matches!(report, Ok(Some(FromStub::Progress(Progress::Stopped(libc::SIGSTOP)))))
                && self.services.meter.stops_processes()
        };
        let mut report = self.stub.receive();
        while is_throttled(&report) {
            report = self.stub.receive();
        }
        match report {
            Ok(Some(FromStub::Progress(Progress::Exited(exit)))) => self.finish(exit),
            Ok(Some(FromStub::Progress(progress))) => progress,
            _ if self.state.lock().has_exited => {
                self.watch.widener.lock().wall.take();
                Progress::Gone
            }
            _ => {
                self.kill_after(Some(0));
                let timed_out = self.state.lock().deadline.is_some_and(|deadline| Instant::now() >= deadline);
                let signal = libc::SIGKILL;
                let code = if timed_out { TIMED_OUT } else { 128 + signal };
                self.finish(Exit { code, signal: Some(signal), timed_out, ..Exit::default() })
            }
        }
    }

    fn allow(&self, policy: &Policy) -> Vec<String> {
        self.watch.allow(policy)
    }

    fn control(&self, control: Control) {
        match control {
            // The command can stop or kill its stub, but not init.
            Control::Kill => {
                self.state.lock().is_killed = true;
                self.kill_after(Some(0));
            }
            Control::PauseTimeout | Control::ResumeTimeout => self.hold_timeout(control),
            _ => _ = self.stub.send(&ToStub::Control(control)).or_log("write to the stub"),
        }
    }
}

fn vanished() -> Error {
    Error::failed("the sandbox ended before the command could start; try again, or run `holdpen doctor`")
}
