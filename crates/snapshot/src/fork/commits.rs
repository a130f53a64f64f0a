//! Brings a fork's commits into the project's repository. No branch of the project loses a commit.

use std::io;
use std::path::{Path, PathBuf};

use holdpen_git::index::Index;
use holdpen_git::refs::{self, Refs};
use holdpen_git::{Git, RefUpdate, TreeChange, layout};
use holdpen_model::text::{decode, printable, quote};

use crate::git::{GitSteps, IndexPlan};

const STASH: &str = "refs/stash";

pub struct Commits<'a> {
    /// The project's, and its shared git folder.
    pub git: &'a Git,
    pub folder: &'a Path,
    /// That folder in the fork.
    pub copy: &'a Path,
    pub base: &'a Refs,
    pub project: &'a Refs,
    pub fork: &'a Refs,
    pub label: &'a str,
    /// The folders that get the fork's files.
    pub applied_to: &'a [PathBuf],
    /// Whether a path of the project must not be changed unasked.
    pub is_protected: &'a dyn Fn(&Path) -> bool,
}

/// A ref that could not be moved, with the reason.
pub type Conflict = (String, String);

pub struct Brought {
    pub steps: GitSteps,
    pub conflicts: Vec<Conflict>,
    pub diverging: Vec<Divergence>,
    pub notes: Vec<String>,
}

/// A worktree that has all of the fork's commits, but will be at another commit than the fork.
pub struct Divergence {
    pub top: PathBuf,
    pub base: Option<String>,
    pub fork: Option<String>,
    pub project: Option<String>,
    pub after: Option<String>,
}

impl Commits<'_> {
    pub fn plan(&self) -> io::Result<Brought> {
        let Self { git, base, project, fork, .. } = *self;
        let is_carried = |name: &&str| {
            name.starts_with("refs/heads/")
                || name.starts_with("refs/tags/")
                || *name == STASH
                || refs::is_head(name)
        };
        let (heads, others): (Vec<&str>, Vec<&str>) = base
            .differences(fork)
            .filter(is_carried)
            .filter(|name| fork.get(name).is_some())
            .partition(|name| refs::is_head(name));
        let stashes = self.lower_stashes()?;
        let tips = others.iter().chain(&heads).filter_map(|name| fork.resolve(name));
        let tips: Vec<&str> = tips.chain(stashes.iter().map(String::as_str)).collect();
        // After `git stash pop` it is an older entry, which the project has.
        let has_old_stash = git.has_objects(fork.get(STASH))? == [true];
        if !tips.is_empty() {
            git.take_objects(self.copy, &tips, project.ids())?;
        }
        let (mut after, mut conflicts) = (project.clone(), Vec::new());
        for name in others.into_iter().filter(|name| *name != STASH || !has_old_stash) {
            let Some(tip) = fork.resolve(name).filter(|tip| project.get(name) != Some(tip)) else { continue };
            match self.new_value(name, tip)? {
                Ok(value) => after.set(name, Some(value)),
                Err(reason) => conflicts.push(self.set_aside(&mut after, name, tip, &reason)),
            }
        }
        for (number, id) in stashes.iter().enumerate() {
            let side = format!("holdpen/{}/stash-{}", self.label, number + 1);
            after.set(&format!("refs/heads/{side}"), Some(id.clone()));
            conflicts.push((
                STASH.into(),
                format!(
                    "only the fork's newest stash comes as one; for another, use `git stash apply {side}`"
                ),
            ));
        }
        for head in heads.into_iter().filter(|head| base.get(head).is_some() && self.worktree(head).is_some())
        {
            let (tip, value) = (fork.resolve(head), fork.get(head).map(str::to_owned));
            let is_as_it_was =
                project.get(head) == base.get(head) && project.resolve(head) == base.resolve(head);
            let branch = fork.get(head).and_then(refs::target);
            let leads_there = branch
                .is_none_or(|branch| after.get(branch) == tip && !self.is_checked_out_elsewhere(branch));
            if is_as_it_was
                && leads_there
                && self.protected_change(head, project.resolve(head), tip)?.is_none()
            {
                after.set(head, value);
            } else if let Some(tip) = tip.filter(|_| branch.is_none())
                && !git.contains(after.ids(), tip)?
            {
                conflicts.push(self.set_aside(&mut after, head, tip, "the fork was on no branch"));
            }
        }
        let update = |name: &str| {
            let [from, to] = [project, &after].map(|refs| refs.get(name).map(str::to_owned));
            RefUpdate { name: name.into(), from, to }
        };
        let mut steps = GitSteps::new(self.folder, project.differences(&after).map(update).collect());
        for head in project
            .0
            .keys()
            .filter(|name| refs::is_head(name) && project.resolve(name) != after.resolve(name))
        {
            let worktree = layout::split_worktree(head).0;
            let index =
                Index::read(&self.folder.join(worktree).join("index"), layout::id_length(self.folder));
            let (index, changes) =
                (index.unwrap_or_default(), || git.changes(project.resolve(head), after.resolve(head)));
            let plan = IndexPlan { before: &index, now: &index, staying: changes()?, going: changes()? };
            let updates = plan.updates(|_| false);
            let is_stale = |change: &&TreeChange| {
                index.get(&change.path).first().map(|own| &own.entry) != change.new.as_ref()
                    && updates.binary_search_by(|own| own.path.cmp(&change.path)).is_err()
            };
            if let Some(change) = plan.going.iter().find(is_stale) {
                let reason = format!(
                    "your staged {0} lacks the fork's commits, and would revert them; `git add {0}` again",
                    quote(&printable(&change.path))
                );
                conflicts.push((format!("{worktree}index"), reason));
            }
            steps.add_index(git, worktree, updates)?;
        }
        let (diverging, notes) = self.diverging(&after)?;
        Ok(Brought { steps, conflicts, diverging, notes })
    }

    /// Those beneath the newest that the project lacks, newest first.
    fn lower_stashes(&self) -> io::Result<Vec<String>> {
        let log = holdpen_sys::files::read_through_no_link(&self.copy.join("logs").join(STASH), 1 << 20)
            .unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let ids =
            log.lines().rev().skip(1).filter_map(|line| line.split(' ').nth(1)).filter(|id| refs::is_id(id));
        let are_known = self.git.has_objects(ids.clone())?;
        Ok(ids.zip(are_known).filter(|(_, is_known)| !is_known).map(|(id, _)| id.to_owned()).collect())
    }

    fn diverging(&self, after: &Refs) -> io::Result<(Vec<Divergence>, Vec<String>)> {
        let (mut all, mut notes) = (Vec::new(), Vec::new());
        for head in self.base.0.keys().filter(|name| refs::is_head(name)) {
            let [base, fork, project, end] =
                [self.base, self.fork, self.project, after].map(|refs| refs.resolve(head).map(str::to_owned));
            let branch = self.fork.get(head).and_then(refs::target);
            let Some(((top, branch), tip)) = self.worktree(head).zip(branch).zip(fork.as_deref()) else {
                continue;
            };
            if fork == base
                || fork == end
                || self.git.has_objects([tip])? != [true]
                || !self.git.contains(after.get(branch), tip)?
            {
                continue;
            }
            if !self.git.contains(end.as_deref(), tip)? {
                let branch = quote(refs::short(branch));
                notes.push(format!("the fork's commits are on the branch {branch}, which is not checked out; `git merge {branch}` brings them in"));
            }
            all.push(Divergence { top, base, fork, project, after: end });
        }
        Ok((all, notes))
    }

    /// The inner error says why the ref must stay.
    fn new_value(&self, name: &str, tip: &str) -> io::Result<Result<String, String>> {
        let (git, was) = (self.git, self.base.get(name));
        let Some(ours) = self.project.get(name).filter(|_| name != STASH) else {
            return Ok(match was.filter(|_| name != STASH) {
                Some(_) => Err("the project has deleted it".into()),
                None => self.unless_protected(name, None, tip.into())?,
            });
        };
        if name.starts_with("refs/tags/") {
            return Ok(Err("the project has a tag of that name".into()));
        }
        if let Some(was) = was
            && git.has_objects([was])? == [true]
            && !git.contains([tip], was)?
        {
            return Ok(Err("the fork has rewritten or dropped commits of it".into()));
        }
        if git.contains([ours], tip)? {
            return Ok(Ok(ours.into()));
        }
        if self.is_checked_out_elsewhere(name) {
            return Ok(Err("another worktree has it checked out".into()));
        }
        let merged = match git.contains([tip], ours)? {
            true => Some(tip.to_owned()),
            false => git.merge(ours, tip, &format!("Merge the fork {}\n", self.label)).ok(),
        };
        merged.map_or(Ok(Err("git could not merge the fork's commits with the project's".into())), |value| {
            self.unless_protected(name, Some(ours), value)
        })
    }

    /// The next checkout would write what a commit holds.
    fn unless_protected(
        &self,
        branch: &str,
        old: Option<&str>,
        new: String,
    ) -> io::Result<Result<String, String>> {
        let heads =
            || self.project.0.keys().filter(|name| refs::is_head(name) && self.worktree(name).is_some());
        let is_checked_out =
            heads().any(|head| self.project.get(head).and_then(refs::target) == Some(branch));
        let Some(head) = heads().next().filter(|_| old.is_some() || is_checked_out) else {
            return Ok(Ok(new));
        };
        Ok(self.protected_change(head, old, Some(&new))?.map_or(Ok(new), |path| {
            Err(format!("the fork's commits change the protected file {}", printable(&path)))
        }))
    }

    fn protected_change(
        &self,
        head: &str,
        old: Option<&str>,
        new: Option<&str>,
    ) -> io::Result<Option<String>> {
        let Some(top) = self.worktree(head) else { return Ok(None) };
        let mut paths = self.git.changes(old, new)?.into_iter().map(|change| change.path);
        Ok(paths.find(|path| (self.is_protected)(&top.join(decode(path)))))
    }

    /// Its top, if it gets the fork's files.
    fn worktree(&self, head: &str) -> Option<PathBuf> {
        let top = layout::worktree_of(&self.folder.join(layout::split_worktree(head).0))?;
        self.applied_to.iter().any(|folder| top.starts_with(folder)).then_some(top)
    }

    fn is_checked_out_elsewhere(&self, branch: &str) -> bool {
        let is_elsewhere = |head: &str| {
            self.worktree(head).is_none()
                && layout::worktree_of(&self.folder.join(layout::split_worktree(head).0)).is_some()
        };
        self.project.0.iter().any(|(head, value)| {
            refs::is_head(head) && refs::target(value) == Some(branch) && is_elsewhere(head)
        })
    }

    fn set_aside(&self, after: &mut Refs, name: &str, tip: &str, reason: &str) -> Conflict {
        let (kind, word) = if name.starts_with("refs/tags/") { ("tags", "tag") } else { ("heads", "branch") };
        let side = format!("holdpen/{}/{}", self.label, refs::short(name));
        after.set(&format!("refs/{kind}/{side}"), Some(tip.into()));
        (name.into(), format!("{reason}, so it stays; the fork's commits are on the {word} {side}"))
    }
}
