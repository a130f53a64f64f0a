//! init, the first process of a sandbox. It holds any namespaces, forks a stub for each command, and ends
//! commands. It has one thread, and no command can signal or read it.

mod helper;
mod program;
mod streams;
mod stub;

use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use holdpen_confine::Confinement;
use holdpen_model::{Context, OrLog, Result};
use holdpen_sys::channel::Channel;
use holdpen_sys::signals::SignalReader;
use holdpen_sys::{process, signals, wait};
use rustix::process::{Pid, Signal, WaitOptions, kill_process};

use crate::messages::{FromStub, ToInit};

struct InitState<'a> {
    engine: &'a Channel,
    confinement: &'a dyn Confinement,
    /// After a failed set-up, init stays to tell each command why.
    ready: Result<()>,
    stubs: Vec<Stub>,
}

struct Stub {
    id: u64,
    pid: Pid,
    deadline: Option<Instant>,
    /// Closing it tells the engine that every process of the command is gone.
    _channel: Channel,
}

/// Only the init of a `run` prints diagnostics. A supervisor's caller waits until its standard error is closed.
pub fn main(engine: &Channel, confinement: &dyn Confinement, is_one_off: bool) -> i32 {
    if !is_one_off {
        log::set_max_level(log::LevelFilter::Off);
    }
    // Among them is the engine's own end of this channel, which would keep us from ever seeing it close.
    if process::close_other_descriptors(&[engine.as_fd()]).is_err() {
        return 1;
    }
    let await_admission = || engine.receive::<ToInit>().map(drop).cannot("wait for the engine");
    let ready = leave_the_caller()
        .map_err(Into::into)
        .and_then(|()| confinement.processes().set_up_init(&await_admission));
    engine.send(&ready).or_log("report to the engine");
    let mut init =
        InitState { engine, confinement, ready: ready.map_err(|failure| failure.error), stubs: Vec::new() };
    let served = init.serve().or_log("serve the engine");
    confinement.processes().tear_down_init();
    i32::from(served.is_none())
}

fn leave_the_caller() -> Result<()> {
    // Standard error is where diagnostics go. Each stub replaces it before a command can have it.
    let kept = log::log_enabled!(log::Level::Debug).then(|| std::io::stderr().as_fd().try_clone_to_owned());
    process::silence_standard_streams().cannot("close the standard streams")?;
    kept.and_then(Result::ok).map(rustix::stdio::dup2_stderr).transpose().cannot("keep standard error")?;
    process::replace_arguments("holdpen");
    signals::reset_all();
    rustix::process::setsid().map(drop).cannot("leave the terminal's session")
}

impl InitState<'_> {
    /// Returns when the engine has hung up.
    fn serve(&mut self) -> std::io::Result<()> {
        let children = SignalReader::new(&[libc::SIGCHLD])?;
        loop {
            let deadline = self.stubs.iter().filter_map(|stub| stub.deadline).min();
            let [has_request, has_ended] = wait::readable([self.engine.as_fd(), children.as_fd()], deadline)?;
            if has_request {
                let Ok(Some((request, descriptors))) = self.engine.receive_with() else { return Ok(()) };
                self.obey(request, descriptors);
            }
            for stub in &mut self.stubs {
                if stub.deadline.take_if(|deadline| *deadline <= Instant::now()).is_some() {
                    kill_process(stub.pid, Signal::KILL).or_log("kill a stub");
                }
            }
            if has_ended {
                children.take();
                self.reap();
            }
        }
    }

    fn obey(&mut self, request: ToInit, mut descriptors: Vec<OwnedFd>) {
        match (request, descriptors.pop().map(Channel::new)) {
            (ToInit::Fork { stub: id }, Some(channel)) => {
                let init = rustix::process::getpid();
                let fork = |()| {
                    process::fork(|| stub::main(&channel, self.confinement, init))
                        .cannot("fork for the command")
                };
                match self.ready.clone().and_then(fork) {
                    Ok(pid) => self.stubs.push(Stub { id, pid, deadline: None, _channel: channel }),
                    Err(error) => _ = channel.send(&FromStub::Failed(error)).or_log("report a failed fork"),
                }
            }
            (ToInit::KillAfter { stub: id, delay }, _) => {
                for stub in self.stubs.iter_mut().filter(|stub| stub.id == id) {
                    stub.deadline =
                        delay.and_then(|delay| Instant::now().checked_add(Duration::from_millis(delay)));
                }
            }
            (ToInit::Fetch(resource), _) => {
                let opened = self.ready.clone().and_then(|()| {
                    self.confinement.processes().open(resource).cannot("reach into the sandbox")
                });
                self.engine
                    .send_with(&opened.as_ref().map(drop), opened.as_deref().unwrap_or_default())
                    .or_log("reply to the engine");
            }
            (ToInit::Help, Some(channel)) => {
                _ = process::fork(|| helper::main(&channel)).or_log("fork a helper")
            }
            (ToInit::Admitted | ToInit::Fork { .. } | ToInit::Help, _) => {}
        }
    }

    fn reap(&mut self) {
        let mut killed = Vec::new();
        while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED)
        {
            let Some(index) = self.stubs.iter().position(|stub| stub.pid == pid) else { continue };
            // A command can stop its stub, which could then neither report nor time it out.
            if status.stopped() {
                kill_process(pid, Signal::CONT).or_log("continue a stub");
                continue;
            }
            let stub = self.stubs.swap_remove(index);
            // A stub exits with 0 only when it has no descendant left. Otherwise its channel stays open until they are dead.
            if status.exit_status() != Some(0) {
                killed.push(stub);
            }
        }
        let living: Vec<Pid> = self.stubs.iter().map(|stub| stub.pid).collect();
        if !killed.is_empty() && !self.confinement.processes().kill_orphans(&living) {
            self.stubs.clear();
        }
    }
}
