//! The user's terminal.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use rustix::termios::{self, InputModes, LocalModes, OptionalActions, OutputModes, SpecialCodeIndex};

use crate::wait;

pub use rustix::termios::Termios as Modes;

/// For [`show`] and [`read`], whatever the standard streams are.
pub fn open() -> io::Result<File> {
    File::options().read(true).write(true).open(crate::host::terminal_name()?)
}

pub fn show(terminal: &File, text: &str) -> io::Result<()> {
    wait::write_all(terminal, text.as_bytes())
}

pub fn read(keyboard: impl AsFd, keys: &mut [u8]) -> io::Result<usize> {
    Ok(rustix::io::read(keyboard, keys)?)
}

/// Whether there are keys to read by then.
pub fn has_keys(keyboard: impl AsFd, deadline: Instant) -> io::Result<bool> {
    wait::readable([keyboard.as_fd()], Some(deadline)).map(|[has_keys]| has_keys)
}

/// Whether there are keys to read, and whether `other` is readable.
pub fn await_keys(keyboard: impl AsFd, other: BorrowedFd<'_>) -> io::Result<[bool; 2]> {
    wait::readable([keyboard.as_fd(), other], None)
}

/// `None` for a terminal that is not our controlling one.
pub fn is_in_front(terminal: impl AsFd) -> Option<bool> {
    termios::tcgetpgrp(terminal).ok().map(|group| group == rustix::process::getpgrp())
}

/// Rows and columns.
pub fn size(screen: impl AsFd) -> Option<(u16, u16)> {
    termios::tcgetwinsize(screen).ok().map(|size| (size.ws_row, size.ws_col))
}

/// `false` if `inner` is no terminal.
pub fn copy_size(screen: impl AsFd, inner: BorrowedFd<'_>) -> bool {
    termios::tcgetwinsize(screen).and_then(|size| termios::tcsetwinsize(inner, size)).is_ok()
}

#[cfg(target_os = "linux")]
pub fn modes_for_engine(keyboard: impl AsFd) -> Vec<u32> {
    crate::terminal::read_modes(keyboard).unwrap_or_default()
}

/// This host's numbers mean nothing to Linux.
#[cfg(not(target_os = "linux"))]
pub fn modes_for_engine(_keyboard: impl AsFd) -> Vec<u32> {
    Vec::new()
}

/// Whether a new line does not go back to the margin by itself.
pub fn is_raw(screen: impl AsFd) -> bool {
    termios::tcgetattr(screen).is_ok_and(|modes| !modes.output_modes.contains(OutputModes::OPOST))
}

/// Returns the modes that it had.
pub fn make_raw(keyboard: impl AsFd) -> io::Result<Modes> {
    // From the background this waits for `fg`, after which the shell has put its own modes back.
    termios::tcdrain(&keyboard)?;
    let before = termios::tcgetattr(&keyboard)?;
    let mut raw = before.clone();
    raw.make_raw();
    termios::tcsetattr(keyboard, OptionalActions::Now, &raw)?;
    Ok(before)
}

pub fn restore(keyboard: impl AsFd, modes: &Modes) {
    let _ = termios::tcsetattr(keyboard, OptionalActions::Drain, modes);
}

pub fn suspend_key(modes: &Modes) -> Option<u8> {
    Some(modes.special_codes[SpecialCodeIndex::VSUSP])
}

/// It gives whole lines during `converse`. What is typed before `quiet` has passed, or left unread, is dropped.
pub fn with_lines<T>(terminal: &File, quiet: Duration, converse: impl FnOnce() -> T) -> io::Result<T> {
    let before = termios::tcgetattr(terminal)?;
    let mut modes = before.clone();
    modes.local_modes =
        (modes.local_modes | LocalModes::ICANON | LocalModes::ECHO | LocalModes::ECHOE) - LocalModes::ISIG;
    modes.input_modes |= InputModes::ICRNL;
    modes.output_modes |= OutputModes::OPOST | OutputModes::ONLCR;
    // So Ctrl-C ends the line, and means no.
    modes.special_codes[SpecialCodeIndex::VEOL] = modes.special_codes[SpecialCodeIndex::VINTR];
    termios::tcdrain(terminal)?;
    std::thread::sleep(quiet);
    termios::tcsetattr(terminal, OptionalActions::Flush, &modes)?;
    let line = converse();
    termios::tcsetattr(terminal, OptionalActions::Flush, &before)?;
    Ok(line)
}
