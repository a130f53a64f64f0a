//! The reports of one command that wait for its sink. A sound engine waits for its replies, so it never fills this.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};

use holdpen_model::link::Progress;

use crate::wire::messages::Report;

const MOST_BYTES: usize = 64 << 20;
/// What a report takes besides its text.
const OVERHEAD: usize = 1024;

pub struct ReportQueue {
    sender: mpsc::Sender<(u64, Report, usize)>,
    bytes: Arc<AtomicUsize>,
}

/// Each with its call's number.
pub struct Reports {
    receiver: mpsc::Receiver<(u64, Report, usize)>,
    bytes: Arc<AtomicUsize>,
}

/// A command can stop and go on as often as it likes, and only the latest time matters.
pub fn is_passing(progress: &Progress) -> bool {
    matches!(progress, Progress::Stopped(_) | Progress::WantsKeyboard)
}

impl ReportQueue {
    pub fn new() -> (Self, Reports) {
        let ((sender, receiver), bytes) = (mpsc::channel(), Arc::default());
        (Self { sender, bytes: Arc::clone(&bytes) }, Reports { receiver, bytes })
    }

    /// `false` if nobody will read it. An error means that the engine must be given up.
    pub fn push(&self, number: u64, report: Report, length: usize) -> io::Result<bool> {
        let (held, weight) = (self.bytes.load(Ordering::Relaxed), length + OVERHEAD);
        if held > MOST_BYTES / 16 && matches!(&report, Report::Progress(progress) if is_passing(progress)) {
            return Ok(false);
        }
        if held > MOST_BYTES {
            return Err(io::Error::other("the engine does not wait for its replies"));
        }
        self.bytes.fetch_add(weight, Ordering::Relaxed);
        let is_sent = self.sender.send((number, report, weight)).is_ok();
        self.bytes.fetch_sub(if is_sent { 0 } else { weight }, Ordering::Relaxed);
        Ok(is_sent)
    }
}

impl Iterator for Reports {
    type Item = (u64, Report);

    fn next(&mut self) -> Option<Self::Item> {
        let (number, report, weight) = self.receiver.recv().ok()?;
        self.bytes.fetch_sub(weight, Ordering::Relaxed);
        Some((number, report))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_stops_is_dropped_and_any_other_ends_the_engine() {
        let (queue, mut reports) = ReportQueue::new();
        let stops =
            (0..100_000).filter(|_| queue.push(0, Report::Progress(Progress::Stopped(19)), 30).unwrap());
        assert!(stops.count() < 5000);
        let others = (0..100).take_while(|_| queue.push(0, Report::Withdraw(1), 1 << 20).is_ok()).count();
        assert!((50..=64).contains(&others));
        assert_eq!(reports.by_ref().take(4000).count(), 4000);
        assert!(queue.push(0, Report::Withdraw(1), 10).unwrap());
    }
}
