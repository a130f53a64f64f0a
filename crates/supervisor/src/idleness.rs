//! For how long nobody has used a sandbox. A caller uses it, and so does a visit to a published port.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// How many uses are under way, and when the last one ended.
pub struct Idleness(Mutex<(usize, Instant)>);

/// Dropping it ends the use.
pub struct Use<'a>(&'a Idleness);

impl Idleness {
    pub fn new() -> Self {
        Self(Mutex::new((0, Instant::now())))
    }

    pub fn begin_use(&self) -> Use<'_> {
        self.0.lock().0 += 1;
        Use(self)
    }

    pub fn span(&self) -> Duration {
        match *self.0.lock() {
            (0, since) => since.elapsed(),
            _ => Duration::ZERO,
        }
    }
}

impl Drop for Use<'_> {
    fn drop(&mut self) {
        let mut state = self.0.0.lock();
        *state = (state.0 - 1, Instant::now());
    }
}
