//! The Linux side of a sandbox: it builds each command's wall, and watches what the command tries.
//! Other hosts have only the survey, and use only that part of it which answers questions.
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

mod check;
#[cfg(target_os = "linux")]
mod command;
#[cfg(target_os = "linux")]
mod descendants;
#[cfg(target_os = "linux")]
mod first_process;
#[cfg(target_os = "linux")]
mod gateway;
#[cfg(target_os = "linux")]
mod head_start;
#[cfg(target_os = "linux")]
mod identity;
#[cfg(target_os = "linux")]
mod init;
#[cfg(target_os = "linux")]
mod init_link;
mod links;
#[cfg(target_os = "linux")]
mod meter;
#[cfg(target_os = "linux")]
mod native;
#[cfg(target_os = "linux")]
mod orders;
#[cfg_attr(not(target_os = "linux"), path = "probe_elsewhere.rs")]
pub mod probe;
pub mod proc_text;
#[cfg(target_os = "linux")]
mod reach;
mod shelter;
mod survey;
#[cfg(target_os = "linux")]
mod wall;
#[cfg(target_os = "linux")]
mod watch;

#[cfg(target_os = "linux")]
pub use first_process::Init;
#[cfg(target_os = "linux")]
pub use gateway::dns;
#[cfg(target_os = "linux")]
pub use native::NativeEngine;
#[cfg(not(target_os = "linux"))]
pub use probe::Init;
pub use survey::Survey;
