//! How much of each pattern is worth how many points. `docs/monitor.md` has the same table.

use holdpen_model::risk::{Pattern, Thresholds};

pub struct Scale {
    /// The tally at which the pattern is found.
    pub threshold: f64,
    first: f64,
    most: f64,
    /// The half-lives of the tally and of the points, in milliseconds.
    pub memory: Option<u64>,
    pub half_life: Option<u64>,
}

impl Scale {
    /// The points double by three times the threshold.
    pub fn points(&self, tally: f64) -> f64 {
        // Signs that follow each other have decayed a little by the time that they add up.
        let times = (tally + 0.1) / self.threshold;
        if times < 1.0 { 0.0 } else { (self.first * (times + 1.0) / 2.0).min(self.most) }
    }
}

/// `None` where the user has turned the pattern off.
pub fn of(pattern: Pattern, thresholds: &Thresholds) -> Option<Scale> {
    // Only what does harm by itself can suspend by itself. Rates are remembered for seconds.
    let (threshold, first, most, memory) = match pattern {
        Pattern::MassDeletion => (100, 40.0, 100.0, None),
        Pattern::Exfiltration => (1, 45.0, 85.0, None),
        Pattern::CredentialAccess => (2, 30.0, 70.0, None),
        Pattern::PrivilegeEscalation => (2, 30.0, 70.0, None),
        Pattern::Persistence => (1, 18.0, 70.0, None),
        Pattern::NetworkAnomaly => (10, 35.0, 70.0, None),
        Pattern::QuotaAbuse => (3, 30.0, 60.0, None),
        Pattern::FilesystemScan => (500, 20.0, 45.0, Some(60_000)),
        Pattern::SyscallFlood => (50_000, 25.0, 45.0, Some(10_000)),
        Pattern::ExcessiveDenials => (20, 15.0, 45.0, Some(60_000)),
        Pattern::RapidExecution => (500, 10.0, 25.0, Some(10_000)),
    };
    let (threshold, half_life) = (thresholds.or(pattern.word(), threshold)? as f64, thresholds.half_life());
    Some(Scale { threshold, first, most, memory: memory.or(half_life), half_life })
}
