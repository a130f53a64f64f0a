//! Checks chains against their signed heads, in the database or in an export.

use std::collections::{BTreeSet, HashMap};
use std::io::{BufRead, Read};

use holdpen_model::audit::Entry;
use holdpen_model::{Context, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Store;
use crate::chain::{BOOT_ID, Fields, Head, Point, PublicKey};
use crate::database::Fallible;
use crate::entries::{COLUMNS, bytes};

const LONGEST_LINE: u64 = 64 << 20;

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Verification {
    pub ok: bool,
    pub entries: u64,
    /// Entries past their head: whole, but not yet signed.
    pub unsealed: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_bad: Option<BadEntry>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct BadEntry {
    pub sandbox_id: String,
    pub sequence: i64,
    /// `None` where the entry is missing.
    pub id: Option<i64>,
    pub reason: String,
}

/// A walk along one chain.
struct Walk {
    sandbox_id: String,
    head: Option<Head>,
    reached: Option<Point>,
    entries: u64,
    bad: Option<BadEntry>,
}

impl Walk {
    fn new(sandbox_id: &str, head: Option<Head>) -> Self {
        Self { sandbox_id: sandbox_id.to_owned(), head, reached: None, entries: 0, bad: None }
    }

    fn fail(&mut self, sequence: i64, id: Option<i64>, reason: &str) {
        self.bad.get_or_insert_with(|| BadEntry {
            sandbox_id: self.sandbox_id.clone(),
            sequence,
            id,
            reason: reason.into(),
        });
    }

    fn step(&mut self, fields: &Fields<'_>, stored_hash: &[u8]) {
        self.entries += 1;
        let (Some(head), None) = (&self.head, &self.bad) else { return };
        let unpruned = head.pruning_from.as_ref().filter(|_| fields.sequence <= head.start.sequence);
        let previous = self.reached.as_ref().or(unpruned).unwrap_or(&head.start);
        let here = Point { sequence: previous.sequence + 1, hash: fields.hash(&previous.hash) };
        let is_unsigned = |signed: &Point| signed.sequence == here.sequence && signed.hash != here.hash;
        if fields.sequence > here.sequence {
            self.fail(here.sequence, None, "it has been removed");
        } else if fields.sequence < here.sequence {
            self.fail(fields.sequence, Some(fields.id), "it has been inserted");
        } else if here.hash.as_bytes() != stored_hash {
            self.fail(here.sequence, Some(fields.id), "it has been changed, moved or inserted");
        } else if is_unsigned(&head.end) || is_unsigned(&head.start) {
            self.fail(
                here.sequence,
                Some(fields.id),
                "the chain up to it has been rewritten: it is not the signed one",
            );
        }
        self.reached = Some(here);
    }

    fn finish(mut self, total: &mut Verification, boot_id: Option<&str>) {
        match self.head.take() {
            None => self.fail(1, None, "the log's signed head is missing, or is not signed by this key"),
            Some(head) => {
                let reached = self.reached.as_ref().unwrap_or(&head.start).sequence;
                if let Some(sequence) = head.lost_at {
                    self.fail(
                        sequence,
                        None,
                        "the log's signed head was missing or forged when this was its last entry",
                    );
                }
                if reached < head.end.sequence {
                    let restarted = boot_id.is_some_and(|boot_id| boot_id != head.boot_id);
                    let doubt = if restarted {
                        "; the machine has restarted since, so possibly by a power cut"
                    } else {
                        ""
                    };
                    self.fail(
                        reached + 1,
                        None,
                        &format!(
                            "the log is cut off before it, and had {} entries{doubt}",
                            head.end.sequence
                        ),
                    );
                }
                total.unsealed += (reached - head.end.sequence).max(0).cast_unsigned();
            }
        }
        total.entries += self.entries;
        total.first_bad = total.first_bad.take().or(self.bad);
        total.ok = total.first_bad.is_none();
    }
}

impl Store {
    /// One sandbox's chain, or all of them.
    pub fn verify(&self, sandbox_id: Option<&str>) -> Result<Verification> {
        let mut total = Verification { ok: true, ..Verification::default() };
        let ids = match sandbox_id {
            Some(id) => BTreeSet::from([id.to_owned()]),
            None => self.chain_ids()?,
        };
        let query = format!("SELECT {COLUMNS} FROM sandbox_audit WHERE sandbox_id = ? ORDER BY sequence, id");
        let mut query = self.connection.prepare(&query).in_store(self)?;
        for id in ids {
            // The head and the first row are read in one turn, so they belong together.
            let turn = self.take_turn()?;
            let mut walk = Walk::new(&id, self.head(&id)?);
            let mut rows = query.query([&id]).in_store(self)?;
            let mut next = rows.next().in_store(self)?;
            let never_was = walk.head.is_none() && next.is_none() && self.sandbox(&id).is_err();
            drop(turn);
            while let Some(row) = next {
                let (id, sequence) = (row.get(0).unwrap_or_default(), row.get(1).unwrap_or_default());
                walk.step(
                    &Fields { id, sequence, texts: [2, 3, 4, 5, 6, 7].map(|column| bytes(row, column)) },
                    bytes(row, 8),
                );
                next = rows.next().in_store(self)?;
            }
            if !never_was {
                walk.finish(&mut total, Some(&BOOT_ID));
            }
        }
        Ok(total)
    }

    /// Whichever of a sandbox's record, entries and head is left shows that it had a chain.
    fn chain_ids(&self) -> Result<BTreeSet<String>> {
        let query =
            "SELECT id FROM sandbox_instances UNION ALL SELECT DISTINCT sandbox_id FROM sandbox_audit";
        let mut query = self.connection.prepare(query).in_store(self)?;
        let id = |row: &rusqlite::Row<'_>| Ok(String::from_utf8_lossy(bytes(row, 0)).into_owned());
        let mut ids: BTreeSet<String> = query.query_map([], id).and_then(Iterator::collect).in_store(self)?;
        let heads = std::fs::read_dir(self.home.heads()).into_iter().flatten().flatten();
        ids.extend(heads.filter_map(|entry| entry.file_name().into_string().ok()));
        Ok(ids)
    }
}

/// Checks the JSON lines of an export, with nothing but the public key.
pub fn verify_export(mut lines: impl BufRead, key: &PublicKey) -> Result<Verification> {
    #[derive(Deserialize)]
    struct Sealed {
        seal: Option<Head>,
    }
    let (mut walks, mut order): (HashMap<String, Walk>, Vec<String>) = Default::default();
    let mut line = String::new();
    for number in 1.. {
        line.clear();
        if lines
            .by_ref()
            .take(LONGEST_LINE)
            .read_line(&mut line)
            .cannot(format_args!("read line {number} as UTF-8"))?
            == 0
        {
            break;
        }
        let line = line.trim_start_matches('\u{feff}').trim();
        if line.is_empty() {
            continue;
        }
        let entry: Entry = serde_json::from_str(line)
            .cannot(format_args!("read line {number} as an entry of `holdpen audit --format jsonl`"))?;
        let walk = walks.entry(entry.sandbox_id.clone()).or_insert_with(|| {
            order.push(entry.sandbox_id.clone());
            let seal = serde_json::from_str::<Sealed>(line).ok().and_then(|first| first.seal);
            Walk::new(
                &entry.sandbox_id,
                seal.filter(|head| head.sandbox_id == entry.sandbox_id && head.is_signed_by(key)),
            )
        });
        let texts = [
            &entry.sandbox_id,
            &entry.action,
            &entry.target,
            &entry.result,
            entry.details.get(),
            &entry.timestamp,
        ];
        walk.step(
            &Fields { id: entry.id, sequence: entry.sequence, texts: texts.map(str::as_bytes) },
            entry.hash.as_bytes(),
        );
    }
    let mut total = Verification::default();
    if order.is_empty() {
        Walk::new("", None).finish(&mut total, None);
    }
    order.iter().filter_map(|id| walks.remove(id)).for_each(|walk| walk.finish(&mut total, None));
    Ok(total)
}
