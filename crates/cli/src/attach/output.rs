//! Passes one of a command's outputs on, or collects it.

use std::io::IsTerminal;

use holdpen_manager::Captured;
use holdpen_sys::{stdio, wait};
use rustix::buffer::spare_capacity;
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use rustix::io::Errno;

/// The most that a pipe can hold. What comes after that is from processes left in the background.
const MOST_LEFT: usize = 1 << 20;

pub enum Sink {
    Stream(stdio::Stream),
    Capture,
}

/// Also returns the source, if something may still write to it.
/// Without `ended`, it reads until every writer has gone.
pub fn relay(source: OwnedFd, sink: Sink, ended: Option<BorrowedFd<'_>>) -> (Captured, Option<OwnedFd>) {
    let (mut captured, mut buffer, mut left) = (Captured::default(), Vec::with_capacity(64 << 10), MOST_LEFT);
    let is_terminal = matches!(sink, Sink::Stream(stream) if stream.is_terminal());
    while let Ok([has_data, has_ended]) =
        wait::readable([source.as_fd(), ended.unwrap_or(source.as_fd())], None)
    {
        // The last bytes may have come between the two checks.
        let has_data = has_data || wait::has_more(&source);
        if !has_data || left == 0 {
            return (captured, Some(source));
        }
        buffer.clear();
        match rustix::io::read(&source, spare_capacity(&mut buffer)) {
            Ok(1..) => left = left.saturating_sub(if has_ended { buffer.len() } else { 0 }),
            Err(Errno::AGAIN | Errno::INTR) => continue,
            _ => break,
        }
        match sink {
            Sink::Capture => captured.push(&buffer),
            Sink::Stream(stream) => {
                let _turn = is_terminal.then(|| super::TERMINAL.lock());
                if is_terminal {
                    super::screen::observe(&buffer);
                }
                // Closing the source gives the command the broken pipe that we got.
                if let Err(cause) = stdio::write_all(stream, &buffer) {
                    captured.is_cut = cause.kind() != std::io::ErrorKind::BrokenPipe;
                    break;
                }
            }
        }
    }
    (captured, None)
}
