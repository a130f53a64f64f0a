//! The state that all commands of one live sandbox share.

use std::sync::Arc;

use holdpen_model::backend::{Backend, WorkspaceKind};
use holdpen_model::link::Engine;
use holdpen_model::policy::Permissions;
use holdpen_model::sandbox::{Sandbox, Status};
use holdpen_model::{RawPath, Result};
use holdpen_snapshot::{Running, Tracker, Tracking};
use holdpen_store::{StateHome, Store};
use parking_lot::RwLock;

use crate::backlog::Backlog;
use crate::command::CommandState;
use crate::git_guard::GitGuard;
use crate::idleness::Idleness;
use crate::recorder::Recorder;
use crate::registry::Registry;
use crate::scoring::Scorer;
use crate::secrets::Secrets;
use crate::suspension::Suspension;

pub struct SandboxState {
    pub id: String,
    pub name: String,
    pub one_off: bool,
    pub workspace: RawPath,
    pub home: StateHome,
    pub engine: Box<dyn Engine>,
    pub backlog: Backlog,
    pub recorder: Recorder,
    pub scorer: Arc<Scorer>,
    pub tracker: Arc<Tracker>,
    pub suspension: Suspension,
    pub idleness: Idleness,
    pub secrets: RwLock<Secrets>,
    /// As they are now, not as they were when a command started. Only the gateway replaces them.
    pub permissions: RwLock<Arc<Permissions>>,
    pub commands: Registry,
    /// `None` where the files are not on this machine, or no rule holds.
    pub git_guard: Option<GitGuard>,
}

impl SandboxState {
    pub fn new(sandbox: &Sandbox, store: Store, engine: Box<dyn Engine>) -> Result<Self> {
        let trails = if sandbox.one_off { Default::default() } else { store.trails(&sandbox.id)? };
        let scorer = Arc::new(Scorer::new(sandbox, trails));
        let guards_git = sandbox.backend().workspace_kind() == WorkspaceKind::InPlace
            && sandbox.backend() != Backend::None;
        let blindness = match sandbox.backend() {
            Backend::None => Some("the backend none watches no command"),
            _ if cfg!(windows) => Some("on Windows holdpen cannot tell who wrote a file"),
            _ => None,
        };
        let tracker = Arc::new(Tracker::new(store.home().root(), &sandbox.id, blindness));
        Ok(Self {
            git_guard: guards_git.then(|| GitGuard::new(store.home(), &sandbox.id)),
            id: sandbox.id.clone(),
            name: sandbox.name.clone(),
            one_off: sandbox.one_off,
            workspace: sandbox.root_path.clone(),
            home: store.home().clone(),
            engine,
            backlog: Backlog::default(),
            recorder: Recorder::new(&sandbox.id, store, Arc::clone(&scorer)),
            commands: Registry::new(Arc::clone(&scorer), (!sandbox.one_off).then(|| Arc::clone(&tracker))),
            tracker,
            scorer,
            suspension: Suspension::new(sandbox.status == Status::Suspended),
            idleness: Idleness::new(),
            secrets: RwLock::default(),
            permissions: RwLock::default(),
        })
    }

    pub fn current_permissions(&self) -> Arc<Permissions> {
        // Admitting a connection holds the lock, and may raise an alert whose hook comes here. A plain `read`
        // would then queue behind a waiting writer for ever.
        self.permissions.read_recursive().clone()
    }

    /// Logs each git setting that had to be disabled, and tells the commands that are running.
    pub fn check_git(&self, is_final: bool) {
        for finding in self.git_guard.iter().flat_map(|guard| guard.check(is_final)) {
            self.recorder.push_draft(finding.entry());
            for command in self.commands.all() {
                let warnings = &mut command.tally.lock().warnings;
                warnings.extend((warnings.len() < 100).then(|| finding.message.clone()));
            }
        }
    }

    /// Brings the write log up to date, for a snapshot, a `diff` or an `undo`.
    pub fn flush_writes(&self, tracking: &Tracking) -> Option<Running> {
        self.tracker.flush(tracking, &|| self.engine.open_files())
    }

    /// The sandbox as the database has it now.
    pub fn stored(&self) -> Result<Sandbox> {
        self.recorder.store().sandbox(&self.id)
    }

    /// Blocks while the sandbox is suspended. `false` if the command ended meanwhile: its call must not go on.
    pub fn await_resumption(&self, command: &CommandState) -> bool {
        self.suspension.await_resumption(|| command.is_ending() || self.commands.get(command.id).is_none())
    }
}
