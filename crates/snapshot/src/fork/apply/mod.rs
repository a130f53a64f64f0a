//! Brings a fork's changes into its project. A snapshot is taken first, so `undo` can take that back.

mod files;
mod following;
mod outputs;

use std::collections::HashSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use holdpen_git::Git;
use holdpen_git::layout::Part as GitPart;
use holdpen_model::{RawPath, Result};
use schemars::JsonSchema;
use serde::Serialize;

use super::base::{Merges, Part, is_text};
use super::commits::{Brought, Commits, Divergence};
use super::copy::may_be_merged;
use super::{Changed, Fork};
use crate::checkpoint::Present;
use crate::git::{Moved, Repository, Versions, part_of, refs_now};
use crate::history::{History, snapshot_error};
use crate::listing::Selection;
use crate::taking::{self, Wanted};
use crate::tree::{Change, Content, Item};
use crate::undo::{Kept, Outcome, Worker};
use crate::write_log::WriteLog;
use crate::{contents, platform};
use files::{FilePlan, Source};
use following::{Follow, Followed};
use outputs::Outputs;

/// Tells which files can make the host run code.
pub trait Guard {
    /// Why this path of the project must not be changed unasked. `contents` are a small file's new ones.
    fn objection(&self, path: &Path, is_link: bool, contents: Option<&[u8]>) -> Option<String>;
}

pub struct Apply<'a> {
    pub selection: Selection<'a>,
    /// Stands for the fork in the names of files and branches.
    pub label: &'a str,
    pub guard: &'a dyn Guard,
    /// The name of the snapshot, which replaces any earlier one of that name.
    pub snapshot: &'a str,
    /// The snapshot keeps every file, and not only those that are about to change.
    pub keeps_all: bool,
}

/// What an `apply` has done.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Applied {
    /// The paths that the project has gained, lost or had changed.
    pub applied: Vec<RawPath>,
    /// Those among them that both sides had changed, and that merged cleanly.
    pub merged: Vec<RawPath>,
    pub refs: Vec<Moved>,
    /// What both sides changed, and a person must settle. Each reason says where the two versions are.
    pub conflicts: Vec<Kept>,
    /// What is still only in the fork, such as a protected file.
    pub kept: Vec<Kept>,
    pub warnings: Vec<String>,
}

/// One copy's changes, sorted by what is to be done with them.
struct Sorted<'a> {
    part: &'a Part,
    changed: &'a Changed,
    files: Vec<&'a Change>,
    /// Each git folder that both sides have, as a tree spells it, with the changes in it.
    repositories: Vec<(&'a str, Vec<&'a Change>)>,
}

impl Fork<'_> {
    /// `history` is the one that can take it back.
    pub fn apply(mut self, history: &History<'_>, asked: &Apply<'_>) -> Result<Applied> {
        let originals = self.originals();
        if let Some(path) =
            asked.selection.paths.iter().find(|path| !originals.iter().any(|own| path.starts_with(own)))
        {
            let message = format!(
                "{} is not in the project; `holdpen diff` lists what the fork has changed",
                RawPath::new(path)
            );
            return Err(holdpen_model::Error::invalid(message));
        }
        let is_in = |part: &Part, path: &Path| {
            part.original.in_tree(path).is_some_and(|own| {
                part.tree.get(&own).is_some() || part.copy.on_host(&own).symlink_metadata().is_ok()
            })
        };
        let is_unknown =
            |path: &&PathBuf| !path.exists() && !self.base.parts.iter().any(|part| is_in(part, path));
        if let Some(path) = asked.selection.paths.iter().find(is_unknown) {
            return Err(asked.selection.no_such(path));
        }
        self.bring_over(history, asked)
            .map_err(|cause| snapshot_error("apply the fork; nothing is lost, so run it again", &cause))
    }

    fn bring_over(&mut self, history: &History<'_>, asked: &Apply<'_>) -> io::Result<Applied> {
        let changed: Vec<Changed> =
            self.base.parts.iter().map(|part| self.changed(part)).collect::<io::Result<_>>()?;
        let (mut merges, mut plan) = (Merges::read(&self.folder)?, FilePlan::new(self, asked));
        let sorted: Vec<Sorted<'_>> = self
            .base
            .parts
            .iter()
            .zip(&changed)
            .map(|(part, changed)| self.sort(part, changed, &mut plan))
            .collect();
        if sorted.iter().all(|own| own.files.is_empty() && own.repositories.is_empty()) {
            plan.report_unsettled(&mut merges);
            return Ok(plan.into_result(Outcome::default()));
        }
        let mut present = self.take_snapshot(history, asked, &sorted, &merges, &[])?;
        let (mut settled, mut diverging_worktrees, mut others) =
            (Vec::<Vec<&Change>>::new(), Vec::new(), Vec::new());
        for own in &sorted {
            let mut done = Vec::new();
            for (path, changes) in &own.repositories {
                match self.plan_commits(own, path, &present, &mut plan) {
                    Ok(diverging) => {
                        done.extend(changes);
                        diverging_worktrees.extend(diverging);
                    }
                    Err(cause) => {
                        let folder = own.part.original.on_host(path);
                        plan.keep(&folder, format!("its commits could not be brought over: {cause}"));
                    }
                }
            }
            settled.push(done);
        }
        let follow = |own: &Sorted<'_>| {
            let each = diverging_worktrees
                .iter()
                .map(|(git, divergence)| following::follow(git, own.part, &own.files, divergence));
            Ok(each.collect::<io::Result<Vec<_>>>()?.into_iter().flatten().collect())
        };
        let followed: Vec<Followed> = sorted.iter().map(follow).collect::<io::Result<_>>()?;
        for (own, followed) in sorted.iter().zip(&followed) {
            let changing = followed.iter().filter(|(_, outcome)| !matches!(outcome, Follow::Stay));
            others.extend(changing.map(|(path, _)| own.part.original.on_host(path)));
        }
        if !others.is_empty() {
            present = self.take_snapshot(history, asked, &sorted, &merges, &others)?;
        }
        for ((own, followed), done) in sorted.iter().zip(&followed).zip(&mut settled) {
            done.extend(plan.add(own.part, &own.changed.now, &own.files, followed, &present, &mut merges));
        }
        merges.is_under_way = true;
        merges.save(&self.folder)?;

        let (outputs, born) =
            (Outputs::of(self.base.parts.iter().map(|part| &part.copy)), self.folder.metadata()?.created());
        let is_source = |path: &str| self.base.parts.iter().any(|part| self.texts.has(part.tree.get(path)));
        let fill = |step: &Change, hash: &_, mut file: &std::fs::File| match plan
            .sources
            .get(hash)
            .ok_or(io::ErrorKind::NotFound)?
        {
            Source::Bytes(bytes) => file.write_all(bytes),
            Source::File(root, path) => {
                let (source, size) = root.open(path)?;
                contents::copy_sparsely(&source, size, file)?;
                match outputs.has(root, &step.path, is_source(&step.path)) {
                    true => {
                        file.set_modified(born.as_ref().copied().or_else(|_| source.metadata()?.modified())?)
                    }
                    false => Ok(()),
                }
            }
        };
        let log = WriteLog::open(&history.log_file(&present.record))?;
        let outcome =
            Worker { present: &present, fill: &fill, log, reason: "holdpen apply", brings_commits: true }
                .run(&plan.steps)?;
        let failed = plan.failures(&outcome);
        plan.report_unsettled(&mut merges);
        let applied = plan.into_result(outcome);
        let settled: Vec<Vec<Change>> =
            sorted.iter().zip(settled).map(|(own, changes)| own.without(&failed, changes)).collect();
        self.advance(&settled)?;
        merges.is_under_way = false;
        merges.save(&self.folder).map(|()| applied)
    }

    fn sort<'a>(&self, part: &'a Part, changed: &'a Changed, plan: &mut FilePlan<'_>) -> Sorted<'a> {
        let read_before = |hash: &_, most| self.texts.read(hash, most);
        let all = Repository::all(Versions {
            root: &part.copy,
            before: &part.tree,
            now: &changed.now,
            read_before: &read_before,
        });
        let (selection, mut files, mut in_git) =
            (plan.asked.selection, Vec::new(), vec![Vec::new(); all.len()]);
        for change in
            changed.changes.iter().filter(|change| selection.has(&part.original.on_host(&change.path)))
        {
            let Some((index, kind)) = part_of(&all, &part.copy.on_host(&change.path)) else {
                files.extend(plan.admits(part, change).then_some(change));
                continue;
            };
            let (repository, folder) = (&all[index], part.original.on_host(all[index].path));
            let name = change.path.get(repository.path.len() + 1..).unwrap_or_default();
            let is_plain_file = ["config", "info/exclude"].contains(&name)
                || name.starts_with("hooks")
                || (name.starts_with("lfs/") && change.old.is_none());
            match (repository.was_there, repository.is_there) {
                // The other one is a history of its own, and files of the two must not mix.
                (false, _) if !plan.was_begun && folder.symlink_metadata().is_ok() => {
                    name.is_empty()
                        .then(|| plan.keep(&folder, "the project has made a repository here too".into()));
                }
                (false, _) => {
                    files.extend((selection.has(&folder) && plan.admits(part, change)).then_some(change))
                }
                (_, false) => in_git[index].push(change),
                _ if is_plain_file => files.extend(plan.admits(part, change).then_some(change)),
                _ => in_git[index].extend(
                    (selection.has(&folder) && (kind != GitPart::Other || !name.is_empty()))
                        .then_some(change),
                ),
            }
        }
        let mut repositories = Vec::new();
        for (repository, changes) in all.iter().zip(in_git).filter(|(_, changes)| !changes.is_empty()) {
            let path = part.tree.0.get_key_value(repository.path).map_or("", |(path, _)| path.as_str());
            if !repository.is_there {
                plan.keep(
                    &part.original.on_host(path),
                    "the fork has deleted this repository, and `apply` deletes none".into(),
                );
            } else if repository.refs_before().is_none_or(|before| Some(before) != repository.refs_now())
                || repository.has_reftable()
            {
                repositories.push((path, changes));
            }
        }
        Sorted { part, changed, files, repositories }
    }

    /// An interrupted run has taken it already. `others` are files that will change, although the fork has not changed them.
    fn take_snapshot(
        &self,
        history: &History<'_>,
        asked: &Apply<'_>,
        sorted: &[Sorted<'_>],
        merges: &Merges,
        others: &[PathBuf],
    ) -> io::Result<Present> {
        let record = history.record_or_new().map_err(io::Error::other)?;
        if let Some(snapshot) =
            record.find(Some(asked.snapshot)).ok().filter(|_| merges.is_under_way).cloned()
        {
            let mut present = Present::look(history, record, &snapshot)?;
            return present.save(history, history.objects.intake()?).map(|_| present);
        }
        let files: HashSet<PathBuf> = sorted
            .iter()
            .flat_map(|own| own.files.iter().map(|change| own.part.original.on_host(&change.path)))
            .chain(others.iter().cloned())
            .collect();
        let folders: Vec<PathBuf> = sorted
            .iter()
            .flat_map(|own| own.repositories.iter().map(|(path, _)| own.part.original.on_host(path)))
            .collect();
        let is_of_git = |path: &Path| {
            // Without the refs of the other repositories, a later `diff` would take them all for new.
            let others = path.ancestors().find(|own| own.ends_with(".git"));
            folders
                .iter()
                .map(PathBuf::as_path)
                .chain(others)
                .filter_map(|folder| path.strip_prefix(folder).ok())
                .any(|own| {
                    !own.iter().any(|name| name == "objects") && !own.starts_with("lfs")
                        || own.starts_with("refs")
                })
        };
        let only = |path: &Path| files.contains(path) || is_of_git(path);
        let wanted = Wanted {
            name: Some(asked.snapshot),
            roots: &self.originals(),
            only: (!asked.keeps_all).then_some(&only),
        };
        taking::take(history, record, &wanted).map(|(_, present)| present)
    }

    fn plan_commits(
        &self,
        own: &Sorted<'_>,
        path: &str,
        present: &Present,
        plan: &mut FilePlan<'_>,
    ) -> io::Result<Vec<(Git, Divergence)>> {
        let (part, read_before) = (own.part, |hash: &_, most| self.texts.read(hash, most));
        let all = Repository::all(Versions {
            root: &part.copy,
            before: &part.tree,
            now: &own.changed.now,
            read_before: &read_before,
        });
        let repository =
            all.iter().find(|repository| repository.path == path).ok_or(io::ErrorKind::NotFound)?;
        let (folder, originals) = (part.original.on_host(path), self.originals());
        let by_hand = |cause: &str| {
            io::Error::other(format!("{cause}; use `git fetch {}`", RawPath::new(&repository.folder)))
        };
        // Through it, the fork could name the objects of any repository on this machine.
        if own.changed.changes.iter().any(|change| change.path == format!("{path}/objects/info/alternates")) {
            return Err(io::Error::other("the fork has changed objects/info/alternates"));
        }
        let project = present
            .covered()
            .find(|(root, ..)| **root == part.original)
            .and_then(|(root, _, now)| refs_now(root, now, path));
        let all_refs = repository
            .refs_before()
            .zip(repository.refs_now())
            .zip(project)
            .filter(|_| !repository.has_reftable());
        let ((base, fork), project) = all_refs.ok_or_else(|| by_hand("holdpen cannot read the refs"))?;
        let git = Git::find(&folder, &originals)
            .filter(Git::works)
            .ok_or_else(|| by_hand("git is missing, or cannot read the project"))?;
        let (asked, copy) = (plan.asked, &repository.folder);
        let is_protected = |path: &Path| plan.objection(path, true, None).is_some();
        let Brought { steps, conflicts, diverging, notes } = Commits {
            git: &git,
            folder: &folder,
            copy,
            base: &base,
            project: &project,
            fork: &fork,
            label: asked.label,
            applied_to: &originals,
            is_protected: &is_protected,
        }
        .plan()?;
        plan.steps.git.extend((!steps.is_empty()).then_some(steps));
        conflicts.into_iter().for_each(|(name, reason)| plan.conflict(&folder.join(name), reason));
        notes.into_iter().for_each(|note| plan.warn(note));
        Ok(diverging.into_iter().map(|own| (git.clone(), own)).collect())
    }

    /// What has been brought over is the base from now on.
    fn advance(&mut self, settled: &[Vec<Change>]) -> io::Result<()> {
        for (Part { copy, tree, .. }, changes) in self.base.parts.iter_mut().zip(settled) {
            for Change { path, old, new } in changes {
                if let Some(&Content::File { size, hash }) = new.as_ref().map(|node| &node.content)
                    && (may_be_merged(path, size, || self.texts.has(old.as_ref()))
                        || self.base.relocation.applies_at(path, &copy.on_host(path)))
                    && let Some(text) = copy
                        .read(path, size)
                        .ok()
                        .filter(|bytes| is_text(bytes) && contents::hash(bytes) == hash)
                {
                    self.texts.add(hash, &text)?;
                }
                let is_large = |item: &Item| matches!(item.node.content, Content::File { size, .. } if size > contents::LARGE);
                let name = crate::tree::split(path).1.to_owned();
                let mut item = new.clone().map(|node| Item { name, node, stamp: None });
                // Only its stamp stands for it. Any other is read again, in case it has changed since the scan.
                if let Some(item) = item.as_mut().filter(|item| is_large(item)) {
                    item.stamp = platform::stamp_at(&copy.on_host(path));
                }
                tree.set(path, item);
            }
        }
        self.base.save(&self.folder, &self.texts)
    }
}

impl Sorted<'_> {
    /// A failure anywhere in a git folder leaves all of that to the next run.
    fn without(&self, failed: &HashSet<PathBuf>, changes: Vec<&Change>) -> Vec<Change> {
        let on_host = |path: &str| self.part.original.on_host(path);
        let broken: Vec<PathBuf> = self
            .repositories
            .iter()
            .map(|(path, _)| on_host(path))
            .filter(|folder| failed.iter().any(|path| path.starts_with(folder)))
            .collect();
        let is_done =
            |path: PathBuf| !failed.contains(&path) && !broken.iter().any(|folder| path.starts_with(folder));
        changes.into_iter().filter(|change| is_done(on_host(&change.path))).cloned().collect()
    }
}
