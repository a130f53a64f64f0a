//! Waiting on descriptors.

use std::io;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fd::{AsFd, BorrowedFd};
use rustix::io::Errno;

/// Which of the descriptors are ready for their events, or closed. None is, once `deadline` has passed.
pub fn ready<const N: usize>(
    wanted: [(BorrowedFd<'_>, PollFlags); N],
    deadline: Option<Instant>,
) -> io::Result<[bool; N]> {
    let mut polled = wanted.map(|(descriptor, events)| PollFd::from_borrowed_fd(descriptor, events));
    loop {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        match poll(&mut polled, left.and_then(|left| Timespec::try_from(left).ok()).as_ref()) {
            Ok(_) => return Ok(polled.map(|one| !one.revents().is_empty())),
            Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
}

pub fn readable<const N: usize>(
    descriptors: [BorrowedFd<'_>; N],
    deadline: Option<Instant>,
) -> io::Result<[bool; N]> {
    ready(descriptors.map(|descriptor| (descriptor, PollFlags::IN)), deadline)
}

/// Whether what has been written to a [`crate::local::pipe`] is still to be read, or its writers have gone.
pub fn has_more(source: impl AsFd) -> bool {
    // There it is a connection, on which bytes take a moment.
    let delay = Duration::from_millis(if cfg!(windows) { 50 } else { 0 });
    readable([source.as_fd()], Some(Instant::now() + delay)).is_ok_and(|[ready]| ready)
}

/// Writes everything, even where another process has made the descriptor non-blocking.
pub fn write_all(descriptor: impl AsFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match rustix::io::write(descriptor.as_fd(), bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(Errno::AGAIN | Errno::INTR) => drop(ready([(descriptor.as_fd(), PollFlags::OUT)], None)?),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
