//! The table `sandbox_behavior`: a row for each pattern that a sandbox has shown.

use holdpen_model::Result;
use holdpen_model::risk::Pattern;
use holdpen_model::sandbox::{Sandbox, Status};
use holdpen_model::time::Timestamp;
use holdpen_monitor::{Evidence, Report, Trail, Trails};
use rusqlite::{OptionalExtension, Row, params};

use crate::database::Fallible;
use crate::sandboxes::{json, parsed, to_json};
use crate::{Store, Writer};

/// An event's entry lies within so many of the last one that was written when it came.
const NEAR: i64 = 8192;

impl Store {
    pub fn trails(&self, sandbox_id: &str) -> Result<Trails> {
        let query = "SELECT pattern, details FROM sandbox_behavior WHERE sandbox_id = ?";
        let mut query = self.connection.prepare_cached(query).in_store(self)?;
        let read = |row: &Row<'_>| Ok((parsed(row, "pattern")?, json(row, "details")?));
        query.query_map([sandbox_id], read).and_then(Iterator::collect).in_store(self)
    }

    /// With each piece of evidence traced to its entry.
    pub fn report(&self, sandbox: &Sandbox) -> Result<Report> {
        let mut trails = self.trails(&sandbox.id)?;
        for trail in trails.values_mut().filter(|trail| trail.peak > 0) {
            self.trace(&sandbox.id, &mut trail.evidence)?;
        }
        let entries = self.last_entry(&sandbox.id)?.sequence.cast_unsigned();
        // Only a sandbox that is free to act earns trust by waiting.
        let latest =
            trails.values().map(|trail| trail.last_at).max().filter(|_| sandbox.status != Status::Active);
        Ok(Report::new(
            &trails,
            &sandbox.policy.permissions.thresholds,
            entries,
            latest.unwrap_or_else(Timestamp::now),
        ))
    }

    pub fn trace(&self, sandbox_id: &str, evidence: &mut [Evidence]) -> Result<()> {
        for cited in evidence {
            if let Some((id, sequence)) = self.entry_of(sandbox_id, cited)? {
                (cited.entry_id, cited.sequence) = (Some(id), sequence);
            }
        }
        Ok(())
    }

    fn entry_of(&self, sandbox_id: &str, evidence: &Evidence) -> Result<Option<(i64, i64)>> {
        // A long target was cut.
        let query = "SELECT id, sequence FROM sandbox_audit WHERE sandbox_id = ?1 AND sequence BETWEEN ?2 AND ?2 + ?3 \
                     AND action = ?4 AND (target = ?5 OR (octet_length(?5) > 500 AND instr(target, ?5) = 1)) \
                     ORDER BY sequence LIMIT 1";
        let values = params![sandbox_id, evidence.sequence, NEAR, evidence.action.word(), evidence.target];
        let mut query = self.connection.prepare_cached(query).in_store(self)?;
        query.query_row(values, |row| Ok((row.get(0)?, row.get(1)?))).optional().in_store(self)
    }

    /// When its last 10,000 commands started, and for how many milliseconds each ran, if that is known.
    pub fn command_times(&self, sandbox_id: &str) -> Result<Vec<(Timestamp, Option<i64>)>> {
        let query = "SELECT started_at, result ->> 'duration' FROM sandbox_commands WHERE sandbox_id = ? \
                     ORDER BY id DESC LIMIT 10000";
        let mut query = self.connection.prepare(query).in_store(self)?;
        let read = |row: &Row<'_>| Ok((parsed(row, "started_at")?, row.get(1)?));
        query.query_map([sandbox_id], read).and_then(Iterator::collect).in_store(self)
    }
}

impl Writer<'_> {
    pub fn save_trails(
        &self,
        sandbox_id: &str,
        trails: impl IntoIterator<Item = (Pattern, Trail)>,
    ) -> Result<()> {
        let save = "REPLACE INTO sandbox_behavior (sandbox_id, pattern, risk_score, details, timestamp) VALUES (?,?,?,?,?)";
        for (pattern, trail) in trails {
            let values =
                params![sandbox_id, pattern.word(), trail.peak, to_json(&trail), trail.last_at.to_string()];
            self.connection.prepare_cached(save).and_then(|mut save| save.execute(values)).in_store(self)?;
        }
        Ok(())
    }
}
