//! Events in, findings out. It does no I/O, reads no clock, and its memory has a fixed bound.

mod recent;
mod report;
mod scale;
mod signs;
#[cfg(test)]
mod tests;
mod trail;

use std::collections::BTreeMap;

use holdpen_model::audit::Event;
use holdpen_model::risk::{Pattern, Thresholds};
use holdpen_model::time::Timestamp;

pub use report::{Alert, Anomaly, Finding, Level, Report};
pub use signs::Scene;
use signs::{Sensor, Sign};
pub use trail::{Evidence, Trail};

pub type Trails = BTreeMap<Pattern, Trail>;

pub struct Monitor {
    pub thresholds: Thresholds,
    /// Whether a score past the threshold would suspend the sandbox now.
    pub may_suspend: bool,
    pub trails: Trails,
    sensor: Sensor,
    /// The newest command that it has heard of.
    last_command: u64,
}

impl Monitor {
    pub fn new(thresholds: Thresholds, trails: Trails) -> Self {
        Self { thresholds, may_suspend: false, trails, sensor: Sensor::default(), last_command: 0 }
    }

    /// Returns the alert that the event is worth. `cite` gives it as the log will have it.
    pub fn observe(&mut self, scene: &Scene, event: &Event, cite: &dyn Fn() -> Evidence) -> Option<Alert> {
        self.last_command = self.last_command.max(event.details.command_id);
        let signs = self.sensor.read(scene, &self.thresholds, event, cite);
        let moved: Vec<Pattern> =
            signs.into_iter().filter_map(|sign| self.weigh(sign, event, cite)).collect();
        if moved.is_empty() {
            return None;
        }
        let (now, thresholds) = (event.time, &self.thresholds);
        let score = report::score(&self.trails, thresholds, now);
        let stage = [thresholds.alert(), thresholds.suspend()]
            .map(|least| least.is_some_and(|least| u64::from(score) >= least));
        let (suspends, mut worst) = (stage[1] && self.may_suspend, None);
        for (pattern, trail) in self.trails.iter_mut().filter(|(pattern, _)| moved.contains(pattern)) {
            trail.peak_risk = trail.peak_risk.max(score);
            // Each pattern is told of once as an alert, and once more as past the threshold.
            let told = if stage[1] { 2 } else { u8::from(stage[0]) };
            if told > trail.told || suspends {
                trail.told = told;
                worst = worst.max(Some((trail.peak, *pattern)));
            }
        }
        worst.map(|(_, pattern)| Alert {
            suspended: suspends,
            ..Alert::new(pattern, &self.trails[&pattern], score, stage[1])
        })
    }

    /// Returns the pattern if the sign has given it points.
    fn weigh(&mut self, sign: Sign, event: &Event, cite: &dyn Fn() -> Evidence) -> Option<Pattern> {
        let scale = scale::of(sign.pattern, &self.thresholds)?;
        let trail = self.trails.entry(sign.pattern).or_insert_with(|| Trail::new(event.time));
        if trail.is_excused(event) {
            // It earns no points, but the finding must still say what has happened.
            (trail.count, trail.is_changed) = (trail.count + 1, true);
            trail.cite(cite());
            return None;
        }
        let has_points = trail.add(&sign, &scale, event.time);
        sign.earlier.into_iter().for_each(|earlier| trail.cite(earlier));
        trail.cite(cite());
        has_points.then_some(sign.pattern)
    }

    /// A person has seen the findings, and lets the sandbox go on. The score starts again from zero.
    pub fn forgive(&mut self, now: Timestamp) {
        self.sensor.forget_credentials();
        for trail in self.trails.values_mut() {
            trail.forgive(self.last_command, now);
        }
    }
}
