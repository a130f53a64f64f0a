//! Runs commands in holdpen sandboxes from a Rust program.
//!
//! A [`Manager`] makes sandboxes, runs commands in them, moves files in and out, and answers their
//! requests. It never forks your process: each live sandbox is kept by a `holdpen` process, which is
//! `$HOLDPEN_BIN`, or else the `holdpen` on your `PATH`. Its calls block. Open one for each thread.
//!
//! ```no_run
#![doc = include_str!("../examples/embed.rs")]
//! ```
//!
//! What these pages show keeps working in later releases, and hidden items are holdpen's own. A struct may
//! gain fields and an enum variants, so build them with `..Default::default()`, and match with a `_` arm.
#![warn(missing_docs)]

mod activity;
mod behaviour;
mod changing;
mod cleanup;
mod copy;
#[doc(hidden)]
pub mod daemon;
mod denials;
#[doc(hidden)]
pub mod doctor;
#[doc(hidden)]
pub mod drafts;
mod execution;
mod file_streams;
mod files;
mod forks;
mod git_settings;
mod host_environment;
mod layout;
mod lifecycle;
mod lifetime;
mod live;
#[doc(hidden)]
pub mod logs;
mod overview;
mod placement;
mod profiles;
mod records;
mod registries;
mod repository;
mod requests;
mod run;
mod run_fork;
#[doc(hidden)]
pub mod saved;
mod script;
mod secrets;
mod snapshots;
mod sources;
#[doc(hidden)]
pub mod space;
mod tenants;
mod toolchains;
#[doc(hidden)]
pub mod upkeep;
mod why;

use std::path::Path;

use holdpen_store::Store;

pub use activity::{Activity, ChangedPath, HostReached, RaisedAlert, RanCommand, Refused};
pub use changing::Change;
#[doc(hidden)]
pub use changing::Changed;
pub use cleanup::Cleaned;
pub use copy::Direction;
pub use execution::{Execution, Finished, Stream};
pub use files::{FileInfo, Within};
pub use holdpen_model::backend::{Backend, Isolation};
pub use holdpen_model::command::CommandResult;
pub use holdpen_model::policy::{Approval, PermissionType};
pub use holdpen_model::request::{Decision, Request, RequestStatus};
pub use holdpen_model::sandbox::{Sandbox, Status, Usage};
pub use holdpen_model::{Error, ErrorCode, Result};
pub use holdpen_monitor::{Alert, Report};
pub use holdpen_snapshot::fork::Applied;
pub use holdpen_snapshot::{
    CommitSummary as Commit, Difference, Kept, Kind as ChangeKind, Moved as MovedRef, Saved as SavedSnapshot,
    Taken as Snapshot, Undo, Undone,
};
#[doc(hidden)]
pub use holdpen_snapshot::{Tally, Warning};
#[doc(hidden)]
pub use holdpen_store::{Exported, Filter, Keep, Mark, Purpose, StateHome, Verification, verify_export};
pub use host_environment::Job;
#[doc(hidden)]
pub use overview::{Summary, UsageHistory};
pub use sources::Sources;
pub use why::{Answer, Authority};
#[doc(hidden)]
pub use {
    execution::Captured,
    file_streams::FileStream,
    holdpen_store::tokens::Token,
    holdpen_supervisor::Piece,
    host_environment::HostEnvironment,
    layout::Folders as WorkspaceFolders,
    lifetime::Housekeeping,
    run::{OneOff, RunPlan},
    why::PolicySummary,
};

/// One caller's access to a state folder.
pub struct Manager {
    store: Store,
    #[doc(hidden)]
    pub host_env: HostEnvironment,
    owner: Option<String>,
    /// The server's policy, where the owner has only a token.
    ceiling: Option<std::sync::Arc<Sources>>,
}

impl Manager {
    /// Opens `$HOLDPEN_HOME`, or else the user's own state folder.
    pub fn open() -> Result<Self> {
        Self::open_home(&StateHome::from_environment()?)
    }

    /// Opens this state folder, and makes it if it is missing.
    pub fn open_at(folder: &Path) -> Result<Self> {
        Self::open_home(&StateHome::at(folder)?)
    }

    fn open_home(home: &StateHome) -> Result<Self> {
        let store = Store::open(home)?;
        let manager =
            Self { store, host_env: HostEnvironment::of_this_process()?, owner: None, ceiling: None };
        manager.repair().map(|()| manager)
    }

    /// Another like this one, for another thread.
    pub fn try_clone(&self) -> Result<Self> {
        Ok(Self {
            store: Store::open(self.home())?,
            host_env: self.host_env.clone(),
            owner: self.owner.clone(),
            ceiling: self.ceiling.clone(),
        })
    }

    /// Makes its sandboxes for this owner, and sees no others. `*` sees all.
    #[must_use]
    pub fn owned_by(self, owner: &str) -> Self {
        Self { owner: Some(owner.to_owned()), ..self }
    }

    #[doc(hidden)]
    pub fn home(&self) -> &StateHome {
        self.store.home()
    }

    #[doc(hidden)]
    pub fn sees(&self, sandbox: &Sandbox) -> bool {
        self.owner.as_ref().is_none_or(|owner| owner == "*" || *owner == sandbox.owner)
    }

    /// Oldest first, the destroyed ones too. `with_runs` adds the one-off sandboxes of `holdpen run`.
    pub fn list(&self, with_runs: bool) -> Result<Vec<Sandbox>> {
        Ok(self.store.sandboxes(with_runs)?.into_iter().filter(|sandbox| self.sees(sandbox)).collect())
    }

    /// By its name or its id. Without an owner, also by a unique start of its id, or `last`.
    pub fn find(&self, word: &str) -> Result<Sandbox> {
        match &self.owner {
            Some(owner) => self.store.find_owned(word, owner),
            None => self.store.find(word, &self.host_env.folders.current),
        }
    }

    /// As [`Manager::find_usable`], but it also finds one whose destruction was cut short, and which still runs.
    #[doc(hidden)]
    pub fn find_to_end(&self, word: &str) -> Result<Sandbox> {
        let sandbox = self.find(word)?;
        if self.home().leased_ids().contains(&sandbox.id) {
            Ok(sandbox)
        } else {
            sandbox.check_not_destroyed().map(|()| sandbox)
        }
    }

    /// As [`Manager::find`], where a destroyed sandbox is an error.
    pub fn find_usable(&self, word: &str) -> Result<Sandbox> {
        let sandbox = self.find(word)?;
        sandbox.check_not_destroyed()?;
        Ok(sandbox)
    }
}
