//! The commands of a sandbox that still have a process, and waiting for that set to change.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use holdpen_model::{OrLog, Result};
use holdpen_snapshot::Tracker;
use parking_lot::{Condvar, Mutex};

use crate::command::CommandState;
use crate::scoring::Scorer;

pub struct Registry {
    commands: Mutex<BTreeMap<u64, Arc<CommandState>>>,
    changed: Condvar,
    /// It must know when commands ran, to tell the files that they made from the user's.
    scorer: Arc<Scorer>,
    /// A stored sandbox's, which must know it too. `run` tells its own, so that it can show progress.
    tracker: Option<Arc<Tracker>>,
}

impl Registry {
    pub fn new(scorer: Arc<Scorer>, tracker: Option<Arc<Tracker>>) -> Self {
        Self { commands: Mutex::default(), changed: Condvar::new(), scorer, tracker }
    }

    /// It is listed in any case. An error means that `undo` may not know its changes for the sandbox's.
    pub fn insert(&self, command: Arc<CommandState>) -> Result<()> {
        let mut commands = self.commands.lock();
        let mut tracked = Ok(());
        if commands.is_empty() {
            self.scorer.set_busy(true);
            tracked = self.tracker.iter().try_for_each(|tracker| tracker.begin(&|_| {}));
        }
        commands.insert(command.id, command);
        self.changed.notify_all();
        tracked
    }

    pub fn remove(&self, id: u64) {
        let mut commands = self.commands.lock();
        if commands.remove(&id).is_some() && commands.is_empty() {
            self.scorer.set_busy(false);
            // The write log stays, and the next `diff` or `undo` reads it.
            self.tracker.as_ref().map(|tracker| tracker.end(&|_| {}, &[]).or_log("note what has changed"));
        }
        self.changed.notify_all();
    }

    /// Wakes those who wait for a command that has finished but stays listed.
    pub fn wake_waiters(&self) {
        let _commands = self.commands.lock();
        self.changed.notify_all();
    }

    pub fn get(&self, id: u64) -> Option<Arc<CommandState>> {
        self.commands.lock().get(&id).cloned()
    }

    pub fn all(&self) -> Vec<Arc<CommandState>> {
        self.commands.lock().values().cloned().collect()
    }

    pub fn is_empty(&self) -> bool {
        self.commands.lock().is_empty()
    }

    pub fn await_any(&self) {
        self.changed.wait_while(&mut self.commands.lock(), |all| all.is_empty());
    }

    pub fn await_finished(&self, id: u64) {
        self.changed
            .wait_while(&mut self.commands.lock(), |all| all.get(&id).is_some_and(|one| !one.is_finished()));
    }

    pub fn await_removed(&self, id: u64) {
        self.changed.wait_while(&mut self.commands.lock(), |all| all.contains_key(&id));
    }

    /// Waits at most `timeout` until no listed command has an id that `is_awaited`.
    pub fn await_all_removed(&self, is_awaited: impl Fn(&u64) -> bool, timeout: Duration) {
        self.changed.wait_while_for(&mut self.commands.lock(), |all| all.keys().any(&is_awaited), timeout);
    }
}
