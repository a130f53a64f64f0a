//! A git folder is a database, and restoring its files one by one would corrupt it. Here no object is ever deleted,
//! and a ref or an entry of the index goes back only if the sandbox moved it and nobody has since.

mod committed;
mod index;
pub mod listing;
mod lost_objects;
mod plan;
mod ref_plan;
mod repository;
mod runs;
mod steps;

pub use index::IndexPlan;
pub use plan::plan;
pub use repository::{Repository, Versions, part_of, refs_now};
pub use steps::{GitSteps, Moved};

/// As git shows an id to people.
pub fn brief(id: &str) -> &str {
    id.get(..10).unwrap_or(id)
}
