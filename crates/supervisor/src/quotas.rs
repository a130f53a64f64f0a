//! Turns the engine's readings into figures, warnings and breaches.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use holdpen_model::audit::{Action, Details, Draft, Event, Traffic};
use holdpen_model::backend::Isolation;
use holdpen_model::link::{Breach, Effect};
use holdpen_model::policy::{Holder, QuotaKind};
use holdpen_model::sandbox::Sandbox;
use holdpen_model::{Error, ErrorCode, Result};
use holdpen_store::Writer;
use serde_json::json;

use crate::{Command, Supervisor};

/// How much of the lifetime counters a `kill -9` can lose.
const SAVING_GAP: Duration = Duration::from_secs(5);

impl Supervisor {
    /// Takes readings while any command has a process, for as long as this process lives.
    pub(crate) fn keep_meter(&self) {
        let mut saved_at = Instant::now();
        loop {
            self.commands_changed.wait_while(&mut self.commands.lock(), |commands| commands.is_empty());
            self.engine.await_reading();
            self.take_reading(None);
            if saved_at.elapsed() > SAVING_GAP && !self.account.lock().is_saved() {
                // A failure stays with the recorder, which ends the commands.
                let _ = self.save_account();
                saved_at = Instant::now();
            }
        }
    }

    /// `gone` is a command that has no process left.
    pub(crate) fn take_reading(&self, gone: Option<u64>) {
        // A command that the engine has just killed must wait to hear why.
        let _turn = self.reading_turn.lock();
        let reading = self.engine.measure(self.running().iter().all(|command| Some(command.id) == gone));
        let commands = self.running();
        let mut account = self.account.lock();
        account.take_in(&reading);
        let (near, total) = (account.newly_near(self.recorder.log_size()), account.total);
        // Deleting more than the sandbox had added earns it nothing.
        let _ = self.engine.set_limits(account.limits());
        drop(account);

        commands.iter().for_each(|command| {
            command.tally.lock().usage.observe(total.memory, total.processes, total.storage)
        });
        reading.breaches.iter().for_each(|breach| self.report(breach, &commands));
        for (kind, limit, used) in
            near.into_iter().filter(|(kind, ..)| reading.breaches.iter().all(|breach| breach.kind != *kind))
        {
            commands.iter().for_each(|command| command.tally.lock().warnings.push(kind.warning(limit, used)));
            self.log(Action::Alert, kind, &json!({ "type": "quota-warning", "limit": limit, "used": used }));
        }
    }

    fn report(&self, breach: &Breach, commands: &[Arc<Command>]) {
        let Breach { kind, effect, wanted } = *breach;
        let (quota, total) = {
            let account = self.account.lock();
            (account.quota, account.total)
        };
        let Some(limit) = quota.get(kind) else { return };
        // What the kernel refused is no longer there to be measured.
        let used = total.of(kind).unwrap_or(0).saturating_add(wanted).max(limit);
        let is_new = |command: &&Arc<Command>| {
            let earlier = command.tally.lock().breaches.get(&kind).map(|(effect, ..)| *effect);
            earlier.is_none_or(|earlier| earlier < effect)
        };
        let uninformed: Vec<_> = commands.iter().filter(is_new).collect();
        if let Some(first) = uninformed.first().filter(|_| effect != Effect::MayRefuse) {
            first.log_breach(kind, limit, used);
        }

        for command in uninformed {
            command.tally.lock().breaches.insert(kind, (effect, limit, used));
            if effect == Effect::Ends {
                command.end(&kind.breach(limit, used));
            }
        }
        // Files in memory would keep the sandbox over its limit, and go only with its namespaces.
        if kind == QuotaKind::Memory && !self.one_off {
            self.retire();
        }
    }

    fn log(&self, action: Action, kind: QuotaKind, details: &serde_json::Value) {
        self.recorder.push_draft(Draft::new(action, kind.label(), details));
    }

    /// Takes up the stored quota and figures, and returns the sandbox with ours added.
    pub(crate) fn balance(&self, writer: &Writer<'_>) -> Result<Sandbox> {
        let mut sandbox = writer.sandbox(&self.id)?;
        self.adopt(&mut sandbox)?;
        Ok(sandbox)
    }

    pub(crate) fn adopt(&self, sandbox: &mut Sandbox) -> Result<()> {
        let mut account = self.account.lock();
        account.quota = sandbox.policy.quota;
        account.merge(&mut sandbox.resource_usage);
        self.gateway.pace.set(account.quota.get(QuotaKind::Bandwidth));
        self.engine.set_limits(account.limits())
    }

    pub(crate) fn save_account(&self) -> Result<Sandbox> {
        self.recorder.commit(|writer| {
            self.balance(writer).and_then(|sandbox| writer.update(&sandbox).map(|()| sandbox))
        })
    }

    /// The lifetime limits that leave no room for another command.
    pub(crate) fn check_room(&self, sandbox: &Sandbox, log_size: u64) -> Result<()> {
        let spent = [
            (
                QuotaKind::CpuTime,
                sandbox.resource_usage.cpu_time,
                "start the count again with `holdpen quota --reset`",
            ),
            (QuotaKind::Audit, log_size, "make room with `holdpen audit prune`"),
        ];
        for (kind, used, way_out) in spent {
            if let Some(limit) = sandbox.policy.quota.get(kind).filter(|limit| used > *limit) {
                return Err(Error::new(
                    ErrorCode::QuotaExceeded,
                    format!("{}, or {way_out}", kind.breach(limit, used)),
                ));
            }
        }
        Ok(())
    }

    pub(crate) fn holders(&self) -> BTreeMap<QuotaKind, Holder> {
        let holder = |kind| match kind {
            QuotaKind::Bandwidth | QuotaKind::Connections if self.engine.isolation() == Isolation::None => {
                Holder::NotEnforced
            }
            QuotaKind::Bandwidth | QuotaKind::Connections => Holder::Gateway,
            QuotaKind::Audit => Holder::Log,
            _ => self.engine.holder(kind),
        };
        QuotaKind::ALL.into_iter().map(|kind| (kind, holder(kind))).collect()
    }
}

impl Command {
    pub(crate) fn log_breach(&self, kind: QuotaKind, limit: u64, used: u64) {
        let details = json!({ "limit": limit, "used": used, "message": kind.breach(limit, used) });
        self.supervisor.log(Action::QuotaExceeded, kind, &details);
        self.note_conduct(Event::new(Action::QuotaExceeded, kind.label().into(), Details::default()));
    }
    /// `false` once the sandbox has made all the connections that it may.
    pub(crate) fn spend_connection(self: &Arc<Self>) -> bool {
        let mut account = self.supervisor.account.lock();
        if account.quota.get(QuotaKind::Connections).is_some_and(|limit| account.total.network >= limit) {
            drop(account);
            let breach = Breach { kind: QuotaKind::Connections, effect: Effect::Refuses, wanted: 0 };
            self.supervisor.report(&breach, &[Arc::clone(self)]);
            return false;
        }
        account.total.network += 1;
        self.tally.lock().usage.network += 1;
        true
    }

    pub(crate) fn spend_bytes(&self, traffic: &Traffic) {
        self.supervisor.account.lock().spend_bytes(traffic);
        self.tally.lock().usage.add_traffic(traffic);
    }
}
