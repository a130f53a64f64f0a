//! Records what a sandbox's writable folders hold, lists what has changed, and takes that back.
//!
//! A command may have put anything in those folders. So all goes through handles, no link is followed, and
//! nothing is opened that could block.

mod folder;
mod history;
mod listing;
mod objects;
mod platform;
mod record;
mod restore;
mod scan;
mod sweep;
mod tree;
mod undo;

pub use history::{History, Taken};
pub use listing::{Difference, Kind};
pub use sweep::sweep;
pub use undo::{Kept, Undo, Undone};

/// Hears how many files have been seen, about twice a second once a scan has taken a second.
pub type Progress<'a> = &'a (dyn Fn(u64) + Sync);
