//! What git is to do in one repository. A journal stores this, field by field.

use std::io;
use std::path::{Path, PathBuf};

use holdpen_git::index::Index;
use holdpen_git::refs::{self, Refs};
use holdpen_git::{Git, IndexUpdate, RefUpdate, layout};
use holdpen_model::RawPath;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::brief;
use crate::platform;
use crate::write_log::{Entry, RefMove, WriteLog};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GitSteps {
    pub folder: RawPath,
    pub refs: Vec<RefUpdate>,
    /// For each worktree, as [`layout::split_worktree`] gives it.
    indexes: Vec<(String, Vec<IndexUpdate>)>,
}

/// A git ref that has been moved. Each value is a commit's id, `ref: NAME`, or null where there is no such ref.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(rename = "MovedRef")]
#[non_exhaustive]
pub struct Moved {
    /// Such as `refs/heads/main` or `HEAD`.
    pub name: String,
    pub from: Option<String>,
    pub to: Option<String>,
}

/// A file of the git folder, and how its change went.
pub type Outcome = (PathBuf, io::Result<Option<Moved>>);

impl GitSteps {
    pub fn new(folder: &Path, refs: Vec<RefUpdate>) -> Self {
        Self { folder: RawPath::new(folder), refs, indexes: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.refs.is_empty() && self.indexes.is_empty()
    }

    /// Leaves out an entry whose contents git no longer has.
    pub fn add_index(&mut self, git: &Git, worktree: &str, mut updates: Vec<IndexUpdate>) -> io::Result<()> {
        let blobs = |update: &IndexUpdate| update.to.iter().filter(|own| own.entry.is_blob()).count();
        let ids = updates.iter().flat_map(|update| &update.to).filter(|own| own.entry.is_blob());
        let mut are_there = git.has_objects(ids.map(|own| own.entry.id.as_str()))?.into_iter();
        updates.retain(|update| {
            are_there.by_ref().take(blobs(update)).filter(|is| *is).count() == blobs(update)
        });
        self.indexes.extend((!updates.is_empty()).then(|| (worktree.into(), updates)));
        Ok(())
    }

    /// Adds what an interrupted run had planned, and has done.
    pub fn merge(&mut self, mut earlier: Self) {
        earlier.refs.retain(|own| self.refs.iter().all(|other| other.name != own.name));
        earlier.indexes.retain(|(own, _)| self.indexes.iter().all(|(other, _)| other != own));
        self.refs.append(&mut earlier.refs);
        self.indexes.append(&mut earlier.indexes);
    }

    /// The way back, where nobody has changed things since. Also returns each ref that stays, with the reason.
    pub fn reversed(&self, git: &Git, now: &Refs) -> io::Result<(Self, Vec<(PathBuf, String)>)> {
        let (mut steps, mut kept) = (Self::new(&self.folder, Vec::new()), Vec::new());
        for RefUpdate { name, from, to } in
            self.refs.iter().filter(|own| own.from.as_deref() != now.get(&own.name))
        {
            let is_checked_out = || {
                now.0.iter().any(|(head, value)| {
                    refs::is_head(head)
                        && refs::target(value) == Some(name)
                        && self.refs.iter().all(|own| own.name != *head)
                })
            };
            let reason = match from.as_deref() {
                Some(id) if to.as_deref() != now.get(name) && refs::is_id(id) => {
                    format!("someone has moved it since; `git merge {}` brings in what it had", brief(id))
                }
                _ if to.as_deref() != now.get(name) => "someone has moved it since".into(),
                Some(id) if refs::is_id(id) && !git.is_whole(&[id]) => "git no longer has its commits".into(),
                None if is_checked_out() => "someone has checked it out since".into(),
                _ => {
                    steps.refs.push(RefUpdate { name: name.clone(), from: to.clone(), to: from.clone() });
                    continue;
                }
            };
            kept.push((self.folder.join(name), reason));
        }
        for (worktree, updates) in &self.indexes {
            let now = Index::read(&self.folder.join(worktree).join("index"), layout::id_length(&self.folder))
                .unwrap_or_default();
            let back = |own: &IndexUpdate| IndexUpdate {
                path: own.path.clone(),
                from: own.to.clone(),
                to: own.from.clone(),
            };
            steps.add_index(
                git,
                worktree,
                updates.iter().filter(|own| now.get(&own.path) == own.to).map(back).collect(),
            )?;
        }
        Ok((steps, kept))
    }

    /// The log gets all of it as the sandbox's doing. With `is_own_work`, the commits count as the sandbox's too.
    pub fn run(
        &self,
        git: &Git,
        log: &WriteLog,
        reason: &str,
        is_own_work: bool,
    ) -> io::Result<Vec<Outcome>> {
        let indexes = self.indexes.iter().map(|(worktree, _)| self.folder.join(worktree).join("index"));
        let refs = self.refs.iter().map(|own| self.folder.join(&own.name));
        let files: Vec<PathBuf> = indexes.chain(refs).chain([self.folder.join("packed-refs")]).collect();
        let touch = |path| Entry::Touch { path: RawPath::new(path), removes: true, found: None };
        log.append(&files.iter().map(touch).collect::<Vec<_>>())?;
        // The index first: if only that gets done, the next run still sees which commits go.
        let mut outcomes: Vec<Outcome> = Vec::new();
        for ((worktree, updates), file) in self.indexes.iter().zip(&files) {
            outcomes.push((file.clone(), git.update_index(worktree, updates).map(|()| None)));
        }
        if outcomes.iter().any(|(_, outcome)| outcome.is_err()) {
            return Ok(outcomes);
        }
        let commit = |value: &Option<String>| git.commit_of(value.as_deref()?);
        let old_commits: Vec<Option<String>> = self.refs.iter().map(|own| commit(&own.from)).collect();
        let mut entries = Vec::new();
        for ((update, outcome), old) in
            self.refs.iter().zip(git.update_refs(&self.refs, reason)).zip(old_commits)
        {
            let (commits, is_own_commit) =
                ([old, commit(&update.to)], is_own_work && update.to.as_deref().is_some_and(refs::is_id));
            entries.extend(outcome.is_ok().then(|| {
                Entry::Ref(RefMove {
                    folder: self.folder.clone(),
                    update: update.clone(),
                    commits,
                    is_own_commit,
                })
            }));
            let RefUpdate { name, from, to } = update.clone();
            outcomes.push((self.folder.join(&name), outcome.map(|()| Some(Moved { name, from, to }))));
        }
        entries.extend(
            files
                .into_iter()
                .map(|path| Entry::Left { stamp: platform::stamp_at(&path), path: RawPath(path) }),
        );
        log.append(&entries).map(|_| outcomes)
    }
}
