//! The storage limit. Crossing it ends the commands. A sandbox that is over it can only shrink.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use holdpen_model::link::{Breach, Effect};
use holdpen_model::policy::QuotaKind;
use holdpen_sys::process_tree::OpenFiles;

use super::Meter;
use super::ledger::Ledger;

/// How often the descriptors of every process are looked through.
const LISTING_GAP: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Storage {
    ledger: Ledger,
    limit: Option<i64>,
    /// The use above the limit that has already been reported.
    tolerated: i64,
    /// The size of what the watch has refused since the last reading.
    refused: Option<u64>,
    listed_at: Option<Instant>,
    /// A file without a name is being made, which only a listing finds.
    expects_nameless: Option<Instant>,
    bytes_in_memory: u64,
}

impl Storage {
    pub fn set_limit(&mut self, limit: Option<i64>) {
        if std::mem::replace(&mut self.limit, limit) != limit {
            self.tolerate_present_use();
        }
    }

    pub fn tolerate_present_use(&mut self) {
        self.tolerated = self.ledger.used;
    }

    fn would_exceed(&self, more: u64) -> bool {
        self.limit.is_some_and(|limit| self.ledger.used.saturating_add_unsigned(more) > limit)
    }
}

impl Meter {
    fn update(&self, storage: &mut Storage, lists: bool, is_empty: bool) {
        let mut list = || {
            let tree = if is_empty { None } else { self.tree() };
            let open: OpenFiles = tree.map(|tree| tree.open_files(self.identity)).unwrap_or_default();
            (storage.listed_at, storage.bytes_in_memory) = (Some(Instant::now()), open.bytes_in_memory);
            open
        };
        storage.ledger.update(lists.then_some(&mut list));
    }

    /// Returns the use, and the bytes of the files that lie only in memory.
    pub(super) fn weigh_storage(&self, is_empty: bool, breaches: &mut Vec<Breach>) -> (i64, u64) {
        let storage = &mut *self.storage.lock();
        let is_recent = |time: Option<Instant>| time.is_some_and(|time| time.elapsed() < LISTING_GAP);
        let has_use =
            !storage.ledger.is_empty() || storage.limit.is_some() || self.samples(QuotaKind::Memory);
        let is_urgent = is_recent(storage.expects_nameless) || storage.bytes_in_memory > 0;
        let lists = is_empty || is_urgent || (has_use && !is_recent(storage.listed_at));
        self.update(storage, lists, is_empty);
        let has_grown =
            |storage: &Storage| storage.would_exceed(0) && storage.ledger.used > storage.tolerated;
        // Deleted files are credited only by a listing.
        if has_grown(storage) && !lists {
            self.update(storage, true, is_empty);
        }
        let breach = |effect, wanted| Breach { kind: QuotaKind::Storage, effect, wanted };
        breaches.extend(has_grown(storage).then(|| breach(Effect::Ends, 0)));
        breaches.extend(storage.refused.take().map(|wanted| breach(Effect::Refuses, wanted)));
        storage.tolerate_present_use();
        (storage.ledger.used, storage.bytes_in_memory)
    }

    /// Whether so many more bytes fit. If not, the next reading says so.
    pub fn has_room(&self, bytes: u64) -> bool {
        let storage = &mut *self.storage.lock();
        if storage.would_exceed(bytes) {
            self.update(storage, true, false);
        }
        let fits = !storage.would_exceed(bytes);
        storage.refused = storage.refused.or((!fits).then_some(bytes));
        fits
    }

    pub fn before_change(&self, thread: u32, root: &Arc<OwnedFd>, path: &Path, may_make: bool) {
        let storage = &mut *self.storage.lock();
        storage.ledger.before_change(thread, root, path, may_make);
        if storage.ledger.is_crowded() {
            self.update(storage, true, false);
        }
    }

    pub fn expect_nameless_file(&self) {
        self.storage.lock().expects_nameless = Some(Instant::now());
    }
}
