//! Records what a sandbox's writable folders hold, tells its changes from anyone else's, and takes them back. It also
//! copies folders for a fork, and merges a fork's changes.
//!
//! A command may have put anything in those folders. So all goes through handles, no link is followed, and
//! nothing is opened that could block.

mod authors;
mod checkpoint;
mod contents;
mod folder;
pub mod fork;
mod git;
mod history;
mod listing;
mod objects;
mod patch;
mod platform;
mod record;
mod restore;
mod root;
mod scan;
mod sweep;
mod taking;
mod tracker;
mod tree;
mod turns;
mod undo;
mod write_log;

pub use git::Moved;
pub use history::{History, Running, Saved, Tracking};
pub use listing::{CommitSummary, Difference, Kind, Selection, Tally};
pub use sweep::sweep;
pub use taking::Taken;
pub use tracker::{FileWrites, Tracker};
pub use undo::{Consent, Kept, Undo, Undone, Warning};

/// Hears how many files have been seen, about twice a second once the work has taken a second.
pub type Progress<'a> = &'a (dyn Fn(u64) + Sync);
