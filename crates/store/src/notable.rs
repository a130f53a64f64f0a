//! The few entries of a log that a person wants at a glance. An index holds them, so a long log costs nothing here.

use holdpen_model::Result;
use schemars::JsonSchema;
use serde::Serialize;

use crate::Store;
use crate::database::Fallible;

/// SQLite uses a partial index only for a query that repeats its condition.
const FROM: &str = r#"FROM sandbox_audit INDEXED BY sandbox_audit_notable WHERE sandbox_id = ?
    AND (action IN ('alert', 'quota-exceeded') OR (action = 'permission-denied' AND NOT instr(details, '"probe":true')))"#;

/// An alert, or a breach of a quota.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Notice {
    pub sequence: i64,
    pub timestamp: String,
    pub action: String,
    pub target: String,
    pub message: Option<String>,
}

impl Store {
    /// The different things that were refused, among the last 10,000 refusals.
    pub fn count_refusals(&self, sandbox_id: &str) -> Result<u64> {
        let query = format!(
            "SELECT count(DISTINCT target) FROM (SELECT target {FROM} AND action = 'permission-denied' ORDER BY id DESC LIMIT 10000)"
        );
        let query = self.connection.prepare_cached(&query);
        query
            .and_then(|mut query| query.query_row([sandbox_id], |row| row.get(0)))
            .map(i64::cast_unsigned)
            .in_store(self)
    }

    /// The last 200, oldest first.
    pub fn notices(&self, sandbox_id: &str) -> Result<Vec<Notice>> {
        let query = format!(
            "SELECT * FROM (SELECT sequence, timestamp, action, target, iif(json_valid(details), details ->> 'message', NULL) \
             {FROM} AND action IN ('alert', 'quota-exceeded') ORDER BY id DESC LIMIT 200) ORDER BY sequence"
        );
        let read = |row: &rusqlite::Row<'_>| {
            Ok(Notice {
                sequence: row.get(0)?,
                timestamp: row.get(1)?,
                action: row.get(2)?,
                target: row.get(3)?,
                message: row.get(4)?,
            })
        };
        let mut query = self.connection.prepare_cached(&query).in_store(self)?;
        query.query_map([sandbox_id], read).and_then(Iterator::collect).in_store(self)
    }
}
