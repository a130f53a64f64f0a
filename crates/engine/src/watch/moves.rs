//! Renames and links. They give a file a second name, which must not be a way round its rule.

use std::path::{Path, PathBuf};

use holdpen_model::rules::{Access, Cause, Operation, Verdict, Zone};
use holdpen_model::text::{encode, show};
use holdpen_trap::Located;
use rustix::fs::FileType;
use rustix::io::Errno;

use super::git;
use super::judgement::{Judgement, is_guard};
use super::paths::{Intent, PathJudge};

pub fn rename(judge: &PathJudge<'_>, from: &Located, to: &Located, exchanges: bool) -> Judgement {
    let arrives = |from: &Located, to: &Located| {
        let placed = judge.judge(to, Intent::WriteOrMake).then(|| contents(judge, from.real(), to.real()));
        placed.then(|| git::save(judge, from.real(), to.real()))
    };
    judge
        .judge(from, Intent::Use(Access::Delete))
        .then(|| arrives(from, to))
        .then(|| judge.approvals.to_use(to, Access::Write))
        .then(|| judge.approvals.to_move(from.real(), to.real()).map_or(Judgement::Allowed, Judgement::Held))
        .then(|| if exchanges { arrives(to, from) } else { Judgement::Allowed })
}

/// The `/tmp` of a `run` goes with it, and so would a file of the user's that `mv` puts there. Other programs, such as
/// pip, move only what they mean to delete.
pub fn out_of_sight(judge: &PathJudge<'_>, from: &Located, to: &Located) -> Judgement {
    let policy = judge.policy;
    let is_lost = judge.trap.thread.actor.program.ends_with("/mv")
        && !policy.platform().paths.owns_workspace()
        && policy.zone(from.real()).is_granted()
        && policy.zone(to.real()) == Zone::Private
        && to.given.starts_with("/tmp");
    let is_the_users = || {
        from.real()
            .symlink_metadata()
            .and_then(|found| found.created())
            .is_ok_and(|born| Some(born) < judge.began)
    };
    if !is_lost || !is_the_users() {
        return Judgement::Allowed;
    }
    let mut refusal = Verdict::deny(Cause::NoRule).refusal(Operation::File {
        access: Access::Write,
        path: "/tmp".as_ref(),
        host_only: true,
    });
    refusal.reason =
        format!("the sandbox's own is gone when it ends, and {} would go with it", show(from.real()));
    Judgement::Refused { refusal, is_probe: false, errno: Some(Errno::ROFS) }
}

pub fn link(judge: &PathJudge<'_>, from: &Located, to: &Located) -> Judgement {
    judge
        .judge(from, Intent::Use(Access::Read))
        .then(|| judge.guard(Access::Write, from.real()))
        .then(|| judge.judge(to, Intent::Make))
        .then(|| contents(judge, from.real(), to.real()))
        .then(|| git::second_name(judge, from.real()))
        .then(|| git::save(judge, from.real(), to.real()))
}

pub fn symlink(judge: &PathJudge<'_>, at: &Located) -> Judgement {
    judge
        .judge(at, Intent::Make)
        .then(|| link_at(judge, at.real()))
        .then(|| git::second_name(judge, at.real()))
}

/// A link in place of a folder would choose what the guarded names beneath it mean.
fn link_at(judge: &PathJudge<'_>, path: &Path) -> Judgement {
    if !judge.policy.zone(path).is_granted() {
        return Judgement::Allowed;
    }
    let guarded = judge.policy.files().guarded_beneath(path);
    guarded.iter().fold(Judgement::Allowed, |so_far, name| so_far.then(|| judge.guard(Access::Write, name)))
}

/// A folder takes its contents along. None may leave a denial or a protection behind, or land under one.
fn contents(judge: &PathJudge<'_>, from: &Path, to: &Path) -> Judgement {
    let (files, view) = (judge.policy.files(), judge.trap.view);
    if !files.has_globs() && files.guarded_beneath(from).is_empty() && files.guarded_beneath(to).is_empty() {
        return Judgement::Allowed;
    }
    match view.kind(from) {
        Some(FileType::Directory) => {}
        Some(FileType::Symlink) => return link_at(judge, to),
        _ => return Judgement::Allowed,
    }
    let is_guarded = |access, path: &Path| is_guard(&judge.policy.decide_file(access, path));
    let mut waiting: Vec<(PathBuf, PathBuf)> = vec![(from.to_owned(), to.to_owned())];
    while let Some((old_folder, new_folder)) = waiting.pop() {
        let Ok(entries) = view.list(&old_folder) else {
            let verdict = Verdict::deny(Cause::Denial(format!("what {} may hold", encode(&old_folder))));
            return judge.uphold(Access::Write, &old_folder, &verdict);
        };
        for (name, is_folder) in entries {
            let (old, new) = (old_folder.join(&name), new_folder.join(&name));
            let is_link = || !is_folder && view.kind(&old) == Some(FileType::Symlink);
            let judgement = match (is_guarded(Access::Delete, &old), is_guarded(Access::Write, &new)) {
                (true, false) => judge.guard(Access::Delete, &old),
                (false, true) if !is_guarded(Access::Write, &old) => judge.guard(Access::Write, &new),
                (false, false) if !files.guarded_beneath(&new).is_empty() && is_link() => {
                    link_at(judge, &new)
                }
                (false, false) if is_folder => {
                    waiting.push((old, new));
                    continue;
                }
                (false, false) if judge.policy.git_config(&old).is_none() => git::save(judge, &old, &new),
                _ => continue,
            };
            if !matches!(judgement, Judgement::Allowed) {
                return judgement;
            }
        }
    }
    Judgement::Allowed
}
