//! Tells a first time from a repeat, in a table of fixed size. A flood can only make a repeat look new.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use holdpen_model::time::Timestamp;

const SLOTS: usize = 4096;
const SPAN: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Recent(Vec<Option<(u64, Timestamp)>>);

impl Recent {
    pub fn is_new(&mut self, what: impl Hash, now: Timestamp) -> bool {
        let mut hasher = DefaultHasher::new();
        what.hash(&mut hasher);
        let hash = hasher.finish();
        self.0.resize(SLOTS, None);
        // Each has two places, so that two which share one do not push each other out for ever.
        let places = [hash as usize % SLOTS, (hash >> 32) as usize % SLOTS];
        if places
            .iter()
            .filter_map(|place| self.0[*place])
            .any(|(known, at)| known == hash && now.since(at) < SPAN)
        {
            return false;
        }
        let age = |place: usize| self.0[place].map(|(_, at)| at);
        let older = if age(places[1]) < age(places[0]) { places[1] } else { places[0] };
        self.0[older] = Some((hash, now));
        true
    }
}
