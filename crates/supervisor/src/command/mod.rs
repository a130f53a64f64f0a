//! The state of one command, which every thread that serves it shares. It knows nothing of its sandbox.

mod alerts;
mod answers;
mod reads;
mod tally;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use holdpen_model::RawPath;
use holdpen_model::command::{Caller, Invocation};
use holdpen_model::link::{Control, Process};
use holdpen_model::policy::{Permissions, Policy};
use holdpen_model::secrets::Interception;
use holdpen_model::text::encode;
use holdpen_monitor::Scene;
use parking_lot::{Mutex, RwLock};

use crate::handle::Notice;
use crate::prepared::Prepared;
use alerts::Alerts;
use answers::Answers;
use reads::Reads;
pub use tally::{Overrun, Tally};

/// The number of the command that a `run` was started for.
pub const FIRST: u64 = 1;
const MOST_WARNINGS: usize = 100;

pub struct CommandState {
    pub id: u64,
    /// As it was when the command started, which is what its wall was built from.
    pub policy: Policy,
    pub invocation: Invocation,
    pub interception: Option<Arc<Interception>>,
    /// Held while a hidden login is refreshed, which must not be cut short.
    pub refreshing: Mutex<()>,
    pub process: Arc<dyn Process>,
    /// The folders against which the monitor judges its events.
    pub scene: RwLock<Scene>,
    /// The grants that it has got since its start, each with whether it is writable.
    gained: Mutex<Vec<(RawPath, bool)>>,
    pub answers: Mutex<Answers>,
    pub tally: Mutex<Tally>,
    pub alerts: Mutex<Alerts>,
    pub reads: Mutex<Reads>,
    end_reason: OnceLock<String>,
    is_finished: AtomicBool,
}

pub fn scene(permissions: &Permissions, workspace: &RawPath, caller: &Caller) -> Scene {
    let files = &permissions.file_system;
    let grants = files.read.iter().chain(&files.write).map(encode).collect();
    Scene { workspace: encode(workspace), home: encode(&caller.home), grants }
}

impl CommandState {
    pub fn new(prepared: Prepared, workspace: &RawPath) -> Self {
        let Prepared { id, policy, invocation, interception, approved, process } = prepared;
        let scene = scene(&policy.permissions, workspace, &invocation.caller);
        Self {
            id,
            policy,
            invocation,
            interception,
            refreshing: Mutex::default(),
            process,
            scene: RwLock::new(scene),
            gained: Mutex::default(),
            answers: Mutex::new(Answers::new(approved)),
            tally: Mutex::default(),
            alerts: Mutex::default(),
            reads: Mutex::new(Reads::new(id, encode(workspace))),
            end_reason: OnceLock::new(),
            is_finished: AtomicBool::new(false),
        }
    }

    /// Notes the grants that are new in the sandbox's policy. Returns whether there are any.
    pub fn gain(&self, now: &Policy) -> bool {
        let new = now.grants_since(&self.widest_policy());
        self.scene.write().grants.extend(new.iter().map(|(path, _)| encode(path)));
        self.gained.lock().extend(new.iter().cloned());
        !new.is_empty()
    }

    /// All that its wall may let through.
    pub fn widest_policy(&self) -> Policy {
        let mut policy = self.policy.clone();
        let files = &mut policy.permissions.file_system;
        for (path, is_writable) in self.gained.lock().iter() {
            if *is_writable { &mut files.write } else { &mut files.read }.push(path.clone());
        }
        policy
    }

    /// Once, at once and in its result.
    pub fn warn(&self, text: &str) {
        let mut tally = self.tally.lock();
        if tally.warnings.len() < MOST_WARNINGS && tally.warnings.iter().all(|own| own != text) {
            tally.warnings.push(text.into());
            drop(tally);
            self.alerts.lock().push(Notice::Warning(text.into()));
        }
    }

    /// Kills every process of the command. The reason becomes the error in its result.
    pub fn end(&self, reason: &str) {
        self.set_end_reason(reason);
        self.process.control(Control::Kill);
    }

    /// The first reason wins.
    pub fn set_end_reason(&self, reason: &str) {
        self.end_reason.get_or_init(|| reason.to_owned());
    }

    /// Why holdpen ended the command, if it did.
    pub fn end_reason(&self) -> Option<&str> {
        self.end_reason.get().map(String::as_str)
    }

    pub fn is_ending(&self) -> bool {
        self.end_reason().is_some()
    }

    pub fn mark_finished(&self) {
        self.is_finished.store(true, Ordering::Release);
    }

    /// Whether it has its result. Processes that it started may still run.
    pub fn is_finished(&self) -> bool {
        self.is_finished.load(Ordering::Acquire)
    }
}
