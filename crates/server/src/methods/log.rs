//! The audit log, and what the monitor makes of it.

use holdpen_manager::{Filter, Keep, Manager, Verification};
use holdpen_model::audit::{Action, Entry};
use holdpen_model::time::Timestamp;
use holdpen_model::{Error, Result};

use super::call::{A_LONG_LIST, Call, Named, Nothing};
use crate::macros::{params, results};

const MOST_ENTRIES: u64 = 10_000;

params! {
    pub struct Audit {
        session_id: String,
        /// The last so many, or with `after` the next so many. 1,000 by default, and 10,000 at most.
        limit: Option<u64>,
        actions: Option<Vec<Action>>,
        denied: Option<bool>,
        since: Option<Timestamp>,
        /// Only those whose target or details hold this text, in either case.
        search: Option<String>,
        /// A `sequence`, to read on from.
        after: Option<i64>,
        /// A `sequence`, to read back from.
        before: Option<i64>,
    }
    pub struct Prune {
        session_id: String,
        keep: u64,
    }
}

results! {
    pub struct Count {
        count: u64,
    }
    pub struct Pruned {
        pruned: u64,
    }
    pub struct Key {
        public_key: String,
    }
}

impl Audit {
    fn filter(self, manager: &Manager) -> Result<Filter> {
        if self.search.as_ref().is_some_and(|text| text.len() > 4096) {
            return Err(Error::invalid("the text to search for is longer than 4 KiB; shorten it"));
        }
        Ok(Filter {
            sandbox_id: Some(manager.find(&self.session_id)?.id),
            actions: self.actions.unwrap_or_default(),
            denied_only: self.denied == Some(true),
            since: self.since,
            search: self.search,
            limit: Some(self.limit.unwrap_or(1000).min(MOST_ENTRIES + 1)),
            keeps_first: self.after.is_some(),
            after: self.after.unwrap_or(0),
            before: self.before,
        })
    }
}

/// Of all that fit, whatever the limit is.
pub fn count(call: &Call<'_>, asked: Audit) -> Result<Count> {
    call.with_manager(|manager| manager.count_log(&asked.filter(manager)?)).map(|count| Count { count })
}

pub fn audit(call: &Call<'_>, asked: Audit) -> Result<Vec<Entry>> {
    call.make_room(A_LONG_LIST)?;
    let entries =
        call.with_manager(|manager| entries_within(manager, A_LONG_LIST, asked.filter(manager)?))?;
    match entries.len() as u64 > MOST_ENTRIES {
        true => Err(Error::invalid(
            "more than 10,000 entries fit, and a call gives no more; give that limit and read on with `after`, or use sandbox:exportAudit",
        )),
        false => Ok(entries),
    }
}

/// One entry may hold a command line of megabytes.
pub fn entries_within(manager: &Manager, most_bytes: usize, mut filter: Filter) -> Result<Vec<Entry>> {
    let (mut entries, mut bytes) = (Vec::new(), 0);
    manager.read_log(&mut filter, |entry| {
        bytes += entry.target.len() + entry.details.get().len();
        entries.push(entry);
        match bytes > most_bytes && entries.len() > 1 {
            true => Err(Error::failed(format!(
                "these entries take more than {} MiB; give a lower limit",
                most_bytes >> 20
            ))),
            false => Ok(()),
        }
    })?;
    Ok(entries)
}

pub fn monitor(call: &Call<'_>, Named { session_id }: Named) -> Result<holdpen_manager::Report> {
    call.with_manager(|manager| manager.monitor(&manager.find(&session_id)?))
}

pub fn report(call: &Call<'_>, Named { session_id }: Named) -> Result<holdpen_manager::Activity> {
    call.make_room(A_LONG_LIST)?;
    call.with_manager(|manager| manager.report(&manager.find(&session_id)?))
}

pub fn verify(call: &Call<'_>, Named { session_id }: Named) -> Result<Verification> {
    call.with_manager(|manager| manager.verify_log(Some(&manager.find(&session_id)?.id)))
}

pub fn prune(call: &Call<'_>, Prune { session_id, keep }: Prune) -> Result<Pruned> {
    call.with_manager(|manager| {
        let id = manager.find(&session_id)?.id;
        manager.refuse_tenant("pruning a log").and_then(|()| manager.prune_logs(&[id], Keep::Last(keep)))
    })
    .map(|pruned| Pruned { pruned })
}

pub fn key(call: &Call<'_>, _: Nothing) -> Result<Key> {
    call.with_manager(|manager| manager.log_public_key()).map(|key| Key { public_key: key.to_string() })
}
