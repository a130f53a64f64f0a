//! One live sandbox: it starts commands through an engine, records what they do, and answers callers.

pub mod client;
mod command;
mod output;
mod protocol;
mod recorder;
mod secrets;
mod server;
mod supervisor;

pub use command::{Command, Running, Update};
pub use secrets::Secrets;
pub use server::Server;
pub use supervisor::{Prepared, Supervisor};
