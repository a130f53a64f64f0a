//! The files that one command has read. Only its first read of each is an entry of the log, and the others are counted.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use holdpen_model::audit::{Action, Details, Draft, Event};
use holdpen_model::rules::credential;

/// Past this, it forgets them all, and each is logged once more.
const MOST_SEEN: usize = 1 << 20;
const MOST_NAME_BYTES: usize = 8 << 20;
/// The files that were read again most often get a count each, and the others one together.
const MOST_NAMED: usize = 100;
const LONGEST_UNLOGGED: Duration = Duration::from_secs(600);

pub struct Reads {
    command_id: u64,
    workspace: String,
    /// Its key is random, so no command can make one path pass for another.
    hasher: RandomState,
    seen: HashSet<u64>,
    repeats: HashMap<u64, (String, u64)>,
    name_bytes: usize,
    unnamed: u64,
    logged_at: Instant,
}

impl Reads {
    pub fn new(command_id: u64, workspace: String) -> Self {
        let (hasher, seen, repeats, name_bytes, unnamed) = Default::default();
        Self { command_id, workspace, hasher, seen, repeats, name_bytes, unnamed, logged_at: Instant::now() }
    }

    /// Counts it if it is one.
    pub fn is_repeat(&mut self, Event { action, target, details, .. }: &Event) -> bool {
        if *action != Action::FileRead {
            return false;
        }
        let key = self.hasher.hash_one((target, &details.resolved, &details.operation, details.missing));
        if let Some((_, count)) = self.repeats.get_mut(&key) {
            *count += 1;
        } else if !self.seen.contains(&key) {
            if self.seen.len() == MOST_SEEN {
                self.seen.clear();
            }
            if details.missing
                || [target]
                    .into_iter()
                    .chain(&details.resolved)
                    .all(|path| credential(path.as_ref()).is_none())
            {
                self.seen.insert(key);
            }
            return false;
        } else if details.missing || self.name_bytes > MOST_NAME_BYTES {
            self.unnamed += 1;
        } else {
            self.name_bytes += target.len() + 64;
            self.repeats.insert(key, (target.clone(), 1));
        }
        true
    }

    pub fn are_counts_due(&self) -> bool {
        self.logged_at.elapsed() > LONGEST_UNLOGGED
    }

    /// The entries for the repeats since the last call.
    pub fn take_counts(&mut self) -> Vec<Draft> {
        let mut named: Vec<(String, u64)> = self.repeats.drain().map(|(_, repeat)| repeat).collect();
        named.sort_unstable_by(|one, other| other.1.cmp(&one.1).then_with(|| one.0.cmp(&other.0)));
        let others =
            named.drain(MOST_NAMED.min(named.len())..).map(|(_, count)| count).sum::<u64>() + self.unnamed;
        (self.name_bytes, self.unnamed, self.logged_at) = (0, 0, Instant::now());
        let entry = |operation: &'static str, target: &str, count: u64| {
            let details = Details {
                operation: operation.into(),
                command_id: self.command_id,
                count: Some(count),
                ..Details::default()
            };
            Draft::new(Action::FileRead, target, &details)
        };
        let named = named.iter().map(|(target, count)| entry("repeat", target, *count));
        named.chain((others > 0).then(|| entry("other-repeats", &self.workspace, others))).collect()
    }
}
