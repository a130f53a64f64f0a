//! Bounds what calls may hold at one time. A call that finds no room waits for it.

use std::sync::Arc;
use std::time::Duration;

use holdpen_model::{Error, Result};
use parking_lot::{Condvar, Mutex};

const PATIENCE: Duration = Duration::from_secs(300);

pub struct Budget {
    total: usize,
    free: Mutex<usize>,
    has_grown: Condvar,
}

/// Dropping it gives it back.
pub struct Room {
    budget: Arc<Budget>,
    amount: usize,
}

impl Budget {
    pub fn new(total: usize) -> Arc<Self> {
        Arc::new(Self { total, free: Mutex::new(total), has_grown: Condvar::new() })
    }

    /// More than the whole budget counts as all of it.
    pub fn take(self: &Arc<Self>, amount: usize) -> Result<Room> {
        let (amount, mut free) = (amount.min(self.total), self.free.lock());
        if self.has_grown.wait_while_for(&mut free, |free| *free < amount, PATIENCE).timed_out() {
            return Err(Error::unavailable(
                "too many large calls are open, or their replies unread; try again",
            ));
        }
        *free -= amount;
        Ok(Room { budget: Arc::clone(self), amount })
    }
}

impl Room {
    pub fn shrink_to(&mut self, amount: usize) {
        let freed = self.amount.saturating_sub(amount);
        self.amount -= freed;
        *self.budget.free.lock() += freed;
        self.budget.has_grown.notify_all();
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}
