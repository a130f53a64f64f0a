//! Gives the database's unused pages back to the disk, also when that is full.

use std::cell::Cell;
use std::time::Duration;

use holdpen_model::{OrLog, Result};
use holdpen_sys::disk;

use crate::database::Fallible;
use crate::{StateHome, Store};

/// Enough for a few steps of a deletion.
const LEAST_RESERVE: u64 = 512 << 10;
const MOST_RESERVE: u64 = 16 << 20;
/// Pages in one turn at the write lock.
const STEP: u64 = 512;
const INCREMENTAL: u64 = 2;
/// Rewriting this much holds the other sandboxes up for less than a second.
const QUICKLY_REWRITTEN: u64 = 64 << 20;
/// SQLite's own default, in pages.
const USUAL_CHECKPOINT: u32 = 1000;

/// A file that only takes space. To delete anything, SQLite must first write: its log into the database, and then more log.
#[derive(Default)]
pub(crate) struct Reserve {
    /// The size that this connection has seen to.
    kept: Cell<u64>,
    is_in_use: Cell<bool>,
}

impl Reserve {
    fn wanted(home: &StateHome) -> u64 {
        let log = home.write_ahead_log().metadata().map_or(0, |facts| facts.len());
        (log.next_multiple_of(LEAST_RESERVE) + LEAST_RESERVE).min(MOST_RESERVE)
    }

    fn file(home: &StateHome) -> std::io::Result<std::fs::File> {
        holdpen_sys::files::private()
            .write(true)
            .create(true)
            .truncate(false)
            .open(home.root().join("reserve"))
    }

    pub fn is_in_use(&self) -> bool {
        self.is_in_use.get()
    }

    /// After a write. It never takes the last of a disk, which may be what another process has just freed.
    pub fn keep(&self, home: &StateHome) {
        let wanted = Self::wanted(home);
        if self.is_in_use.get() || self.kept.replace(wanted) >= wanted {
            return;
        }
        let grow = |file: std::fs::File| match wanted.checked_sub(file.metadata()?.len() + 1) {
            Some(more)
                if disk::free_bytes(home.root()).is_none_or(|free| free > more + 2 * LEAST_RESERVE) =>
            {
                disk::allocate(&file, wanted)
            }
            _ => Ok(()),
        };
        Self::file(home).and_then(grow).or_log("keep some of the disk in reserve");
    }

    /// After the log has shrunk.
    pub fn fit(&self, home: &StateHome) {
        let shrink = |file: std::fs::File| file.set_len(file.metadata()?.len().min(Self::wanted(home)));
        Self::file(home).and_then(shrink).or_log("shrink the reserve");
        self.kept.set(0);
    }

    /// Returns whether the disk was full.
    pub fn spend(home: &StateHome) -> bool {
        let is_full = home.is_full();
        is_full.then(|| Self::file(home).and_then(|file| file.set_len(0)).or_log("free the reserve"));
        is_full
    }
}

impl Store {
    /// For work that frees space, and so must not fail for the lack of it.
    pub fn with_room<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let is_tight = disk::free_bytes(self.home.root()).is_some_and(|free| free < MOST_RESERVE);
        if !is_tight || self.reserve.is_in_use.replace(true) {
            return work();
        }
        let checkpoint_at = |pages: u32| {
            self.connection.pragma_update(None, "wal_autocheckpoint", pages).or_log("set when to checkpoint")
        };
        let empty_the_log = || {
            let turn = self.take_turn();
            turn.map(|turn| self.checkpoint(&turn, Duration::from_secs(1)))
                .or_log("empty the write-ahead log")
        };
        Reserve::file(&self.home).and_then(|file| file.set_len(0)).or_log("free the reserve");
        empty_the_log();
        checkpoint_at(1);
        let outcome = work();
        checkpoint_at(USUAL_CHECKPOINT);
        empty_the_log();
        self.reserve.is_in_use.set(false);
        // Whatever has filled the disk may still be at it, and the next way out needs the room again.
        let room = disk::free_bytes(self.home.root()).unwrap_or(0).clamp(1, LEAST_RESERVE);
        Reserve::file(&self.home)
            .and_then(|file| disk::allocate(&file, room))
            .or_log("take the reserve back");
        outcome
    }

    fn pragma(&self, name: &str) -> Result<u64> {
        self.connection
            .pragma_query_value(None, name, |row| row.get(0))
            .map(i64::cast_unsigned)
            .in_store(self)
    }

    /// The bytes of the database that hold nothing.
    pub fn unused_bytes(&self) -> Result<u64> {
        Ok(self.pragma("freelist_count")? * self.pragma("page_size")?)
    }

    /// Of the database and its log.
    pub fn bytes_on_disk(&self) -> u64 {
        [self.home.database(), self.home.write_ahead_log()]
            .iter()
            .filter_map(|file| file.metadata().ok())
            .map(|facts| facts.len())
            .sum()
    }

    /// A database of 0.1.0 must be rewritten once. Until there is a good moment for that, new entries reuse its pages.
    pub fn reclaim(&self) -> Result<()> {
        let (free, all) = (self.pragma("freelist_count")?, self.pragma("page_count")?);
        if self.pragma("auto_vacuum")? == INCREMENTAL {
            let count = if self.reserve.is_in_use() { STEP / 16 } else { STEP };
            let mut step =
                self.connection.prepare(&format!("PRAGMA incremental_vacuum({count})")).in_store(self)?;
            for _ in 0..free.div_ceil(count) {
                let (_turn, mut pages) = (self.take_turn()?, step.raw_query());
                while pages.next().in_store(self)?.is_some() {}
            }
        } else if free * 8 > all && self.can_rewrite(all.saturating_sub(free) * self.pragma("page_size")?) {
            let _turn = self.take_turn()?;
            self.connection.execute_batch("PRAGMA auto_vacuum = INCREMENTAL; VACUUM").in_store(self)?;
        }
        self.checkpoint(&self.take_turn()?, Duration::from_millis(200));
        Ok(())
    }

    fn can_rewrite(&self, bytes: u64) -> bool {
        (bytes < QUICKLY_REWRITTEN || self.home.leased_ids().is_empty())
            && disk::free_bytes(self.home.root()).is_none_or(|free| free > bytes * 2)
    }
}
