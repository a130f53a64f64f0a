//! The Linux side of a sandbox: it builds each command's wall, and watches what the command tries.

mod command;
mod descendants;
mod first_process;
mod gateway;
mod head_start;
mod identity;
mod init;
mod init_link;
mod links;
mod meter;
mod native;
mod orders;
pub mod probe;
mod reach;
mod shelter;
mod survey;
mod wall;
mod watch;

pub use first_process::Init;
pub use native::NativeEngine;
pub use survey::Survey;
