//! One command of an engine elsewhere. Its streams here are pipes, and its terminal a socket.

use std::io;

use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};

use holdpen_model::command::FAILED_BY_HOLDPEN;
use holdpen_model::link::{Control, EventSink, Exit, Process, Progress, Streams};
use holdpen_model::policy::Policy;
use holdpen_model::{Context, OrLog, Result};
use holdpen_sys::local;
use parking_lot::Mutex;
use rustix::fd::OwnedFd;

use super::link::Link;
use super::queue::Reports;
use super::reports;
use crate::launcher::Launcher;
use crate::wire::messages::EngineRequest;
use crate::wire::{WireStream, spawn};

const GLANCE: Duration = Duration::from_millis(50);
/// How long the last output of a killed command waits for a reader.
const LAST_WORDS: Duration = Duration::from_secs(1);

pub struct RemoteProcess {
    link: Arc<Link>,
    launcher: Arc<dyn Launcher>,
    id: u64,
    warnings: Vec<String>,
    /// Until the start.
    unheard: Mutex<Option<(Reports, mpsc::SyncSender<Progress>)>>,
    /// With whether its end has been told.
    progress: Mutex<(mpsc::Receiver<Progress>, bool)>,
    outputs: OnceLock<Vec<Arc<WireStream>>>,
    killed_at: OnceLock<Instant>,
}

impl RemoteProcess {
    /// `None` if the engine has gone, or is silent.
    pub fn prepare(
        link: &Arc<Link>,
        launcher: &Arc<dyn Launcher>,
        id: u64,
        request: &EngineRequest,
    ) -> Option<Result<Arc<dyn Process>>> {
        let prepared: Result<Vec<String>> = link.ask(request)?;
        Some(prepared.map(|warnings| {
            let (sender, progress) = mpsc::sync_channel(64);
            Arc::new(Self {
                link: Arc::clone(link),
                launcher: Arc::clone(launcher),
                id,
                warnings,
                unheard: Mutex::new(Some((link.enrol(id), sender))),
                progress: Mutex::new((progress, false)),
                outputs: OnceLock::new(),
                killed_at: OnceLock::new(),
            }) as Arc<dyn Process>
        }))
    }

    /// Keeps a reader that has stalled from holding up the end of a killed command.
    fn cut_off_if_killed(&self) {
        if self.killed_at.get().is_some_and(|time| time.elapsed() > LAST_WORDS) {
            self.outputs.get().into_iter().flatten().for_each(|stream| stream.cut());
        }
    }

    fn await_output(&self) {
        while !self.outputs.get().into_iter().flatten().all(|stream| stream.drains_within(GLANCE)) {
            self.cut_off_if_killed();
        }
    }
}

impl Process for RemoteProcess {
    fn warnings(&self) -> Vec<String> {
        self.warnings.clone()
    }

    fn start(&self, sink: Arc<dyn EventSink>) -> Result<Streams> {
        let (wire, unheard) = (&self.link.wire, self.unheard.lock().take());
        let (own, (reports, sender)) = (Arc::clone(wire), unheard.ok_or_else(|| self.link.loss())?);
        spawn(move || reports::hear(&own, reports, &sink, &sender)).cannot("start a thread")?;
        let streams = [(); 4].map(|()| Arc::new(wire.open_stream()));
        let pending = wire.begin(&EngineRequest::Start {
            command: self.id,
            streams: streams.each_ref().map(|stream| stream.number),
        });
        let started: Result<[bool; 4]> =
            wire.wait_while_heard(&pending, &EngineRequest::Beat).unwrap_or_else(|| Err(self.link.loss()));
        let mut in_use = started.inspect_err(|_| self.link.forget(self.id))?.into_iter();
        let [input, output, errors, terminal] = streams.map(|stream| in_use.next()?.then_some(stream));
        let _ = self.outputs.set([&output, &errors, &terminal].into_iter().flatten().cloned().collect());
        let open = || {
            Ok::<_, io::Error>(Streams {
                input: input.map(open_input).transpose()?,
                output: output.map(open_output).transpose()?,
                errors: errors.map(open_output).transpose()?,
                terminal: terminal.map(WireStream::into_socket).transpose()?.map(Into::into),
            })
        };
        open().inspect_err(|_| self.link.forget(self.id)).cannot("make the standard streams")
    }

    fn ends_within(&self, _time: Duration) -> bool {
        false
    }

    fn next(&self) -> Progress {
        let (progress, has_exited) = &mut *self.progress.lock();
        let update = loop {
            match progress.recv_timeout(GLANCE * 10) {
                Err(mpsc::RecvTimeoutError::Timeout) => self.cut_off_if_killed(),
                Ok(update) => break update,
                Err(_) if *has_exited => break Progress::Gone,
                Err(_) => {
                    break Progress::Exited(Exit {
                        code: FAILED_BY_HOLDPEN,
                        error: Some(self.link.loss().message),
                        ..Exit::default()
                    });
                }
            }
        };
        if let Progress::Exited(_) | Progress::Gone = update {
            *has_exited = true;
            self.await_output();
        }
        if let Progress::Exited(Exit { leaves_processes: false, .. }) | Progress::Gone = update {
            self.link.forget(self.id);
        }
        update
    }

    fn allow(&self, policy: &Policy) -> Vec<String> {
        let mut policy = Box::new(policy.clone());
        match policy.map_paths(&|path| self.launcher.translate(path)) {
            Ok(()) => self.link.ask(&EngineRequest::Allow { command: self.id, policy }).unwrap_or_default(),
            Err(error) => vec![format!("the new paths: {}", error.message)],
        }
    }

    fn control(&self, control: Control) {
        if control == Control::Kill {
            self.killed_at.get_or_init(Instant::now);
        }
        self.link.wire.tell(&EngineRequest::Control { command: self.id, control });
    }
}

impl Drop for RemoteProcess {
    fn drop(&mut self) {
        self.link.forget(self.id);
    }
}

fn open_input(stream: Arc<WireStream>) -> io::Result<OwnedFd> {
    let (source, feed) = local::pipe()?;
    spawn(move || _ = stream.fill_from(source).or_log("pass input to the engine")).map(|()| feed.into())
}

fn open_output(stream: Arc<WireStream>) -> io::Result<OwnedFd> {
    let (source, sink) = local::pipe()?;
    spawn(move || _ = stream.drain_into(sink).or_log("pass on a command's output")).map(|()| source.into())
}
