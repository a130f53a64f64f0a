//! Acts on the monitor's alerts: it suspends the sandbox, logs the alert, runs the hook and tells callers.

mod hook;

use std::sync::Arc;
use std::thread::JoinHandle;

use holdpen_model::audit::{Action, Draft, Event};
use holdpen_model::command::Caller;
use holdpen_model::policy::Hook;
use holdpen_model::sandbox::{Sandbox, Status};
use holdpen_model::text::printable_json;
use holdpen_model::time::Timestamp;
use holdpen_model::{OrLog, Result};
use holdpen_monitor::{Alert, Evidence, Scene};
use parking_lot::Mutex;
use serde_json::json;

use crate::command::{CommandState, scene};
use crate::handle::Notice;
use crate::sandbox::SandboxState;

pub struct Behaviour {
    sandbox: Arc<SandboxState>,
    on_alert: Mutex<Option<Hook>>,
    running_hooks: Mutex<Vec<JoinHandle<()>>>,
}

impl Behaviour {
    pub fn new(sandbox: Arc<SandboxState>, on_alert: Option<Hook>) -> Self {
        Self { sandbox, on_alert: Mutex::new(on_alert), running_hooks: Mutex::default() }
    }

    /// Scores the event. The caller logs it, and then passes any alert to [`Self::raise`].
    pub fn score(&self, scene: &Scene, event: &mut Event) -> Option<Alert> {
        let SandboxState { id, engine, recorder, scorer, secrets, suspension, .. } = &*self.sandbox;
        // Without the times, older files count as the user's, so a failure can only raise the score.
        let history =
            || recorder.store().command_times(id).or_log("read when commands ran").unwrap_or_default();
        let cite =
            |event: &Event| Evidence::of(event, recorder.position(), |text| _ = secrets.read().hide(text));
        scorer.score(scene, event, suspension, history, &|| engine.open_files(), cite)
    }

    /// Scores an event whose log entry is written elsewhere, and raises its alert.
    pub fn observe(&self, command: &CommandState, mut event: Event) {
        event.details.command_id = command.id;
        let alert = self.score(&command.scene.read(), &mut event);
        if let Some(alert) = alert {
            self.raise(&command.invocation.caller, alert);
        }
    }

    /// The same for a file method, which is no command's. Its score is saved at once.
    pub fn observe_file_method(&self, caller: &Caller, mut event: Event) -> Result<()> {
        let scene = scene(&self.sandbox.current_permissions(), &self.sandbox.workspace, caller);
        match self.score(&scene, &mut event) {
            Some(alert) => self.raise(caller, alert),
            None => self.sandbox.recorder.commit(|_| Ok(()))?,
        }
        Ok(())
    }

    pub fn raise(&self, caller: &Caller, mut alert: Alert) {
        let SandboxState { id, engine, recorder, suspension, commands, .. } = &*self.sandbox;
        let transition = suspension.lock();
        if alert.suspended && suspension.suspend() {
            engine.set_frozen(true);
        }
        // The recorder remembers a failure, and ends the commands.
        let saved = recorder.commit(|writer| {
            writer.trace(id, &mut alert.evidence)?;
            writer.append(id, &[Draft::new(Action::Alert, alert.pattern.word(), &alert)])?;
            match writer.sandbox(id)? {
                sandbox if alert.suspended && sandbox.status == Status::Active => {
                    writer.update(&Sandbox { status: Status::Suspended, ..sandbox })
                }
                _ => Ok(()),
            }
        });
        saved.or_log("save an alert");
        drop(transition);
        let hook = self.on_alert.lock().clone();
        if let Some(hook) = hook {
            self.start_hook(caller, hook, &alert);
        }
        for command in commands.all() {
            command.alerts.lock().push(Notice::Alert(alert.clone()));
        }
    }

    /// Applies the stored monitor settings, and lifts the suspension if a person has resumed the sandbox.
    pub fn reload(&self) -> Result<()> {
        let SandboxState { engine, recorder, scorer, suspension, .. } = &*self.sandbox;
        let _transition = suspension.lock();
        let Sandbox { policy, status, .. } = self.sandbox.stored()?;
        *self.on_alert.lock() = policy.settings.on_alert;
        scorer.configure(&policy.permissions);
        if status != Status::Active || !suspension.is_suspended() {
            return Ok(());
        }
        scorer.forgive();
        recorder.commit(|_| Ok(()))?;
        suspension.resume();
        engine.set_frozen(false);
        Ok(())
    }

    pub fn await_hooks(&self) {
        let hooks = std::mem::take(&mut *self.running_hooks.lock());
        for hook in hooks {
            drop(hook.join());
        }
    }

    fn start_hook(&self, caller: &Caller, hook: Hook, alert: &Alert) {
        let (sandbox, caller) = (Arc::clone(&self.sandbox), caller.clone());
        let permissions = sandbox.current_permissions();
        let mut input = json!(alert);
        (input["sandboxId"], input["sessionId"]) = (json!(sandbox.id), json!(sandbox.name));
        input["timestamp"] = json!(Timestamp::now());
        let run = move || {
            if let Err(cause) = hook::run(&hook, &caller, &permissions, &printable_json(input.to_string())) {
                report_hook_failure(&sandbox, &format!("--on-alert failed: {cause}"));
            }
        };
        let mut hooks = self.running_hooks.lock();
        hooks.retain(|hook| !hook.is_finished());
        hooks.extend(std::thread::Builder::new().spawn(run).or_log("start a thread for --on-alert"));
    }
}

fn report_hook_failure(sandbox: &SandboxState, message: &str) {
    holdpen_sys::stdio::write_all(std::io::stderr(), format!("holdpen: {message}\n").as_bytes())
        .or_log("print that --on-alert failed");
    let entry = Draft::new(Action::Alert, "on-alert", &json!({ "type": "hook-failed", "message": message }));
    sandbox
        .recorder
        .commit(|writer| writer.append(&sandbox.id, &[entry]))
        .or_log("log that --on-alert failed");
}
