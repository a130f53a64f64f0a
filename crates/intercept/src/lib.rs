//! Reads what a command sends to a host that has a secret or an HTTP rule.
//!
//! TLS and HTTP are spoken by the *interceptor*, a process that can open no file and no socket. It decides nothing: for each
//! certificate and each request it asks the supervisor, which holds the keys, the policy and the log.

pub mod authority;
mod confine;
mod connection;
mod control;
mod inspect;
mod launch;
mod masks;
pub mod messages;
mod process;
mod replies;
mod requests;
mod stream;
mod tls;
mod upstream;

pub use inspect::{Fault, Forwarding, Inspector};
pub use launch::Interceptor;
pub use masks::BodyMask;
pub use process::{WORD, main};
pub use requests::head_of;
pub use tls::provider;
