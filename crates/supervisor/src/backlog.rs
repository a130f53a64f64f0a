//! The reads that have gone on before they were scored and logged, in order. Any other event comes after them all.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use holdpen_model::audit::Event;
use parking_lot::{Condvar, Mutex};

use crate::command::CommandState;

/// With this many waiting, the next caller works them off itself.
const CAPACITY: usize = 512;
/// Waking a thread for each read would cost more than the read's own work.
const LINGER: Duration = Duration::from_millis(4);

type Read = (Arc<CommandState>, Event);

#[derive(Default)]
pub struct Backlog {
    queue: Mutex<Queue>,
    has_reads: Condvar,
    /// While the log takes no events, no call may go on.
    is_closed: AtomicBool,
    /// Those that are being worked off. Holding it keeps them in order.
    taken: Mutex<Vec<Read>>,
}

#[derive(Default)]
struct Queue {
    reads: Vec<Read>,
    /// The target of the last event of any kind.
    previous: String,
}

impl Backlog {
    /// Takes an event that `can_wait`. Otherwise it is given back, as is one that repeats a target, which is how a
    /// flood shows.
    pub fn offer(&self, command: &Arc<CommandState>, event: Event, can_wait: bool) -> Option<Event> {
        let mut queue = self.queue.lock();
        let is_repeat = queue.previous == event.target;
        queue.previous.clone_from(&event.target);
        if !can_wait || is_repeat || self.is_closed.load(Ordering::Relaxed) || queue.reads.len() >= CAPACITY {
            return Some(event);
        }
        queue.reads.push((Arc::clone(command), event));
        self.has_reads.notify_one();
        None
    }

    pub fn set_open(&self, is_open: bool) {
        // Writing it each time would take its cache line from the watch's core.
        if self.is_closed.load(Ordering::Relaxed) == is_open {
            self.is_closed.store(!is_open, Ordering::Relaxed);
        }
    }

    /// Returns once each read that was taken so far has been through `record`.
    pub fn drain(&self, mut record: impl FnMut(&Arc<CommandState>, Event)) {
        let mut taken = self.taken.lock();
        std::mem::swap(&mut *taken, &mut self.queue.lock().reads);
        taken.drain(..).for_each(|(command, event)| record(&command, event));
    }

    /// Returns shortly after there are reads.
    pub fn await_reads(&self) {
        self.has_reads.wait_while(&mut self.queue.lock(), |queue| queue.reads.is_empty());
        std::thread::sleep(LINGER);
    }
}
