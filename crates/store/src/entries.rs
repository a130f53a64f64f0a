//! Reads the log.

use std::collections::HashSet;

use holdpen_model::Result;
use holdpen_model::audit::{Action, Entry};
use holdpen_model::time::Timestamp;
use rusqlite::types::{ToSql, ValueRef};
use rusqlite::{OptionalExtension, Row};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use crate::database::Fallible;
use crate::{Head, Store};

pub(crate) const COLUMNS: &str = "id, sequence, sandbox_id, action, target, result, details, timestamp, hash";
/// A slow reader must not hold a read transaction, which would let the write-ahead log grow.
const PAGE: usize = 1000;
const PAGE_BYTES: usize = 4 << 20;

#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub sandbox_id: Option<String>,
    pub actions: Vec<Action>,
    pub denied_only: bool,
    pub since: Option<Timestamp>,
    /// Keeps only the last so many.
    pub limit: Option<u64>,
    /// The limit keeps the first so many instead.
    pub keeps_first: bool,
    /// Text that the target or the details hold, in either case.
    pub search: Option<String>,
    /// Where an earlier read stopped.
    pub after: i64,
    pub before: Option<i64>,
}

/// An entry of an export. The first of each sandbox carries the head, so the export can be verified.
#[derive(Debug, Serialize)]
pub struct Exported {
    #[serde(flatten)]
    pub entry: Entry,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seal: Option<Head>,
}

/// Whatever a tampered row holds, as bytes.
pub(crate) fn bytes<'a>(row: &'a Row<'_>, column: usize) -> &'a [u8] {
    match row.get_ref(column) {
        Ok(ValueRef::Text(bytes) | ValueRef::Blob(bytes)) => bytes,
        _ => b"",
    }
}

fn from_row(row: &Row<'_>) -> rusqlite::Result<Entry> {
    let text = |column| String::from_utf8_lossy(bytes(row, column)).into_owned();
    let details = RawValue::from_string(text(6)).ok().filter(|details| !details.get().contains(['\n', '\r']));
    Ok(Entry {
        id: row.get(0)?,
        sequence: row.get(1).unwrap_or_default(),
        sandbox_id: text(2),
        action: text(3),
        target: text(4),
        result: text(5),
        details: details.or_else(|| to_raw_value(&text(6)).ok()).unwrap_or_default(),
        timestamp: text(7),
        hash: text(8),
    })
}

/// An SQL operator with the word PATTERN in it, and the pattern that finds the text. `LIKE` is quick, but knows only ASCII's cases.
pub(crate) fn in_either_case(text: &str) -> (&'static str, String) {
    if text.is_ascii() {
        return (
            r"LIKE PATTERN ESCAPE '\'",
            format!("%{}%", text.replace('\\', r"\\").replace('%', r"\%").replace('_', r"\_")),
        );
    }
    let class = |letter: char| match (letter.to_lowercase().to_string(), letter.to_uppercase().to_string()) {
        _ if letter == '^' => "^".into(),
        (lower, upper) if lower != upper && lower.chars().count() + upper.chars().count() == 2 => {
            format!("[{letter}{lower}{upper}]")
        }
        _ => format!("[{letter}]"),
    };
    ("GLOB PATTERN", format!("*{}*", text.chars().map(class).collect::<String>()))
}

impl Filter {
    /// The column that gives the order, the conditions, and their fourth value.
    fn in_sql(&self) -> (&'static str, String, Option<String>) {
        let order = if self.sandbox_id.is_some() { "sequence" } else { "id" };
        let actions: Vec<String> = self.actions.iter().map(|action| format!("'{action}'")).collect();
        let (operator, pattern) = in_either_case(self.search.as_deref().unwrap_or_default());
        let fits = operator.replace("PATTERN", "?4");
        let conditions = [
            if self.sandbox_id.is_some() { "sandbox_id = ?1".into() } else { "?1 IS NULL".into() },
            format!("{order} > ?2 AND (?3 IS NULL OR timestamp >= ?3)"),
            if actions.is_empty() { "1".into() } else { format!("action IN ({})", actions.join(",")) },
            if self.denied_only { "result = 'denied'" } else { "1" }.to_owned(),
            format!(
                "{order} < {} AND (?4 IS NULL OR target {fits} OR details {fits})",
                self.before.unwrap_or(i64::MAX)
            ),
        ];
        (order, conditions.join(" AND "), self.search.as_ref().map(|_| pattern))
    }
}

impl Store {
    /// Whatever the filter's limit is.
    pub fn count_entries(&self, filter: &Filter) -> Result<u64> {
        let (_, conditions, search) = filter.in_sql();
        let values: [&dyn ToSql; 4] =
            [&filter.sandbox_id, &filter.after, &filter.since.map(|time| time.to_string()), &search];
        let count = self.connection.query_row(
            &format!("SELECT count(*) FROM sandbox_audit WHERE {conditions}"),
            values,
            |row| row.get(0),
        );
        count.map(i64::cast_unsigned).in_store(self)
    }

    /// Hands over the entries oldest first, and moves the filter on past them.
    pub fn read_entries(&self, filter: &mut Filter, mut each: impl FnMut(Entry) -> Result<()>) -> Result<()> {
        let (order, conditions, search) = filter.in_sql();
        let from = format!("FROM sandbox_audit WHERE {conditions} ORDER BY {order}");
        let (sandbox_id, since) = (filter.sandbox_id.clone(), filter.since.map(|time| time.to_string()));

        let mut left = filter.limit.take();
        if let Some(limit) = left.filter(|_| !filter.keeps_first) {
            let query = format!("SELECT {order} {from} DESC LIMIT 1 OFFSET {}", limit.min(i64::MAX as u64));
            let values: [&dyn ToSql; 4] = [&sandbox_id, &filter.after, &since, &search];
            let before =
                self.connection.query_row(&query, values, |row| row.get(0)).optional().in_store(self)?;
            filter.after = before.unwrap_or(filter.after);
        }
        let mut query =
            self.connection.prepare(&format!("SELECT {COLUMNS} {from} LIMIT {PAGE}")).in_store(self)?;
        loop {
            let values: [&dyn ToSql; 4] = [&sandbox_id, &filter.after, &since, &search];
            let mut bytes = 0;
            let has_room = |entry: &rusqlite::Result<Entry>| {
                let length = entry.as_ref().map_or(0, |entry| entry.target.len() + entry.details.get().len());
                bytes += length;
                bytes - length < PAGE_BYTES
            };
            let page: Vec<Entry> = query
                .query_map(values, from_row)
                .and_then(|rows| rows.take_while(has_room).collect())
                .in_store(self)?;
            let (is_last, before) = (page.len() < PAGE && bytes < PAGE_BYTES, filter.after);
            for entry in page {
                if left == Some(0) {
                    return Ok(());
                }
                left = left.map(|left| left - 1);
                filter.after = filter.after.max(if sandbox_id.is_some() { entry.sequence } else { entry.id });
                each(entry)?;
            }
            if is_last || filter.after == before {
                return Ok(());
            }
        }
    }

    /// Hands over the action, the target and the details of a sandbox's entries, oldest first. It copies nothing, so it
    /// suits a quick pass over a whole log.
    pub fn scan(
        &self,
        sandbox_id: &str,
        actions: &[Action],
        mut each: impl FnMut(Action, &str, &str),
    ) -> Result<()> {
        let words: Vec<String> = actions.iter().map(|action| format!("'{action}'")).collect();
        let query = format!(
            "SELECT action, target, details FROM sandbox_audit WHERE sandbox_id = ? AND action IN ({}) ORDER BY sequence",
            words.join(",")
        );
        let mut query = self.connection.prepare(&query).in_store(self)?;
        let mut rows = query.query([sandbox_id]).in_store(self)?;
        while let Some(row) = rows.next().in_store(self)? {
            let text = |column| str::from_utf8(bytes(row, column)).unwrap_or_default();
            if let Some(action) = actions.iter().find(|action| action.word().as_bytes() == bytes(row, 0)) {
                each(*action, text(1), text(2));
            }
        }
        Ok(())
    }

    /// The times of its oldest entry and its newest.
    pub fn span(&self, sandbox_id: &str) -> Result<Option<(Timestamp, Timestamp)>> {
        let time = |order: &str| {
            let query = format!(
                "SELECT timestamp FROM sandbox_audit WHERE sandbox_id = ? ORDER BY sequence {order} LIMIT 1"
            );
            let text =
                self.connection.query_row(&query, [sandbox_id], |row| row.get::<_, String>(0)).optional();
            text.in_store(self).map(|text| text?.parse().ok())
        };
        Ok(time("ASC")?.zip(time("DESC")?))
    }

    pub fn newest_entry_id(&self) -> Result<i64> {
        let query = self.connection.prepare_cached("SELECT coalesce(max(id), 0) FROM sandbox_audit");
        query.and_then(|mut query| query.query_row([], |row| row.get(0))).in_store(self)
    }

    /// The entries of all sandboxes that others may want to hear of, since the one with the id `seen`.
    pub fn events_since(&self, seen: &mut i64) -> Result<Vec<Entry>> {
        let newest = self.newest_entry_id()?;
        let query = format!(
            "SELECT {COLUMNS} FROM sandbox_audit WHERE id > ? AND id <= ? \
             AND action IN ('create', 'destroy', 'approval', 'alert') ORDER BY id"
        );
        let mut query = self.connection.prepare_cached(&query).in_store(self)?;
        let entries =
            query.query_map([*seen, newest], from_row).and_then(Iterator::collect).in_store(self)?;
        *seen = newest;
        Ok(entries)
    }

    /// As [`Store::read_entries`]. Where the filter leaves nothing out, each chain gets its seal.
    pub fn export_entries(
        &self,
        filter: &mut Filter,
        mut each: impl FnMut(Exported) -> Result<()>,
    ) -> Result<()> {
        let Filter { actions, denied_only, since, limit, after, .. } = &*filter;
        let is_whole =
            actions.is_empty() && !denied_only && since.is_none() && limit.is_none() && *after == 0;
        let mut sealed: HashSet<String> = HashSet::new();
        self.read_entries(filter, |entry| {
            let is_first = is_whole && !sealed.contains(&entry.sandbox_id);
            let seal = if is_first {
                self.take_turn().and_then(|_turn| self.head(&entry.sandbox_id))?
            } else {
                None
            };
            sealed.extend(is_first.then(|| entry.sandbox_id.clone()));
            each(Exported { entry, seal })
        })?;
        // A head read during the last page may be ahead of it.
        if is_whole {
            self.read_entries(filter, |entry| each(Exported { entry, seal: None }))
        } else {
            Ok(())
        }
    }
}
