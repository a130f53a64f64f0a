//! File locks, with a bound on the wait and the name of whoever is in the way.

use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind};
use std::sync::mpsc;
use std::time::Duration;

use crate::others::Other;

const GLANCE: Duration = Duration::from_millis(200);
/// So many glances at one holder that does nothing. They are counted, since this process may be stopped meanwhile too.
const MOST_IDLE: u32 = 30;

/// For how long the lock is usually held.
#[derive(Clone, Copy, PartialEq)]
pub enum Held {
    /// Nobody waits for anything else meanwhile. A holder that was stopped in that moment is let run until it lets go.
    Briefly,
    /// Its holder may be copying files, or waiting for a program or a person.
    ForLong,
}

/// Returns the file, which then holds the lock. No clone of it may be in use.
pub fn exclusive(file: File, held: Held) -> io::Result<File> {
    take(file, File::try_lock, File::lock, held)
}

pub fn shared(file: File, held: Held) -> io::Result<File> {
    take(file, File::try_lock_shared, File::lock_shared, held)
}

fn take(
    file: File,
    attempt: fn(&File) -> Result<(), TryLockError>,
    queue: fn(&File) -> io::Result<()>,
    held: Held,
) -> io::Result<File> {
    match attempt(&file) {
        Ok(()) => return Ok(file),
        Err(TryLockError::Error(cause)) => return Err(cause),
        Err(TryLockError::WouldBlock) => {}
    }
    // The kernel's queue is fair, but has no timeout. If we give up, this thread closes the last descriptor when its turn comes.
    let ((sender, turn), own) = (mpsc::channel(), file.try_clone()?);
    let wait = move || {
        let mut attempts = std::iter::repeat_with(|| queue(&own));
        let _ = sender.send(
            attempts.find(|done| !done.as_ref().is_err_and(|cause| cause.kind() == ErrorKind::Interrupted)),
        );
    };
    std::thread::Builder::new().stack_size(64 << 10).spawn(wait)?;
    let (most, mut idle, mut holder) = (if held == Held::Briefly { 300 } else { 3000 }, 0, None::<Other>);
    let mut has_looked = false;
    for _ in 0..most {
        let glance = || turn.recv_timeout(GLANCE).ok().flatten();
        let done = match holder.filter(|holder| has_looked && held == Held::Briefly && holder.is_stopped()) {
            Some(stopped) => stopped.continued(glance),
            None => glance(),
        };
        if let Some(done) = done {
            return done.map(|()| file);
        }
        let seen = Other::in_turn(&file, || Other::holding(&file));
        has_looked = seen.is_some();
        let before = holder;
        holder = seen.unwrap_or(before);
        let is_idle =
            |holder: Other| if held == Held::Briefly { !holder.is_working() } else { holder.is_stopped() };
        idle = if before == holder && holder.is_some_and(is_idle) { idle + 1 } else { 0 };
        if idle >= MOST_IDLE && has_looked {
            break;
        }
    }
    Err(io::Error::new(ErrorKind::TimedOut, format!("it is locked by {}", culprit(holder))))
}

/// Names a process that does not answer, with what can be done about it.
pub fn culprit(other: Option<Other>) -> String {
    match other.map(|other| (other.id(), other.is_stopped())) {
        Some((id, true)) => {
            format!("process {id}, which is stopped; continue it with `kill -CONT {id}`")
        }
        Some((id, false)) => format!("process {id}; try again, or end it with `kill {id}`"),
        None => "another process; try again".into(),
    }
}
