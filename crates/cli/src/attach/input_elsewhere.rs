//! Feeds standard input to a command on macOS and Windows. It reads ahead, as every remote engine does.

use std::io::{self, IsTerminal, Read};

use holdpen_model::OrLog;
use holdpen_sys::wait;
use rustix::fd::{BorrowedFd, OwnedFd};

pub fn may_have_data() -> bool {
    !io::stdin().is_terminal()
}

/// A read cannot be called off, so its thread is left to end with the process.
pub fn relay(pipe: OwnedFd, _ended: BorrowedFd<'_>) {
    super::spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length @ 1..) = io::stdin().read(&mut buffer)
            && wait::write_all(&pipe, &buffer[..length]).is_ok()
        {}
    })
    .or_log("start a thread for standard input");
}
