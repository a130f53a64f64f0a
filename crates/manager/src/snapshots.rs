//! Snapshots of a sandbox's writable grants.

use std::path::{Component, Path, PathBuf};

use holdpen_confine::{Extras, Platform, resolve};
use holdpen_model::audit::{Action, Draft};
use holdpen_model::backend::{Machine, WorkspaceKind};
use holdpen_model::command::Caller;
use holdpen_model::sandbox::Status;
use holdpen_model::text::printable;
use holdpen_model::{Error, ErrorCode, RawPath, Result};
use holdpen_snapshot::fork::Fork;
use holdpen_snapshot::{Consent, Difference, History, Saved, Selection, Taken, Undo, Undone};
use holdpen_store::{StateHome, Store};
use holdpen_supervisor::client::Client;
use serde_json::json;

use crate::{Manager, Sandbox};

pub(crate) fn tell_progress(seen: u64) {
    holdpen_backends::tell(&format!("looking through the writable folders: {seen} files so far"));
}

/// For a sandbox whose supervisor, if it has one, is another process.
pub(crate) fn history<'a>(home: &'a StateHome, id: &'a str) -> Result<History<'a>> {
    let flush =
        |tracking: &_| Client::connect(home, id)?.map_or(Ok(None), |client| client.flush_writes(tracking));
    Ok(History::open(home.root(), id, &tell_progress)?.supervised(flush))
}

/// Its writable grants, apart from the copy that a `run --fork` works on.
pub(crate) fn roots(home: &StateHome, sandbox: &Sandbox, user_home: &Path) -> Result<Vec<PathBuf>> {
    let caller = Caller { home: RawPath::new(user_home), ..Caller::default() };
    let platform = Platform::predicted(home.paths(sandbox), None, Machine::Host);
    let policy = resolve(&sandbox.policy, &platform, &caller, Extras::default())?;
    let fork = sandbox.policy.settings.fork.as_ref().filter(|_| sandbox.one_off);
    let mut roots: Vec<PathBuf> = Vec::new();
    for (grant, is_writable) in policy.granted() {
        let is_device = grant.starts_with("/dev") && !grant.starts_with("/dev/shm");
        let is_copy = fork.is_some_and(|fork| fork.places().any(|copy| grant.starts_with(copy)));
        if is_writable && !is_device && !is_copy && roots.last().is_none_or(|outer| !grant.starts_with(outer))
        {
            roots.push(grant.to_owned());
        }
    }
    Ok(roots)
}

pub(crate) fn log_taking(store: &Store, sandbox: &Sandbox, taken: &Taken) -> Result<()> {
    let mut details = json!({ "roots": taken.roots, "files": taken.files, "bytes": taken.bytes });
    if let Some(name) = &taken.name {
        details["name"] = json!(name);
    }
    store.write(|writer| {
        writer.append(&sandbox.id, &[Draft::new(Action::Snapshot, &sandbox.name, &details)])?;
        // It counts as use, or `cleanup` could take the snapshot a moment later.
        writer.update(&Sandbox {
            last_accessed_at: holdpen_model::time::Timestamp::now(),
            ..writer.sandbox(&sandbox.id)?
        })
    })
}

/// What the paths of `diff`, `undo` and `apply` start from.
pub(crate) fn workspace(sandbox: &Sandbox) -> PathBuf {
    let named = if sandbox.one_off { &sandbox.origin } else { &sandbox.root_path };
    holdpen_sys::disk::real_path(named).unwrap_or_else(|_| named.0.clone())
}

/// The folders that `undo` leaves unless they are named: an agent's own, and a workspace that has been destroyed.
pub(crate) fn aside(sandbox: &Sandbox) -> Vec<PathBuf> {
    let workspace = workspace(sandbox);
    let own =
        sandbox.policy.settings.not_undone.iter().filter_map(|path| holdpen_sys::disk::real_path(path).ok());
    let is_gone = !sandbox.one_off && sandbox.status == Status::Destroyed;
    own.filter(|path| !workspace.starts_with(path)).chain(is_gone.then(|| workspace.clone())).collect()
}

/// As a snapshot spells it. The links that lead to a root are followed. Those within one may be a command's.
fn resolved(path: &Path, roots: &[PathBuf]) -> PathBuf {
    let mut real = PathBuf::new();
    for part in path.components() {
        if !roots.iter().any(|root| real.starts_with(root)) {
            real = holdpen_sys::disk::real_path(&real).unwrap_or(real);
        }
        match part {
            Component::ParentDir => drop(real.pop()),
            part => real.push(part),
        }
    }
    real
}

pub(crate) fn resolve_all(roots: &[PathBuf], workspace: &Path, paths: &[PathBuf]) -> Vec<PathBuf> {
    paths.iter().map(|path| resolved(&workspace.join(path), roots)).collect()
}

pub(crate) fn require_near(sandbox: &Sandbox) -> Result<()> {
    if sandbox.backend().workspace_kind() == WorkspaceKind::Pod {
        Err(holdpen_backends::no_snapshots())
    } else {
        Ok(())
    }
}

impl Manager {
    /// Records what its writable grants hold, in place of its last snapshot without a name. Commands may be running.
    pub fn snapshot(&self, sandbox: &Sandbox) -> Result<Taken> {
        self.take_snapshot(sandbox, None)
    }

    /// The same, where the snapshot stays until it is deleted.
    pub fn snapshot_named(&self, sandbox: &Sandbox, name: &str) -> Result<Taken> {
        self.take_snapshot(sandbox, Some(name))
    }

    fn take_snapshot(&self, sandbox: &Sandbox, name: Option<&str>) -> Result<Taken> {
        require_near(sandbox)?;
        sandbox.check_not_destroyed()?;
        if sandbox.one_off && sandbox.policy.settings.fork.is_some() {
            return Err(Error::invalid(
                "a `run --fork` takes no snapshots of its copy; have it commit, or use a stored sandbox",
            ));
        }
        let roots = roots(self.home(), sandbox, &self.host_env.folders.home)?;
        let taken = history(self.home(), &sandbox.id)?.take(&roots, name)?;
        log_taking(&self.store, sandbox, &taken).map(|()| taken)
    }

    /// Oldest first.
    pub fn snapshots(&self, sandbox: &Sandbox) -> Result<Vec<Saved>> {
        match History::exists(self.home().root(), &sandbox.id) {
            true => history(self.home(), &sandbox.id)?.list(),
            false => Ok(Vec::new()),
        }
    }

    /// What only it held is freed by the next [`Manager::cleanup`].
    pub fn delete_snapshot(&self, sandbox: &Sandbox, name: &str) -> Result<()> {
        self.history_of(sandbox)?.delete(name)
    }

    /// What is not as its current snapshot has it: beneath these paths, which start in the workspace, or anywhere.
    /// For a fork of `run`, or one without a snapshot, it is what [`Manager::apply`] would bring over.
    pub fn diff(&self, sandbox: &Sandbox, paths: &[PathBuf], with_patches: bool) -> Result<Vec<Difference>> {
        let saved =
            if sandbox.policy.settings.fork.is_some() { Some(self.snapshots(sandbox)?) } else { None };
        let Some(saved) = saved.filter(|saved| sandbox.one_off || saved.is_empty()) else {
            return self.compare(sandbox, None, paths, with_patches);
        };
        let mut all = self.diff_of_fork(sandbox, paths, with_patches)?;
        // That of its other writable grants. One with a name is of an `apply`.
        if saved.iter().any(|own| own.is_current && own.name.is_none()) {
            all.extend(self.compare(sandbox, None, paths, with_patches)?);
        }
        Ok(all)
    }

    /// The same against the snapshot of this name.
    pub fn diff_to(
        &self,
        sandbox: &Sandbox,
        name: &str,
        paths: &[PathBuf],
        with_patches: bool,
    ) -> Result<Vec<Difference>> {
        self.compare(sandbox, Some(name), paths, with_patches)
    }

    fn compare(
        &self,
        sandbox: &Sandbox,
        name: Option<&str>,
        paths: &[PathBuf],
        with_patches: bool,
    ) -> Result<Vec<Difference>> {
        let (history, workspace) = (self.history_of(sandbox)?, workspace(sandbox));
        let paths = resolve_all(&history.roots()?, &workspace, paths);
        history.diff(
            Selection { workspace: &workspace, paths: &paths, aside: &aside(sandbox) },
            name,
            with_patches,
        )
    }

    /// Takes back what the sandbox has changed since a snapshot, and nothing that others have. Commands may be running.
    pub fn undo(&self, sandbox: &Sandbox, asked: &Undo) -> Result<Undone> {
        self.undo_asking(sandbox, asked, &|_| true)
    }

    #[doc(hidden)]
    pub fn undo_asking(&self, sandbox: &Sandbox, asked: &Undo, consent: Consent<'_>) -> Result<Undone> {
        let (history, workspace) = (self.history_of(sandbox)?, workspace(sandbox));
        let asked = Undo { paths: resolve_all(&history.roots()?, &workspace, &asked.paths), ..asked.clone() };
        let saved = history.list()?;
        let selection = Selection { workspace: &workspace, paths: &asked.paths, aside: &aside(sandbox) };
        let last_undo = || History::last_undo(self.home().root(), &sandbox.id);
        let (earlier_undo, undone) = (last_undo(), history.undo(selection, &asked, consent)?);
        // A fork offers again what has been taken back, and nothing else.
        if let Some(undo) = earlier_undo.filter(|_| asked.redo && undone.kept.is_empty()) {
            self.applied_forks(&saved).iter().try_for_each(|fork| Fork::note_redo(fork, &undo))?;
        }
        let has_changed = !undone.restored.is_empty() || !undone.refs.is_empty();
        if let Some(undo) = last_undo().filter(|_| !asked.redo && has_changed) {
            let is_target =
                |own: &Saved| if asked.to.is_some() { own.name == asked.to } else { own.is_current };
            let restored: Vec<PathBuf> = undone.restored.iter().map(|path| workspace.join(path)).collect();
            let only = (!asked.paths.is_empty() && undone.refs.is_empty()).then_some(&*restored);
            let passed = &saved[saved.iter().position(is_target).unwrap_or(saved.len())..];
            self.applied_forks(passed).iter().try_for_each(|fork| Fork::note_undo(fork, &undo, only))?;
        }
        drop(history);
        let details = json!({ "redo": asked.redo, "force": asked.force, "to": asked.to, "restored": undone.restored.len(),
            "refs": undone.refs, "kept": undone.kept.len() });
        self.store.write(|writer| {
            writer.append(&sandbox.id, &[Draft::new(Action::Undo, &sandbox.name, &details)])
        })?;
        if !sandbox.one_off && sandbox.status != Status::Destroyed {
            self.recount_storage(&sandbox.id)?;
        }
        Ok(undone)
    }

    /// The folders whose changes are marked as [`Difference::is_aside`].
    #[doc(hidden)]
    pub fn folders_aside(&self, sandbox: &Sandbox) -> Vec<PathBuf> {
        aside(sandbox)
    }

    /// Whether a snapshot holds folders that outlast the sandbox.
    #[doc(hidden)]
    pub fn can_undo_outside(&self, sandbox: &Sandbox) -> Result<bool> {
        let own = self.home().sandbox(&sandbox.id);
        Ok(self.snapshots(sandbox)?.iter().flat_map(|saved| &saved.roots).any(|root| !root.starts_with(&own)))
    }

    fn history_of<'a>(&'a self, sandbox: &'a Sandbox) -> Result<History<'a>> {
        require_near(sandbox)?;
        // A run is over by now, and its folders are the user's.
        if !sandbox.one_off && sandbox.status == Status::Destroyed && !self.can_undo_outside(sandbox)? {
            sandbox.check_not_destroyed()?;
        }
        if History::exists(self.home().root(), &sandbox.id) {
            return history(self.home(), &sandbox.id);
        }
        let (name, id) = (printable(&sandbox.name), &sandbox.id);
        let has_one = |other: &Sandbox| History::exists(self.home().root(), &other.id);
        let message = match self.newest_here(&has_one)? {
            _ if sandbox.one_off && sandbox.policy.settings.fork.is_some() => {
                format!(
                    "{name} is a fork that has not been applied, so the project is as it was; `holdpen destroy {id:.8}` throws it away"
                )
            }
            Some(other) => format!(
                "{name} has no snapshot; the newest sandbox of this folder that has one is {}, so use {:.8}",
                printable(&other.name),
                other.id
            ),
            None => {
                format!("{name} has no snapshot; take one with `holdpen snapshot`, or use `run --snapshot`")
            }
        };
        Err(Error::new(ErrorCode::FileNotFound, message))
    }

    /// Among those that `last` could mean.
    pub(crate) fn newest_here(&self, is_wanted: &dyn Fn(&Sandbox) -> bool) -> Result<Option<Sandbox>> {
        let is_here = |own: &Sandbox| self.owner.is_none() && own.origin.0 == self.host_env.folders.current;
        let is_usable = |own: &Sandbox| own.one_off || own.status != Status::Destroyed;
        Ok(self.list(true)?.into_iter().rfind(|own| is_here(own) && is_usable(own) && is_wanted(own)))
    }
}
