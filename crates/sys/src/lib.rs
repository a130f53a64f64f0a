//! Safe wrappers round system calls. This is the only crate with `unsafe`.
#![allow(unsafe_code)]

pub mod cgroup;
pub mod channel;
pub mod files;
pub mod launch;
pub mod mount;
pub mod net;
pub mod process;
pub mod seccomp;
pub mod signals;
pub mod status;
pub mod terminal;
pub mod tree;
pub mod wait;

use std::io;

/// Turns the C convention of -1 and `errno` into a result.
fn checked<T: Into<i64> + Copy>(returned: T) -> io::Result<T> {
    if returned.into() == -1 { Err(io::Error::last_os_error()) } else { Ok(returned) }
}

/// Whether the running kernel is at least this release.
pub fn kernel_at_least(major: u32, minor: u32) -> bool {
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|part| part.parse().unwrap_or(0));
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)) >= (major, minor)
}

pub fn random<const N: usize>() -> io::Result<[u8; N]> {
    // Up to 256 bytes always come whole.
    const { assert!(N <= 256) };
    let mut bytes = [0; N];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    Ok(bytes)
}
