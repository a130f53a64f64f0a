//! What a policy says, what it decides, and the messages that carry both. Nothing here does I/O.

pub mod audit;
pub mod backend;
pub mod bytes;
pub mod command;
pub mod error;
pub mod file_method;
pub mod git_config;
pub mod installs;
pub mod line;
pub mod link;
pub mod policy;
pub mod request;
pub mod risk;
pub mod rules;
pub mod sandbox;
pub mod secrets;
pub mod shell_lines;
pub mod spelling;
pub mod text;
pub mod time;
pub mod units;

pub use error::{Context, Error, ErrorCode, OrLog, Result};
pub use text::{RawPath, RawString};
