//! The engine's handle on one command.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use holdpen_model::command::{FAILED_BY_HOLDPEN, TIMED_OUT};
use holdpen_model::link::{Control, EventSink, Exit, Launch, Process, Progress, Streams};
use holdpen_model::{Context, Error, RawString, Result};
use holdpen_sys::channel::Channel;
use holdpen_sys::wait;
use parking_lot::Mutex;

use crate::init_link::InitLink;
use crate::orders::{FromStub, GRACE, ToInit, ToStub};
use crate::watch::Watch;

pub struct Command {
    id: u64,
    argv: Vec<RawString>,
    timeout: Option<u64>,
    /// init holds the other end too, until every process of the command is gone.
    stub: Channel,
    init: Arc<InitLink>,
    watch: Arc<Watch>,
    has_wall: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    deadline: Option<Instant>,
    /// An end that [`Process::next`] has yet to tell.
    early_exit: Option<Exit>,
    has_exited: bool,
}

impl Command {
    pub fn new(
        launch: &Launch<'_>,
        stub: Channel,
        init: Arc<InitLink>,
        watch: Watch,
        has_wall: bool,
    ) -> Self {
        Self {
            id: launch.command_id,
            argv: launch.invocation.argv.clone(),
            timeout: launch.invocation.timeout,
            stub,
            init,
            watch: Arc::new(watch),
            has_wall,
            state: Mutex::default(),
        }
    }

    fn kill_after(&self, delay: Option<u64>) {
        // Without namespaces, a stub can outlive init.
        if self.init.tell(&ToInit::KillAfter { command: self.id, delay }, &[]).is_err() && delay == Some(0) {
            let _ = self.stub.send(&ToStub::Control(Control::Kill));
        }
    }

    fn finish(&self, mut exit: Exit) -> Progress {
        self.state.lock().has_exited = true;
        if self.timeout.is_some() && exit.leaves_processes && !exit.timed_out {
            self.kill_after(None);
        }
        self.watch.shared.meter.command_ended(exit.cpu_time.unwrap_or(0));
        exit.guardrails = self.watch.guardrails();
        exit.warnings = self.watch.first_survey.changed_git_settings();
        exit.warnings.extend(self.watch.troubles.lock().iter().take(5).cloned());
        self.watch.points.lock().take_if(|_| !exit.leaves_processes);
        if let Some(failure) = self.watch.failure() {
            (exit.code, exit.error) = (FAILED_BY_HOLDPEN, Some(failure));
        }
        Progress::Exited(exit)
    }
}

impl Process for Command {
    fn warnings(&self) -> Vec<String> {
        self.watch.first_survey.warnings.clone()
    }

    fn start(&self, sink: Arc<dyn EventSink>, meanwhile: &dyn Fn()) -> Result<Streams> {
        let (cgroups, most_processes) = self.watch.shared.meter.admit()?;
        if let Some(timeout) = self.timeout {
            self.state.lock().deadline = Instant::now().checked_add(Duration::from_millis(timeout));
            self.kill_after(Some(timeout + GRACE));
        }
        // A stub that has failed has left its reason to be read.
        let _ = self.stub.send_with(&ToStub::Go { timeout: self.timeout, most_processes }, &cgroups);
        // Until the watch runs, every trapped call waits.
        let watcher =
            self.watch.spawn(sink).inspect_err(|_| self.kill_after(Some(0))).cannot("start the watch")?;
        meanwhile();
        match self.stub.receive_with().cannot("hear from the sandbox")? {
            Some((FromStub::Started { pid, program, streams }, descriptors)) => {
                let mut descriptors = descriptors.into_iter();
                let post = self
                    .has_wall
                    .then(|| descriptors.next().zip(descriptors.next()).ok_or_else(vanished))
                    .transpose()?;
                let streams = Streams::unpack(streams, &mut descriptors);
                self.watch.reach.iter().for_each(|reach| reach.lock().namespace = descriptors.next());
                watcher.begin(post, pid, &program, &self.argv);
                Ok(streams)
            }
            Some((FromStub::NotRunnable { code, message, program }, _)) => {
                program.into_iter().for_each(|program| watcher.record_failed_start(&program));
                self.state.lock().early_exit = Some(Exit { code, error: Some(message), ..Exit::default() });
                Ok(Streams::default())
            }
            Some((FromStub::Failed(error), _)) => Err(error),
            Some((FromStub::Progress(_), _)) | None => Err(vanished()),
        }
    }

    fn ends_within(&self, time: Duration) -> bool {
        if wait::readable([self.stub.as_fd()], Some(Instant::now() + time)).is_ok_and(|[has_news]| has_news)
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
        let is_throttled = |news: &_| {
            matches!(news, Ok(Some(FromStub::Progress(Progress::Stopped(libc::SIGSTOP)))))
                && self.watch.shared.meter.stops_processes()
        };
        let mut news = self.stub.receive();
        while is_throttled(&news) {
            news = self.stub.receive();
        }
        match news {
            Ok(Some(FromStub::Progress(Progress::Exited(exit)))) => self.finish(exit),
            Ok(Some(FromStub::Progress(progress))) => progress,
            _ if self.state.lock().has_exited => {
                self.watch.points.lock().take();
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

    fn control(&self, control: Control) {
        match control {
            // The command can stop or kill its stub, but not init.
            Control::Kill => self.kill_after(Some(0)),
            _ => drop(self.stub.send(&ToStub::Control(control))),
        }
    }
}

fn vanished() -> Error {
    Error::failed("the sandbox ended before the command could start; try again, or run `holdpen doctor`")
}
