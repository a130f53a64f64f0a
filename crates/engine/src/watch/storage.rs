//! Tells the meter of each file that is about to grow or go, and refuses growth that cannot fit.

use std::path::Path;

use holdpen_trap::{CallingThread, Trap};
use rustix::io::{Errno, Result};

use crate::meter::Meter;

/// For an operation that the policy allows.
pub fn before_change(meter: &Meter, trap: Trap<'_>, path: &Path, operation: &str) -> Result<()> {
    // What lies in /dev/shm counts as memory.
    if path.starts_with("/dev") || path.starts_with("/proc") {
        return Ok(());
    }
    let may_grow = matches!(operation, "open" | "mkdir" | "mknod" | "symlink" | "bind");
    if may_grow && !meter.has_room(0) {
        return Err(Errno::DQUOT);
    }
    if may_grow || matches!(operation, "truncate" | "delete" | "rename") {
        meter.before_change(trap.notification.trapped.thread, trap.view.root(), path, may_grow);
    }
    Ok(())
}

/// `fallocate` takes a gigabyte in a millisecond, which no sampling would stop.
pub fn before_allocation(
    meter: &Meter,
    thread: &CallingThread,
    descriptor: i32,
    mode: i32,
    start: u64,
    length: u64,
) -> Result<()> {
    let frees = mode & (libc::FALLOC_FL_PUNCH_HOLE | libc::FALLOC_FL_COLLAPSE_RANGE) != 0;
    let path = thread.path_of(descriptor)?;
    let is_memory = path.starts_with("/dev") || path.as_os_str().as_encoded_bytes().starts_with(b"/memfd:");
    let metadata = rustix::fs::fstat(thread.handle(descriptor).or_else(|_| thread.borrow(descriptor))?)?;
    // At most what the file holds past the range's start is there already.
    let more = length.saturating_sub((metadata.st_blocks as u64 * 512).saturating_sub(start));
    (frees || is_memory || meter.has_room(more)).then_some(()).ok_or(Errno::DQUOT)
}
