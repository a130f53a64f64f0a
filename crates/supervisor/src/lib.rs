//! One live sandbox: it starts commands through an engine, records what they do, and answers callers.

mod account;
mod approvals;
pub mod client;
mod command;
mod conduct;
mod network;
mod output;
mod protocol;
mod quotas;
mod recorder;
mod secrets;
mod server;
mod supervisor;

pub use command::{AlertListener, Command, Running, Update};
pub use network::{Inspector, Proxy, reserve_ports};
pub use secrets::Secrets;
pub use server::Server;
pub use supervisor::{Prepared, Supervisor};
