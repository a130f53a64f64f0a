//! Admits commands to one live sandbox, applies changes of its policy, and stops it.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use holdpen_model::audit::{Action, Details, Event};
use holdpen_model::command::Invocation;
use holdpen_model::link::Engine;
use holdpen_model::policy::{Approval, Policy, QuotaKind};
use holdpen_model::sandbox::{Port, Sandbox, Status};
use holdpen_model::time::Timestamp;
use holdpen_model::{Error, OrLog, Result};
use holdpen_snapshot::{Running, Tracker, Tracking};
use holdpen_store::{Purpose, Store};
use parking_lot::{Mutex, RwLock};

use crate::command::{CommandState, FIRST};
use crate::lifecycle::{LAST_WRITES, SupervisedCommand};
use crate::network::Published;
use crate::prepared::Prepared;
use crate::quotas::check_room;
use crate::sandbox::SandboxState;
use crate::services::Services;

pub struct Supervisor {
    pub(crate) services: Services,
    published: Mutex<Vec<Published>>,
    last_command_id: AtomicU64,
    /// A start holds it for reading and a change of policy for writing, so no command starts under a
    /// policy that is being replaced.
    gate: RwLock<()>,
}

impl Supervisor {
    /// The caller holds the sandbox's lease.
    pub fn new(sandbox: &Sandbox, store: Store, engine: Box<dyn Engine>) -> Result<Arc<Self>> {
        let last_command_id = if sandbox.one_off { FIRST } else { store.last_command_id(&sandbox.id)? };
        let state = SandboxState::new(sandbox, store, engine)?;
        let supervisor = Arc::new(Self {
            services: Services::new(state, sandbox.policy.settings.on_alert.clone()),
            published: Mutex::default(),
            last_command_id: AtomicU64::new(last_command_id),
            gate: RwLock::new(()),
        });
        supervisor.services.quotas.adopt(&mut sandbox.clone());
        supervisor.services.quotas.enforce()?;
        supervisor.open_network(sandbox)?;
        if !sandbox.one_off && sandbox.isolation().is_none() {
            supervisor.sandbox().recorder.commit(|writer| {
                let mut stored = writer.sandbox(&sandbox.id)?;
                supervisor.keep_isolation(&mut stored);
                writer.update(&stored)
            })?;
        }
        log::debug!(
            "the supervisor of sandbox {} has started, on the backend {}",
            sandbox.id,
            sandbox.backend()
        );
        Ok(supervisor)
    }

    pub(crate) fn sandbox(&self) -> &SandboxState {
        &self.services.sandbox
    }

    /// A sandbox must never get a weaker wall in silence, so what `auto` has chosen once is asked for by name.
    fn keep_isolation(&self, sandbox: &mut Sandbox) {
        if sandbox.isolation().is_none() {
            sandbox.policy.settings.chosen_isolation = self.sandbox().engine.isolation();
        }
    }

    /// Applies the sandbox's host rules and published ports.
    fn open_network(&self, sandbox: &Sandbox) -> Result<()> {
        self.services.gateway.set_permissions(&sandbox.policy.permissions);
        let mut published = self.published.lock();
        published.retain(|open| sandbox.ports.iter().any(|port| port.mapping == open.port.mapping));
        for port in &sandbox.ports {
            if published.iter().all(|open| open.port.mapping != port.mapping) {
                published.push(Published::open(&self.services.sandbox, &self.services.quotas, port)?);
            }
        }
        Ok(())
    }

    /// A port that was picked for the sandbox may have been taken while it had no supervisor.
    fn ports(&self) -> Vec<Port> {
        self.published.lock().iter().map(|open| open.port.clone()).collect()
    }

    pub fn tracker(&self) -> &Tracker {
        &self.sandbox().tracker
    }

    /// As [`crate::client::Client::flush_writes`], for a caller in this process.
    pub fn flush_writes(&self, tracking: &Tracking) -> Option<Running> {
        self.sandbox().flush_writes(tracking)
    }

    /// Takes readings, for as long as this process lives.
    pub(crate) fn keep_meter(&self) {
        self.services.quotas.keep_measuring(|| self.sandbox().check_git(false));
    }

    /// Scores and logs the reads that have gone on, for as long as this process lives.
    pub(crate) fn keep_up(&self) {
        loop {
            self.sandbox().backlog.await_reads();
            self.services.catch_up();
        }
    }

    /// Writes the log in batches, for as long as this process lives.
    pub(crate) fn keep_log(&self) {
        self.with_store(Store::tidy);
        self.sandbox().recorder.write_batches(|failure| self.end_commands(&failure.message));
    }

    /// Records a one-off sandbox together with its command.
    pub fn enrol_first(&self, sandbox: &Sandbox, prepared: Prepared) -> Result<Arc<SupervisedCommand>> {
        let line = self.learn_secrets(&prepared);
        self.sandbox().recorder.store().write(|writer| {
            writer
                .insert(sandbox)
                .and_then(|()| writer.begin_command(&self.sandbox().id, prepared.id, &line, false))
        })?;
        Ok(SupervisedCommand::new(&self.services, prepared, line))
    }

    /// Records a command under the policy as it is stored now.
    pub(crate) fn enrol(&self, mut invocation: Invocation, detached: bool) -> Result<Arc<SupervisedCommand>> {
        let _shared = self.gate.read();
        let sandbox = self.sandbox().stored()?;
        sandbox.check_active()?;
        if sandbox.one_off {
            let first = self.sandbox().commands.get(FIRST).filter(|first| !first.is_finished());
            let first = first.ok_or_else(|| Error::failed("its `run` has just ended; start another"))?;
            invocation.take_after(
                &first.invocation,
                first.interception.as_ref(),
                &sandbox.policy.permissions.env,
            );
        }
        let id = self.last_command_id.fetch_add(1, Ordering::Relaxed) + 1;
        let is_recorded = !invocation.is_file_method;
        let prepared = Prepared::new(&*self.sandbox().engine, id, sandbox.policy, invocation)?;
        let line = self.learn_secrets(&prepared);
        self.sandbox().recorder.commit(|writer| {
            let mut sandbox = Sandbox {
                last_accessed_at: Timestamp::now(),
                ports: self.ports(),
                ..self.services.quotas.balance(writer)?
            };
            // An engine on another machine has chosen only now.
            self.keep_isolation(&mut sandbox);
            let unspent = &mut sandbox.policy.settings.approved_once;
            if prepared.approved.iter().any(|given| !unspent.contains(given)) {
                return Err(Error::failed(
                    "another command has just used up an approval of this one; try again",
                ));
            }
            unspent.retain(|given| !prepared.approved.contains(given));
            writer.update(&sandbox)?;
            // The figures are saved even where they refuse the command.
            match check_room(&sandbox, writer.log_size(&self.sandbox().id)?) {
                Ok(()) if is_recorded => {
                    writer.begin_command(&self.sandbox().id, id, &line, detached).map(Ok)
                }
                refused => Ok(refused),
            }
        })??;
        let command = SupervisedCommand::new(&self.services, prepared, line.clone());
        self.services.quotas.enforce().map_err(|error| command.refuse_start(error))?;
        if is_recorded {
            self.services
                .behaviour
                .observe(&command.state, Event::new(Action::Execute, line, Details::default()));
        }
        Ok(command)
    }

    /// Returns the command's line as the log may hold it.
    fn learn_secrets(&self, Prepared { invocation, interception, .. }: &Prepared) -> String {
        let mut secrets = self.sandbox().secrets.write();
        for secret in interception.iter().flat_map(|own| own.all_secrets()) {
            secrets.learn_value(&secret.name, secret.value.clone(), true);
        }
        secrets.learn(invocation);
        secrets.command_line(invocation)
    }

    /// Applies a changed policy. A running command's wall cannot shrink, so a command that has lost a right is ended.
    /// Returns each new grant that a running command cannot have.
    pub(crate) fn reload(&self) -> Result<Vec<String>> {
        let _alone = self.gate.write();
        let sandbox = self.services.quotas.save()?;
        let (opened, policy) = (self.open_network(&sandbox), sandbox.policy);
        let opened =
            self.services.quotas.enforce().inspect(|()| self.services.quotas.take_reading(None)).and(opened);
        self.sandbox().recorder.reopen(policy.quota.get(QuotaKind::Audit));
        let resolve = |path: &Path| holdpen_sys::disk::real_path(path).unwrap_or_else(|_| path.to_owned());
        let mut too_wide = self.sandbox().commands.all();
        too_wide.retain(|command| {
            // An approval may be newer than the policy that was read above.
            let lasting = command.answers.lock().lasting().to_vec();
            let is_revoked = |given: &Approval| {
                !policy.permissions.is_approved(given)
                    && !self.sandbox().stored().is_ok_and(|now| now.policy.permissions.is_approved(given))
            };
            policy.is_narrower_than(&command.widest_policy(), resolve) || lasting.iter().any(is_revoked)
        });
        for command in &too_wide {
            command.end("a permission that it had was revoked");
        }
        self.sandbox()
            .commands
            .await_all_removed(|id| too_wide.iter().any(|command| command.id == *id), LAST_WRITES);
        let mut lacking = Vec::new();
        for command in self.sandbox().commands.all().iter().filter(|command| !command.is_ending()) {
            lacking.extend(self.widen(command, &policy)?);
        }
        lacking.dedup();
        // This comes last, so that calls which a suspension held go on under the new rules.
        self.services.behaviour.reload().and(opened).map(|()| lacking)
    }

    fn widen(&self, command: &CommandState, policy: &Policy) -> Result<Vec<String>> {
        // A new grant may hold a repository, whose settings must be noted before the command can write them.
        if command.gain(policy)
            && let Some(guard) = &self.sandbox().git_guard
        {
            guard.cover(command)?;
        }
        Ok(command.process.allow(policy))
    }

    /// Whether it was destroyed by a caller that died before it could tell us, has had its time, or the app that it was made for has died.
    pub(crate) fn is_unwanted(&self) -> bool {
        let SandboxState { id, home, one_off, commands, .. } = self.sandbox();
        // A `run` marks itself when it is over.
        let is_over = || {
            self.sandbox()
                .stored()
                .is_ok_and(|own| own.status == Status::Destroyed || self.time_is_up(&own).is_some())
        };
        let is_under_way = !one_off || commands.get(FIRST).is_some_and(|first| !first.is_finished());
        (is_under_way && is_over()) || Purpose::Temporary.take_over(home, id).is_some()
    }

    /// Why, in words.
    fn time_is_up(&self, own: &Sandbox) -> Option<&'static str> {
        let span = self.sandbox().idleness.span().min(Timestamp::now().since(own.last_accessed_at));
        let is_idle = own.policy.settings.idle_timeout.is_some_and(|most| span.as_millis() >= most.into());
        own.has_expired()
            .then_some("the sandbox's lifetime is over")
            .or(is_idle.then_some("the sandbox was stopped at its idle timeout"))
    }

    pub fn with_store<T>(&self, work: impl FnOnce(&Store) -> T) -> T {
        work(&self.sandbox().recorder.store())
    }

    /// Whether every command has ended and been saved.
    pub fn is_at_rest(&self) -> bool {
        self.sandbox().commands.is_empty() && self.sandbox().recorder.failure().is_none()
    }

    /// For a process that is about to end. A container or a temporary folder would outlast it.
    pub fn part_with_engine(&self) {
        self.sandbox().engine.stop_before_exit();
    }

    /// Waits for the `--on-alert` hooks that still run.
    pub fn await_hooks(&self) {
        self.services.behaviour.await_hooks();
    }

    pub(crate) fn stop(&self) {
        log::debug!("the supervisor of sandbox {} stops", self.sandbox().id);
        let own = (!self.sandbox().commands.is_empty()).then(|| self.sandbox().stored().ok()).flatten();
        self.end_commands(own.and_then(|own| self.time_is_up(&own)).unwrap_or("the sandbox was stopped"));
        self.sandbox().engine.stop();
        self.sandbox().commands.await_all_removed(|_| true, LAST_WRITES);
        self.published.lock().clear();
        self.services.quotas.clear_gauges();
        // The recorder remembers a failure. The lease is then left behind, and the next caller repairs the record.
        self.services.quotas.save().or_log("save the sandbox's usage");
        if !self.sandbox().one_off {
            self.sandbox()
                .recorder
                .commit(|writer| {
                    // The threads that asked may not get to withdraw their requests before this process ends.
                    writer.close_requests(&self.sandbox().id, false)?;
                    writer.save_trails(&self.sandbox().id, self.sandbox().scorer.take_changes(true))
                })
                .or_log("save the monitor's scores");
        }
    }

    fn end_commands(&self, reason: &str) {
        for command in self.sandbox().commands.all() {
            command.end(reason);
        }
    }
}
