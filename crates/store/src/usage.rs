//! The table `sandbox_usage`: a sandbox's use over its life, in a bounded number of samples.

use holdpen_model::Result;
use holdpen_model::sandbox::Usage;
use holdpen_model::time::Timestamp;
use rusqlite::{Row, params};
use schemars::JsonSchema;
use serde::Serialize;

use crate::database::Fallible;
use crate::sandboxes::parsed;
use crate::{Store, Writer};

const MOST_SAMPLES: i64 = 1200;

/// `memory` and `processes` are the most since the sample before it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Sample {
    pub timestamp: Timestamp,
    pub cpu_time: u64,
    pub memory: u64,
    pub storage: u64,
    pub processes: u64,
    pub network: u64,
}

impl Sample {
    pub fn new(timestamp: Timestamp, usage: &Usage) -> Self {
        let Usage { cpu_time, memory, storage, processes, network, .. } = *usage;
        Self { timestamp, cpu_time, memory, storage, processes, network }
    }

    /// The later one, with the peaks of both.
    pub fn then(self, later: Self) -> Self {
        Self {
            memory: self.memory.max(later.memory),
            processes: self.processes.max(later.processes),
            ..later
        }
    }
}

impl Store {
    /// Oldest first.
    pub fn samples(&self, sandbox_id: &str) -> Result<Vec<Sample>> {
        let read = |row: &Row<'_>| {
            let number = |name: &str| row.get(name).map(i64::cast_unsigned);
            Ok(Sample {
                timestamp: parsed(row, "timestamp")?,
                cpu_time: number("cpu_time")?,
                memory: number("memory")?,
                storage: number("storage")?,
                processes: number("processes")?,
                network: number("network")?,
            })
        };
        let mut query = self
            .connection
            .prepare_cached("SELECT * FROM sandbox_usage WHERE sandbox_id = ? ORDER BY timestamp")
            .in_store(self)?;
        query.query_map([sandbox_id], read).and_then(Iterator::collect).in_store(self)
    }
}

impl Writer<'_> {
    pub fn add_samples(&self, sandbox_id: &str, samples: &[Sample]) -> Result<()> {
        if samples.is_empty() {
            return Ok(());
        }
        self.insert_samples(sandbox_id, samples)?;
        let count = "SELECT count(*) FROM sandbox_usage WHERE sandbox_id = ?";
        if self.connection.query_row(count, [sandbox_id], |row| row.get::<_, i64>(0)).in_store(self)?
            <= MOST_SAMPLES
        {
            return Ok(());
        }
        let fewer = thin(&self.samples(sandbox_id)?);
        self.connection
            .execute("DELETE FROM sandbox_usage WHERE sandbox_id = ?", [sandbox_id])
            .in_store(self)?;
        self.insert_samples(sandbox_id, &fewer)
    }

    fn insert_samples(&self, sandbox_id: &str, samples: &[Sample]) -> Result<()> {
        let mut insert = self
            .connection
            .prepare_cached("REPLACE INTO sandbox_usage VALUES (?,?,?,?,?,?,?)")
            .in_store(self)?;
        samples.iter().try_for_each(|own| {
            let [a, b, c, d, e] =
                [own.cpu_time, own.memory, own.storage, own.processes, own.network].map(u64::cast_signed);
            insert
                .execute(params![sandbox_id, own.timestamp.to_string(), a, b, c, d, e])
                .map(drop)
                .in_store(self)
        })
    }
}

/// Each of 300 equal spans keeps its peaks and its last sample, which says whether the sandbox then rested.
fn thin(samples: &[Sample]) -> Vec<Sample> {
    let [first, .., last] = samples else { return samples.into() };
    let width = last.timestamp.since(first.timestamp).as_millis() / 300 + 1;
    let span = |own: &Sample| own.timestamp.since(first.timestamp).as_millis() / width;
    let spans = samples.chunk_by(|one, other| span(one) == span(other)).filter_map(<[Sample]>::split_last);
    spans
        .flat_map(|(last, earlier)| earlier.iter().copied().reduce(Sample::then).into_iter().chain([*last]))
        .collect()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn thinning_keeps_the_peak_and_the_end() {
        let start = Timestamp::now();
        let sample = |second: u64| {
            Sample::new(
                start.after(Duration::from_secs(second)),
                &Usage { memory: if second == 777 { 99 } else { 1 }, cpu_time: second, ..Usage::default() },
            )
        };
        let fewer = thin(&(0..1500).map(sample).collect::<Vec<_>>());
        assert!(fewer.len() <= 600 && fewer.is_sorted_by_key(|own| own.cpu_time));
        assert_eq!((fewer.iter().map(|own| own.memory).max(), fewer.last()), (Some(99), Some(&sample(1499))));
    }
}
