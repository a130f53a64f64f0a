//! One live sandbox: it starts commands through an engine, records what they do, and answers callers.
//!
//! Imports point one way. At the bottom is state: `command` for one command, and `sandbox` for what all share.
//! `behaviour`, `quotas`, `events`, `approvals` and `network` act on that state. `sink` offers them to the
//! engine, `lifecycle` takes a command from its start to its result, and `supervisor` and `server` are on top.

mod account;
mod approvals;
mod backlog;
mod behaviour;
pub mod client;
mod command;
mod events;
mod git_guard;
mod handle;
mod history;
mod idleness;
mod lifecycle;
mod network;
mod output;
mod output_log;
mod pace;
mod prepared;
mod protocol;
mod quotas;
mod recorder;
mod registry;
mod result;
mod sandbox;
mod scoring;
mod secrets;
mod server;
mod services;
mod sink;
mod supervisor;
mod suspension;

pub use handle::{CommandHandle, Notice, Update};
pub use lifecycle::SupervisedCommand;
pub use network::{Proxy, reserve_ports};
pub use output::closed_input;
pub use output_log::{Output, OutputLog, Piece};
pub use prepared::Prepared;
pub use secrets::Secrets;
pub use server::SocketServer;
pub use supervisor::Supervisor;
