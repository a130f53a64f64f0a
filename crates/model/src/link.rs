//! The interface between a supervisor and its engine. The supervisor calls [`Engine`] and [`Process`] to run
//! commands, and the engine calls [`EventSink`] to have their calls recorded and decided.

use std::io;
use std::net::TcpStream;
#[cfg(unix)]
use std::os::fd::OwnedFd;
#[cfg(windows)]
use std::os::windows::io::OwnedSocket as OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::audit::{Details, Event};
use crate::backend::{Isolation, Machine};
use crate::command::Invocation;
use crate::policy::{Approval, Holder, Host, HostName, Policy, QuotaKind};
use crate::sandbox::SandboxPaths;

/// What an engine is started with.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Setup {
    pub id: String,
    pub paths: SandboxPaths,
    pub machine: Machine,
    /// If `None`, the engine uses the strongest that works.
    pub isolation: Option<Isolation>,
    pub wants_cgroup: bool,
}

pub trait Engine: Send + Sync {
    /// Waits until the engine knows that its isolation works. `false` means that it fell back to another, so
    /// each command must be prepared again. It may fork, so call it before this process has a second thread.
    fn confirm(&mut self) -> Result<bool> {
        Ok(true)
    }
    /// `None` until an engine on another machine has been started.
    fn isolation(&self) -> Option<Isolation>;

    /// Begins to build a command's wall. Nothing runs until [`Process::start`].
    fn prepare(&self, launch: &Launch<'_>) -> Result<Arc<dyn Process>>;

    /// For when the sandbox has no command left: builds a wall like the last, which [`Engine::prepare`] takes if it
    /// is still the right one.
    fn prepare_ahead(&self) {}

    /// It may wait for another process. After an error, the same limits can be set again.
    fn set_limits(&self, limits: Limits) -> Result<()>;

    /// Whether it can start no more commands, so that only a new supervisor helps.
    fn has_died(&self) -> bool {
        false
    }

    /// What enforces this quota here.
    fn holder(&self, kind: QuotaKind) -> Holder;

    /// Returns when the next reading is due.
    fn await_reading(&self);

    /// `is_empty` says that no command has a process.
    fn measure(&self, is_empty: bool) -> Reading;

    /// Freezes every process of the sandbox, or thaws them.
    fn set_frozen(&self, is_frozen: bool);

    /// The files that the sandbox's processes hold open for writing, as they spell them.
    fn open_files(&self) -> Vec<crate::RawPath>;
    /// Connects to a port on the sandbox's loopback.
    fn reach(&self, port: u16) -> io::Result<TcpStream>;

    /// Opens a socket that carries one file operation, for an engine whose files are on another machine.
    fn open_file_channel(&self) -> Result<OwnedFd> {
        Err(crate::Error::failed("this sandbox's files are on this machine"))
    }

    /// Ends every process, and returns once none is left.
    fn stop(&self);

    /// For a process that is about to exit: stops the engine if it would leave anything behind.
    fn stop_before_exit(&self) {
        self.stop();
    }
}

/// The limits that an engine enforces. CPU time and storage count from its start, as in a [`Reading`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Limits {
    pub cpu_time: Option<u64>,
    pub cpu_rate: Option<u64>,
    pub memory: Option<u64>,
    pub storage: Option<i64>,
    pub processes: Option<u64>,
}

/// CPU time and storage count from the engine's start.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reading {
    pub cpu_time: u64,
    pub memory: u64,
    pub storage: i64,
    pub processes: u64,
    pub breaches: Vec<Breach>,
    /// Why the limits can no longer be held. Every command must then end.
    pub failure: Option<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Breach {
    pub kind: QuotaKind,
    pub effect: Effect,
    /// How much more a refused call asked for.
    pub wanted: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Effect {
    /// The limit is reached, and the kernel does not say whether it has refused anything.
    MayRefuse,
    Refuses,
    /// Every command ends.
    Ends,
}

pub struct Launch<'a> {
    pub command_id: u64,
    pub policy: &'a Policy,
    pub invocation: &'a Invocation,
}

/// One command, with every process that it starts.
pub trait Process: Send + Sync {
    /// Warnings to show before the command starts.
    fn warnings(&self) -> Vec<String>;

    /// Starts the program.
    fn start(&self, sink: Arc<dyn EventSink>) -> Result<Streams>;

    /// Whether it exits within this time. [`Process::next`] still reports the exit, but not a stop during the wait.
    fn ends_within(&self, time: Duration) -> bool;

    /// Waits for its next change of state. [`Progress::Exited`] comes once, and [`Progress::Gone`] comes last.
    fn next(&self) -> Progress;

    fn control(&self, control: Control);

    /// Gives it the paths that its sandbox's policy has gained. Returns what it cannot have, each with the reason.
    fn allow(&self, _policy: &Policy) -> Vec<String> {
        Vec::new()
    }
}

/// Records a command's events, and decides what may leave the sandbox.
pub trait EventSink: Send + Sync {
    /// Waits while the log is behind, or the sandbox is suspended. `false` means that the operation must not go ahead.
    fn record(&self, event: Event) -> bool;

    /// Whether the path exists on the host. An engine in a container cannot look for itself.
    fn host_has(&self, path: &std::path::Path) -> bool {
        // A closed folder in `/tmp` is another user's, who runs the same program.
        let may_be_there =
            |cause: io::Error| cause.kind() == io::ErrorKind::PermissionDenied && !path.starts_with("/tmp");
        path.symlink_metadata().map_or_else(may_be_there, |_| true)
    }

    /// The start and the end of each command, of any sandbox, that could write in this folder. `None` if that is unknown.
    fn times_of_commands(
        &self,
        _folder: &std::path::Path,
    ) -> Option<Vec<(std::time::SystemTime, std::time::SystemTime)>> {
        None
    }

    /// Records a look-up, and returns the name if it is allowed.
    fn look_up(&self, name: &str, details: Details) -> Option<HostName>;

    /// Decides on a TCP connection, and records it unless it stays inside.
    fn admit(self: Arc<Self>, host: &Host, port: u16, details: Details) -> Admission;

    /// Asks a person, and waits while `is_wanted` returns true. An earlier answer is returned at once.
    fn ask(&self, wanted: &Approval, reason: &str, is_wanted: &dyn Fn() -> bool) -> bool;
}

pub enum Admission {
    /// It is for the sandbox's own loopback.
    Inside,
    Refused,
    /// It needs this approval. The engine calls [`EventSink::ask`], and then [`EventSink::admit`] again.
    Held(Approval),
    Outside(Box<dyn Upstream>),
}

/// The host's side of one allowed connection. Both calls block.
pub trait Upstream: Send {
    fn dial(&mut self) -> io::Result<()>;

    /// Carries bytes until both sides have closed. After a failed dial, it resets `inner`.
    fn relay(&mut self, inner: TcpStream);
}

/// The caller's ends of a command's standard streams.
#[derive(Debug, Default)]
pub struct Streams {
    pub input: Option<OwnedFd>,
    pub output: Option<OwnedFd>,
    pub errors: Option<OwnedFd>,
    pub terminal: Option<OwnedFd>,
}

impl Streams {
    /// Splits them for sending: which are present, and their descriptors.
    pub fn pack(self) -> ([bool; 4], Vec<OwnedFd>) {
        let all = [self.input, self.output, self.errors, self.terminal];
        (all.each_ref().map(Option::is_some), all.into_iter().flatten().collect())
    }

    pub fn unpack(present: [bool; 4], descriptors: &mut impl Iterator<Item = OwnedFd>) -> Self {
        let [input, output, errors, terminal] = present.map(|is| is.then(|| descriptors.next()).flatten());
        Self { input, output, errors, terminal }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Control {
    /// To the command's first process.
    Signal(i32),
    /// To its process group, as a terminal sends them.
    SignalGroup(i32),
    /// Makes it the foreground of its terminal, and lets it go on.
    GiveKeyboard,
    /// For a terminal whose outer end is on another machine.
    Resize {
        rows: u16,
        columns: u16,
    },
    /// Its timeout stands still until each of these has had its `ResumeTimeout`.
    PauseTimeout,
    ResumeTimeout,
    /// Ends every process of the command.
    Kill,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Progress {
    Stopped(i32),
    /// It tried to use its terminal from the background.
    WantsKeyboard,
    Exited(Exit),
    Gone,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Exit {
    pub code: i32,
    pub signal: Option<i32>,
    pub timed_out: bool,
    /// Whether processes that it started are still running.
    pub leaves_processes: bool,
    /// Of the processes that have been reaped. `None` if the stub was killed before it could report.
    pub cpu_time: Option<u64>,
    /// The peak resident bytes of one of them.
    pub largest_process: u64,
    pub guardrails: Vec<String>,
    pub warnings: Vec<String>,
    /// The loopback ports that it tried, and on which no server of the sandbox is known.
    #[serde(default)]
    pub unserved_ports: Vec<u16>,
    /// Why it did not start, or why holdpen ended it.
    pub error: Option<String>,
}
