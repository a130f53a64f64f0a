//! A policy laid over the host's files as they are now.

mod approvals;
mod case;
mod denials;
mod devices;
mod draft;
mod generated;
mod git_layout;
mod grants;
mod guardrails;
mod host_files;
mod hosts;
mod places;
mod private;
mod protected;
pub mod query;
mod resolve;
mod resolved;
mod runtime;
mod sockets;

pub use hosts::HostPolicy;
pub use resolve::{Extras, resolve};
#[cfg(target_os = "linux")]
pub(crate) use resolved::Node;
pub use resolved::{GitConfig, ResolvedPolicy};
