//! Makes, runs and removes sandboxes. Front ends translate to and from this, and decide nothing.

mod cleanup;
mod copy;
pub mod daemon;
mod git_identity;
mod lifecycle;
mod live;
mod registries;
mod repository;
mod run;
mod script;
mod sources;
mod surroundings;
mod tree;
mod why;

use holdpen_model::Result;
use holdpen_model::sandbox::Sandbox;
use holdpen_store::{StateHome, Store};

pub use cleanup::Cleaned;
pub use copy::Direction;
pub use lifecycle::Change;
pub use run::OneOff;
pub use sources::Sources;
pub use surroundings::{Job, Surroundings};
pub use why::Answer;

/// One caller's access to a state folder.
pub struct Manager {
    pub store: Store,
    pub surroundings: Surroundings,
}

impl Manager {
    /// Also repairs the record of every sandbox whose supervisor has died.
    pub fn open() -> Result<Self> {
        let store = Store::open(&StateHome::from_environment()?)?;
        store.repair_all()?;
        Ok(Self { store, surroundings: Surroundings::of_this_process()? })
    }

    pub fn home(&self) -> &StateHome {
        self.store.home()
    }

    /// By its name, its id, a unique start of its id, or `last`.
    pub fn find(&self, word: &str) -> Result<Sandbox> {
        self.store.find(word, &self.surroundings.folders.current)
    }

    pub fn find_usable(&self, word: &str) -> Result<Sandbox> {
        let sandbox = self.find(word)?;
        sandbox.check_not_destroyed()?;
        Ok(sandbox)
    }
}
