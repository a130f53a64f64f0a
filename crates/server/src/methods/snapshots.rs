//! Snapshots and forks of a workspace.

use holdpen_manager::Housekeeping;
use holdpen_manager::{Applied, Difference, SavedSnapshot, Snapshot, Undo, Undone};
use holdpen_model::time::Timestamp;
use holdpen_model::{RawPath, Result};

use super::call::{Call, Named, SUCCESS, Success};
use crate::macros::params;
use crate::workspace::Workspace;

params! {
    pub struct TakeSnapshot {
        session_id: String,
        /// Without one, it replaces the last snapshot that has none.
        name: Option<String>,
    }

    pub struct DeleteSnapshot {
        session_id: String,
        name: String,
    }

    pub struct Fork {
        session_id: String,
        /// The name of the copy.
        new_session_id: String,
        /// The copy is destroyed when this connection ends.
        temporary: Option<bool>,
    }

    pub struct Apply {
        /// The fork.
        session_id: String,
        /// Only beneath these. A protected file comes only if it is named.
        paths: Option<Vec<RawPath>>,
    }

    pub struct Diff {
        session_id: String,
        /// Only beneath these, relative to the workspace.
        paths: Option<Vec<RawPath>>,
        /// Give each change of text its patch.
        patch: Option<bool>,
        /// The snapshot to compare with. By default the one that was taken or restored last.
        to: Option<String>,
        /// Compare a fork with what it was copied from, and not with a snapshot.
        fork: Option<bool>,
    }
    pub struct TakeBack {
        session_id: String,
        paths: Option<Vec<RawPath>>,
        /// Also where someone else has changed a path too.
        force: Option<bool>,
        /// Take back the last undo.
        redo: Option<bool>,
        /// The snapshot to go to. By default the one that was taken or restored last.
        to: Option<String>,
    }
}

fn plain(paths: Option<Vec<RawPath>>) -> Vec<std::path::PathBuf> {
    paths.into_iter().flatten().map(|path| path.0).collect()
}

pub fn snapshot(call: &Call<'_>, TakeSnapshot { session_id, name }: TakeSnapshot) -> Result<Snapshot> {
    call.on(&session_id, |manager, sandbox| match &name {
        Some(name) => manager.snapshot_named(&sandbox, name),
        None => manager.snapshot(&sandbox),
    })
}

pub fn list(call: &Call<'_>, Named { session_id }: Named) -> Result<Vec<SavedSnapshot>> {
    call.on_changes_of(&session_id, |manager, sandbox| manager.snapshots(&sandbox))
}

pub fn delete(call: &Call<'_>, DeleteSnapshot { session_id, name }: DeleteSnapshot) -> Result<Success> {
    call.on_changes_of(&session_id, |manager, sandbox| manager.delete_snapshot(&sandbox, &name))
        .map(|()| SUCCESS)
}

pub fn diff(call: &Call<'_>, Diff { session_id, paths, patch, to, fork }: Diff) -> Result<Vec<Difference>> {
    let (paths, with_patches) = (plain(paths), patch == Some(true));
    call.make_room(super::call::A_LONG_LIST * if with_patches { 4 } else { 1 })?;
    call.on_changes_of(&session_id, |manager, sandbox| match (&to, fork == Some(true)) {
        (Some(_), true) => Err(holdpen_model::Error::invalid("give `to` or `fork`, and not both")),
        (Some(name), false) => manager.diff_to(&sandbox, name, &paths, with_patches),
        (None, true) => manager.diff_of_fork(&sandbox, &paths, with_patches),
        (None, false) => manager.diff(&sandbox, &paths, with_patches),
    })
}

pub fn undo(call: &Call<'_>, TakeBack { session_id, paths, force, redo, to }: TakeBack) -> Result<Undone> {
    let asked = Undo { paths: plain(paths), force: force == Some(true), redo: redo == Some(true), to };
    call.on_changes_of(&session_id, |manager, sandbox| manager.undo(&sandbox, &asked))
}

pub fn fork(call: &Call<'_>, Fork { session_id, new_session_id, temporary }: Fork) -> Result<Workspace> {
    super::creation::make(call, temporary == Some(true), |manager| {
        let parent = manager.find_usable(&session_id)?;
        let (fork, settings) = (manager.fork(&parent, &new_session_id)?, parent.policy.settings);
        // Else a copy of what was to go would stay for ever, and under no label.
        let lifetime = settings.expires_at.map(|end| end.since(Timestamp::now()).as_millis().max(1) as u64);
        let kept = Housekeeping {
            labels: Some(settings.labels).filter(|all| !all.is_empty()),
            lifetime,
            ..Housekeeping::default()
        };
        if kept.is_empty() { Ok(fork) } else { manager.update(&fork.id, kept) }
    })
}

pub fn apply(call: &Call<'_>, Apply { session_id, paths }: Apply) -> Result<Applied> {
    call.on_changes_of(&session_id, |manager, sandbox| manager.apply(&sandbox, &plain(paths)))
}
