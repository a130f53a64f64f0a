//! Turns a sandbox's readings into the samples that its charts show.

use std::time::{Duration, Instant};

use holdpen_model::sandbox::Usage;
use holdpen_model::time::Timestamp;
use holdpen_store::Sample;

const GAP: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct History {
    /// They are saved with the sandbox's figures, so at least every few seconds.
    pub unsaved: Vec<Sample>,
    /// The peaks since the last sample, and when that was. A short `run` ends before its first.
    open: Option<(Sample, Instant)>,
    was_busy: bool,
}

impl History {
    pub fn take_in(&mut self, usage: &Usage) {
        let now = Sample::new(Timestamp::now(), usage);
        let (peaks, since) =
            self.open.map_or((now, Instant::now()), |(earlier, since)| (earlier.then(now), since));
        let is_due = since.elapsed() >= GAP || (self.was_busy && now.processes == 0);
        self.open = Some(if is_due { (now, Instant::now()) } else { (peaks, since) });
        if is_due {
            // The line must come down again, or the peak would seem to last until the next command.
            let rest = (now.processes == 0)
                .then_some(Sample { timestamp: now.timestamp.after(Duration::from_millis(1)), ..now });
            self.unsaved.extend([peaks].into_iter().chain(rest));
            self.was_busy = rest.is_none();
        }
    }
}
