//! The state folder, its database, and the audit chain. Many processes may use one folder at once.

mod behaviour;
mod chain;
mod commands;
mod database;
mod entries;
mod git_configs;
mod home;
mod lease;
mod log;
mod marks;
mod notable;
mod prune;
mod repair;
mod requests;
mod sandboxes;
mod schema;
mod socket;
mod space;
pub mod tokens;
mod usage;
mod verify;

pub use chain::{Head, PublicKey};
pub use database::{Store, Writer};
pub use entries::{Exported, Filter};
pub use git_configs::{Finding as GitFinding, GitConfigs, HEARTBEAT as GIT_HEARTBEAT};
pub use home::StateHome;
pub use lease::Lease;
pub use marks::{Mark, Purpose};
pub use notable::Notice;
pub use prune::Keep;
pub use requests::{ANSWER_GLANCE, Question, no_request};
pub use sandboxes::not_found;
pub use socket::Secret;
pub use usage::Sample;
pub use verify::{BadEntry, Verification, verify_export};
