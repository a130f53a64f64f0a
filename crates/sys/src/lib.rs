//! Safe wrappers round system calls. This is the only crate with `unsafe`.
//!
//! A module that differs between hosts has the same functions on each. On Windows a descriptor is a socket,
//! since nothing else can be polled there. `rustix::fd` names the types for every host.
#![allow(unsafe_code)]

pub mod cgroup;
pub mod channel;
pub mod files;
pub mod handles;
pub mod identity;
pub mod links;
pub mod locks;
pub mod proc_text;
pub mod programs;
pub mod tcp;
pub mod wait;

#[cfg_attr(target_os = "linux", path = "linux/host.rs")]
#[cfg_attr(target_os = "macos", path = "macos/host.rs")]
#[cfg_attr(windows, path = "windows/host.rs")]
pub mod host;
#[cfg_attr(not(target_os = "linux"), path = "elsewhere/net.rs")]
pub mod net;
#[cfg_attr(not(target_os = "linux"), path = "elsewhere/others.rs")]
pub mod others;
#[cfg_attr(not(target_os = "linux"), path = "elsewhere/signals.rs")]
pub mod signals;

#[cfg_attr(unix, path = "unix/child.rs")]
#[cfg_attr(windows, path = "windows/child.rs")]
pub mod child;
#[cfg_attr(unix, path = "unix/disk.rs")]
#[cfg_attr(windows, path = "windows/disk.rs")]
pub mod disk;
#[cfg_attr(unix, path = "unix/local.rs")]
#[cfg_attr(windows, path = "windows/local.rs")]
pub mod local;
#[cfg_attr(unix, path = "unix/stdio.rs")]
#[cfg_attr(windows, path = "windows/stdio.rs")]
pub mod stdio;
#[cfg_attr(windows, path = "windows/tree.rs")]
pub mod tree;
#[cfg_attr(unix, path = "unix/tty.rs")]
#[cfg_attr(windows, path = "windows/tty.rs")]
pub mod tty;

#[cfg(target_os = "linux")]
#[path = "linux/acting.rs"]
mod acting;
#[cfg(target_os = "linux")]
pub mod descendants;
#[cfg(target_os = "linux")]
pub mod ipc;
#[cfg(target_os = "linux")]
pub mod launch;
#[cfg(target_os = "linux")]
pub mod mount;
#[cfg(target_os = "linux")]
pub mod no_links;
#[cfg(target_os = "linux")]
pub mod own_mounts;
#[cfg(target_os = "linux")]
pub mod process;
#[cfg(target_os = "linux")]
pub mod process_tree;
#[cfg(target_os = "linux")]
pub mod seccomp;
#[cfg(target_os = "linux")]
pub mod status;
#[cfg(target_os = "linux")]
pub mod tcp_listeners;
#[cfg(target_os = "linux")]
pub mod terminal;

use std::io;

/// Turns the C convention of -1 and `errno` into a result.
fn checked<T: Into<i64> + Copy>(returned: T) -> io::Result<T> {
    if returned.into() == -1 { Err(io::Error::last_os_error()) } else { Ok(returned) }
}

/// For an error that is dropped on purpose. It leaves a line among the diagnostics of `HOLDPEN_LOG`.
#[cfg(target_os = "linux")]
fn or_log<T>(result: Result<T, impl std::fmt::Display>, step: &str) -> Option<T> {
    result.inspect_err(|cause| log::debug!("cannot {step}: {cause}")).ok()
}

pub fn random<const N: usize>() -> io::Result<[u8; N]> {
    // Up to 256 bytes always come whole.
    const { assert!(N <= 256) };
    let mut bytes = [0; N];
    #[cfg(target_os = "linux")]
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    #[cfg(not(target_os = "linux"))]
    getrandom::fill(&mut bytes).map_err(|cause| io::Error::other(cause.to_string()))?;
    Ok(bytes)
}

pub fn random_uuid() -> io::Result<String> {
    Ok(uuid::Builder::from_random_bytes(random()?).into_uuid().to_string())
}
