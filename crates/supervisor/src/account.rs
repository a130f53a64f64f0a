//! What a sandbox has used over its life: what the database holds, and what has come since.

use std::collections::BTreeSet;

use holdpen_model::audit::Traffic;
use holdpen_model::link::{Limits, Reading};
use holdpen_model::policy::{Quota, QuotaKind};
use holdpen_model::sandbox::Usage;

#[derive(Clone, Default)]
pub struct Account {
    pub quota: Quota,
    pub total: Usage,
    /// The total as the database had it when we last looked.
    stored: Usage,
    /// The engine counts from its own start.
    latest: Reading,
    /// The limits that are known to be nearly used up.
    warned: BTreeSet<QuotaKind>,
}

impl Account {
    pub fn take_in(&mut self, reading: &Reading) {
        let total = &mut self.total;
        total.cpu_time += reading.cpu_time.saturating_sub(self.latest.cpu_time);
        total.storage = total.storage.saturating_add_signed(reading.storage - self.latest.storage);
        total.observe(reading.memory, reading.processes, total.storage);
        self.latest = reading.clone();
    }

    pub fn spend_bytes(&mut self, traffic: &Traffic) {
        self.total.add_traffic(traffic);
    }

    pub fn is_saved(&self) -> bool {
        self.total == self.stored
    }

    /// Adds what is new to the database's figures, which a reset or a `cp` may have changed.
    pub fn merge(&mut self, stored: &mut Usage) {
        let (now, then) = (self.total, self.stored);
        let counter = |stored: u64, now: u64, then: u64| (stored + now).saturating_sub(then);
        let peak = |stored: u64, now: u64, then: u64| if now > then { stored.max(now) } else { stored };
        *stored = Usage {
            cpu_time: counter(stored.cpu_time, now.cpu_time, then.cpu_time),
            storage: counter(stored.storage, now.storage, then.storage),
            network: counter(stored.network, now.network, then.network),
            bytes_sent: counter(stored.bytes_sent, now.bytes_sent, then.bytes_sent),
            bytes_received: counter(stored.bytes_received, now.bytes_received, then.bytes_received),
            peak_memory: peak(stored.peak_memory, now.peak_memory, then.peak_memory),
            peak_storage: peak(stored.peak_storage, now.peak_storage, then.peak_storage),
            peak_processes: peak(stored.peak_processes, now.peak_processes, then.peak_processes),
            ..now
        };
        (self.total, self.stored) = (*stored, *stored);
    }

    /// In the terms of the engine's own counters.
    pub fn limits(&self) -> Limits {
        let limit = |kind| self.quota.get(kind);
        Limits {
            cpu_time: limit(QuotaKind::CpuTime)
                .map(|limit| (limit + self.latest.cpu_time).saturating_sub(self.total.cpu_time)),
            storage: limit(QuotaKind::Storage)
                .map(|limit| limit.cast_signed() + self.latest.storage - self.total.storage.cast_signed()),
            cpu_rate: limit(QuotaKind::CpuRate),
            memory: limit(QuotaKind::Memory),
            processes: limit(QuotaKind::Processes),
        }
    }

    /// The limits that have just been used to 80%, each with its limit and its use.
    pub fn newly_near(&mut self, log_size: u64) -> Vec<(QuotaKind, u64, u64)> {
        let near = |kind: QuotaKind| {
            let used = if kind == QuotaKind::Audit { Some(log_size) } else { self.total.of(kind) };
            let (limit, used) = self.quota.get(kind).zip(used)?;
            if used * 2 < limit {
                self.warned.remove(&kind);
            }
            (used * 5 >= limit * 4 && self.warned.insert(kind) && used <= limit)
                .then_some((kind, limit, used))
        };
        QuotaKind::ALL.into_iter().filter_map(near).collect()
    }
}
