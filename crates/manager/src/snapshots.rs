//! Snapshots of a sandbox's writable grants.

use std::path::{Component, Path, PathBuf};

use holdpen_confine::{Extras, Platform, resolve};
use holdpen_model::audit::{Action, Draft};
use holdpen_model::backend::{Machine, WorkspaceKind};
use holdpen_model::command::Caller;
use holdpen_model::{Error, OrLog, RawPath, Result};
use holdpen_snapshot::{Difference, History, Taken, Undo, Undone};
use holdpen_store::{StateHome, Store};
use serde_json::json;

use crate::{Manager, Sandbox};

pub(crate) fn history(home: &StateHome, id: &str) -> Result<History<'static>> {
    History::open(home.root(), id, &|seen| {
        holdpen_backends::tell(&format!("looking through the writable folders: {seen} files so far"))
    })
}

pub(crate) fn take(store: &Store, sandbox: &Sandbox, user_home: &Path) -> Result<Taken> {
    let (home, caller) = (store.home(), Caller { home: RawPath::new(user_home), ..Caller::default() });
    let platform = Platform::predicted(home.paths(sandbox), None, Machine::Host);
    let policy = resolve(&sandbox.policy, &platform, &caller, Extras::default())?;
    let mut roots: Vec<PathBuf> = Vec::new();
    for (grant, _) in policy.granted().filter(|(grant, is_writable)| {
        *is_writable && (!grant.starts_with("/dev") || grant.starts_with("/dev/shm"))
    }) {
        roots.extend(roots.last().is_none_or(|outer| !grant.starts_with(outer)).then(|| grant.to_owned()));
    }
    let taken = history(home, &sandbox.id)?.take(&roots)?;
    let details = json!({ "roots": taken.roots, "files": taken.files, "bytes": taken.bytes });
    store
        .write(|writer| writer.append(&sandbox.id, &[Draft::new(Action::Snapshot, &sandbox.name, &details)]))
        .map(|()| taken)
}

/// For a stored sandbox that gets its first command, or loses its last. If it fails, `undo` asks for --force.
pub(crate) fn note_activity(home: &StateHome, id: &str, is_busy: bool) {
    if History::exists(home.root(), id) {
        history(home, id)
            .and_then(
                |history| {
                    if is_busy { history.note_start(false) } else { history.note_end().map(drop) }
                },
            )
            .or_log("note a command's start or end for undo");
    }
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

fn resolve_all(history: &History<'_>, workspace: &Path, paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let roots = if paths.is_empty() { Vec::new() } else { history.roots()? };
    Ok(paths.iter().map(|path| resolved(&workspace.join(path), &roots)).collect())
}

fn require_near(sandbox: &Sandbox) -> Result<()> {
    if sandbox.backend().workspace_kind() == WorkspaceKind::Pod {
        Err(holdpen_backends::no_snapshots())
    } else {
        Ok(())
    }
}

impl Manager {
    /// Records what its writable grants hold, in place of its last snapshot.
    pub fn snapshot(&self, sandbox: &Sandbox) -> Result<Taken> {
        require_near(sandbox)?;
        sandbox.check_not_destroyed()?;
        self.require_rest(sandbox)?;
        take(&self.store, sandbox, &self.host_env.folders.home)
    }

    /// What is not as its snapshot has it: beneath these paths, which start in the workspace, or anywhere.
    pub fn diff(&self, sandbox: &Sandbox, paths: &[PathBuf], with_patches: bool) -> Result<Vec<Difference>> {
        let (history, workspace) = self.history_of(sandbox)?;
        history.diff(&workspace, &resolve_all(&history, &workspace, paths)?, with_patches)
    }

    /// Takes back what its commands have changed since its snapshot. What the user has changed since stays.
    pub fn undo(&self, sandbox: &Sandbox, asked: &Undo) -> Result<Undone> {
        let (history, workspace) = self.history_of(sandbox)?;
        self.require_rest(sandbox)?;
        let asked = Undo { paths: resolve_all(&history, &workspace, &asked.paths)?, ..asked.clone() };
        let aside: Vec<PathBuf> =
            sandbox.policy.settings.not_undone.iter().filter_map(|path| path.canonicalize().ok()).collect();
        let aside: Vec<PathBuf> = aside.into_iter().filter(|path| !workspace.starts_with(path)).collect();
        let undone = history.undo(&workspace, &aside, &asked)?;
        let details = json!({ "redo": asked.redo, "force": asked.force, "restored": undone.restored.len(), "kept": undone.kept.len() });
        self.store.write(|writer| {
            writer.append(&sandbox.id, &[Draft::new(Action::Undo, &sandbox.name, &details)])
        })?;
        if !sandbox.one_off {
            self.recount_storage(&sandbox.id)?;
        }
        Ok(undone)
    }

    fn history_of(&self, sandbox: &Sandbox) -> Result<(History<'static>, PathBuf)> {
        require_near(sandbox)?;
        // A run is over by now, and its folders are the user's.
        if !sandbox.one_off {
            sandbox.check_not_destroyed()?;
        }
        Ok((
            history(self.home(), &sandbox.id)?,
            sandbox.root_path.canonicalize().unwrap_or_else(|_| sandbox.root_path.0.clone()),
        ))
    }

    fn require_rest(&self, sandbox: &Sandbox) -> Result<()> {
        match self.is_busy(&sandbox.id)? {
            true => Err(Error::failed(format!(
                "a command still runs in it; wait for that, or `holdpen stop {:.8}`",
                sandbox.id
            ))),
            false => Ok(()),
        }
    }
}
