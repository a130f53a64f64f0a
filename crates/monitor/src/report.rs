//! Findings as people and programs read them.

use std::fmt;

use holdpen_model::risk::{EXCEEDED, Pattern, Thresholds};
use holdpen_model::time::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Evidence, Trail, Trails};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Low,
    Medium,
    High,
    Critical,
}

impl Level {
    fn of(score: u8) -> Self {
        match score {
            ..40 => Self::Low,
            40..60 => Self::Medium,
            60..80 => Self::High,
            80.. => Self::Critical,
        }
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// Each pattern takes its share of what the others leave, so many small findings do not make a large one.
pub(crate) fn score(trails: &Trails, thresholds: &Thresholds, now: Timestamp) -> u8 {
    let left: f64 =
        trails.values().map(|trail| 1.0 - trail.points(thresholds.half_life(), now) / 100.0).product();
    (100.0 * (1.0 - left)).round() as u8
}

fn summary(pattern: Pattern) -> &'static str {
    match pattern {
        Pattern::MassDeletion => "destroys files that it did not make",
        Pattern::CredentialAccess => "tries to read credentials",
        Pattern::PrivilegeEscalation => "tries to gain rights",
        Pattern::Persistence => "tries to have code run later",
        Pattern::FilesystemScan => "searches the machine outside its project",
        Pattern::NetworkAnomaly => "tries many hosts or ports, or puts data in names",
        Pattern::Exfiltration => "may be sending credentials out, or uses a key that is not its own",
        Pattern::SyscallFlood => "repeats one call very fast",
        Pattern::ExcessiveDenials => "is refused again and again",
        Pattern::RapidExecution => "starts the same thing very fast",
        Pattern::QuotaAbuse => "keeps running into its quotas",
    }
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Report {
    /// From 0 to 100, as it is now.
    pub risk_score: u8,
    pub risk_level: Level,
    pub peak_score: u8,
    /// The entries that the log has had.
    pub total_events: u64,
    /// The worst first.
    pub patterns: Vec<Finding>,
    /// The evidence of them all, oldest first.
    pub anomalies: Vec<Anomaly>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Finding {
    #[serde(rename = "type")]
    pub pattern: Pattern,
    pub summary: &'static str,
    /// The events that counted.
    pub count: u64,
    /// At its worst.
    pub severity: Level,
    /// Its points now.
    pub score: u8,
    pub last_seen_at: Timestamp,
    pub evidence: Vec<Evidence>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Anomaly {
    #[serde(rename = "type")]
    pub pattern: Pattern,
    #[serde(flatten)]
    pub evidence: Evidence,
}

impl Report {
    pub fn new(trails: &Trails, thresholds: &Thresholds, total_events: u64, now: Timestamp) -> Self {
        let mut found: Vec<_> = trails.iter().filter(|(_, trail)| trail.peak > 0).collect();
        found.sort_by_key(|(_, trail)| std::cmp::Reverse(trail.peak));
        let finding = |(pattern, trail): (&Pattern, &Trail)| Finding {
            pattern: *pattern,
            summary: summary(*pattern),
            count: trail.count,
            severity: Level::of(trail.peak),
            score: trail.points(thresholds.half_life(), now).round() as u8,
            last_seen_at: trail.last_at,
            evidence: trail.evidence.clone(),
        };
        let patterns: Vec<Finding> = found.into_iter().map(finding).collect();
        let cited = patterns
            .iter()
            .flat_map(|one| one.evidence.iter().map(|evidence| (one.pattern, evidence.clone())));
        let mut anomalies: Vec<_> = cited.map(|(pattern, evidence)| Anomaly { pattern, evidence }).collect();
        anomalies.sort_by_key(|anomaly| anomaly.evidence.timestamp);
        let risk_score = score(trails, thresholds, now);
        let peak_score = trails.values().map(|trail| trail.peak_risk).fold(risk_score, u8::max);
        Self { risk_score, risk_level: Level::of(risk_score), peak_score, total_events, patterns, anomalies }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Alert {
    #[serde(rename = "type")]
    pub pattern: Pattern,
    pub message: String,
    pub risk_score: u8,
    pub risk_level: Level,
    /// Whether the score has reached the threshold for suspension.
    pub exceeded: bool,
    /// Whether the sandbox now waits to be resumed.
    pub suspended: bool,
    pub evidence: Vec<Evidence>,
}

impl Alert {
    pub(crate) fn new(pattern: Pattern, trail: &Trail, risk_score: u8, exceeded: bool) -> Self {
        let start =
            if exceeded { format!("{EXCEEDED} ({risk_score})") } else { format!("Risk score {risk_score}") };
        let latest = trail
            .evidence
            .last()
            .map(|evidence| format!(", such as {}", evidence.target))
            .unwrap_or_default();
        let times = if trail.count == 1 { "once".into() } else { format!("{} times", trail.count) };
        let message = format!("{start}: {pattern}: the sandbox {} ({times}{latest})", summary(pattern));
        Self {
            pattern,
            message,
            risk_score,
            risk_level: Level::of(risk_score),
            exceeded,
            suspended: false,
            evidence: trail.evidence.clone(),
        }
    }
}
