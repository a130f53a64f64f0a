//! The stub: the parent of one command. It enters the command's wall itself, starts the command, leads its
//! session, and stays until the last of its processes has ended.

use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant};

use holdpen_confine::{Confinement, Entered};
use holdpen_model::command::TIMED_OUT;
use holdpen_model::link::{Control, Exit, Progress};
use holdpen_model::{Context, Error, OrLog, Result};
use holdpen_sys::channel::Channel;
use holdpen_sys::launch::Launched;
use holdpen_sys::signals::SignalReader;
use holdpen_sys::{process, signals, wait};
use rustix::fs::Mode;
use rustix::process::{
    Pid, Resource, Rlimit, Signal, WaitOptions, WaitStatus, getpid, getppid, getrlimit,
    set_parent_process_death_signal, setrlimit,
};
use rustix::termios::{tcgetpgrp, tcsetpgrp};

use super::program::{self, Outcome};
use super::streams;
use crate::messages::{EnterSpec, ExecSpec, FromStub, ToStub};

/// Returns 0 only if no process of the command is left. Otherwise init ends them.
pub fn main(engine: &Channel, confinement: &dyn Confinement, init: Pid) -> i32 {
    let fail = |error| _ = engine.send(&FromStub::Failed(error)).or_log("report a failed start");
    let waiting = match enter(engine, confinement) {
        Ok(Some(waiting)) => waiting,
        other => {
            other.err().map(fail);
            return 0;
        }
    };
    match start(engine, waiting) {
        Ok(Some(running)) => {
            let followed = running.follow(engine, init).or_log("follow the command");
            if followed.is_none() {
                confinement.processes().abandon_stub();
            }
            i32::from(followed.is_none())
        }
        Ok(None) => 1,
        Err(error) => {
            fail(error);
            1
        }
    }
}

/// A stub that is in its wall, and knows its command.
struct Waiting {
    spec: ExecSpec,
    entered: Entered,
    children: SignalReader,
}

struct StartedCommand {
    /// `None` once it has ended.
    command: Option<Pid>,
    children: SignalReader,
    terminal: Option<OwnedFd>,
    deadline: Option<Instant>,
    /// What is left of the timeout while that stands still.
    time_left: Option<Duration>,
    timed_out: bool,
}

/// `None` if the engine has no use for it.
fn enter(engine: &Channel, confinement: &dyn Confinement) -> Result<Option<Waiting>> {
    process::close_other_descriptors(&[engine.as_fd()]).cannot("close init's descriptors")?;
    signals::block_all();
    let children = SignalReader::new(&[libc::SIGCHLD]).cannot("wait for children")?;
    rustix::process::setsid().cannot("start a session")?;
    rustix::process::set_child_subreaper(Some(Pid::INIT)).cannot("adopt orphans")?;
    confinement.processes().set_up_stub().cannot("set the command's parent up")?;
    let Some(EnterSpec { plan, is_spare }) = engine.receive().cannot("read the plan")? else {
        return Ok(None);
    };
    let entered = confinement.enter(&plan)?;
    if is_spare {
        engine.send_with(&FromStub::Entered, entered.root.as_slice()).cannot("report to the engine")?;
    }
    Ok(engine.receive().cannot("read the command")?.map(|spec| Waiting { spec, entered, children }))
}

fn start(engine: &Channel, Waiting { spec, entered, children }: Waiting) -> Result<Option<StartedCommand>> {
    let Entered { root, mount_namespace } = entered;
    rustix::process::umask(Mode::from_raw_mode(spec.umask));
    std::env::set_current_dir(&spec.cwd).map_err(|cause| {
        let folder = &spec.cwd;
        Error::invalid(format!(
            "cannot enter {folder} in the sandbox: {cause}; start in a folder that exists and is granted"
        ))
    })?;
    // Standard error is the command's from here on, and the diagnostics' file is out of reach.
    log::set_max_level(log::LevelFilter::Off);
    let (outer, terminal) = streams::open(&spec.wiring).cannot("make the standard streams")?;
    spec.ruleset.restrict(terminal.as_ref())?;
    let has_keyboard = spec.wiring.terminal.as_ref().is_some_and(|terminal| terminal.has_keyboard);
    let prepared = program::Prepared::new(&spec)?;

    let Some((ToStub::Go { timeout, most_processes }, cgroups)) =
        engine.receive_with().cannot("wait for the start")?
    else {
        return Ok(None);
    };
    if let Some(most) = most_processes {
        let most = Some(most.min(getrlimit(Resource::Nproc).current.unwrap_or(most)));
        setrlimit(Resource::Nproc, Rlimit { current: most, maximum: most }).cannot("limit the processes")?;
    }
    let deadline = timeout.and_then(|timeout| Instant::now().checked_add(Duration::from_millis(timeout)));
    let (Launched { pid, listener, waits_killably }, program) =
        match prepared.start(terminal.as_ref().filter(|_| has_keyboard), &cgroups)? {
            Outcome::Started { launched, program } => (launched, program),
            Outcome::NotRunnable { code, message, program } => {
                engine
                    .send(&FromStub::NotRunnable { code, message, program })
                    .cannot("report the failed start")?;
                return Ok(None);
            }
        };
    let (streams, outer) = outer.pack();
    let is_watched = listener.is_some();
    let descriptors: Vec<OwnedFd> =
        listener.into_iter().chain(root).chain(outer).chain(mount_namespace).collect();
    let started = FromStub::Started {
        pid: pid.as_raw_pid().cast_unsigned(),
        program,
        is_watched,
        waits_killably,
        streams,
    };
    engine.send_with(&started, &descriptors).cannot("hand over the streams")?;
    // Our copies would hide the end of each stream from the other side.
    process::silence_standard_streams().cannot("let go of the streams")?;
    Ok(Some(StartedCommand {
        command: Some(pid),
        children,
        terminal,
        deadline,
        time_left: None,
        timed_out: false,
    }))
}

impl StartedCommand {
    /// Returns `Ok` only when no descendant is left.
    fn follow(mut self, engine: &Channel, init: Pid) -> std::io::Result<()> {
        set_parent_process_death_signal(Some(Signal::CHILD))?;
        loop {
            // Without init, nobody would end the command if this process were killed too.
            if getppid() != Some(init) {
                return Err(std::io::ErrorKind::BrokenPipe.into());
            }
            match wait::readable([engine.as_fd(), self.children.as_fd()], self.deadline)? {
                [_, true] => {
                    self.children.take();
                    if !self.reap(engine)? {
                        return Ok(());
                    }
                }
                [true, _] => match engine.receive()? {
                    Some(ToStub::Control(control)) if control != Control::Kill => self.obey(control),
                    _ => return Err(std::io::ErrorKind::BrokenPipe.into()),
                },
                [false, false] => {
                    (self.deadline, self.timed_out) = (None, true);
                    self.obey(Control::SignalGroup(libc::SIGTERM));
                    self.obey(Control::SignalGroup(libc::SIGCONT));
                }
            }
        }
    }

    /// Returns whether any descendant is left.
    fn reap(&mut self, engine: &Channel) -> std::io::Result<bool> {
        let mut ended = None;
        let any_left = loop {
            match rustix::process::wait(WaitOptions::NOHANG | WaitOptions::UNTRACED) {
                Ok(Some((pid, status))) if Some(pid) == self.command => match status.stopping_signal() {
                    Some(signal) => engine.send(&FromStub::Progress(self.stopped(signal)))?,
                    None => (ended, self.command) = (Some(status), None),
                },
                Ok(Some(_)) => {}
                Ok(None) => break true,
                Err(_) => break false,
            }
        };
        if let Some(status) = ended {
            self.deadline = None;
            engine.send(&FromStub::Progress(Progress::Exited(self.exit(status, any_left))))?;
        }
        Ok(any_left)
    }

    fn stopped(&self, signal: i32) -> Progress {
        let in_background =
            self.terminal.as_ref().is_some_and(|terminal| tcgetpgrp(terminal) == Ok(getpid()));
        match signal {
            libc::SIGTTIN | libc::SIGTTOU if in_background => Progress::WantsKeyboard,
            _ => Progress::Stopped(signal),
        }
    }

    fn exit(&self, status: WaitStatus, leaves_processes: bool) -> Exit {
        let signal = status.terminating_signal();
        let own_code = signal.map(|signal| 128 + signal).or(status.exit_status()).unwrap_or(1);
        let (cpu_time, largest_process) = process::children_usage();
        Exit {
            code: if self.timed_out { TIMED_OUT } else { own_code },
            signal,
            timed_out: self.timed_out,
            leaves_processes,
            cpu_time: Some(cpu_time.as_millis() as u64),
            largest_process,
            ..Exit::default()
        }
    }

    fn obey(&mut self, control: Control) {
        let Some(command) = self.command else { return };
        // A shell inside may have given the terminal to one of its jobs.
        let foreground = self.terminal.as_ref().and_then(|terminal| tcgetpgrp(terminal).ok());
        let foreground = foreground.filter(|group| *group != getpid());
        let obeyed = match control {
            Control::Signal(signal) => signals::send(command, signal, false),
            Control::SignalGroup(signal @ (libc::SIGINT | libc::SIGQUIT)) if foreground.is_some() => {
                signals::send(foreground.unwrap_or(command), signal, true)
            }
            Control::SignalGroup(signal) => {
                signals::send(command, signal, true).or_else(|_| signals::send(command, signal, false))
            }
            Control::GiveKeyboard => {
                if let (Some(terminal), None) = (&self.terminal, foreground) {
                    tcsetpgrp(terminal, command).or_log("give the command its terminal");
                }
                signals::send(command, libc::SIGCONT, true)
            }
            Control::Resize { rows, columns } => {
                self.terminal.iter().try_for_each(|terminal| streams::resize(terminal, rows, columns))
            }
            Control::PauseTimeout => {
                self.time_left =
                    self.deadline.take().map(|end| end.saturating_duration_since(Instant::now()));
                Ok(())
            }
            Control::ResumeTimeout => {
                self.deadline = self.time_left.take().and_then(|left| Instant::now().checked_add(left));
                Ok(())
            }
            Control::Kill => Ok(()),
        };
        obeyed.or_log("pass on a signal");
    }
}
