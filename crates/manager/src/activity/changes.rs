//! The host's files that a sandbox has changed.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use holdpen_model::RawPath;
use holdpen_model::audit::Action;
use holdpen_model::backend::WorkspaceKind;
use holdpen_model::risk::Origin;
use holdpen_model::sandbox::Sandbox;
use holdpen_model::text::{decode, encode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::counted::Counted;
use crate::{ChangeKind, Commit, Difference};

/// One path, or one git ref.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct ChangedPath {
    /// Relative to the workspace if it lies there. For a ref, its name.
    pub path: RawPath,
    /// `added`, `modified` or `deleted`. Without a snapshot to compare with, `written` stands for the first two.
    pub change: &'static str,
    /// It is a branch, a tag or another ref, and no file.
    #[serde(rename = "isRef", skip_serializing_if = "std::ops::Not::not")]
    #[schemars(default)]
    pub is_ref: bool,
    /// Those that a ref has gained, newest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(default)]
    pub commits: Vec<Commit>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Write {
    to: Option<String>,
    origin: Option<Origin>,
}

/// What was last done to a path.
#[derive(Clone, Copy)]
enum Last {
    Written,
    Deleted,
    /// It was deleted, and the sandbox had made it.
    Temporary,
}

/// The paths in the writable grants that the log names.
pub struct Writes {
    workspace: PathBuf,
    grants: Vec<String>,
    aside: Vec<String>,
    is_on_host: bool,
    paths: Counted<(PathBuf, Last)>,
}

fn lies_in(folders: &[String], path: &str) -> bool {
    folders.iter().any(|folder| {
        path.strip_prefix(folder.as_str()).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    })
}

impl Writes {
    pub fn new(sandbox: &Sandbox) -> Self {
        let with_real = |path: PathBuf| {
            [encode(holdpen_sys::disk::real_path(&path).as_ref().unwrap_or(&path)), encode(&path)]
        };
        Self {
            workspace: sandbox.root_path.0.clone(),
            grants: sandbox.policy.permissions.writable_paths().flat_map(with_real).collect(),
            aside: sandbox
                .policy
                .settings
                .not_undone
                .iter()
                .flat_map(|path| with_real(path.0.clone()))
                .collect(),
            is_on_host: sandbox.backend().workspace_kind() == WorkspaceKind::InPlace,
            paths: Counted::new(),
        }
    }

    pub fn take(&mut self, action: Action, target: &str, details: &str) {
        if action == Action::FileWrite {
            return self.note(target, Last::Written);
        }
        // After the list is full, a long deletion would spend its time on this.
        if !self.paths.is_cut || self.paths.contains(target) {
            let Write { to, origin } = serde_json::from_str(details).unwrap_or_default();
            self.note(target, if origin == Some(Origin::Sandbox) { Last::Temporary } else { Last::Deleted });
            to.iter().for_each(|to| self.note(to, Last::Written));
        }
    }

    fn note(&mut self, path: &str, now: Last) {
        if lies_in(&self.grants, path)
            && !lies_in(&self.aside, path)
            && !path.contains("/.git/")
            && let Some((_, last)) = self.paths.entry(path, || (decode(path).into(), now))
        {
            *last = now;
        }
    }

    pub fn is_cut(&self) -> bool {
        self.paths.is_cut
    }

    /// The `differences` from its snapshot are exact, where it has one.
    pub fn finish(self, differences: Option<Vec<Difference>>) -> Vec<ChangedPath> {
        match differences {
            Some(all) => all.into_iter().filter(|one| self.is_own(one)).map(of_difference).collect(),
            None => self.by_the_log(),
        }
    }

    fn is_own(&self, one: &Difference) -> bool {
        !one.is_aside && (!one.by_user || self.paths.contains(&encode(self.workspace.join(&one.path))))
    }

    fn by_the_log(&self) -> Vec<ChangedPath> {
        let holders: HashSet<&Path> =
            self.paths.items.iter().filter_map(|(path, ..)| path.parent()).collect();
        let one = |(path, last): &(PathBuf, Last)| {
            let change = match last {
                // `mkdir -p` tries folders that are there already.
                Last::Written if holders.contains(path.as_path()) || (self.is_on_host && path.is_dir()) => {
                    return None;
                }
                Last::Written => "written",
                Last::Temporary => return None,
                Last::Deleted => "deleted",
            };
            let path = RawPath::new(path.strip_prefix(&self.workspace).unwrap_or(path));
            Some(ChangedPath { path, change, is_ref: false, commits: Vec::new() })
        };
        self.paths.items.iter().filter_map(one).collect()
    }
}

fn of_difference(Difference { path, change, git_ref, commits, .. }: Difference) -> ChangedPath {
    let change = match change {
        ChangeKind::Added => "added",
        ChangeKind::Modified => "modified",
        ChangeKind::Deleted => "deleted",
    };
    ChangedPath { is_ref: git_ref.is_some(), path: git_ref.map_or(path, RawPath::new), change, commits }
}
