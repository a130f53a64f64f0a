//! One command of an engine elsewhere. Its streams here are pipes, and its terminal a socket.

use std::io;

use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};

use holdpen_model::command::FAILED_BY_HOLDPEN;
use holdpen_model::link::{Control, EventSink, Exit, Process, Progress, Streams};
use holdpen_model::{Context, Result};
use holdpen_sys::local;
use parking_lot::Mutex;
use rustix::fd::OwnedFd;

use super::link::{Link, Reports};
use super::reports;
use crate::wire::messages::Order;
use crate::wire::{Lane, spawn};

const GLANCE: Duration = Duration::from_millis(50);
/// How long the last output of a killed command waits for a reader.
const LAST_WORDS: Duration = Duration::from_secs(1);

pub struct RemoteProcess {
    link: Arc<Link>,
    id: u64,
    warnings: Vec<String>,
    /// Until the start.
    unheard: Mutex<Option<(Reports, mpsc::Sender<Progress>)>>,
    /// With whether its end has been told.
    progress: Mutex<(mpsc::Receiver<Progress>, bool)>,
    outputs: OnceLock<Vec<Arc<Lane>>>,
    killed_at: OnceLock<Instant>,
}

impl RemoteProcess {
    /// `None` if the engine has gone.
    pub fn prepare(link: &Arc<Link>, id: u64, order: &Order) -> Option<Result<Arc<dyn Process>>> {
        let prepared: Result<Vec<String>> = link.wire.call(order)?;
        Some(prepared.map(|warnings| {
            let (news, progress) = mpsc::channel();
            Arc::new(Self {
                link: Arc::clone(link),
                id,
                warnings,
                unheard: Mutex::new(Some((link.enrol(id), news))),
                progress: Mutex::new((progress, false)),
                outputs: OnceLock::new(),
                killed_at: OnceLock::new(),
            }) as Arc<dyn Process>
        }))
    }

    /// Keeps a reader that has stalled from holding up the end of a killed command.
    fn cut_off_if_killed(&self) {
        if self.killed_at.get().is_some_and(|time| time.elapsed() > LAST_WORDS) {
            self.outputs.get().into_iter().flatten().for_each(|lane| lane.cut());
        }
    }

    fn await_output(&self) {
        while !self.outputs.get().into_iter().flatten().all(|lane| lane.drains_within(GLANCE)) {
            self.cut_off_if_killed();
        }
    }
}

impl Process for RemoteProcess {
    fn warnings(&self) -> Vec<String> {
        self.warnings.clone()
    }

    fn start(&self, sink: Arc<dyn EventSink>, meanwhile: &dyn Fn()) -> Result<Streams> {
        let (wire, unheard) = (&self.link.wire, self.unheard.lock().take());
        let (own, (reports, news)) = (Arc::clone(wire), unheard.ok_or_else(|| self.link.loss())?);
        spawn(move || reports::hear(&own, &reports, &sink, &news)).cannot("start a thread")?;
        let lanes = [(); 4].map(|()| Arc::new(wire.open_lane()));
        let pending =
            wire.begin(&Order::Start { command: self.id, lanes: lanes.each_ref().map(|lane| lane.number) });
        meanwhile();
        let started: Result<[bool; 4]> = pending.wait().unwrap_or_else(|| Err(self.link.loss()));
        let mut in_use = started.inspect_err(|_| self.link.forget(self.id))?.into_iter();
        let [input, output, errors, terminal] = lanes.map(|lane| in_use.next()?.then_some(lane));
        let _ = self.outputs.set([&output, &errors, &terminal].into_iter().flatten().cloned().collect());
        let open = || {
            Ok::<_, io::Error>(Streams {
                input: input.map(open_input).transpose()?,
                output: output.map(open_output).transpose()?,
                errors: errors.map(open_output).transpose()?,
                terminal: terminal.map(Lane::into_socket).transpose()?.map(Into::into),
            })
        };
        open().inspect_err(|_| self.link.forget(self.id)).cannot("make the standard streams")
    }

    fn ends_within(&self, _time: Duration) -> bool {
        false
    }

    fn next(&self) -> Progress {
        let (progress, has_exited) = &mut *self.progress.lock();
        let news = loop {
            match progress.recv_timeout(GLANCE * 10) {
                Err(mpsc::RecvTimeoutError::Timeout) => self.cut_off_if_killed(),
                Ok(news) => break news,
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
        if let Progress::Exited(_) | Progress::Gone = news {
            *has_exited = true;
            self.await_output();
        }
        if let Progress::Exited(Exit { leaves_processes: false, .. }) | Progress::Gone = news {
            self.link.forget(self.id);
        }
        news
    }

    fn control(&self, control: Control) {
        if control == Control::Kill {
            self.killed_at.get_or_init(Instant::now);
        }
        self.link.wire.tell(&Order::Control { command: self.id, control });
    }
}

impl Drop for RemoteProcess {
    fn drop(&mut self) {
        self.link.forget(self.id);
    }
}

fn open_input(lane: Arc<Lane>) -> io::Result<OwnedFd> {
    let (source, feed) = local::pipe()?;
    spawn(move || drop(lane.fill_from(source))).map(|()| feed.into())
}

fn open_output(lane: Arc<Lane>) -> io::Result<OwnedFd> {
    let (source, sink) = local::pipe()?;
    spawn(move || drop(lane.drain_into(sink))).map(|()| source.into())
}
