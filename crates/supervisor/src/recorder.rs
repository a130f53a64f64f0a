//! Takes events from the watch's hot path to the database in batches. No event is dropped: when the
//! queue is full, the command waits.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use holdpen_model::audit::{Action, Draft, Event};
use holdpen_model::policy::QuotaKind;
use holdpen_model::{Error, ErrorCode, OrLog, Result};
use holdpen_store::{Store, Writer};
use parking_lot::{Condvar, Mutex, MutexGuard};
use serde_json::json;

use crate::scoring::Scorer;

/// A batch is written at `BATCH` events or after `LINGER`, and a command blocks at either capacity. So a
/// `kill -9` loses at most one full queue, the batch that is being written, and the backlog of reads.
const BATCH: usize = 512;
const CAPACITY: usize = 1024;
const CAPACITY_BYTES: usize = 4 << 20;
const LINGER: Duration = Duration::from_millis(100);

pub struct Recorder {
    sandbox_id: String,
    /// The queue is emptied only under this lock, so batches reach the database in order.
    store: Mutex<Store>,
    queue: Mutex<Queue>,
    has_events: Condvar,
    has_room: Condvar,
    /// The monitor's findings are saved in the same transaction as each batch.
    scorer: Arc<Scorer>,
    position: AtomicI64,
}

#[derive(Default)]
struct Queue {
    events: Vec<Event>,
    /// The supervisor's own entries. They do not count against the capacity, so adding one never blocks.
    drafts: Vec<Draft>,
    bytes: usize,
    log_size: u64,
    size_limit: Option<u64>,
    /// A failed write or a passed quota. While it is set, events are refused, and so are their calls.
    failure: Option<Error>,
}

impl Queue {
    fn is_empty(&self) -> bool {
        self.events.is_empty() && self.drafts.is_empty()
    }

    fn is_full(&self) -> bool {
        self.events.len() >= CAPACITY || self.bytes >= CAPACITY_BYTES
    }
}

impl Recorder {
    pub fn new(sandbox_id: &str, store: Store, scorer: Arc<Scorer>) -> Self {
        let (has_events, has_room, position) = Default::default();
        Self {
            scorer,
            position,
            sandbox_id: sandbox_id.to_owned(),
            store: Mutex::new(store),
            queue: Mutex::default(),
            has_events,
            has_room,
        }
    }

    pub fn store(&self) -> MutexGuard<'_, Store> {
        self.store.lock()
    }

    /// Takes events again after a failure. If its cause remains, the next batch fails too.
    pub fn reopen(&self, size_limit: Option<u64>) {
        let mut queue = self.queue.lock();
        (queue.size_limit, queue.failure) = (size_limit, None);
    }

    pub fn failure(&self) -> Option<Error> {
        self.queue.lock().failure.clone()
    }

    /// Blocks while the queue is full. `false` if the log has failed, and the call must not go on unrecorded.
    pub fn push(&self, event: Event) -> bool {
        let mut queue = self.await_room();
        let is_open = queue.failure.is_none();
        if is_open {
            self.add(&mut queue, event);
        }
        is_open
    }

    /// The same for a call that has gone on already. It is kept even after a failure, for the next write that succeeds.
    pub fn push_past(&self, event: Event) -> bool {
        let mut queue = self.await_room();
        self.add(&mut queue, event);
        queue.failure.is_none()
    }

    fn await_room(&self) -> MutexGuard<'_, Queue> {
        let mut queue = self.queue.lock();
        self.has_room.wait_while(&mut queue, |queue| queue.is_full() && queue.failure.is_none());
        queue
    }

    fn add(&self, queue: &mut Queue, event: Event) {
        queue.bytes +=
            event.target.len() + event.details.argv.iter().map(|word| word.len() + 24).sum::<usize>();
        queue.events.push(event);
        if matches!(queue.events.len(), 1 | BATCH) || queue.is_full() {
            self.has_events.notify_one();
        }
    }

    pub fn push_draft(&self, draft: Draft) {
        self.queue.lock().drafts.push(draft);
        self.has_events.notify_one();
    }

    /// The sequence of the last entry of the last batch.
    pub fn position(&self) -> i64 {
        self.position.load(Ordering::Relaxed)
    }

    /// The log's bytes, as of the last batch.
    pub fn log_size(&self) -> u64 {
        self.queue.lock().log_size
    }

    /// Writes batches for ever, and calls `on_failure` each time the log stops taking events.
    pub fn write_batches(&self, on_failure: impl Fn(&Error)) {
        loop {
            let mut queue = self.queue.lock();
            self.has_events.wait_while(&mut queue, |queue| queue.is_empty() && queue.failure.is_none());
            if let Some(failure) = queue.failure.clone() {
                MutexGuard::unlocked(&mut queue, || on_failure(&failure));
                self.has_events.wait_while(&mut queue, |queue| {
                    queue.failure.is_some() && queue.failure == Some(failure.clone())
                });
                continue;
            }
            let is_small = |queue: &mut Queue| queue.events.len() < BATCH && !queue.is_full();
            self.has_events.wait_while_for(&mut queue, is_small, LINGER);
            if !queue.is_empty() {
                drop(queue);
                self.commit(|_| Ok(())).or_log("write a batch of the log");
            }
        }
    }

    /// Writes what is queued, and then `change`, in one transaction.
    pub fn commit<T>(&self, change: impl FnOnce(&mut Writer<'_>) -> Result<T>) -> Result<T> {
        self.commit_to(&self.store(), change)
    }

    pub fn commit_to<T>(
        &self,
        store: &Store,
        change: impl FnOnce(&mut Writer<'_>) -> Result<T>,
    ) -> Result<T> {
        let (events, own, size_limit) = {
            let mut queue = self.queue.lock();
            queue.bytes = 0;
            (
                std::mem::take(&mut queue.events),
                std::mem::take(&mut queue.drafts),
                queue.size_limit.filter(|_| queue.failure.is_none()),
            )
        };
        self.has_room.notify_all();
        let mut drafts = fold(&events);
        drafts.extend(own.iter().cloned());
        let (mut breach, mut used) = (None, 0);
        let written = store.write(|writer| {
            writer.append(&self.sandbox_id, &drafts)?;
            writer.save_trails(&self.sandbox_id, self.scorer.take_changes(false))?;
            self.position.store(writer.position(&self.sandbox_id)?, Ordering::Relaxed);
            used = writer.log_size(&self.sandbox_id)?;
            if let Some(limit) = size_limit.filter(|limit| used > *limit && !drafts.is_empty()) {
                let details = json!({ "limit": limit, "used": used });
                writer.append(&self.sandbox_id, &[Draft::new(Action::QuotaExceeded, "audit", &details)])?;
                breach = Some(Error::new(ErrorCode::QuotaExceeded, QuotaKind::Audit.breach(limit, used)));
            }
            change(writer)
        });
        let mut queue = self.queue.lock();
        queue.log_size = used;
        if let Err(error) = &written {
            queue.events.splice(..0, events);
            queue.drafts.splice(..0, own);
            // Only a failure of the database ends the commands. Any other error comes from `change`, and the
            // events that were put back go with the next batch.
            let is_database_failure = error.code == ErrorCode::SandboxUnavailable;
            breach = is_database_failure
                .then(|| error.clone().within("the log cannot be written, so the command was ended"));
        }
        if breach.is_some() || written.is_err() {
            queue.failure = queue.failure.take().or(breach);
            self.has_room.notify_all();
            self.has_events.notify_one();
        }
        written
    }
}

/// An operation that is repeated straight away becomes one entry with a count.
fn fold(events: &[Event]) -> Vec<Draft> {
    let is_repeat = |one: &Event, next: &Event| {
        (&one.target, one.action, &one.details) == (&next.target, next.action, &next.details)
    };
    let draft = |repeats: &[Event]| {
        let Event { action, target, details, time } = &repeats[0];
        let counted = (repeats.len() > 1)
            .then(|| holdpen_model::audit::Details { count: Some(repeats.len() as u64), ..details.clone() });
        Draft { time: *time, ..Draft::new(*action, target, counted.as_ref().unwrap_or(details)) }
    };
    events.chunk_by(is_repeat).map(draft).collect()
}
