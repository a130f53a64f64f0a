//! The commands of a sandbox that still have a process, and waiting for that set to change.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use crate::command::CommandState;
use crate::scoring::Scorer;

pub type ActivityListener = Box<dyn Fn(bool) + Send + Sync>;

pub struct Registry {
    commands: Mutex<BTreeMap<u64, Arc<CommandState>>>,
    changed: Condvar,
    /// It must know when commands ran, to tell the files that they made from the user's.
    scorer: Arc<Scorer>,
    activity_listener: OnceLock<ActivityListener>,
}

impl Registry {
    pub fn new(scorer: Arc<Scorer>) -> Self {
        Self {
            commands: Mutex::default(),
            changed: Condvar::new(),
            scorer,
            activity_listener: OnceLock::new(),
        }
    }

    pub fn on_activity(&self, listener: ActivityListener) {
        self.activity_listener.get_or_init(|| listener);
    }

    pub fn insert(&self, command: Arc<CommandState>) {
        let mut commands = self.commands.lock();
        if commands.is_empty() {
            self.set_busy(true);
        }
        commands.insert(command.id, command);
        self.changed.notify_all();
    }

    pub fn remove(&self, id: u64) {
        let mut commands = self.commands.lock();
        if commands.remove(&id).is_some() && commands.is_empty() {
            self.set_busy(false);
        }
        self.changed.notify_all();
    }

    fn set_busy(&self, is_busy: bool) {
        self.scorer.set_busy(is_busy);
        if let Some(listener) = self.activity_listener.get() {
            listener(is_busy);
        }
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
