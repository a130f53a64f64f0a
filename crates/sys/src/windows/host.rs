//! What Windows does in a way of its own.

#[path = "../elsewhere/host.rs"]
mod common;

use std::io;
use std::net::{Shutdown, TcpStream};
use std::os::windows::io::AsRawSocket;
use std::time::{Duration, SystemTime};

use windows_sys::Win32::System::IO::CancelIoEx;

use crate::child::keep_apart;

pub use common::{ends_by, give_way, in_background, return_large_blocks, with_short_path};
pub use std::env::current_exe as own_program;

/// Windows documents none. So an end of the log that a crash has lost is reported as cut.
pub fn boot_id() -> String {
    String::new()
}

/// The time that a file would get now, at the earliest. That clock lags the exact one by up to a tick.
pub fn file_clock() -> SystemTime {
    SystemTime::now() - Duration::from_millis(16)
}

/// The process was started apart from its caller.
pub fn leave_caller() -> io::Result<()> {
    Ok(())
}

/// For a socket that does not linger. Whatever arrives from now on resets it, and so does closing it.
pub(crate) fn abort(socket: &TcpStream) {
    let _ = socket.shutdown(Shutdown::Read);
    // SAFETY: the socket is open, and the calls that wait on it only fail.
    unsafe { CancelIoEx(socket.as_raw_socket() as _, std::ptr::null()) };
}

/// Turns the convention of zero and `GetLastError` into a result.
pub(crate) fn succeeded(returned: i32) -> io::Result<()> {
    if returned == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// For a folder that has no name to try in another case. This host's usual file systems ignore case.
pub fn may_ignore_case(_folder: &std::path::Path) -> bool {
    true
}
