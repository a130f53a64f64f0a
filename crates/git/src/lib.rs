//! Reads and changes a git repository in which a sandboxed command could write anything.
//!
//! Refs and the index are parsed here, since a snapshot holds them as plain bytes. The objects, and every change, are
//! left to git itself.

mod history;
pub mod index;
pub mod layout;
mod program;
pub mod refs;
mod updates;

pub use history::{Commit, Entry, TreeChange, blob_id};
pub use program::Git;
pub use updates::{IndexUpdate, RefUpdate};
