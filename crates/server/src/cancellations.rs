//! Lets one call cancel another, by the `executionId` that their caller has chosen.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use holdpen_model::{Error, Result};
use parking_lot::Mutex;

/// Calls run side by side, so a cancellation may overtake its call.
const MEMORY: Duration = Duration::from_secs(10);
const LONGEST_ENDING: Duration = Duration::from_secs(20);
const MOST_OF_A_SANDBOX: usize = 4096;

/// By the sandbox's id, and then the `executionId`.
type Key = (String, String);

#[derive(Default)]
pub struct Cancellations(Mutex<BTreeMap<Key, (Arc<Cancellation>, Instant)>>);

#[derive(Default)]
pub struct Cancellation {
    pub flag: Arc<AtomicBool>,
    /// 0 until it has started, and for a cell.
    command: AtomicU64,
    is_running: AtomicBool,
}

/// Dropping it frees the id.
pub struct Registration<'a> {
    all: &'a Cancellations,
    key: Option<Key>,
    pub own: Arc<Cancellation>,
}

impl Cancellations {
    pub fn register(&self, sandbox_id: &str, execution_id: Option<&str>) -> Registration<'_> {
        let key = execution_id.map(|id| (sandbox_id.to_owned(), id.to_owned()));
        let own: Arc<Cancellation> = key.clone().map(|key| self.entry(key)).unwrap_or_default();
        own.is_running.store(true, Ordering::SeqCst);
        Registration { all: self, key, own }
    }

    /// `kill` gets the command, if that has started. It returns once the call has ended, so its caller may then leave.
    pub fn cancel(
        &self,
        sandbox_id: &str,
        execution_id: &str,
        kill: impl FnOnce(u64) -> Result<()>,
    ) -> Result<()> {
        let count = self.0.lock().keys().filter(|(own, _)| own == sandbox_id).count();
        if count > MOST_OF_A_SANDBOX || execution_id.len() > 1024 {
            self.forget_old();
            return Err(Error::invalid(
                "the executionId is longer than 1 KiB, or too many are being cancelled; try again",
            ));
        }
        let own = self.entry((sandbox_id.into(), execution_id.into()));
        own.flag.store(true, Ordering::SeqCst);
        Some(own.command.load(Ordering::SeqCst)).filter(|command| *command > 0).map_or(Ok(()), kill)?;
        let deadline = Instant::now() + LONGEST_ENDING;
        while own.is_running.load(Ordering::SeqCst) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(5));
        }
        Ok(())
    }

    fn entry(&self, key: Key) -> Arc<Cancellation> {
        self.forget_old();
        Arc::clone(&self.0.lock().entry(key).or_insert_with(|| (Arc::default(), Instant::now())).0)
    }

    fn forget_old(&self) {
        self.0.lock().retain(|_, (own, since)| Arc::strong_count(own) > 1 || since.elapsed() < MEMORY);
    }
}

impl Cancellation {
    pub fn is_set(&self) -> bool {
        self.flag.load(Ordering::SeqCst)
    }

    pub fn note_start(&self, command: u64) {
        self.command.store(command, Ordering::SeqCst);
    }
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        self.own.is_running.store(false, Ordering::SeqCst);
        self.key.as_ref().map(|key| self.all.0.lock().remove(key));
    }
}
