//! One launcher's process, and the wire to its engine.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

use holdpen_model::backend::Backend;
use holdpen_model::link::Setup;
use holdpen_model::text::{printable, show};
use holdpen_model::{Context, Error, ErrorCode, OrLog, Result};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

use super::queue::{ReportQueue, Reports};
use crate::wire::messages::{EngineRequest, GREETING, HEARTBEAT, Hello, Report};
use crate::wire::{Side, Wire, spawn};

/// A virtual machine may have to boot first.
const START_TIME: Duration = Duration::from_secs(120);
const STOP_TIME: Duration = Duration::from_secs(4);
const MOST_SAID: u64 = 16 << 10;

/// After so many beats without an answer, the engine has ended its commands too, if it can.
const MOST_MISSED: u32 = 12;

pub struct Link {
    pub wire: Arc<Wire>,
    backend: Backend,
    launcher: Mutex<Child>,
    launcher_id: u32,
    /// Where the reports go of each command that may have a process.
    commands: Mutex<HashMap<u64, ReportQueue>>,
    /// Closes when the engine's output has.
    ended: Mutex<mpsc::Receiver<Greeted>>,
}

/// The engine's answer, or else what the launcher printed.
type Greeted = Result<Result<Hello>, Vec<u8>>;

impl Link {
    pub fn open(mut command: Command, backend: Backend, setup: &Setup) -> Result<(Arc<Self>, Hello)> {
        let name = show(command.get_program());
        // In a group of its own, so that Ctrl-C reaches the command and not its launcher.
        let started = holdpen_sys::child::keep_apart(&mut command)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn();
        let mut child = started.cannot_as(ErrorCode::SandboxUnavailable, format_args!("start {name}"))?;
        log::debug!("started {name} as process {}, to launch an engine for sandbox {}", child.id(), setup.id);
        let ((mut input, output), errors) = child
            .stdin
            .take()
            .zip(child.stdout.take())
            .zip(child.stderr.take())
            .ok_or_else(|| Error::failed("a pipe is missing"))?;
        input
            .write_all((serde_json::to_string(setup).cannot("write JSON")? + "\n").as_bytes())
            .or_log("send the setup to the engine");
        let (greet, ended) = mpsc::channel();
        let link = Arc::new(Self {
            wire: Wire::new(input, Side::Supervisor),
            backend,
            launcher_id: child.id(),
            launcher: Mutex::new(child),
            commands: Mutex::default(),
            ended: Mutex::new(ended),
        });
        let (own, wire) = (Arc::clone(&link), Arc::clone(&link.wire));
        let beat = move || {
            while wire.is_open() {
                std::thread::sleep(HEARTBEAT);
                wire.begin(&EngineRequest::Beat);
            }
        };
        let threads = spawn(move || own.listen(BufReader::with_capacity(128 << 10, output), &greet));
        let complaints = threads.and_then(|()| spawn(beat)).and_then(|()| keep_start_of(errors));
        let complaints = complaints.inspect_err(|_| link.close()).cannot("start a thread")?;
        let greeted = link.ended.lock().recv_timeout(START_TIME);
        if let Ok(Ok(Ok(hello))) = greeted {
            let own = Arc::clone(&link);
            spawn(move || own.close_when_silent()).inspect_err(|_| link.close()).cannot("start a thread")?;
            return Ok((link, hello));
        }
        link.close();
        let printed = match greeted {
            Ok(Ok(Err(refusal))) => return Err(refusal),
            Ok(Err(printed)) if backend == Backend::Wsl => crate::wsl::own_words(&printed),
            Ok(Err(printed)) => String::from_utf8_lossy(&printed).into_owned(),
            _ => {
                return Err(Error::unavailable(format!(
                    "{name} did not start the engine within 2 minutes; try again"
                )));
            }
        };
        let said = format!("{printed} {}", complaints.join().unwrap_or_default());
        let (said, others) =
            (said.split_whitespace().collect::<Vec<_>>().join(" "), crate::alternatives(backend));
        Err(Error::unavailable(format!("{name} could not start the engine: {} ({others})", printable(&said))))
    }

    fn listen(&self, mut output: impl BufRead, greet: &mpsc::Sender<Greeted>) {
        let _ = greet.send(read_greeting(&mut output));
        self.wire.listen(output, |number, (command, report): (u64, Report), length| {
            let queued = self.commands.lock().get(&command).map(|queue| queue.push(number, report, length));
            let wire = Arc::clone(&self.wire);
            if queued.transpose()? != Some(true) && number != 0 {
                spawn(move || wire.reply(number, &())).or_log("start a thread");
            }
            Ok(())
        });
        self.commands.lock().clear();
    }

    /// That frees whatever is stuck on its pipes. Beats are counted, so that a machine that has slept loses nothing.
    fn close_when_silent(&self) {
        let mut missed = 0;
        while self.wire.is_open() && missed < MOST_MISSED {
            std::thread::sleep(HEARTBEAT);
            missed = if self.wire.silence() > HEARTBEAT * 2 { missed + 1 } else { 0 };
        }
        if self.wire.is_open() {
            self.close();
            self.wire.abandon();
            self.commands.lock().clear();
        }
    }

    /// `None` if the engine has gone, or is silent.
    pub fn ask<T: DeserializeOwned>(&self, request: &EngineRequest) -> Option<T> {
        self.wire.ask(request, &EngineRequest::Beat)
    }

    pub fn enrol(&self, command: u64) -> Reports {
        let (queue, reports) = ReportQueue::new();
        self.commands.lock().insert(command, queue);
        reports
    }

    pub fn forget(&self, command: u64) {
        if self.commands.lock().remove(&command).is_some() {
            self.wire.tell(&EngineRequest::Forget { command });
        }
    }

    pub fn is_busy(&self) -> bool {
        !self.commands.lock().is_empty()
    }

    pub fn loss(&self) -> Error {
        let backend = self.backend;
        if self.wire.is_open() {
            let id = self.launcher_id;
            return Error::unavailable(format!(
                "the engine under {backend}, which process {id} has started, does not answer; continue it if it is stopped, or use `holdpen stop`"
            ));
        }
        Error::unavailable(format!(
            "the engine under {backend} was ended from outside or went silent, and the command was lost; the next command starts another"
        ))
    }

    /// The engine ends every process once its input has ended, and then leaves.
    pub fn close(&self) {
        self.wire.hang_up();
        let _ = self.ended.lock().recv_timeout(STOP_TIME);
        let mut launcher = self.launcher.lock();
        // firejail leaves its children behind, and a stopped engine would stay for ever.
        if matches!(launcher.try_wait(), Ok(None)) {
            holdpen_sys::child::kill_group(&mut launcher).or_log("kill the launcher");
        }
        launcher.wait().or_log("wait for the launcher");
    }
}

fn read_greeting(output: &mut impl BufRead) -> Greeted {
    let (mut limited, mut printed) = (output.take(MOST_SAID), Vec::new());
    loop {
        let start = printed.len();
        if !matches!(limited.read_until(b'\n', &mut printed), Ok(1..)) {
            return Err(printed);
        }
        if let Some(answer) = printed[start..].strip_prefix(GREETING.as_bytes()) {
            return serde_json::from_slice(answer).map_err(|_| printed.clone());
        }
    }
}

fn keep_start_of(mut errors: impl Read + Send + 'static) -> io::Result<JoinHandle<String>> {
    std::thread::Builder::new().spawn(move || {
        let mut start = Vec::new();
        errors
            .by_ref()
            .take(MOST_SAID)
            .read_to_end(&mut start)
            .and_then(|_| io::copy(&mut errors, &mut io::sink()))
            .or_log("read the launcher's standard error");
        String::from_utf8_lossy(&start).into_owned()
    })
}
