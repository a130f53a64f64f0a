//! Renames and links. They give a file a second name, which must not be a way round its rule.

use std::path::{Path, PathBuf};

use holdpen_model::audit::{Action, Details};
use holdpen_model::rules::{Access, Cause, Verdict};
use holdpen_model::text::encode;
use holdpen_sys::seccomp::Answer;
use rustix::fs::FileType;
use rustix::io::Result;

use super::Trap;
use super::caller::LONGEST_PATH;
use super::files::{Intent, Judgement, is_guard};
use super::shapes::PathAt;

impl Trap<'_> {
    pub(super) fn rename(&self, from: PathAt, to: PathAt, flags: u64) -> Result<Answer> {
        let Some((from, to)) = self.locate(from, false)?.zip(self.locate(to, false)?) else {
            return Ok(Answer::Proceed);
        };
        let mut judgement = self
            .judge(&from, Intent::Use(Access::Delete))
            .then(|| self.judge(&to, Intent::WriteOrMake))
            .then(|| self.judge_contents(from.real(), to.real()));
        judgement = judgement
            .then(|| self.want_inside(&to, Access::Write))
            .then(|| self.want_common_folder(&from, &to));
        if flags as u32 & libc::RENAME_EXCHANGE != 0 {
            self.follow_own_socket(to.real(), from.real());
            judgement = judgement
                .then(|| self.judge(&from, Intent::WriteOrMake))
                .then(|| self.judge_contents(to.real(), from.real()));
        }
        self.follow_own_socket(from.real(), to.real());
        if matches!(judgement, Judgement::Allowed) {
            self.weigh(to.real(), "rename");
        }
        let details = Details { to: Some(encode(&to.given)), ..self.details("rename") };
        self.see_through(self.conclude(&from, judgement, Action::FileRename, details), &from, Some(&to))
    }

    pub(super) fn link(&self, from: PathAt, to: PathAt, flags: u64) -> Result<Answer> {
        let from = self.locate(from, flags as i32 & libc::AT_SYMLINK_FOLLOW != 0)?;
        let Some((from, to)) = from.zip(self.locate(to, false)?) else { return Ok(Answer::Proceed) };
        let judgement = self
            .judge(&from, Intent::Use(Access::Read))
            .then(|| self.guard(from.real(), Access::Write))
            .then(|| self.judge(&to, Intent::Make))
            .then(|| self.judge_contents(from.real(), to.real()));
        self.follow_own_socket(from.real(), to.real());
        let details = Details { to: Some(encode(&from.given)), ..self.details("link") };
        self.see_through(self.conclude(&to, judgement, Action::FileWrite, details), &from, Some(&to))
    }

    pub(super) fn symlink(&self, to: PathAt) -> Result<Answer> {
        let target = self.caller.string(self.argument(0), LONGEST_PATH)?;
        let Some(link) = self.locate(to, false)? else { return Ok(Answer::Proceed) };
        // `ln -s FILE FOLDER` tries the folder's own name first, and goes on by this error.
        if self.rules.files.zone(link.real()).is_granted()
            && self.view.kind(link.real()) == Some(FileType::Directory)
        {
            return Ok(Answer::Fail(rustix::io::Errno::EXIST));
        }
        let judgement = self.judge(&link, Intent::Make).then(|| self.judge_link_at(link.real()));
        let details = Details { to: Some(encode(target)), ..self.details("symlink") };
        self.see_through(self.conclude(&link, judgement, Action::FileWrite, details), &link, None)
    }

    fn guard(&self, path: &Path, access: Access) -> Judgement {
        let verdict = self.verdict(access, path);
        if is_guard(&verdict) { self.uphold(access, path, &verdict) } else { Judgement::Allowed }
    }

    /// A link in place of a folder would choose what the guarded names beneath it mean.
    fn judge_link_at(&self, path: &Path) -> Judgement {
        if !self.rules.files.zone(path).is_granted() {
            return Judgement::Allowed;
        }
        let guarded = self.rules.files.guarded_beneath(path);
        guarded
            .iter()
            .fold(Judgement::Allowed, |so_far, name| so_far.then(|| self.guard(name, Access::Write)))
    }

    /// A folder takes its contents along: none may leave a guard behind, or land under one.
    fn judge_contents(&self, from: &Path, to: &Path) -> Judgement {
        let files = &self.rules.files;
        if !files.has_globs()
            && files.guarded_beneath(from).is_empty()
            && files.guarded_beneath(to).is_empty()
        {
            return Judgement::Allowed;
        }
        match self.view.kind(from) {
            Some(FileType::Directory) => {}
            Some(FileType::Symlink) => return self.judge_link_at(to),
            _ => return Judgement::Allowed,
        }
        let mut waiting: Vec<(PathBuf, PathBuf)> = vec![(from.to_owned(), to.to_owned())];
        while let Some((old_folder, new_folder)) = waiting.pop() {
            let Ok(entries) = self.view.list(&old_folder) else {
                let verdict = Verdict::deny(Cause::Denial(format!("what {} may hold", encode(&old_folder))));
                return self.uphold(Access::Write, &old_folder, &verdict);
            };
            for (name, is_folder) in entries {
                let (old, new) = (old_folder.join(&name), new_folder.join(&name));
                let guards = |access, path: &Path| is_guard(&self.verdict(access, path));
                let is_link = || !is_folder && self.view.kind(&old) == Some(FileType::Symlink);
                match (guards(Access::Delete, &old), guards(Access::Write, &new)) {
                    (true, false) => return self.guard(&old, Access::Delete),
                    (false, true) if !guards(Access::Write, &old) => return self.guard(&new, Access::Write),
                    (false, false) if !files.guarded_beneath(&new).is_empty() && is_link() => {
                        if let refused @ Judgement::Refused { .. } = self.judge_link_at(&new) {
                            return refused;
                        }
                    }
                    (false, false) if is_folder => waiting.push((old, new)),
                    _ => {}
                }
            }
        }
        Judgement::Allowed
    }
}
