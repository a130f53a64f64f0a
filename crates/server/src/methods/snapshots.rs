//! Taking back what a workspace's commands have changed.

use holdpen_manager::{Difference, Snapshot, Undo, Undone};
use holdpen_model::{RawPath, Result};

use super::call::{Call, Named};
use crate::macros::params;

params! {
    pub struct Diff {
        session_id: String,
        /// Only beneath these, relative to the workspace.
        paths: Option<Vec<RawPath>>,
        /// Give each change of text its patch.
        patch: Option<bool>,
    }
    pub struct TakeBack {
        session_id: String,
        paths: Option<Vec<RawPath>>,
        /// Also where a path was changed while no command ran, as `sandbox:writeFile` does.
        force: Option<bool>,
        /// Take back the last undo.
        redo: Option<bool>,
    }
}

fn plain(paths: Option<Vec<RawPath>>) -> Vec<std::path::PathBuf> {
    paths.into_iter().flatten().map(|path| path.0).collect()
}

pub fn snapshot(call: &Call<'_>, Named { session_id }: Named) -> Result<Snapshot> {
    call.on(&session_id, |manager, sandbox| manager.snapshot(&sandbox))
}

pub fn diff(call: &Call<'_>, Diff { session_id, paths, patch }: Diff) -> Result<Vec<Difference>> {
    call.on(&session_id, |manager, sandbox| manager.diff(&sandbox, &plain(paths), patch == Some(true)))
}

pub fn undo(call: &Call<'_>, TakeBack { session_id, paths, force, redo }: TakeBack) -> Result<Undone> {
    let asked = Undo { paths: plain(paths), force: force == Some(true), redo: redo == Some(true) };
    call.on(&session_id, |manager, sandbox| manager.undo(&sandbox, &asked))
}
