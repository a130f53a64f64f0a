//! All that a supervisor knows of an engine, and an engine of its supervisor.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::audit::Event;
use crate::command::Invocation;
use crate::policy::Policy;
use crate::sandbox::{Isolation, Usage};

pub trait Engine: Send + Sync {
    fn isolation(&self) -> Isolation;

    /// Begins to build a command's wall. Nothing runs until [`Process::start`].
    fn prepare(&self, launch: &Launch<'_>) -> Result<Arc<dyn Process>>;

    /// Ends every process, and returns once none is left.
    fn stop(&self);
}

pub struct Launch<'a> {
    pub command_id: u64,
    pub policy: &'a Policy,
    pub invocation: &'a Invocation,
}

/// One command, with every process that it starts.
pub trait Process: Send + Sync {
    /// What its user should hear before it starts.
    fn warnings(&self) -> Vec<String>;

    fn start(&self, witness: Arc<dyn Witness>) -> Result<Streams>;

    /// Waits this long at most for its end, and leaves that to be read. A stop meanwhile is not told.
    fn ends_within(&self, time: Duration) -> bool;

    /// Waits for news. [`Progress::Exited`] comes once, and [`Progress::Gone`] comes last.
    fn next(&self) -> Progress;

    fn control(&self, control: Control);
}

/// Takes events down.
pub trait Witness: Send + Sync {
    /// Waits while the log is behind. `false` means that the operation must not go ahead.
    fn record(&self, event: Event) -> bool;
}

/// The outer ends of a command's standard streams.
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
    /// Whether processes that it started live on.
    pub leaves_processes: bool,
    pub usage: Usage,
    pub guardrails: Vec<String>,
    pub warnings: Vec<String>,
    /// Why it did not start, or why holdpen ended it.
    pub error: Option<String>,
}
