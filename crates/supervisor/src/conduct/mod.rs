//! Feeds events to the monitor, and acts on its alerts. An event is judged before its call goes on.

mod hook;
mod origins;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use holdpen_model::Result;
use holdpen_model::audit::{Action, Draft, Event};
use holdpen_model::policy::{Hook, MonitorMode};
use holdpen_model::risk::{EXCEEDED, Pattern};
use holdpen_model::rules::Refusal;
use holdpen_model::sandbox::{Sandbox, Status};
use holdpen_model::text::printable_json;
use holdpen_model::time::Timestamp;
use holdpen_monitor::{Alert, Evidence, Monitor, Trail, Trails};
use parking_lot::{Condvar, Mutex};
use serde_json::json;

use crate::{Command, Supervisor};
use origins::Origins;

const GLANCE: Duration = Duration::from_millis(50);
/// A command's record is older than its first file, whose time comes from a clock that lags this much.
const CLOCK_LAG: Duration = Duration::from_millis(10);

pub struct Conduct {
    name: String,

    judge: Mutex<Judge>,
    /// Held for the whole of a suspending or a resuming.
    turn: Mutex<()>,
    is_suspended: AtomicBool,
    resumed: Condvar,
    hooks: Mutex<Vec<JoinHandle<()>>>,
}

struct Judge {
    monitor: Monitor,
    mode: MonitorMode,
    on_alert: Option<Hook>,
    origins: Origins,
    /// Whether `origins` has the commands from before this supervisor.
    knows_the_past: bool,
}

impl Conduct {
    pub fn new(sandbox: &Sandbox, trails: Trails) -> Self {
        let (permissions, on_alert) = (&sandbox.policy.permissions, sandbox.policy.settings.on_alert.clone());
        let monitor = Monitor::new(permissions.thresholds.clone(), trails);
        let judge = Judge {
            monitor,
            mode: permissions.monitor,
            on_alert,
            origins: Origins::default(),
            knows_the_past: sandbox.one_off,
        };
        let (turn, resumed, hooks) = Default::default();
        let is_suspended = AtomicBool::new(sandbox.status == Status::Suspended);
        Self { name: sandbox.name.clone(), judge: Mutex::new(judge), turn, is_suspended, resumed, hooks }
    }

    pub fn is_suspended(&self) -> bool {
        self.is_suspended.load(Ordering::Acquire)
    }

    /// `false` if the wait `is_over` first.
    pub fn await_resumption(&self, is_over: impl Fn() -> bool) -> bool {
        while self.is_suspended() {
            if is_over() {
                return false;
            }
            self.resumed.wait_for(&mut self.turn.lock(), GLANCE);
        }
        true
    }

    /// For when the sandbox gets its first command, or loses its last.
    pub fn set_busy(&self, is_busy: bool) {
        let origins = &mut self.judge.lock().origins;
        if is_busy {
            origins.begin(holdpen_sys::host::file_clock().into())
        } else {
            origins.end(Timestamp::now())
        }
    }

    /// What is not saved yet. Only with `all` does that include what is still below its threshold.
    pub fn take_changes(&self, all: bool) -> Vec<(Pattern, Trail)> {
        let trails = &mut self.judge.lock().monitor.trails;
        let changed = trails.iter_mut().filter(|(_, trail)| all || trail.peak > 0);
        changed
            .filter_map(|(pattern, trail)| {
                std::mem::take(&mut trail.is_changed).then(|| (*pattern, trail.clone()))
            })
            .collect()
    }
}

impl Supervisor {
    /// Takes up changed settings, and a `resume`.
    pub(crate) fn reload_conduct(&self) -> Result<()> {
        let _turn = self.conduct.turn.lock();
        let Sandbox { policy, status, .. } = self.recorder.store().sandbox(&self.id)?;
        let mut judge = self.conduct.judge.lock();
        (judge.mode, judge.on_alert) = (policy.permissions.monitor, policy.settings.on_alert);
        judge.monitor.thresholds = policy.permissions.thresholds;
        if status != Status::Active || !self.conduct.is_suspended() {
            return Ok(());
        }
        judge.monitor.forgive(Timestamp::now());
        drop(judge);
        self.recorder.commit(|_| Ok(()))?;
        self.conduct.is_suspended.store(false, Ordering::Release);
        self.engine.set_frozen(false);
        self.conduct.resumed.notify_all();
        Ok(())
    }

    /// Waits for the hooks that still run.
    pub fn await_hooks(&self) {
        let hooks = std::mem::take(&mut *self.conduct.hooks.lock());
        hooks.into_iter().for_each(|hook| drop(hook.join()));
    }

    fn learn_the_past(&self) {
        // Without them, older files count as the user's, which is the careful way to be wrong.
        let times = self.recorder.store().command_times(&self.id).unwrap_or_default();
        let span = |(start, duration): (Timestamp, Option<i64>)| {
            Some((
                start.before(CLOCK_LAG),
                start.after(Duration::from_millis(duration?.cast_unsigned()) + CLOCK_LAG),
            ))
        };
        let mut judge = self.conduct.judge.lock();
        if !std::mem::replace(&mut judge.knows_the_past, true) {
            judge.origins.add_earlier(times.into_iter().rev().filter_map(span));
        }
    }
}

impl Command {
    /// Tags the event, and gives it to the monitor.
    pub(crate) fn judge_conduct(&self, event: &mut Event) -> Option<Alert> {
        let supervisor = &self.supervisor;
        let mut judge = supervisor.conduct.judge.lock();
        if judge.mode == MonitorMode::Off {
            return None;
        }
        if event.details.host_file.is_some() && !judge.knows_the_past {
            parking_lot::MutexGuard::unlocked(&mut judge, || supervisor.learn_the_past());
        }
        if event.action != Action::FileRead {
            judge.origins.tag(event, &self.invocation.caller.home);
        }
        judge.monitor.may_suspend = judge.mode == MonitorMode::Suspend && !supervisor.conduct.is_suspended();
        let cite = || {
            Evidence::of(event, supervisor.recorder.position(), |text| {
                _ = supervisor.secrets.read().hide(text)
            })
        };
        judge.monitor.observe(&self.scene, event, &cite)
    }

    /// For an event whose entry is written elsewhere.
    pub(crate) fn note_conduct(&self, mut event: Event) {
        event.details.command_id = self.id;
        self.judge_conduct(&mut event).into_iter().for_each(|alert| self.raise(alert));
    }

    pub(crate) fn raise(&self, mut alert: Alert) {
        let (supervisor, conduct) = (&self.supervisor, &self.supervisor.conduct);
        let turn = conduct.turn.lock();
        if alert.suspended && !conduct.is_suspended.swap(true, Ordering::AcqRel) {
            supervisor.engine.set_frozen(true);
        }
        // A failure stays with the recorder, which ends the commands.
        let _ = supervisor.recorder.commit(|writer| {
            writer.trace(&supervisor.id, &mut alert.evidence)?;
            writer.append(&supervisor.id, &[Draft::new(Action::Alert, alert.pattern.word(), &alert)])?;
            match writer.sandbox(&supervisor.id)? {
                sandbox if alert.suspended && sandbox.status == Status::Active => {
                    writer.update(&Sandbox { status: Status::Suspended, ..sandbox })
                }
                _ => Ok(()),
            }
        });
        drop(turn);
        let hook = conduct.judge.lock().on_alert.clone();
        hook.into_iter().for_each(|hook| self.start_hook(hook, &alert));
        supervisor.running().iter().for_each(|command| command.tell(&alert));
    }

    fn start_hook(&self, hook: Hook, alert: &Alert) {
        let permissions = self.supervisor.gateway.rules.read().clone();
        let (supervisor, caller) = (Arc::clone(&self.supervisor), self.invocation.caller.clone());
        let mut input = json!(alert);
        (input["sandboxId"], input["sessionId"]) = (json!(supervisor.id), json!(supervisor.conduct.name));
        input["timestamp"] = json!(Timestamp::now());
        let run = move || {
            if let Err(cause) = hook::run(&hook, &caller, &permissions, &printable_json(input.to_string())) {
                let message = format!("--on-alert failed: {cause}");
                let _ = holdpen_sys::stdio::write_all(
                    std::io::stderr(),
                    format!("holdpen: {message}\n").as_bytes(),
                );
                let failure = Draft::new(
                    Action::Alert,
                    "on-alert",
                    &json!({ "type": "hook-failed", "message": message }),
                );
                let _ = supervisor.recorder.commit(|writer| writer.append(&supervisor.id, &[failure]));
            }
        };
        let mut hooks = self.supervisor.conduct.hooks.lock();
        hooks.retain(|hook| !hook.is_finished());
        hooks.extend(std::thread::Builder::new().spawn(run));
    }

    /// Keeps a call waiting while the sandbox is suspended. `false` means that it must not go on.
    pub(crate) fn await_resumption(&self) -> bool {
        let is_over = || self.is_ending() || !self.supervisor.commands.lock().contains_key(&self.id);
        self.supervisor.conduct.await_resumption(is_over)
    }
}

/// Whether the event's call would change something, or reach outside.
pub fn has_effect(event: &Event) -> bool {
    event.details.outbound
        || matches!(event.action, Action::FileWrite | Action::FileDelete | Action::FileRename | Action::Spawn)
        || (event.action == Action::Connect && event.target.starts_with('/'))
}

/// For a call that was logged as allowed, and then never let go on.
pub fn refusal(event: &Event) -> Refusal {
    Refusal {
        kind: "monitor".into(),
        target: event.target.clone(),
        message: EXCEEDED.into(),
        reason: "the command ended while the sandbox was suspended".into(),
        hint: "--monitor alert".into(),
    }
}
