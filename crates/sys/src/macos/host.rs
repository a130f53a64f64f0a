//! What macOS does in a way of its own.

#[path = "../elsewhere/host.rs"]
mod common;

use std::ffi::{CStr, OsString};
use std::io;
use std::net::TcpStream;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::SystemTime;

use rustix::process::Pid;
use rustix::termios::ttyname;

use crate::checked;

pub use common::{ends_by, give_way, in_background, return_large_blocks, with_short_path};
pub use std::env::current_exe as own_program;

/// It changes when the machine restarts.
pub fn boot_id() -> String {
    let (name, mut id) = (c"kern.bootsessionuuid", [0; 64]);
    let mut length = id.len();
    // SAFETY: the kernel writes at most `length` bytes, and is given no new value.
    unsafe {
        libc::sysctlbyname(name.as_ptr(), id.as_mut_ptr().cast(), &raw mut length, std::ptr::null_mut(), 0)
    };
    CStr::from_bytes_until_nul(&id).unwrap_or_default().to_string_lossy().into_owned()
}

pub fn file_clock() -> SystemTime {
    SystemTime::now()
}

/// The leader of a group could not start a session, so [`leave_caller`] does it all.
fn keep_apart(command: &mut Command) -> &mut Command {
    command
}

/// Gives up the caller's descriptors and session.
pub fn leave_caller() -> io::Result<()> {
    let open =
        std::fs::read_dir("/dev/fd")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    for inherited in open.filter(|number| *number > 2).collect::<Vec<libc::c_int>>() {
        // SAFETY: this only asks. What our own process has opened closes on exec, so nothing owns the rest.
        unsafe {
            if libc::fcntl(inherited, libc::F_GETFD) == 0 {
                libc::close(inherited);
            }
        }
    }
    Ok(rustix::process::setsid().map(drop)?)
}

pub(crate) fn peer(socket: impl AsFd) -> io::Result<Pid> {
    let (socket, mut pid, mut length) =
        (socket.as_fd().as_raw_fd(), 0, size_of::<libc::pid_t>() as libc::socklen_t);
    // SAFETY: the kernel writes at most `length` bytes.
    checked(unsafe {
        libc::getsockopt(socket, libc::SOL_LOCAL, libc::LOCAL_PEERPID, (&raw mut pid).cast(), &raw mut length)
    })?;
    Pid::from_raw(pid).ok_or(io::ErrorKind::NotConnected.into())
}

/// `/dev/tty` cannot be polled here.
pub(crate) fn terminal_name() -> io::Result<PathBuf> {
    let name = ttyname(io::stdin(), []).or_else(|_| ttyname(io::stderr(), []))?;
    Ok(OsString::from_vec(name.into_bytes()).into())
}

/// For a socket that does not linger.
pub(crate) fn abort(socket: &TcpStream) {
    // SAFETY: the call touches no memory.
    unsafe { libc::disconnectx(socket.as_raw_fd(), libc::SAE_ASSOCID_ANY, libc::SAE_CONNID_ANY) };
}

/// For a folder that has no name to try in another case. This host's usual file systems ignore case.
pub fn may_ignore_case(_folder: &std::path::Path) -> bool {
    true
}
