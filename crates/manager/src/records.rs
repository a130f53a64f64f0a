//! The stored records that the command line and the server read. None of these checks the owner, so a caller
//! gets a sandbox's id from [`Manager::find`] first.

use holdpen_model::audit::Entry;
use holdpen_model::command::CommandRecord;
use holdpen_model::request::Request;
use holdpen_model::sandbox::Sandbox;
use holdpen_model::{OrLog, Result};
use holdpen_store::{Exported, Filter, Keep, Mark, PublicKey, Purpose, Verification};

use crate::Manager;

impl Manager {
    /// Corrects the records of sandboxes whose supervisor has died, and destroys the temporary ones whose app has.
    #[doc(hidden)]
    pub fn repair(&self) -> Result<()> {
        match self.store.repair_all() {
            // The commands that only read, and those that free space, must work all the same.
            Err(_) if self.home().is_full() => {
                _ = self.store.with_room(|| self.store.repair_all()).or_log("repair the records")
            }
            repaired => repaired?,
        }
        for mark in [Purpose::Temporary, Purpose::Destroying]
            .iter()
            .flat_map(|purpose| purpose.abandoned(self.home()))
        {
            self.end_temporary(mark);
        }
        self.destroy_expired();
        Ok(())
    }

    /// Its client may have destroyed it already. After a failure, the mark stays for the next try.
    #[doc(hidden)]
    pub fn end_temporary(&self, mark: Mark) {
        let is_there =
            || self.store.sandbox(&mark.id).is_ok_and(|sandbox| sandbox.status != crate::Status::Destroyed);
        if self.destroy(&mark.id).or_log("destroy a temporary sandbox").is_some() || !is_there() {
            mark.end();
        }
    }

    /// Whether its database is still the state folder's.
    #[doc(hidden)]
    pub fn is_current(&self) -> bool {
        self.store.is_in_place()
    }

    #[doc(hidden)]
    pub fn schema_version(&self) -> Result<i64> {
        self.store.schema_version()
    }

    #[doc(hidden)]
    pub fn sandbox_by_id(&self, id: &str) -> Result<Sandbox> {
        self.store.sandbox(id)
    }

    #[doc(hidden)]
    pub fn commands(&self, id: &str) -> Result<Vec<CommandRecord>> {
        self.store.commands(id)
    }

    #[doc(hidden)]
    pub fn command(&self, id: &str, command: u64) -> Result<CommandRecord> {
        self.store.command(id, command)
    }

    #[doc(hidden)]
    pub fn request_by_id(&self, id: &str) -> Result<Request> {
        self.store.request(id)
    }

    /// The open requests of the command that was started with this ticket.
    #[doc(hidden)]
    pub fn pending_for_ticket(&self, ticket: &str) -> Result<Vec<Request>> {
        self.store.pending_for(ticket)
    }

    #[doc(hidden)]
    pub fn read_log(&self, filter: &mut Filter, each: impl FnMut(Entry) -> Result<()>) -> Result<()> {
        self.store.read_entries(filter, each)
    }

    #[doc(hidden)]
    pub fn newest_entry_id(&self) -> Result<i64> {
        self.store.newest_entry_id()
    }

    /// The entries after `seen` that subscribers are notified of. It moves `seen` to the end of the log.
    #[doc(hidden)]
    pub fn events_since(&self, seen: &mut i64) -> Result<Vec<Entry>> {
        self.store.events_since(seen)
    }

    #[doc(hidden)]
    pub fn log_public_key(&self) -> Result<PublicKey> {
        self.store.public_key()
    }

    #[doc(hidden)]
    pub fn verify_log(&self, id: Option<&str>) -> Result<Verification> {
        self.store.verify(id)
    }

    #[doc(hidden)]
    pub fn prune_logs(&self, ids: &[String], keep: Keep) -> Result<u64> {
        self.store.with_room(|| {
            let pruned = ids.iter().map(|id| self.store.prune(id, keep)).sum();
            self.store.reclaim().and(pruned)
        })
    }

    #[doc(hidden)]
    pub fn export_log(&self, filter: &mut Filter, each: impl FnMut(Exported) -> Result<()>) -> Result<()> {
        self.store.export_entries(filter, each)
    }

    /// In bytes. `None` if the sandbox has no log.
    #[doc(hidden)]
    pub fn log_size(&self, id: &str) -> Result<Option<u64>> {
        Ok(self.store.head(id)?.map(|head| head.bytes))
    }

    /// Of every owner, with the one-off ones.
    #[doc(hidden)]
    pub fn all_sandboxes(&self) -> Result<Vec<Sandbox>> {
        self.store.sandboxes(true)
    }

    /// Fails if the database cannot be read.
    #[doc(hidden)]
    pub fn check_database(&self) -> Result<()> {
        self.store.pending(None).map(drop)
    }
}
