//! The far end of a launcher: an engine that takes its requests from standard input.

mod idle;
mod sink;
mod streams;

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use holdpen_engine::NativeEngine;
use holdpen_model::backend::Machine;
use holdpen_model::command::Invocation;
use holdpen_model::link::{Control, Engine, Launch, Process, Progress, Setup};
use holdpen_model::policy::QuotaKind;
use holdpen_model::{Context, Error, OrLog, RawPath, RawString, Result};

use parking_lot::Mutex;
use rustix::process::DumpableBehavior;

use crate::wire::messages::{EngineRequest, GREETING, HEARTBEAT, Hello, LONGEST_SILENCE, Report};
use crate::wire::{Side, Wire, spawn};
use sink::Reporter;

pub use crate::{IDLE_ONCE_WORD, IDLE_WORD, PLANT_WORD, WORD};
pub use idle::{idle, plant};
/// An image's other variables reach its commands. These name what is the sandbox's to choose.
const NOT_THE_IMAGES: [&str; 7] = ["HOME", "HOSTNAME", "PATH", "PWD", "TERM", "CARGO_HOME", "GOPATH"];

struct Agent {
    wire: Arc<Wire>,
    engine: NativeEngine,
    machine: Machine,
    commands: Mutex<HashMap<u64, Arc<dyn Process>>>,
}

pub fn main() -> i32 {
    let own = |stream: &dyn AsFd| stream.as_fd().try_clone_to_owned().map(File::from);
    let (Ok(input), Ok(mut output)) = (own(&io::stdin()), own(&io::stdout())) else { return 1 };
    let mut input = BufReader::with_capacity(128 << 10, input);
    let started = start(&mut input);
    let hello = started.as_ref().map(|(engine, _)| Hello {
        isolation: engine.capabilities().isolation,
        holders: QuotaKind::ALL.into_iter().map(|kind| (kind, engine.holder(kind))).collect(),
    });
    let greeted = output
        .write_all(format!("{GREETING}{}\n", serde_json::to_string(&hello).unwrap_or_default()).as_bytes());
    let (Ok((engine, machine)), Ok(())) = (started, greeted) else { return 1 };
    let agent = Arc::new(Agent {
        wire: Wire::new(output, Side::Engine),
        engine,
        machine,
        commands: Mutex::default(),
    });
    let own = Arc::clone(&agent);
    if spawn(move || own.leave_when_forgotten()).is_ok() {
        agent.wire.listen(input, |number, request, _| {
            agent.hear(number, request);
            Ok(())
        });
    }
    agent.engine.stop();
    0
}

fn start(input: &mut impl BufRead) -> Result<(NativeEngine, Machine)> {
    let mut line = String::new();
    input.read_line(&mut line).cannot("read the engine's setup")?;
    let setup: Setup = serde_json::from_str(&line).cannot("read the engine's setup")?;
    let machine = setup.machine;
    if machine == Machine::Own && !Path::new("/bin/sh").exists() {
        return Err(Error::unavailable(
            "the image has no /bin/sh, which commands need; choose one with a shell, or leave out --image",
        ));
    }
    if machine == Machine::Own {
        // A new volume is empty.
        for folder in [&setup.paths.workspace, &setup.paths.home_store] {
            std::fs::create_dir_all(folder)
                .cannot(format_args!("make {folder}; let the pod's user write to its volume"))?;
        }
    }
    let mut engine = NativeEngine::start(setup)?;
    engine.confirm()?;
    // Without Landlock, only this keeps a command out of our memory and our channel.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)
        .cannot("hide the engine's memory")?;
    Ok((engine, machine))
}

impl Agent {
    fn leave_when_forgotten(&self) {
        // Beats are counted, not timed, so that a machine that has slept does not lose its commands.
        let mut missed = 0;
        while HEARTBEAT * missed < LONGEST_SILENCE {
            std::thread::sleep(HEARTBEAT);
            missed = if self.wire.silence() > HEARTBEAT { missed + 1 } else { 0 };
        }
        self.engine.stop();
        std::process::exit(1);
    }

    fn hear(self: &Arc<Self>, number: u64, request: EngineRequest) {
        match request {
            EngineRequest::Control { command, control } => {
                self.commands.lock().get(&command).iter().for_each(|one| one.control(control))
            }
            EngineRequest::Forget { command } => {
                self.commands.lock().remove(&command).iter().for_each(|one| one.control(Control::Kill))
            }
            request => {
                let agent = Arc::clone(self);
                // The supervisor would wait for ever, so it is better told that the engine is lost.
                spawn(move || agent.answer(number, request)).unwrap_or_else(|_| std::process::exit(1));
            }
        }
    }

    fn answer(&self, number: u64, request: EngineRequest) {
        let (wire, engine) = (&self.wire, &self.engine);
        match request {
            EngineRequest::Prepare { command, policy, mut invocation } => {
                self.take_own_programs(&mut invocation);
                let prepared =
                    engine.prepare(&Launch { command_id: command, policy: &policy, invocation: &invocation });
                self.commands.lock().extend(prepared.iter().map(|process| (command, Arc::clone(process))));
                wire.reply(number, &prepared.map(|process| process.warnings()));
            }
            EngineRequest::Start { command, streams } => self.run(number, command, streams),
            EngineRequest::Allow { command, policy } => {
                let process = self.commands.lock().get(&command).cloned();
                wire.reply(number, &process.map(|process| process.allow(&policy)).unwrap_or_default());
            }
            EngineRequest::SetLimits(limits) => wire.reply(number, &engine.set_limits(limits)),
            EngineRequest::AwaitReading => wire.reply(number, &engine.await_reading()),
            EngineRequest::Measure { is_empty } => wire.reply(number, &engine.measure(is_empty)),
            EngineRequest::SetFrozen(is_frozen) => wire.reply(number, &engine.set_frozen(is_frozen)),
            EngineRequest::OpenFiles => wire.reply(number, &engine.open_files()),
            EngineRequest::Reach { stream, port } => {
                let (stream, server) = (wire.join_stream(stream), engine.reach(port));
                wire.reply(number, &server.is_ok());
                server.iter().for_each(|server| stream.carry(server));
            }
            EngineRequest::OpenFileChannel { stream } => {
                let socket = Arc::new(wire.join_stream(stream)).into_socket();
                wire.reply(number, &socket.is_ok());
                socket.and_then(|socket| crate::file_ops::serve(&socket)).or_log("serve a file operation");
            }
            EngineRequest::Beat => wire.reply(number, &()),
            EngineRequest::Control { .. } | EngineRequest::Forget { .. } => {}
        }
    }

    fn run(&self, number: u64, command: u64, streams: [u64; 4]) {
        let (process, streams) = (
            self.commands.lock().get(&command).cloned(),
            streams.map(|stream| self.wire.join_stream(stream)),
        );
        let Some(process) = process else {
            return self.wire.reply(number, &Err::<(), _>(Error::failed("the command was ended")));
        };
        let started = process.start(Arc::new(Reporter::new(&self.wire, command)));
        let started =
            started.and_then(|ends| streams::relay(ends, streams).cannot("relay the standard streams"));
        self.wire.reply(number, &started.as_ref().map(|(in_use, _)| in_use));
        let Ok((_, outputs)) = started else { return };
        loop {
            let progress = process.next();
            let is_last = matches!(&progress, Progress::Gone)
                || matches!(&progress, Progress::Exited(exit) if !exit.leaves_processes);
            outputs.iter().for_each(|output| output.flush());
            self.wire.tell(&(command, Report::Progress(progress)));
            if is_last {
                return drop(self.commands.lock().remove(&command));
            }
        }
    }

    /// The host's programs cannot run here, so the search path is this machine's.
    fn take_own_programs(&self, invocation: &mut Invocation) {
        if self.machine == Machine::Host {
            return;
        }
        let own = std::env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
        // WSL adds Windows' folders to it.
        let own: Vec<PathBuf> = std::env::split_paths(&own)
            .filter(|folder| folder.is_absolute() && !folder.starts_with("/mnt"))
            .collect();
        invocation.caller.path = own.iter().map(RawPath::new).collect();
        if !invocation.secret_names.iter().any(|name| name == "PATH") {
            let of_the_workspace = invocation.env.remove("PATH");
            let folders = of_the_workspace.iter().flat_map(std::env::split_paths).chain(own);
            invocation.env.extend(std::env::join_paths(folders).map(|path| ("PATH".into(), RawString(path))));
        }
        if self.machine == Machine::Own {
            let named =
                std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
            for (name, value) in named.filter(|(name, _)| {
                !NOT_THE_IMAGES.contains(&name.as_str()) && !name.starts_with("KUBERNETES_")
            }) {
                invocation.env.entry(name).or_insert(RawString(value));
            }
            invocation.caller.tool_paths.extend(["/opt"].map(RawPath::new));
        }
    }
}
