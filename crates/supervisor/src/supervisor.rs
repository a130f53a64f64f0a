//! The state of one live sandbox.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use holdpen_model::audit::{Action, Details, Event};
use holdpen_model::backend::{Backend, Isolation};
use holdpen_model::command::Invocation;
use holdpen_model::link::{Engine, Launch, Process};
use holdpen_model::policy::{Approval, AuditLevel, Policy, QuotaKind};
use holdpen_model::sandbox::{Port, Sandbox};
use holdpen_model::time::Timestamp;
use holdpen_model::{Error, Result};
use holdpen_store::{StateHome, Store};
use parking_lot::{Condvar, Mutex, RwLock};

use crate::account::Account;
use crate::conduct::Conduct;
use crate::network::{Gateway, Published};
use crate::recorder::Recorder;
use crate::{Command, Secrets};

/// How long `stop` waits for the results of ended commands to be saved.
const LAST_WRITES: Duration = Duration::from_secs(3);

pub struct Supervisor {
    pub(crate) id: String,
    pub(crate) one_off: bool,
    pub(crate) workspace: holdpen_model::RawPath,
    pub(crate) home: StateHome,
    pub(crate) engine: Box<dyn Engine>,
    pub(crate) recorder: Recorder,
    pub(crate) conduct: Arc<Conduct>,
    pub(crate) gateway: Gateway,
    pub(crate) account: Mutex<Account>,
    pub(crate) reading_turn: Mutex<()>,
    pub(crate) secrets: RwLock<Secrets>,
    published: Mutex<Vec<Published>>,
    /// Whether the log holds more than the lifecycle.
    keeps_events: AtomicBool,
    /// Makes this supervisor take no more commands, and leave.
    pub(crate) on_retire: OnceLock<Box<dyn Fn() + Send + Sync>>,
    activity_listener: OnceLock<Box<dyn Fn(bool) + Send + Sync>>,
    /// Those that have a process left.
    pub(crate) commands: Mutex<BTreeMap<u64, Arc<Command>>>,
    pub(crate) commands_changed: Condvar,
    last_command_id: AtomicU64,
    /// Starts share it, and a change of policy takes it alone, so no command starts between the two.
    gate: RwLock<()>,
}

/// A command whose wall is being built.
pub struct Prepared {
    pub(crate) id: u64,
    pub(crate) policy: Policy,
    pub(crate) invocation: Invocation,
    /// The approvals that are this command's alone.
    pub(crate) approved: Vec<Approval>,
    pub(crate) process: Arc<dyn Process>,
}

impl Prepared {
    /// The one command of a one-off sandbox. Its wall is built while the store is opened.
    pub fn first(engine: &dyn Engine, policy: &Policy, invocation: Invocation) -> Result<Self> {
        Self::new(engine, 1, policy.clone(), invocation)
    }

    fn new(engine: &dyn Engine, id: u64, mut policy: Policy, invocation: Invocation) -> Result<Self> {
        let approved = std::mem::take(&mut policy.settings.approved_once);
        let lasting = policy.permissions.approved.len();
        policy.permissions.approved.extend(approved.iter().cloned());
        let process = engine.prepare(&Launch { command_id: id, policy: &policy, invocation: &invocation })?;
        policy.permissions.approved.truncate(lasting);
        Ok(Self { id, policy, invocation, approved, process })
    }
}

impl Supervisor {
    /// The caller holds the sandbox's lease.
    pub fn new(sandbox: &Sandbox, store: Store, engine: Box<dyn Engine>) -> Result<Arc<Self>> {
        let last_command_id = if sandbox.one_off { 0 } else { store.last_command_id(&sandbox.id)? };
        let trails = if sandbox.one_off { Default::default() } else { store.trails(&sandbox.id)? };
        let conduct = Arc::new(Conduct::new(sandbox, trails));
        let supervisor = Arc::new(Self {
            workspace: sandbox.root_path.clone(),
            id: sandbox.id.clone(),
            one_off: sandbox.one_off,
            home: store.home().clone(),
            engine,
            recorder: Recorder::new(&sandbox.id, store, Arc::clone(&conduct)),
            conduct,
            gateway: Gateway::default(),
            account: Mutex::default(),
            reading_turn: Mutex::default(),
            secrets: RwLock::default(),
            published: Mutex::default(),
            keeps_events: AtomicBool::default(),
            on_retire: OnceLock::new(),
            activity_listener: OnceLock::new(),
            commands: Mutex::default(),
            commands_changed: Condvar::new(),
            last_command_id: AtomicU64::new(last_command_id),
            gate: RwLock::new(()),
        });
        supervisor.adopt(&mut sandbox.clone())?;
        supervisor.open_network(sandbox)?;
        Ok(supervisor)
    }

    /// Takes up the sandbox's host rules and published ports.
    fn open_network(self: &Arc<Self>, sandbox: &Sandbox) -> Result<()> {
        let permissions = &sandbox.policy.permissions;
        self.gateway.set_rules(permissions);
        self.keeps_events.store(permissions.audit != AuditLevel::Off, Ordering::Relaxed);
        let mut published = self.published.lock();
        published.retain(|open| sandbox.ports.iter().any(|port| port.mapping == open.port.mapping));
        for port in &sandbox.ports {
            if published.iter().all(|open| open.port.mapping != port.mapping) {
                published.push(Published::open(self, port)?);
            }
        }
        Ok(())
    }

    /// A port that was picked for the sandbox may have been taken while it had no supervisor.
    pub(crate) fn ports(&self) -> Vec<Port> {
        self.published.lock().iter().map(|open| open.port.clone()).collect()
    }

    /// An event that is no command's.
    pub(crate) fn record_own(&self, event: Event) {
        if self.keeps_events.load(Ordering::Relaxed) {
            self.recorder.push(event);
        }
    }

    /// It hears `true` before the first of any commands starts, and `false` once the last has no process left.
    pub fn on_activity(&self, listener: Box<dyn Fn(bool) + Send + Sync>) {
        let _ = self.activity_listener.set(listener);
    }

    pub(crate) fn set_busy(&self, is_busy: bool) {
        self.conduct.set_busy(is_busy);
        self.activity_listener.get().iter().for_each(|hear| hear(is_busy));
    }

    pub(crate) fn retire(&self) {
        self.on_retire.get().iter().for_each(|retire| retire());
    }

    /// Writes the log in batches, for as long as this process lives.
    pub(crate) fn keep_log(&self) {
        self.recorder.write_batches(|failure| self.end_commands(&failure.message));
    }

    /// Records a one-off sandbox together with its command.
    pub fn enrol_first(self: &Arc<Self>, sandbox: &Sandbox, prepared: Prepared) -> Result<Arc<Command>> {
        let line = self.admit(&prepared.invocation);
        self.recorder.store().write(|writer| {
            writer.insert(sandbox).and_then(|()| writer.begin_command(&self.id, prepared.id, &line, false))
        })?;
        Ok(Command::new(self, prepared, line))
    }

    /// Records a command under the policy as it is stored now.
    pub(crate) fn enrol(self: &Arc<Self>, invocation: Invocation, detached: bool) -> Result<Arc<Command>> {
        if self.one_off {
            return Err(Error::invalid(
                "a sandbox of `run` holds only its one command; use `holdpen create`",
            ));
        }
        let _shared = self.gate.read();
        let sandbox = self.recorder.store().sandbox(&self.id)?;
        sandbox.check_active()?;
        let id = self.last_command_id.fetch_add(1, Ordering::Relaxed) + 1;
        let prepared = Prepared::new(&*self.engine, id, sandbox.policy, invocation)?;
        let line = self.admit(&prepared.invocation);
        self.recorder.commit(|writer| {
            let mut sandbox =
                Sandbox { last_accessed_at: Timestamp::now(), ports: self.ports(), ..self.balance(writer)? };
            let unspent = &mut sandbox.policy.settings.approved_once;
            if prepared.approved.iter().any(|given| !unspent.contains(given)) {
                return Err(Error::failed(
                    "another command has just used up an approval of this one; try again",
                ));
            }
            unspent.retain(|given| !prepared.approved.contains(given));
            writer.update(&sandbox)?;
            // The figures are saved even where they refuse the command.
            match self.check_room(&sandbox, writer.log_size(&self.id)?) {
                Ok(()) => writer.begin_command(&self.id, id, &line, detached).map(Ok),
                refused => Ok(refused),
            }
        })??;
        let command = Command::new(self, prepared, line.clone());
        command.note_conduct(Event::new(Action::Execute, line, Details::default()));
        Ok(command)
    }

    /// Returns the command's line as the log may hold it.
    fn admit(&self, invocation: &Invocation) -> String {
        let mut secrets = self.secrets.write();
        secrets.learn(invocation);
        secrets.command_line(invocation)
    }

    /// Takes up a changed policy. A running command's wall cannot shrink, so one that is too wide ends.
    pub(crate) fn reload(self: &Arc<Self>) -> Result<()> {
        let _alone = self.gate.write();
        let sandbox = self.save_account()?;
        let (opened, policy) = (self.open_network(&sandbox), sandbox.policy);
        self.take_reading(None);
        self.recorder.reopen(policy.quota.get(QuotaKind::Audit));
        let resolve = |path: &Path| holdpen_sys::disk::real_path(path).unwrap_or_else(|_| path.to_owned());
        let mut too_wide = self.running();
        too_wide.retain(|command| {
            // An approval may be newer than the policy that was read above.
            let lasting = command.answers.lock().lasting.clone();
            let is_revoked = |given: &Approval| {
                !policy.permissions.is_approved(given)
                    && !self
                        .recorder
                        .store()
                        .sandbox(&self.id)
                        .is_ok_and(|now| now.policy.permissions.is_approved(given))
            };
            policy.is_narrower_than(&command.policy, resolve) || lasting.iter().any(is_revoked)
        });
        too_wide.iter().for_each(|command| command.end("a permission that it had was revoked"));
        self.wait_until(|commands| !too_wide.iter().any(|command| commands.contains_key(&command.id)));
        // Last, so that what was held goes on under the new rules.
        self.reload_conduct().and(opened)
    }

    pub fn with_store<T>(&self, work: impl FnOnce(&Store) -> T) -> T {
        work(&self.recorder.store())
    }

    /// Whether every command has ended and been saved.
    pub fn is_at_rest(&self) -> bool {
        self.commands.lock().is_empty() && self.recorder.failure().is_none()
    }

    /// For a process that is about to end. Its engine ends with it, but a container or a folder would outlast it.
    pub fn part_with_engine(&self, sandbox: &Sandbox) {
        if sandbox.backend() != Backend::Native || self.engine.isolation() != Isolation::Namespaces {
            self.engine.stop();
        }
    }

    pub(crate) fn stop(&self) {
        self.end_commands("the sandbox was stopped");
        self.engine.stop();
        self.wait_until(BTreeMap::is_empty);
        self.published.lock().clear();
        let mut account = self.account.lock();
        (account.total.memory, account.total.processes) = (0, 0);
        drop(account);
        // A failure stays with the recorder, so that the next caller repairs the record.
        let _ = self.save_account();
        if !self.one_off {
            let _ =
                self.recorder.commit(|writer| writer.save_trails(&self.id, self.conduct.take_changes(true)));
        }
    }

    fn end_commands(&self, reason: &str) {
        self.running().iter().for_each(|command| command.end(reason));
    }

    pub(crate) fn running(&self) -> Vec<Arc<Command>> {
        self.commands.lock().values().cloned().collect()
    }

    fn wait_until(&self, is_done: impl Fn(&BTreeMap<u64, Arc<Command>>) -> bool) {
        self.commands_changed.wait_while_for(
            &mut self.commands.lock(),
            |commands| !is_done(commands),
            LAST_WRITES,
        );
    }
}
