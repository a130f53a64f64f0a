//! Overrules the plan for each file in a git folder, and plans what git is to do in their place.

use std::io;
use std::path::{Path, PathBuf};

use holdpen_git::Git;
use holdpen_git::index::{self, Index};
use holdpen_git::layout::{self, Part};
use holdpen_git::refs::{self, Refs};
use holdpen_model::text::decode;

use super::committed::{Worktree, keep_files};
use super::index::IndexPlan;
use super::ref_plan::{RefPlan, STASH};
use super::repository::{Repository, Versions, part_of};
use super::steps::GitSteps;
use super::{lost_objects, runs};
use crate::authors::Author;
use crate::checkpoint::Present;
use crate::contents::LARGE;
use crate::objects::Objects;
use crate::tree::{Change, Content, holds};
use crate::undo::{Plan, Verdict, Wish};

const STASH_LOG: &str = "logs/refs/stash";

/// Restores these files of the root with this index at once.
type Repair<'a> = &'a dyn Fn(usize, Vec<Change>) -> io::Result<()>;

struct Planner<'a> {
    repository: &'a Repository<'a>,
    present: &'a Present,
    objects: &'a Objects,
    plan: &'a mut Plan,
    /// Its paths that have changed, each with its name in the git folder.
    paths: Vec<(PathBuf, String, Part)>,
}

/// `is_asked` tells whether a whole git folder is to be taken back. Lost objects are brought back right away, since git
/// needs them for the rest.
pub fn plan(
    plan: &mut Plan,
    present: &Present,
    objects: &Objects,
    is_asked: &dyn Fn(&Path) -> bool,
    repair: Repair<'_>,
) -> io::Result<()> {
    let read_before = |hash: &_, most| objects.read(hash, most);
    let writable: Vec<PathBuf> = present.roots.iter().map(|own| own.root.0.0.clone()).collect();
    for (index, moments) in present.roots.iter().enumerate() {
        let Some(before) = &moments.before else { continue };
        let all = Repository::all(Versions {
            root: &moments.root,
            before,
            now: &moments.now,
            read_before: &read_before,
        });
        for (number, repository) in all.iter().enumerate() {
            let own = |path: &PathBuf| {
                let (_, part) = part_of(&all, path).filter(|(own, _)| *own == number)?;
                Some((path.clone(), repository.name_of(path)?, part))
            };
            let paths = plan.beneath(&repository.folder).filter_map(|(path, _)| own(path)).collect();
            let mut planner = Planner { repository, present, objects, plan, paths };
            if !repository.was_there {
                planner.remove_if_unused(&repository.folder, is_asked(&repository.folder));
            } else if is_asked(&repository.folder) {
                planner.take_back(Git::find(&repository.folder, &writable), &|steps| repair(index, steps))?;
            } else {
                planner.decide(|_, part, _| (part != Part::Other).then_some(Verdict::Leave));
            }
        }
    }
    Ok(())
}

impl Planner<'_> {
    /// Sets the verdict of each path for which `decide` has one.
    fn decide(&mut self, mut decide: impl FnMut(&str, Part, &Wish) -> Option<Verdict>) {
        for (path, name, part) in &self.paths {
            if let Some(wish) = self.plan.wishes.get_mut(path) {
                wish.verdict = decide(name, *part, wish).unwrap_or(wish.verdict);
            }
        }
    }

    fn wishes(&self) -> impl Iterator<Item = (&str, Part, &Wish)> {
        self.paths
            .iter()
            .filter_map(|(path, name, part)| Some((name.as_str(), *part, self.plan.wishes.get(path)?)))
    }

    /// For the git folder of a repository or a worktree that is new. It goes whole, or stays whole. Returns which.
    fn remove_if_unused(&mut self, folder: &Path, is_asked: bool) -> bool {
        let part = |path: &Path| self.repository.name_of(path).map(|name| layout::part(&name));
        let is_work = |(path, wish): (&PathBuf, &Wish)| {
            wish.author.includes_others() && !matches!(part(path), Some(Part::Index | Part::Note))
        };
        let goes = is_asked && !self.plan.beneath(folder).any(is_work);
        self.plan.decide_beneath(folder, if goes { Verdict::Restore } else { Verdict::Leave });
        if !goes && is_asked && self.present.author(&folder.join("HEAD")).includes_sandbox() {
            self.plan
                .kept
                .push((folder.into(), "the sandbox made it, but someone else has worked in it since".into()));
            let is_new =
                |top: &PathBuf| self.plan.wishes.get(top).is_some_and(|wish| wish.change.new.is_none());
            if let Some(top) = layout::worktree_of(folder).filter(is_new) {
                self.plan.decide_beneath(&top, Verdict::Leave);
            }
        }
        goes
    }

    fn take_back(
        &mut self,
        git: Option<Git>,
        repair: &dyn Fn(Vec<Change>) -> io::Result<()>,
    ) -> io::Result<()> {
        let repository = self.repository;
        let has_moves =
            self.present.authors.ref_moves.iter().any(|(_, moved)| moved.folder.0 == repository.folder);
        if !has_moves && !self.wishes().any(|(_, _, wish)| wish.author.includes_sandbox()) {
            self.decide(|_, _, _| Some(Verdict::Leave));
            return Ok(());
        }
        // git would follow a link, and `commondir` names another git folder.
        let misleads = |(name, _, wish): (&str, Part, &Wish)| {
            let is_redirected = name.ends_with("commondir")
                && (name == "commondir" || wish.change.old.is_some() == wish.change.new.is_some());
            wish.author.includes_sandbox() && (!is_ordinary(wish) || is_redirected)
        };
        let is_sound = repository.is_there && !self.wishes().any(misleads);
        let git = git.filter(|git| is_sound && !repository.has_reftable() && git.works());
        let changes: Vec<&Change> = self.wishes().map(|(_, _, wish)| &wish.change).collect();
        // The snapshot of an `apply` has only the stamps of objects, and git touches one that it is given again.
        let is_comparable = |change: &&Change| match change.new.as_ref().map(|node| &node.content) {
            Some(Content::File { size, hash }) => change.old.is_none() || self.objects.has(hash, *size),
            _ => true,
        };
        let lost = lost_objects::lost(repository, git.as_ref(), &changes).into_iter();
        let lost: Vec<Change> = lost.filter(is_comparable).cloned().collect();
        let lost_paths: Vec<PathBuf> =
            lost.iter().map(|change| repository.versions.root.on_host(&change.path)).collect();
        self.decide(|_, part, wish| (part == Part::Object && is_ordinary(wish)).then_some(Verdict::Leave));

        let refs = git.as_ref().and_then(|_| repository.refs_before().zip(repository.refs_now()));
        if let Some((git, (before, now))) = git.zip(refs) {
            repair(lost)?;
            if !git.has_objects(now.ids())?.contains(&false) {
                self.plan.repaired.extend(lost_paths);
                return self.through_git(&git, &before, now);
            }
        }
        for path in lost_paths.iter().filter(|path| !path.symlink_metadata().is_ok_and(|own| own.is_dir())) {
            self.plan.wishes.entry(path.clone()).and_modify(|wish| wish.verdict = Verdict::Restore);
        }
        self.file_by_file();
        Ok(())
    }

    /// For a repository that git cannot read as it is, or without a git.
    fn file_by_file(&mut self) {
        let is_theirs = |wish: &Wish| matches!(wish.author, Author::Others | Author::Both { .. });
        let is_file = |wish: &Wish| {
            [&wish.change.old, &wish.change.new]
                .iter()
                .any(|node| node.is_some() && !holds(node.as_ref(), &Content::Folder))
        };
        let have_moved = self.wishes().any(|(_, part, wish)| {
            part == Part::Ref && is_theirs(wish) && is_file(wish) && wish.change.old.is_some()
        });
        if have_moved
            && self.wishes().any(|(_, part, wish)| part == Part::Ref && wish.author.includes_sandbox())
        {
            let reason = "someone else has moved its refs too, and git is missing or cannot tell which; see `git reflog`";
            self.plan.kept.push((self.repository.folder.clone(), reason.into()));
        }
        self.decide(|_, part, wish| match part {
            Part::Object | Part::Other => None,
            _ if !wish.author.includes_sandbox() => Some(Verdict::Leave),
            _ if wish.change.old.is_none() || !is_ordinary(wish) => Some(Verdict::Restore),
            Part::Note => Some(Verdict::Leave),
            _ => Some(if have_moved { Verdict::Leave } else { Verdict::Restore }),
        });
        // `--redo` would break it again.
        self.plan.leave_out_of_journal(&self.repository.folder);
    }

    fn through_git(&mut self, git: &Git, before: &Refs, mut now: Refs) -> io::Result<()> {
        let (repository, objects) = (self.repository, self.objects);
        let keeps_stash =
            self.wishes().any(|(name, _, wish)| name == STASH_LOG && wish.verdict != Verdict::Restore);
        let has_lost_entries = |wish: &Wish| match wish.change.new.as_ref().map(|node| &node.content) {
            Some(Content::File { hash, .. }) => objects.read(hash, LARGE).is_ok_and(|old| {
                !repository
                    .versions
                    .root
                    .read(&wish.change.path, LARGE)
                    .is_ok_and(|now| now.starts_with(&old))
            }),
            other => other.is_some(),
        };
        let was_removed = |name: &str| {
            let head = format!("{}HEAD", layout::split_worktree(name).0);
            before.get(&head).is_some() && now.get(&head).is_none()
        };
        self.decide(|name, part, wish| match part {
            _ if was_removed(name) || name == STASH_LOG => None,
            Part::Object | Part::Other => None,
            // It keeps the sandbox's commits within reach, so it is only ever mended.
            Part::Reflog if wish.verdict == Verdict::Restore && has_lost_entries(wish) => None,
            _ => Some(Verdict::Leave),
        });
        for (path, _, _) in
            self.paths.iter().filter(|(_, name, part)| *part == Part::Reflog && name != STASH_LOG)
        {
            self.plan.leave_out_of_journal(path);
        }
        let is_new = |name: &&String| refs::is_head(name) && before.get(name).is_none();
        for head in now.0.keys().filter(is_new).cloned().collect::<Vec<_>>() {
            if self.remove_if_unused(&repository.folder.join(layout::split_worktree(&head).0), true) {
                now.set(&head, None);
            } else if let Some(wish) = self.plan.wishes.get_mut(&repository.folder.join("worktrees")) {
                wish.verdict = Verdict::Leave;
            }
        }

        let refs =
            RefPlan::new(git, before, &now, runs::of(repository, self.present, before, &now), keeps_stash)?;
        let stash_stays = refs.staying.get(STASH).is_some_and(|runs| !runs.is_empty())
            && refs.after.get(STASH) == now.get(STASH);
        self.decide(|name, _, wish| {
            (name == STASH_LOG && (stash_stays || wish.verdict != Verdict::Restore)).then_some(Verdict::Leave)
        });
        let explained = refs.explanations(git)?.into_iter();
        self.plan.kept.extend(explained.map(|(name, reason)| (repository.folder.join(name), reason)));
        let mut steps = GitSteps::new(&repository.folder, refs.updates());
        for head in now.0.keys().filter(|name| refs::is_head(name) && before.get(name).is_some()) {
            self.plan_worktree(git, &refs, head, &mut steps)?;
        }
        self.plan.git.extend((!steps.is_empty()).then_some(steps));
        Ok(())
    }

    fn plan_worktree(
        &mut self,
        git: &Git,
        refs: &RefPlan<'_>,
        head: &str,
        steps: &mut GitSteps,
    ) -> io::Result<()> {
        let (worktree, folder) = (layout::split_worktree(head).0, &self.repository.folder);
        let (top, file) = (layout::worktree_of(&folder.join(worktree)), folder.join(worktree).join("index"));
        let [was, is, will_be] = [refs.before, refs.now, &refs.after].map(|refs| refs.resolve(head));
        if let Some((top, commit)) = top.as_deref().zip(will_be) {
            let runs: Vec<_> = refs.staying.values().flatten().collect();
            keep_files(self.plan, self.present, self.objects, &Worktree { top, git, head: commit }, &runs)?;
        }
        let author = self.present.author(&file);
        if !author.includes_sandbox() && is == will_be {
            return Ok(());
        }
        let id_length = layout::id_length(folder);
        let before = self.repository.read_before(&format!("{worktree}index"), index::LARGEST)?;
        let before = before.map_or_else(|| Some(Index::default()), |bytes| Index::parse(&bytes, id_length));
        let Some((before, now)) = before.zip(Index::read(&file, id_length)) else {
            if let Some(wish) = self.plan.wishes.get_mut(&file) {
                let unreadable =
                    "holdpen cannot read this index, and HEAD has moved; `git reset` makes it match HEAD";
                wish.verdict = if was == will_be { Verdict::Restore } else { Verdict::Keep(unreadable) };
                wish.is_journaled = false;
            }
            return Ok(());
        };
        let was = was.filter(|id| git.is_whole(&[id])).or(will_be.filter(|_| was.is_some()));
        let (staying, going) = (git.changes(was, will_be)?, git.changes(is, will_be)?);
        let is_restored = |path: &str| {
            let wish = top.as_ref().and_then(|top| self.plan.wishes.get(&top.join(decode(path))));
            wish.is_some_and(|wish| wish.verdict == Verdict::Restore && wish.author == Author::Sandbox)
        };
        let updates = IndexPlan { before: &before, now: &now, staying, going }
            .updates(|path| author == Author::Sandbox || (author.includes_sandbox() && is_restored(path)));
        steps.add_index(git, worktree, updates)
    }
}

/// What is there is nothing, a file or a folder.
fn is_ordinary(wish: &Wish) -> bool {
    wish.change.old.as_ref().is_none_or(|node| matches!(node.content, Content::File { .. } | Content::Folder))
}
