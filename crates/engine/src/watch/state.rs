//! What the watch keeps for one command, and for all commands of a sandbox.

use std::collections::{BTreeSet, HashSet};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};

use holdpen_confine::{Broker, ResolvedPolicy, SyscallFilter};
use holdpen_model::command::SANDBOX_VARIABLE;
use holdpen_model::link::{EventSink, Launch};
use holdpen_model::policy::Policy;
use holdpen_model::text::encode;
use holdpen_trap::{CallingThread, View};
use parking_lot::{Mutex, RwLock};

use super::checkout::Checkout;
use super::explanations::Explanations;
use super::own_sockets::OwnSockets;
use super::private_files::PrivateFiles;
use crate::gateway::Gateway;
use crate::meter::Meter;
use crate::widening::Widener;

pub struct SandboxServices {
    pub gateway: Arc<Gateway>,
    pub meter: Meter,
    pub own_sockets: OwnSockets,
    /// Those that a command has asked for by number.
    pub bound_ports: Ports,
}

pub struct Watch {
    pub command_id: u64,
    /// As at the command's start.
    pub first_policy: Arc<ResolvedPolicy>,
    /// With the approvals since.
    pub(super) policy: RwLock<Arc<ResolvedPolicy>>,
    pub(super) filter: SyscallFilter,
    pub broker: Box<dyn Broker>,
    pub(super) services: Arc<SandboxServices>,
    pub widener: Mutex<Widener>,
    /// How many calls are waiting for a person.
    pub(super) held: AtomicUsize,
    pub(super) approved_programs: ApprovedPrograms,
    /// The rules that the watch has had to uphold where the wall would not have.
    pub upheld: Notes,
    pub warnings: Notes,
    pub private_files: PrivateFiles,
    pub(super) explanations: Option<Explanations>,
    pub checkout: Checkout,
    pub began: Option<std::time::SystemTime>,
    pub unserved_ports: Ports,
    /// Why the watch has stopped, after which every trapped call fails.
    pub failure: OnceLock<String>,
}

/// A running command's root directory and event sink.
pub struct Attached {
    pub view: View,
    pub sink: Arc<dyn EventSink>,
}

impl Watch {
    pub fn new(
        launch: &Launch<'_>,
        policy: Arc<ResolvedPolicy>,
        filter: SyscallFilter,
        broker: Box<dyn Broker>,
        services: Arc<SandboxServices>,
        widener: Widener,
    ) -> Self {
        let id = launch.invocation.env.get(SANDBOX_VARIABLE).map(encode).unwrap_or_default();
        let explanations =
            policy.permissions().explain.then(|| Explanations::new(&id, widener.gains_paths()));
        Self {
            command_id: launch.command_id,
            first_policy: Arc::clone(&policy),
            policy: RwLock::new(policy),
            filter,
            broker,
            services,
            widener: Mutex::new(widener),
            held: AtomicUsize::new(0),
            approved_programs: ApprovedPrograms::default(),
            upheld: Notes::default(),
            warnings: Notes::default(),
            private_files: PrivateFiles::default(),
            explanations,
            checkout: Checkout::default(),
            began: launch.invocation.caller.untouched_before,
            unserved_ports: Ports::default(),
            failure: OnceLock::new(),
        }
    }

    /// As [`holdpen_model::link::Process::allow`].
    pub fn allow(&self, written: &Policy) -> Vec<String> {
        let mut widener = self.widener.lock();
        let (wider, lacking) = widener.allow(written);
        wider.into_iter().for_each(|wider| *self.policy.write() = Arc::new(wider));
        lacking
    }
}

/// Lines for the command's result. A command could cause any number, so only the first are kept.
#[derive(Default)]
pub struct Notes(Mutex<BTreeSet<String>>);

impl Notes {
    pub fn add(&self, note: String) {
        let mut notes = self.0.lock();
        if notes.len() < 100 {
            notes.insert(note);
        }
    }

    pub fn all(&self) -> BTreeSet<String> {
        self.0.lock().clone()
    }
}

/// The processes whose start a person has approved. What they go on to start needs no approval of its own.
#[derive(Default)]
pub struct ApprovedPrograms {
    pub first_pid: OnceLock<u32>,
    /// Each by its id and its start time.
    processes: Mutex<HashSet<(u32, u64)>>,
}

impl ApprovedPrograms {
    /// The first process is every other's ancestor, so approving a program that replaces it covers no others.
    pub fn add(&self, thread: &CallingThread) {
        if Some(&thread.actor.pid) != self.first_pid.get() {
            self.processes.lock().extend(thread.lineage().next());
        }
    }

    pub fn covers(&self, thread: &CallingThread) -> bool {
        let processes = self.processes.lock();
        !processes.is_empty() && thread.lineage().any(|process| processes.contains(&process))
    }
}

#[derive(Default)]
pub struct Ports(pub Mutex<BTreeSet<u16>>);
