//! Extends a sandbox's chain.

use holdpen_model::audit::Draft;
use holdpen_model::error::allow_missing;
use holdpen_model::{OrLog, Result};
use rusqlite::{OptionalExtension, params};

use crate::chain::{Fields, Head, Point};
use crate::database::Fallible;
use crate::{Store, Writer};

impl Writer<'_> {
    /// The empty chain is signed before the first commit, so a log without a head is always a fault.
    pub(crate) fn begin_chain(&mut self, sandbox_id: &str) -> Result<()> {
        let head = Head { sandbox_id: sandbox_id.to_owned(), ..Head::default() };
        self.write_head(&head)?;
        self.heads.push(head);
        Ok(())
    }

    pub(crate) fn remove_unused_head(&self, sandbox_id: &str) -> Result<()> {
        if self.head(sandbox_id)?.is_none_or(|head| head.end.sequence == 0) {
            allow_missing(std::fs::remove_file(self.home.heads().join(sandbox_id)))
                .or_log("remove a log's head");
        }
        Ok(())
    }

    pub fn append(&mut self, sandbox_id: &str, drafts: &[Draft]) -> Result<()> {
        let store = self.store;
        let head = self.open_head(sandbox_id)?;
        let newest = store.newest_entry_id()?;
        let insert = "INSERT INTO sandbox_audit (id, sandbox_id, sequence, action, target, result, details, \
                      timestamp, hash) VALUES (?,?,?,?,?,?,?,?,?)";
        let mut insert = store.connection.prepare_cached(insert).in_store(store)?;
        let mut last_time = (None, String::new());
        for (draft, count) in drafts.iter().zip(1..) {
            if last_time.0 != Some(draft.time) {
                last_time = (Some(draft.time), draft.time.to_string());
            }
            let (id, sequence) = (newest.saturating_add(count), head.end.sequence.saturating_add(1));
            let texts = [
                sandbox_id,
                draft.action.word(),
                &draft.target,
                draft.result(),
                &draft.details,
                &last_time.1,
            ];
            let fields = Fields { id, sequence, texts: texts.map(str::as_bytes) };
            head.end = Point { sequence, hash: fields.hash(&head.end.hash) };
            head.bytes += fields.size();
            let [_, action, target, result, details, time] = texts;
            insert
                .execute(params![
                    id,
                    sandbox_id,
                    sequence,
                    action,
                    target,
                    result,
                    details,
                    time,
                    head.end.hash
                ])
                .in_store(store)?;
        }
        Ok(())
    }

    /// The size of the sandbox's log, with what this transaction has added.
    pub fn log_size(&mut self, sandbox_id: &str) -> Result<u64> {
        Ok(self.open_head(sandbox_id)?.bytes)
    }

    /// The sequence of the sandbox's last entry, with what this transaction has added.
    pub fn position(&mut self, sandbox_id: &str) -> Result<i64> {
        Ok(self.open_head(sandbox_id)?.end.sequence)
    }

    fn open_head(&mut self, sandbox_id: &str) -> Result<&mut Head> {
        let open = self.heads.iter().position(|head| head.sandbox_id == sandbox_id);
        if open.is_none() {
            let last = self.last_entry(sandbox_id)?;
            let lost = || Head {
                sandbox_id: sandbox_id.to_owned(),
                lost_at: Some(last.sequence),
                ..Head::default()
            };
            let mut head = self.head(sandbox_id)?.unwrap_or_else(lost);
            // A kill between a commit and its head leaves entries past the head. Where the table is
            // the shorter one, the chain goes on from the head, or we would sign the cut.
            if last.sequence > head.end.sequence {
                head.end = last;
            }
            self.heads.push(head);
        }
        let index = open.unwrap_or(self.heads.len() - 1);
        Ok(&mut self.heads[index])
    }
}

impl Store {
    pub(crate) fn last_entry(&self, sandbox_id: &str) -> Result<Point> {
        let query =
            "SELECT sequence, hash FROM sandbox_audit WHERE sandbox_id = ? ORDER BY sequence DESC LIMIT 1";
        let mut query = self.connection.prepare_cached(query).in_store(self)?;
        let point =
            query.query_row([sandbox_id], |row| Ok(Point { sequence: row.get(0)?, hash: row.get(1)? }));
        point.optional().map(Option::unwrap_or_default).in_store(self)
    }
}
