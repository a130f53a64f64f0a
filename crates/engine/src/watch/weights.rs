//! Tells the meter of each file that is about to grow or go, and refuses growth that cannot fit.

use std::path::Path;

use holdpen_sys::seccomp::Answer;
use rustix::io::{Errno, Result};

use super::Trap;

impl Trap<'_> {
    /// For an operation that the policy allows.
    pub(super) fn weigh(&self, path: &Path, operation: &str) -> Answer {
        // What lies in /dev/shm counts as memory.
        if path.starts_with("/dev") || path.starts_with("/proc") {
            return Answer::Proceed;
        }
        let meter = &self.watch.shared.meter;
        let may_grow = matches!(operation, "open" | "mkdir" | "mknod" | "symlink" | "bind");
        if may_grow && !meter.has_room(0) {
            return Answer::Fail(Errno::DQUOT);
        }
        if may_grow || matches!(operation, "truncate" | "delete" | "rename") {
            meter.before_change(self.trapped.thread, self.view.root(), path, may_grow);
        }
        Answer::Proceed
    }

    /// `fallocate` takes a gigabyte in a millisecond, which no sampling would stop.
    pub(super) fn allocate(&self) -> Result<Answer> {
        let frees =
            self.argument(1) as i32 & (libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_COLLAPSE_RANGE) != 0;
        let descriptor = self.argument(0) as i32;
        let path = self.caller.path_of(descriptor)?;
        let is_memory =
            path.starts_with("/dev") || path.as_os_str().as_encoded_bytes().starts_with(b"/memfd:");
        let facts =
            rustix::fs::fstat(self.caller.handle(descriptor).or_else(|_| self.caller.borrow(descriptor))?)?;
        // At most what the file holds below the range's end is there already.
        let (start, length) = (self.argument(2), self.argument(3));
        let more = length.saturating_sub((facts.st_blocks as u64 * 512).saturating_sub(start));
        let fits = frees || is_memory || self.watch.shared.meter.has_room(more);
        Ok(if fits { Answer::Proceed } else { Answer::Fail(Errno::DQUOT) })
    }
}
