//! What a caller can do with a command that has started.

use holdpen_model::Result;
use holdpen_model::command::CommandResult;
use holdpen_model::link::{Control, Streams};
use holdpen_monitor::Alert;
use serde::{Deserialize, Serialize};

/// What a caller hears while its command runs.
#[derive(Clone)]
pub enum Notice {
    Alert(Alert),
    /// It is in the result too.
    Warning(String),
}

pub type Listener = Box<dyn Fn(&Notice) + Send + Sync>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Update {
    Stopped(i32),
    WantsKeyboard,
    /// A notice has been passed to the [`Listener`].
    Alerted,
    Finished {
        result: Box<CommandResult>,
        leaves_processes: bool,
    },
}

/// A command as its caller sees it, in this process or through a socket.
pub trait CommandHandle: Send + Sync {
    fn warnings(&self) -> Vec<String>;

    /// Waits for the next update. [`Update::Finished`] is the last.
    fn next(&self) -> Result<Update>;

    fn control(&self, control: Control);

    /// The listener gets every notice, including earlier ones, and may be called on any thread.
    fn on_notice(&self, listener: Listener);

    /// Runs `pause`, which may stop this whole process, at a moment when the process holds no database lock.
    fn at_rest(&self, pause: &dyn Fn()) {
        pause();
    }

    /// Gives the supervisor the outputs that background processes still write to, so that it logs them.
    fn hand_back(&self, _streams: Streams) {}
}
