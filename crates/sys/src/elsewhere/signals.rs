//! Signals as something to read, on macOS and Windows. They have Linux's numbers, since they go to its engine.

#[cfg_attr(unix, path = "../macos/handlers.rs")]
#[cfg_attr(windows, path = "../windows/handlers.rs")]
mod handlers;

use std::io::{self, Read};
use std::sync::OnceLock;

use rustix::fd::{AsFd, BorrowedFd};

use crate::local::{self, Socket};

pub use handlers::{block, is_ignored, obey_after, stop_own_group, unblock_all};

pub const SIGHUP: i32 = 1;
pub const SIGINT: i32 = 2;
pub const SIGQUIT: i32 = 3;
pub const SIGKILL: i32 = 9;
pub const SIGUSR1: i32 = 10;
pub const SIGUSR2: i32 = 12;
pub const SIGPIPE: i32 = 13;
pub const SIGALRM: i32 = 14;
pub const SIGTERM: i32 = 15;
pub const SIGCONT: i32 = 18;
pub const SIGSTOP: i32 = 19;
pub const SIGTSTP: i32 = 20;
pub const SIGWINCH: i32 = 28;

/// A handler writes a signal's number to the first, and the reader takes it from the second.
static QUEUE: OnceLock<(Socket, Socket)> = OnceLock::new();

/// It takes no lock and never waits, so a handler may call it.
pub(crate) fn post(signal: i32) {
    let _ = QUEUE.get().map(|(inlet, _)| rustix::io::write(inlet, &[signal as u8]));
}

/// Takes a blocked signal's default action now, as if it had not been blocked.
pub fn obey(signal: i32) {
    obey_after(signal, || {});
}

#[derive(Debug)]
pub struct SignalReader(&'static Socket);

impl SignalReader {
    pub fn new(signals: &[i32]) -> io::Result<Self> {
        let (inlet, outlet) = local::pair()?;
        inlet.set_nonblocking(true).and_then(|()| outlet.set_nonblocking(true))?;
        let (_, outlet) = QUEUE.get_or_init(|| (inlet, outlet));
        block(signals);
        Ok(Self(outlet))
    }

    /// A pending signal, without waiting.
    pub fn take(&self) -> Option<i32> {
        let (mut outlet, mut number) = (self.0, [0]);
        outlet.read_exact(&mut number).ok().map(|()| number[0].into())
    }
}

#[cfg(unix)]
impl AsFd for SignalReader {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[cfg(windows)]
impl std::os::windows::io::AsSocket for SignalReader {
    fn as_socket(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
