//! What is gathered for a command's result while it runs.

use std::collections::{BTreeMap, BTreeSet};

use holdpen_model::link::Effect;
use holdpen_model::policy::QuotaKind;
use holdpen_model::rules::Refusal;
use holdpen_model::sandbox::Usage;

/// The log has every refusal. A result keeps only this many different ones, the latest.
const MOST_DENIALS: usize = 100;
const MOST_FAILURE_WARNINGS: usize = 5;

#[derive(Clone, Default)]
pub struct Tally {
    pub usage: Usage,
    pub warnings: Vec<String>,
    pub overruns: BTreeMap<QuotaKind, Overrun>,
    pub denials: Vec<Refusal>,
    /// The last refused look at a project file above the workspace. It explains a failure that nothing else does.
    pub suspect: Option<Refusal>,
    /// Possible causes of a failure, such as an unreachable host. They are shown only if the command fails.
    pub failure_warnings: BTreeSet<String>,
}

/// A quota that was reached.
#[derive(Clone, Copy)]
pub struct Overrun {
    pub effect: Effect,
    pub limit: u64,
    pub used: u64,
}

impl Tally {
    pub fn add_denial(&mut self, refusal: &Refusal) {
        if !self.denials.contains(refusal) {
            self.denials.drain(..(self.denials.len() + 1).saturating_sub(MOST_DENIALS));
            self.denials.push(refusal.clone());
        }
    }

    pub fn warn_on_failure(&mut self, warning: String) {
        if self.failure_warnings.len() < MOST_FAILURE_WARNINGS {
            self.failure_warnings.insert(warning);
        }
    }
}
