//! One budget of bytes a second, for all connections and both directions.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// What may pass at once after a pause.
const BURST: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Pace {
    /// Bytes a second, and the moment at which the bytes so far will have been paid for.
    budget: Mutex<Option<(u64, Instant)>>,
}

impl Pace {
    pub fn set(&self, rate: Option<u64>) {
        let mut budget = self.budget.lock();
        if budget.map(|(old, _)| old) != rate {
            *budget = rate.map(|rate| (rate, Instant::now()));
        }
    }

    /// The most to move in one go, so that connections take turns.
    pub fn portion(&self) -> usize {
        self.budget.lock().map_or(usize::MAX, |(rate, _)| (rate / 50).max(1) as usize)
    }

    /// Sleeps for as long as these bytes take at the rate.
    pub fn pay(&self, bytes: usize) {
        let due = self.budget.lock().as_mut().map(|(rate, spent)| {
            let earliest = Instant::now().checked_sub(BURST).unwrap_or(*spent);
            *spent = earliest.max(*spent) + Duration::from_secs_f64(bytes as f64 / *rate as f64);
            *spent
        });
        due.into_iter().for_each(|due| std::thread::sleep(due.saturating_duration_since(Instant::now())));
    }
}
