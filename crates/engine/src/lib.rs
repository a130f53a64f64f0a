//! Runs one sandbox's commands on Linux: it starts each inside its wall, watches what it tries, and meters it.
//! How the wall is built is `holdpen_confine`'s matter. Other hosts have only stand-ins that say so.

mod check;
#[cfg_attr(not(target_os = "linux"), path = "probe_elsewhere.rs")]
pub mod probe;

#[cfg(target_os = "linux")]
mod command;
#[cfg(target_os = "linux")]
pub mod file_method;
#[cfg(target_os = "linux")]
mod gateway;
#[cfg(target_os = "linux")]
mod git_history;
#[cfg(target_os = "linux")]
mod init;
#[cfg(target_os = "linux")]
mod init_link;
#[cfg(target_os = "linux")]
mod init_process;
#[cfg(target_os = "linux")]
mod messages;
#[cfg(target_os = "linux")]
mod meter;
#[cfg(target_os = "linux")]
mod native;
#[cfg(target_os = "linux")]
mod spare;
#[cfg(target_os = "linux")]
mod watch;
#[cfg(target_os = "linux")]
mod widening;

#[cfg(target_os = "linux")]
pub use {gateway::dns, native::NativeEngine};
