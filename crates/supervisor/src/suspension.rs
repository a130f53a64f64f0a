//! Whether the monitor has suspended the sandbox, and waiting for a person to resume it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

const POLL_INTERVAL: Duration = Duration::from_millis(50);

pub struct Suspension {
    is_suspended: AtomicBool,
    transition: Mutex<()>,
    resumed: Condvar,
}

impl Suspension {
    pub fn new(is_suspended: bool) -> Self {
        Self { is_suspended: is_suspended.into(), transition: Mutex::default(), resumed: Condvar::new() }
    }

    pub fn is_suspended(&self) -> bool {
        self.is_suspended.load(Ordering::Acquire)
    }

    /// Held for the whole of suspending or resuming, so that this flag, the engine and the database agree.
    pub fn lock(&self) -> MutexGuard<'_, ()> {
        self.transition.lock()
    }

    /// `false` if it was suspended already.
    pub fn suspend(&self) -> bool {
        !self.is_suspended.swap(true, Ordering::AcqRel)
    }

    pub fn resume(&self) {
        self.is_suspended.store(false, Ordering::Release);
        self.resumed.notify_all();
    }

    /// Blocks while the sandbox is suspended. `false` if `gives_up` says so first.
    pub fn await_resumption(&self, gives_up: impl Fn() -> bool) -> bool {
        while self.is_suspended() {
            if gives_up() {
                return false;
            }
            self.resumed.wait_for(&mut self.transition.lock(), POLL_INTERVAL);
        }
        true
    }
}
