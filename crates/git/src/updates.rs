//! Changes to refs, to the index and to the objects. git takes its own locks for each.

use std::io;
use std::path::Path;

use holdpen_model::text::decode;
use serde::{Deserialize, Serialize};

use crate::Git;
use crate::history::range;
use crate::index::Staged;
use crate::layout::split_worktree;
use crate::refs;

/// `None` is a ref that does not exist.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RefUpdate {
    pub name: String,
    pub from: Option<String>,
    pub to: Option<String>,
}

/// A path without stages is not in the index.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IndexUpdate {
    pub path: String,
    pub from: Vec<Staged>,
    pub to: Vec<Staged>,
}

impl RefUpdate {
    fn is_symbolic(&self) -> bool {
        [&self.from, &self.to].into_iter().flatten().any(|value| !refs::is_id(value))
    }

    /// For `update-ref -z --stdin`. It fails unless the ref still has its old value.
    fn instruction(&self) -> String {
        let name = split_worktree(&self.name).1;
        // git cannot test the old value of a symbolic ref.
        let from = self.from.as_deref().map(|from| if refs::is_id(from) { from } else { "" });
        match (from, &self.to) {
            (from, None) => format!("delete {name}\0{}\0", from.unwrap_or_default()),
            (None, Some(to)) => format!("create {name}\0{to}\0"),
            (Some(from), Some(to)) => format!("update {name}\0{to}\0{from}\0"),
        }
    }
}

impl Git {
    /// Returns how each went. `reason` goes into the reflog.
    pub fn update_refs(&self, updates: &[RefUpdate], reason: &str) -> Vec<io::Result<()>> {
        let is_plain = |update: &RefUpdate| !update.is_symbolic() && !refs::is_head(&update.name);
        // A fetch can make thousands, so they are tried together first.
        let all: String =
            updates.iter().filter(|update| is_plain(update)).map(RefUpdate::instruction).collect();
        let are_done = all.is_empty() || self.transact(&all, reason).is_ok();
        let mut outcomes: Vec<io::Result<()>> = updates.iter().map(|_| Ok(())).collect();
        // `a` must go before `a/b` can be made.
        for removes in [true, false] {
            for (update, outcome) in updates.iter().zip(&mut outcomes) {
                if update.to.is_none() == removes && !(are_done && is_plain(update)) {
                    *outcome = self.update_ref(update, reason);
                }
            }
        }
        outcomes
    }

    fn update_ref(&self, update: &RefUpdate, reason: &str) -> io::Result<()> {
        let (worktree, name) = split_worktree(&update.name);
        if update.is_symbolic() && refs::read_loose(&self.shared.join(&update.name)) != update.from {
            return Err(io::Error::other("it has just been moved"));
        }
        let git = self.in_worktree(worktree);
        match update.to.as_deref().and_then(refs::target) {
            Some(target) => git.run(&["symbolic-ref", "-m", reason, name, target], b"").map(drop),
            None => git.transact(&update.instruction(), reason),
        }
    }

    fn transact(&self, instructions: &str, reason: &str) -> io::Result<()> {
        // The stash's entries are its reflog, which git keeps only when asked.
        let log = instructions.contains(" refs/stash\0").then_some("--create-reflog");
        let words: Vec<&str> =
            ["update-ref", "--no-deref", "-m", reason, "-z", "--stdin"].into_iter().chain(log).collect();
        self.run(&words, instructions.as_bytes()).map(drop)
    }

    /// `worktree` is as [`split_worktree`] gives it.
    pub fn update_index(&self, worktree: &str, updates: &[IndexUpdate]) -> io::Result<()> {
        let mut input = Vec::new();
        let mut line = |label: String, path: &str| {
            input.extend([label.as_bytes(), decode(path).as_encoded_bytes(), b"\0"].concat())
        };
        // Mode 0 removes every stage. All removals come first, since a file may take a folder's place.
        for IndexUpdate { path, from, .. } in updates {
            if let Some(old) = from.first() {
                line(format!("0 {} 0\t", old.entry.id), path);
            }
        }
        for IndexUpdate { path, to, .. } in updates {
            for Staged { entry, stage, .. } in to {
                line(format!("{:o} {} {stage}\t", entry.mode, entry.id), path);
            }
        }
        self.in_worktree(worktree).run(&["update-index", "-z", "--index-info"], &input).map(drop)
    }

    /// Copies what the tips need from another repository's folder. git works out each id anew, so none can be forged.
    pub fn take_objects<'a>(
        &self,
        other: &Path,
        tips: &[&str],
        known: impl IntoIterator<Item = &'a str>,
    ) -> io::Result<()> {
        let words = ["pack-objects", "--revs", "--stdout", "--quiet"];
        let pack = self.with_objects_of(other).run(&words, range(tips, known).as_bytes())?;
        self.run(&["unpack-objects", "-q", "--strict"], &pack)?;
        self.is_whole(tips)
            .then_some(())
            .ok_or_else(|| io::Error::other("some of its objects are damaged or missing"))
    }

    /// Makes a commit that merges two, and changes no ref. It fails on a conflict, and with git before 2.38.
    pub fn merge(&self, ours: &str, theirs: &str, message: &str) -> io::Result<String> {
        let first = |lines: Vec<String>| lines.into_iter().next().ok_or(io::ErrorKind::UnexpectedEof);
        let tree = first(self.lines(&["merge-tree", "--write-tree", ours, theirs], "")?)?;
        // The user's name may be set where this git does not look, so it is taken from the commit that comes in.
        let person = self.lines(&["rev-list", "--max-count=1", "--format=%cn%n%ce", theirs], "")?;
        let [_, name, address] = &person[..] else { return Err(io::ErrorKind::UnexpectedEof.into()) };
        let git = [
            ("GIT_AUTHOR_NAME", name),
            ("GIT_COMMITTER_NAME", name),
            ("GIT_AUTHOR_EMAIL", address),
            ("GIT_COMMITTER_EMAIL", address),
        ]
        .into_iter()
        .fold(self.clone(), |git, (variable, value)| git.with_variable(variable, value));
        Ok(first(git.lines(&["commit-tree", "-p", ours, "-p", theirs, &tree], message)?)?)
    }
}
