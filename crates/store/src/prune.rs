//! Removes old entries, and leaves the rest verifiable.

use holdpen_model::error::allow_missing;
use holdpen_model::time::Timestamp;
use holdpen_model::{Error, OrLog, Result};
use rusqlite::params;

use crate::Store;
use crate::chain::{Fields, Head, Point};
use crate::database::Fallible;
use crate::entries::{COLUMNS, bytes};

/// Entries in one turn at the write lock, so that running sandboxes are not held up.
const STEP: i64 = 2000;
/// Each page that a step changes is first written to the reserve's room.
const STEP_ON_A_FULL_DISK: i64 = 100;

#[derive(Clone, Copy, Debug)]
pub enum Keep {
    Last(u64),
    Since(Timestamp),
}

impl Store {
    /// Returns how many entries went. A log that does not verify is evidence, and is left alone.
    pub fn prune(&self, sandbox_id: &str, keep: Keep) -> Result<u64> {
        if let Some(bad) = self.verify(Some(sandbox_id))?.first_bad {
            let (sequence, reason) = (bad.sequence, bad.reason);
            return Err(Error::failed(format!(
                "the log of {sandbox_id} is not pruned, because entry {sequence} is bad: {reason}"
            )));
        }
        let mut pruned = 0;
        loop {
            match self.prune_step(sandbox_id, keep)? {
                0 => return Ok(pruned),
                count => pruned += count,
            }
        }
    }

    fn prune_step(&self, sandbox_id: &str, keep: Keep) -> Result<u64> {
        let _turn = self.take_turn()?;
        let Some(mut head) = self.head(sandbox_id)? else { return Ok(0) };
        // Finishes a step that a kill cut short.
        let leftover = self.delete_through(sandbox_id, head.start.sequence)?;
        let (kept, since) = match keep {
            Keep::Last(count) => (i64::try_from(count).unwrap_or(i64::MAX), None),
            Keep::Since(time) => (0, Some(time.to_string())),
        };
        // The newest entry always stays, to carry the seal of an export.
        let step = if self.reserve.is_in_use() { STEP_ON_A_FULL_DISK } else { STEP };
        let last = (head.end.sequence - kept.max(1)).min(head.start.sequence + step);
        let query = format!(
            "SELECT {COLUMNS} FROM sandbox_audit WHERE sandbox_id = ? AND sequence <= ? ORDER BY sequence"
        );
        let mut query = self.connection.prepare_cached(&query).in_store(self)?;
        let mut rows = query.query(params![sandbox_id, last]).in_store(self)?;
        let old_start = head.start.clone();
        while let Some(row) = rows.next().in_store(self)? {
            if since.as_ref().is_some_and(|since| bytes(row, 7) >= since.as_bytes()) {
                break;
            }
            let fields =
                Fields { id: 0, sequence: 0, texts: [2, 3, 4, 5, 6, 7].map(|column| bytes(row, column)) };
            head.bytes = head.bytes.saturating_sub(fields.size());
            head.start = Point { sequence: row.get(1).in_store(self)?, hash: row.get(8).in_store(self)? };
        }
        drop(rows);
        // Between these writes the chain verifies from either start.
        self.write_head(&Head { pruning_from: Some(old_start), ..head.clone() })?;
        let deleted = self.delete_through(sandbox_id, head.start.sequence)?;
        self.write_head(&Head { pruning_from: None, ..head })?;
        Ok(leftover + deleted)
    }

    fn delete_through(&self, sandbox_id: &str, sequence: i64) -> Result<u64> {
        let delete = "DELETE FROM sandbox_audit WHERE sandbox_id = ? AND sequence <= ?";
        self.connection
            .execute(delete, params![sandbox_id, sequence])
            .map(|count| count as u64)
            .in_store(self)
    }

    /// Removes all trace of a sandbox: its log, its commands and its record.
    pub fn forget(&self, sandbox_id: &str) -> Result<()> {
        while self.prune_step(sandbox_id, Keep::Last(1))? > 0 {}
        self.write(|writer| {
            // This head holds with or without the last entry, so no kill leaves a log that looks cut.
            if let Some(head) = writer.head(sandbox_id)? {
                writer.write_head(&Head {
                    pruning_from: Some(head.start.clone()),
                    start: head.end.clone(),
                    ..head
                })?;
            }
            let tables = [
                ("sandbox_audit", "sandbox_id"),
                ("sandbox_commands", "sandbox_id"),
                ("sandbox_behavior", "sandbox_id"),
                ("sandbox_requests", "sandbox_id"),
                ("sandbox_usage", "sandbox_id"),
                ("sandbox_instances", "id"),
            ];
            let delete = |(table, column)| {
                self.connection
                    .execute(&format!("DELETE FROM {table} WHERE {column} = ?"), [sandbox_id])
                    .map(drop)
            };
            tables.into_iter().try_for_each(delete).in_store(self)
        })?;
        allow_missing(std::fs::remove_file(self.home.heads().join(sandbox_id))).or_log("remove a log's head");
        Ok(())
    }
}
