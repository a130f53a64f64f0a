//! Counts the calls of each method, for the metrics page.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;

#[derive(Default)]
pub struct CallCounters(Mutex<BTreeMap<&'static str, Counts>>);

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub calls: u64,
    pub failures: u64,
    pub time: Duration,
}

impl CallCounters {
    pub fn count(&self, method: &'static str, has_failed: bool, time: Duration) {
        let mut all = self.0.lock();
        let own = all.entry(method).or_default();
        own.calls += 1;
        own.failures += u64::from(has_failed);
        own.time += time;
    }

    pub fn by_method(&self) -> BTreeMap<&'static str, Counts> {
        self.0.lock().clone()
    }
}
