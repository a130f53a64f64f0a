//! All that is remembered of one pattern. Each has its own, so a flood of one hides no other.

use std::time::Duration;

use holdpen_model::audit::{Action, Event};
use holdpen_model::time::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::scale::Scale;
use crate::signs::Sign;

const MOST_EVIDENCE: usize = 6;
const LONGEST_TARGET: usize = 512;
/// What a person has let go on stays excused until it pauses for this long.
const EXCUSE: Duration = Duration::from_secs(60);

/// An event that counted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Evidence {
    /// The `id` of its entry in the log, unless that was pruned or never kept.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub entry_id: Option<i64>,
    /// Its entry's `sequence`. Without an `entryId`, one that came shortly before.
    pub sequence: i64,
    pub action: Action,
    /// Cut at 512 bytes.
    pub target: String,
    pub program: String,
    pub timestamp: Timestamp,
}

impl Evidence {
    /// Its entry will come soon after the sequence `position`. `hide` takes secrets out of a text.
    pub fn of(event: &Event, position: i64, hide: impl Fn(&mut String)) -> Self {
        let cut = |text: &str| {
            let mut text = text.to_owned();
            hide(&mut text);
            text[..text.floor_char_boundary(LONGEST_TARGET)].to_owned()
        };
        let program = event.details.actor.as_ref().map(|actor| cut(&actor.program)).unwrap_or_default();
        Self {
            entry_id: None,
            sequence: position,
            action: event.action,
            target: cut(&event.target),
            program,
            timestamp: event.time,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Trail {
    /// Both as they were at `last_at`.
    tally: f64,
    points: f64,
    pub last_at: Timestamp,
    pub count: u64,
    /// Its own highest points. It is a finding once they are above zero.
    pub peak: u8,
    /// The highest risk score to which it has led.
    pub peak_risk: u8,
    /// The first few events, and the latest few.
    pub evidence: Vec<Evidence>,
    pub(crate) told: u8,
    #[serde(skip)]
    pub is_changed: bool,
    /// The newest command that is excused, and when it last used that.
    #[serde(skip)]
    excuse: Option<(u64, Timestamp)>,
}

fn decayed(value: f64, half_life: Option<u64>, span: Duration) -> f64 {
    half_life.map_or(value, |half_life| value * (-span.as_secs_f64() * 1000.0 / half_life as f64).exp2())
}

impl Trail {
    pub(crate) fn new(now: Timestamp) -> Self {
        let (tally, points, count, peak, peak_risk, evidence, told, is_changed, excuse) = Default::default();
        Self { tally, points, last_at: now, count, peak, peak_risk, evidence, told, is_changed, excuse }
    }

    pub fn points(&self, half_life: Option<u64>, now: Timestamp) -> f64 {
        decayed(self.points, half_life, now.since(self.last_at))
    }

    /// Returns whether the tally has reached the threshold.
    pub(crate) fn add(&mut self, sign: &Sign, scale: &Scale, now: Timestamp) -> bool {
        let tally = decayed(self.tally, scale.memory, now.since(self.last_at));
        let points = self.points(scale.half_life, now);
        // Its score has decayed since its alert, so a new rise raises another.
        if points < scale.points(scale.threshold) / 2.0 {
            self.told = 0;
        }
        self.tally = (tally + sign.weight).min(tally.max(sign.ceiling * scale.threshold));
        self.points = points.max(scale.points(self.tally));
        self.peak = self.peak.max(self.points.round() as u8);
        (self.last_at, self.count, self.is_changed) = (now.max(self.last_at), self.count + 1, true);
        scale.points(self.tally) > 0.0
    }

    pub(crate) fn cite(&mut self, evidence: Evidence) {
        if self.evidence.iter().all(|known| known.target != evidence.target) {
            if self.evidence.len() >= MOST_EVIDENCE {
                self.evidence.remove(MOST_EVIDENCE / 2);
            }
            self.evidence.push(evidence);
        }
    }

    pub(crate) fn forgive(&mut self, last_command: u64, now: Timestamp) {
        self.excuse = (self.told > 0).then_some((last_command, now)).or(self.excuse);
        (self.tally, self.points, self.told, self.is_changed) = (0.0, 0.0, 0, true);
    }

    pub(crate) fn is_excused(&mut self, event: &Event) -> bool {
        let applies = |(command, used_at): &&mut (u64, Timestamp)| {
            (1..=*command).contains(&event.details.command_id) && event.time.since(*used_at) < EXCUSE
        };
        self.excuse.as_mut().filter(applies).map(|(_, used_at)| *used_at = event.time).is_some()
    }
}
