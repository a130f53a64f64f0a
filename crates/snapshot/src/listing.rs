//! What has changed since a snapshot, for people and programs.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use holdpen_model::{RawPath, Result};
use schemars::JsonSchema;
use serde::Serialize;

use crate::checkpoint::Present;
use crate::git::listing::{Listing, is_listed};
use crate::git::{Repository, Versions, part_of};
use crate::history::{History, snapshot_error};
use crate::patch::{self, LARGEST_TEXT};
use crate::root::Root;
use crate::tree::{Change, Content, Node};
use crate::undo::{Plan, Wish};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "ChangeKind")]
pub enum Kind {
    Added,
    Modified,
    Deleted,
}

/// One path, or one git ref, that is not as the snapshot has it.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Difference {
    /// Relative to the workspace if it lies there.
    pub path: RawPath,
    pub change: Kind,
    /// `file`, `folder`, `link`, `special`, `unreadable` or `ref`.
    #[serde(rename = "type")]
    pub what: &'static str,
    /// Someone other than the sandbox has changed it, alone or as well.
    pub by_user: bool,
    /// It lies in an agent's own folder, which `undo` leaves unless it is named.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[schemars(default)]
    pub is_aside: bool,
    /// A deleted file that had these contents.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub renamed_from: Option<RawPath>,
    /// The old one and the new, in octal, if they differ.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub modes: Option<[String; 2]>,
    /// Where a link or a ref leads now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
    /// A unified diff, for text of at most 1 MiB.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patch: Option<String>,
    /// The name of a ref, such as `refs/heads/main` or `HEAD`.
    #[serde(rename = "ref", skip_serializing_if = "Option::is_none")]
    pub git_ref: Option<String>,
    /// The newest 100 that a branch has gained, newest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(default)]
    pub commits: Vec<CommitSummary>,
    /// Those that it had, and that no ref has now.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schemars(default)]
    pub dropped_commits: Vec<CommitSummary>,
}

/// A git commit.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(rename = "Commit")]
#[non_exhaustive]
pub struct CommitSummary {
    pub id: String,
    pub subject: String,
}

/// Which paths are meant.
#[derive(Clone, Copy)]
pub struct Selection<'a> {
    pub workspace: &'a Path,
    /// Only these and all beneath them, or without any, all.
    pub paths: &'a [PathBuf],
    /// What lies beneath these comes last, and is taken back only where it is named.
    pub aside: &'a [PathBuf],
}

/// How much a sandbox has changed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    /// Outside git folders.
    pub paths: usize,
    pub refs: usize,
    /// What noting that has added to the disk.
    pub new_bytes: u64,
}

impl Kind {
    pub(crate) fn of(was_there: bool, is_there: bool) -> Self {
        match (was_there, is_there) {
            (false, _) => Self::Added,
            (_, false) => Self::Deleted,
            _ => Self::Modified,
        }
    }
}

impl Difference {
    pub(crate) fn new(path: &Path, change: Kind, what: &'static str, by_user: bool) -> Self {
        let (is_aside, renamed_from, modes, target, patch, git_ref, commits, dropped_commits) =
            Default::default();
        let path = RawPath::new(path);
        Self {
            path,
            change,
            what,
            by_user,
            is_aside,
            renamed_from,
            modes,
            target,
            patch,
            git_ref,
            commits,
            dropped_commits,
        }
    }
}

impl Selection<'_> {
    pub(crate) fn shown(&self, path: &Path) -> RawPath {
        let rest = path.strip_prefix(self.workspace);
        RawPath::new(rest.map_or(path, |rest| if rest == "" { Path::new(".") } else { rest }))
    }

    pub(crate) fn no_such(&self, path: &Path) -> holdpen_model::Error {
        holdpen_model::Error::invalid(format!(
            "there is no {}; `holdpen diff` lists what has changed",
            self.shown(path)
        ))
    }

    pub(crate) fn has(&self, path: &Path) -> bool {
        self.paths.is_empty() || self.paths.iter().any(|one| path.starts_with(one))
    }

    pub(crate) fn is_aside(&self, path: &Path) -> bool {
        // `~/.claude` names the agent's files in it. A folder that also holds the workspace does not.
        let holds =
            |named: &Path, folder: &Path| folder.starts_with(named) && !self.workspace.starts_with(named);
        let is_named =
            |folder: &Path| self.paths.iter().any(|named| named.starts_with(folder) || holds(named, folder));
        self.aside.iter().any(|folder| path.starts_with(folder) && !is_named(folder))
    }
}

/// Describes the changes of one root.
pub(crate) struct Lister<'a> {
    pub selection: Selection<'a>,
    pub versions: Versions<'a>,
    /// Where the root is shown, which for a fork is the project.
    pub shown_as: &'a Root,
    pub writable: &'a [PathBuf],
    pub with_patches: bool,
    /// Tells whether someone else has changed a path, and whether the sandbox has.
    pub authors: &'a dyn Fn(&Path) -> [bool; 2],
}

impl Lister<'_> {
    /// `changes` lead from the earlier moment to now.
    pub fn list(&self, changes: &[Change]) -> Vec<Difference> {
        let (repositories, selection) = (Repository::all(self.versions), self.selection);
        let mut in_git: Vec<Vec<&Change>> = vec![Vec::new(); repositories.len()];
        let mut deleted: HashMap<_, &str> = HashMap::new();
        let mut listed = Vec::new();
        for change in changes {
            let shown = self.shown_as.on_host(&change.path);
            if let Some((index, part)) = part_of(&repositories, &self.versions.root.on_host(&change.path)) {
                let folder = self.shown_as.on_host(repositories[index].path);
                let is_named =
                    selection.paths.iter().any(|named| *named != folder && named.starts_with(&folder));
                in_git[index].extend(selection.has(&folder).then_some(change));
                if !is_named && !is_listed(&repositories[index], part, change) {
                    continue;
                }
            }
            if let (Some(Node { content: Content::File { size: 1.., hash }, .. }), None) =
                (&change.old, &change.new)
            {
                deleted.insert(*hash, &change.path);
            }
            listed.extend(selection.has(&shown).then_some(change));
        }
        let mut all: Vec<Difference> =
            listed.into_iter().map(|change| self.describe(change, &mut deleted)).collect();
        for (repository, changes) in repositories.iter().zip(in_git) {
            let shown = self.shown_as.on_host(repository.path);
            let is_by_others = |name: &str| match name {
                "objects" => changes.iter().all(|own| {
                    own.new.is_some() || !(self.authors)(&self.versions.root.on_host(&own.path))[1]
                }),
                _ => (self.authors)(&repository.folder.join(name))[0],
            };
            let listing = Listing {
                repository,
                shown: selection.shown(&shown).0,
                writable: self.writable,
                is_by_others: &is_by_others,
            };
            let is_aside = selection.is_aside(&shown);
            all.extend(listing.differences(&changes).into_iter().map(|one| Difference { is_aside, ..one }));
        }
        all
    }

    fn describe(
        &self,
        change @ Change { path, old, new }: &Change,
        deleted: &mut HashMap<crate::tree::Hash, &str>,
    ) -> Difference {
        let name = |path: &str| self.selection.shown(&self.shown_as.on_host(path));
        let what = match new.as_ref().or(old.as_ref()).map(|node| &node.content) {
            Some(Content::File { .. }) => "file",
            Some(Content::Folder) => "folder",
            Some(Content::Link(_)) => "link",
            Some(Content::Special) => "special",
            _ => "unreadable",
        };
        let [by_user, _] = (self.authors)(&self.versions.root.on_host(path));
        let mut one = Difference::new(&name(path), Kind::of(old.is_some(), new.is_some()), what, by_user);
        one.is_aside = self.selection.is_aside(&self.shown_as.on_host(path));
        match (old, new.as_ref().map(|node| &node.content)) {
            (None, Some(Content::File { hash, .. })) => one.renamed_from = deleted.remove(hash).map(name),
            (_, Some(Content::Link(target))) => one.target = Some(target.clone()),
            _ => {}
        }
        let modes = old.as_ref().zip(new.as_ref()).filter(|(old, new)| old.mode != new.mode);
        one.modes = modes.map(|(old, new)| [old, new].map(|node| format!("{:04o}", node.mode)));
        let read_old = |hash: &_| (self.versions.read_before)(hash, LARGEST_TEXT);
        let read_new = |_: &_| self.versions.root.read(path, LARGEST_TEXT);
        one.patch =
            self.with_patches.then(|| patch::unified(change, &one.path, [&read_old, &read_new])).flatten();
        one
    }
}

/// The workspace's files, then the commits, then other folders, and last an agent's own.
pub(crate) fn sort(all: &mut [Difference]) {
    all.sort_by_key(|one| {
        (one.is_aside, one.git_ref.is_none() && one.path.is_absolute(), one.git_ref.is_some())
    });
}

impl History<'_> {
    /// Against the snapshot of this name, or else the current one.
    pub fn diff(
        &self,
        selection: Selection<'_>,
        snapshot: Option<&str>,
        with_patches: bool,
    ) -> Result<Vec<Difference>> {
        let (record, writable) = (self.record()?, self.roots()?);
        let snapshot = record.find(snapshot)?.clone();
        let present = Present::look(self, record, &snapshot)
            .map_err(|cause| snapshot_error("compare with the snapshot", &cause))?;
        let (plan, mut all) = (Plan::of(&present), Vec::new());
        let moved = moved_refs(&present);
        let authors = |path: &Path| match plan.wishes.get(path) {
            _ if moved.contains(path) => [is_moved_by_others(&present, path), true],
            Some(Wish { author, is_of_others_work: false, .. }) => {
                [author.includes_others(), author.includes_sandbox()]
            }
            Some(_) => [false, true],
            None => [true, false],
        };
        let read_before = |hash: &_, most| self.objects.read(hash, most);
        for (index, moments) in present.roots.iter().enumerate() {
            let Some(before) = &moments.before else { continue };
            let versions =
                Versions { root: &moments.root, before, now: &moments.now, read_before: &read_before };
            let changes: Vec<Change> = plan
                .wishes
                .values()
                .filter(|wish| wish.root == index)
                .map(|wish| wish.change.reversed())
                .collect();
            all.extend(
                Lister {
                    selection,
                    versions,
                    shown_as: &moments.root,
                    writable: &writable,
                    with_patches,
                    authors: &authors,
                }
                .list(&changes),
            );
        }
        sort(&mut all);
        Ok(all)
    }
}

/// The files that those refs have, or would have unless they are packed.
fn moved_refs(present: &Present) -> BTreeSet<PathBuf> {
    let moves = present.authors.ref_moves.iter().filter(|(checkpoint, _)| *checkpoint > present.since);
    moves.map(|(_, moved)| moved.folder.join(&moved.update.name)).collect()
}

fn is_moved_by_others(present: &Present, file: &Path) -> bool {
    present.authors.since(present.since, file).is_some_and(|author| author.includes_others())
}

impl Tally {
    pub(crate) fn of(present: &Present, aside: &[PathBuf]) -> Self {
        let is_counted = |path: &Path| !aside.iter().any(|folder| path.starts_with(folder));
        let read_before = |_: &_, _| Err(std::io::ErrorKind::Unsupported.into());
        let repositories: Vec<Repository<'_>> = present
            .covered()
            .flat_map(|(root, before, now)| {
                Repository::all(Versions { root, before, now, read_before: &read_before })
            })
            .collect();
        let is_own = |(path, wish): &(&PathBuf, &Wish)| {
            let in_git = part_of(&repositories, path);
            wish.author.includes_sandbox()
                && is_counted(path)
                && in_git.is_none_or(|(index, part)| {
                    is_listed(&repositories[index], part, &wish.change.reversed())
                })
        };
        let is_local = |path: &&PathBuf| is_counted(path) && path.iter().all(|name| name != "remotes");
        Self {
            paths: Plan::of(present).wishes.iter().filter(is_own).count(),
            refs: moved_refs(present).iter().filter(is_local).count(),
            new_bytes: 0,
        }
    }
}
