//! Turns the engine's readings into figures, warnings and breaches.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use holdpen_model::audit::{Action, Details, Draft, Event, Traffic};
use holdpen_model::link::{Breach, Effect};
use holdpen_model::policy::{Holder, QuotaKind};
use holdpen_model::sandbox::Sandbox;
use holdpen_model::{Error, ErrorCode, OrLog, Result};
use holdpen_store::Writer;
use parking_lot::Mutex;
use serde_json::json;

use crate::account::Account;
use crate::behaviour::Behaviour;
use crate::command::{CommandState, Overrun};
use crate::history::History;
use crate::pace::Pace;
use crate::sandbox::SandboxState;

/// How much of the lifetime counters a `kill -9` can lose.
const SAVING_GAP: Duration = Duration::from_secs(5);

pub struct Quotas {
    sandbox: Arc<SandboxState>,
    behaviour: Arc<Behaviour>,
    account: Mutex<Account>,
    history: Mutex<History>,
    /// Held from a reading until its breaches are noted. A command that the engine has killed for a breach
    /// waits for it, so that its result names the cause.
    reading: Mutex<()>,
    /// Held while the engine is told the limits, so that older ones never follow newer.
    enforcing: Mutex<()>,
    pub pace: Pace,
    on_retire: OnceLock<Box<dyn Fn() + Send + Sync>>,
}

impl Quotas {
    pub fn new(sandbox: Arc<SandboxState>, behaviour: Arc<Behaviour>) -> Self {
        let (account, history, reading, enforcing, pace, on_retire) = Default::default();
        Self { sandbox, behaviour, account, history, reading, enforcing, pace, on_retire }
    }

    /// `retire` is called when only a new supervisor can bring the sandbox back within its quota.
    pub fn on_retire(&self, retire: Box<dyn Fn() + Send + Sync>) {
        self.on_retire.get_or_init(|| retire);
    }

    /// Takes readings while any command has a process, for as long as this process lives.
    pub fn keep_measuring(&self, after_each: impl Fn()) {
        let mut saved_at = Instant::now();
        loop {
            self.sandbox.commands.await_any();
            self.sandbox.engine.await_reading();
            self.take_reading(None);
            after_each();
            if saved_at.elapsed() > SAVING_GAP
                && !(self.account.lock().is_saved() && self.history.lock().unsaved.is_empty())
            {
                // The recorder remembers a failure, and ends the commands.
                self.save().or_log("save the sandbox's usage");
                saved_at = Instant::now();
            }
        }
    }

    /// `gone` is a command that is still listed, but has no process left.
    pub fn take_reading(&self, gone: Option<u64>) {
        let SandboxState { engine, recorder, commands, .. } = &*self.sandbox;
        let _reading = self.reading.lock();
        let reading = engine.measure(commands.all().iter().all(|command| Some(command.id) == gone));
        let commands = commands.all();
        let mut account = self.account.lock();
        account.take_in(&reading);
        let (near, total) = (account.newly_near(recorder.log_size()), account.total);
        drop(account);
        self.history.lock().take_in(&total);
        // Storage never counts below zero, so deleting more than the sandbox had added moves the engine's limit.
        // A limit that the engine has refused is also sent again here.
        if let Err(error) = self.enforce() {
            commands.iter().for_each(|command| command.warn(&error.message));
        }

        for command in &commands {
            command.tally.lock().usage.observe(total.memory, total.processes, total.storage);
            if let Some(failure) = &reading.failure {
                command.end(failure);
            }
        }
        for breach in &reading.breaches {
            self.report(breach, &commands);
        }
        for (kind, limit, used) in
            near.into_iter().filter(|(kind, ..)| reading.breaches.iter().all(|breach| breach.kind != *kind))
        {
            let way =
                format!(", from another terminal: holdpen quota {:.8} {} …", self.sandbox.id, kind.flag());
            let warning = kind.warning(limit, used) + if kind == QuotaKind::Audit { &way } else { "" };
            commands.iter().for_each(|command| command.warn(&warning));
            self.log(Action::Alert, kind, &json!({ "type": "quota-warning", "limit": limit, "used": used }));
        }
    }

    fn report(&self, breach: &Breach, commands: &[Arc<CommandState>]) {
        let Breach { kind, effect, wanted } = *breach;
        let (quota, total) = {
            let account = self.account.lock();
            (account.quota, account.total)
        };
        let Some(limit) = quota.get(kind) else { return };
        // What the kernel refused is no longer there to be measured.
        let used = total.of(kind).unwrap_or(0).saturating_add(wanted).max(limit);
        let is_new = |command: &&Arc<CommandState>| {
            command.tally.lock().overruns.get(&kind).is_none_or(|earlier| earlier.effect < effect)
        };
        let uninformed: Vec<_> = commands.iter().filter(is_new).collect();
        if let Some(first) = uninformed.first().filter(|_| effect != Effect::MayRefuse) {
            self.log_breach(first, kind, limit, used);
        }

        for command in uninformed {
            command.tally.lock().overruns.insert(kind, Overrun { effect, limit, used });
            if effect == Effect::Ends {
                command.end(&kind.breach(limit, used));
            }
        }
        // Files in a tmpfs would keep the sandbox over its limit, and are freed only with its namespaces.
        if kind == QuotaKind::Memory
            && !self.sandbox.one_off
            && let Some(retire) = self.on_retire.get()
        {
            retire();
        }
    }

    pub fn log_breach(&self, command: &CommandState, kind: QuotaKind, limit: u64, used: u64) {
        let details = json!({ "limit": limit, "used": used, "message": kind.breach(limit, used) });
        self.log(Action::QuotaExceeded, kind, &details);
        self.behaviour
            .observe(command, Event::new(Action::QuotaExceeded, kind.label().into(), Details::default()));
    }

    fn log(&self, action: Action, kind: QuotaKind, details: &serde_json::Value) {
        self.sandbox.recorder.push_draft(Draft::new(action, kind.label(), details));
    }

    /// Counts a connection. `false` once the sandbox has made all that it may.
    pub fn spend_connection(&self, command: &Arc<CommandState>) -> bool {
        let mut account = self.account.lock();
        if account.quota.get(QuotaKind::Connections).is_some_and(|limit| account.total.network >= limit) {
            drop(account);
            let breach = Breach { kind: QuotaKind::Connections, effect: Effect::Refuses, wanted: 0 };
            self.report(&breach, &[Arc::clone(command)]);
            return false;
        }
        account.total.network += 1;
        command.tally.lock().usage.network += 1;
        true
    }

    pub fn spend_bytes(&self, traffic: &Traffic) {
        self.account.lock().spend_bytes(traffic);
    }

    pub fn cpu_time(&self) -> u64 {
        self.account.lock().total.cpu_time
    }

    /// Counts a command that may have come and gone between two readings.
    pub fn raise_peaks(&self, peak_memory: u64) {
        let total = &mut self.account.lock().total;
        total.peak_memory = total.peak_memory.max(peak_memory);
        total.peak_processes = total.peak_processes.max(1);
    }

    /// For a sandbox that has stopped, and so uses no memory and no process.
    pub fn clear_gauges(&self) {
        let total = &mut self.account.lock().total;
        (total.memory, total.processes) = (0, 0);
    }

    /// Reads the stored sandbox, and passes it through [`Self::adopt`]. The caller writes it back.
    pub fn balance(&self, writer: &Writer<'_>) -> Result<Sandbox> {
        let mut sandbox = writer.sandbox(&self.sandbox.id)?;
        self.adopt(&mut sandbox);
        let samples = std::mem::take(&mut self.history.lock().unsaved);
        writer.add_samples(&sandbox.id, &samples)?;
        Ok(sandbox)
    }

    /// Takes the sandbox's quota, and adds the usage that is not yet saved to its figures.
    pub fn adopt(&self, sandbox: &mut Sandbox) {
        let mut account = self.account.lock();
        account.quota = sandbox.policy.quota;
        account.merge(&mut sandbox.resource_usage);
        self.pace.set(account.quota.get(QuotaKind::Bandwidth));
    }

    /// Gives the engine the limits. It may be slow to answer, so never call this within a transaction.
    pub fn enforce(&self) -> Result<()> {
        let _turn = self.enforcing.lock();
        let limits = self.account.lock().limits();
        self.sandbox
            .engine
            .set_limits(limits)
            .map_err(|error| error.within("its quota is not in force yet, and is sent again until it is"))
    }

    pub fn save(&self) -> Result<Sandbox> {
        self.sandbox.recorder.commit(|writer| {
            self.balance(writer).and_then(|sandbox| writer.update(&sandbox).map(|()| sandbox))
        })
    }

    pub fn holders(&self) -> BTreeMap<QuotaKind, Holder> {
        QuotaKind::ALL.into_iter().map(|kind| (kind, self.sandbox.engine.holder(kind))).collect()
    }
}

/// Fails if a lifetime limit leaves no room for another command.
pub fn check_room(sandbox: &Sandbox, log_size: u64) -> Result<()> {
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
