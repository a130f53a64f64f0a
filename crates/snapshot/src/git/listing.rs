//! Shows what has changed in a git folder as refs and commits.

use std::path::{Path, PathBuf};

use holdpen_git::Git;
use holdpen_git::index::{self, Index};
use holdpen_git::layout::{self, Part};
use holdpen_git::refs::{self, Refs};

use super::lost_objects;
use super::repository::Repository;
use crate::listing::{CommitSummary, Difference, Kind};
use crate::tree::{Change, Content, Node, holds};

const MOST_COMMITS: usize = 100;
/// Each takes a run of git.
const MOST_REFS_WITH_COMMITS: usize = 50;

/// Whether `diff` lists a path of a git folder as the file that it is. The refs say what the others would.
pub fn is_listed(repository: &Repository<'_>, part: Part, change: &Change) -> bool {
    let name = change.path.get(repository.path.len() + 1..).unwrap_or_default();
    let is_plain =
        change.new.as_ref().is_none_or(|node| matches!(node.content, Content::File { .. } | Content::Folder));
    let size = |node: &Option<Node>| match node.as_ref().map(|node| &node.content) {
        Some(Content::File { size, .. }) => Some(*size),
        _ => None,
    };
    match (repository.was_there, repository.is_there) {
        // Only its top entry is a ref.
        (true, true) if name == "logs/refs/stash" => {
            change.new.is_some() && size(&change.new) < size(&change.old)
        }
        (true, true) => {
            !is_plain
                || (part == Part::Other
                    && (layout::split_worktree(name).0.is_empty()
                        || change.old.is_some() == change.new.is_some()))
        }
        // What git would run is worth seeing in a new one too.
        (false, _) => {
            name.is_empty() || name == "config" || (name.starts_with("hooks/") && !name.ends_with(".sample"))
        }
        (true, false) => {
            !name.contains('/')
                && (name.is_empty() || holds(repository.versions.now.get(repository.path), &Content::Folder))
        }
    }
}

pub struct Listing<'a> {
    pub repository: &'a Repository<'a>,
    /// Where the git folder is shown.
    pub shown: PathBuf,
    pub writable: &'a [PathBuf],
    /// Tells whether a file of the git folder, or the ref of that name, has been changed only by others.
    pub is_by_others: &'a dyn Fn(&str) -> bool,
}

impl Listing<'_> {
    /// `changes` lead from the earlier moment to now.
    pub fn differences(&self, changes: &[&Change]) -> Vec<Difference> {
        let repository = self.repository;
        if !repository.is_there || changes.is_empty() {
            return Vec::new();
        }
        let whole = |name: &str, what| Difference::new(&self.shown.join(name), Kind::Modified, what, false);
        let before = if repository.was_there { repository.refs_before() } else { Some(Refs::default()) };
        let Some((before, now)) = before.zip(repository.refs_now()).filter(|_| !repository.has_reftable())
        else {
            return vec![whole("refs", "folder")];
        };
        let git = Git::find(&repository.folder, self.writable);
        let mut names: Vec<&str> =
            before.differences(&now).filter(|name| repository.was_there || !refs::is_head(name)).collect();
        names.sort_by_key(|name| (!refs::is_head(name), !name.starts_with("refs/heads/"), *name));
        let describe = |(number, name): (usize, &&str)| {
            self.of_ref(git.as_ref().filter(|_| number < MOST_REFS_WITH_COMMITS), name, &before, &now)
        };
        let mut all: Vec<Difference> = names.iter().enumerate().map(describe).collect();

        let back: Vec<Change> =
            changes.iter().filter(|change| change.old.is_some()).map(|change| change.reversed()).collect();
        if !lost_objects::lost(repository, git.as_ref(), &back.iter().collect::<Vec<_>>()).is_empty()
            && !(self.is_by_others)("objects")
        {
            all.push(Difference { change: Kind::Deleted, ..whole("objects", "folder") });
        }
        if repository.was_there
            && before.resolve("HEAD") == now.resolve("HEAD")
            && self.has_staged(&repository.folder)
        {
            all.push(Difference { by_user: (self.is_by_others)("index"), ..whole("index", "file") });
        }
        all
    }

    fn of_ref(&self, git: Option<&Git>, name: &str, before: &Refs, now: &Refs) -> Difference {
        let change = Kind::of(before.get(name).is_some(), now.get(name).is_some());
        let mut difference =
            Difference::new(&self.shown.join(name), change, "ref", (self.is_by_others)(name));
        difference.git_ref = Some(name.into());
        difference.target = now.get(name).map(|value| refs::target(value).unwrap_or(value).to_owned());
        let is_local = name.starts_with("refs/heads/") || refs::is_head(name);
        let Some(git) = git.filter(|_| is_local) else { return difference };
        let commits = |tip: Option<&str>, without: &Refs| {
            let listed = tip
                .filter(|id| refs::is_id(id))
                .and_then(|tip| git.commits(tip, without.ids(), MOST_COMMITS).ok());
            listed
                .into_iter()
                .flatten()
                .map(|commit| CommitSummary { id: commit.id, subject: commit.subject })
                .collect()
        };
        (difference.commits, difference.dropped_commits) =
            (commits(now.get(name), before), commits(before.get(name), now));
        difference
    }

    fn has_staged(&self, folder: &Path) -> bool {
        let id_length = layout::id_length(folder);
        let before = self.repository.read_before("index", index::LARGEST).ok().flatten();
        let before = before.and_then(|bytes| Index::parse(&bytes, id_length));
        before
            .zip(Index::read(&folder.join("index"), id_length))
            .is_some_and(|(before, now)| before.0 != now.0)
    }
}
