//! Works out what each call destroys of the user's work, whichever way it does that.

use std::collections::{HashMap, HashSet};
use std::fs::DirEntry;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use holdpen_model::RawPath;
use holdpen_model::audit::{Action, Event};
use holdpen_model::risk::{HostFile, LARGE_PROJECT, Loss, Origin};
use holdpen_model::rules::is_output_folder;
use holdpen_model::text::decode;
use holdpen_model::time::Timestamp;

use super::committed::Committed;
use super::copies::Copies;
use super::origins::Origins;
use super::overwrites::{Overwrites, Sample, path_of};

/// The command waits while a folder is walked.
const MOST_WALKED: usize = 5000;
const MOST_REMEMBERED: usize = 100_000;

#[derive(Default)]
pub struct Losses {
    pub origins: Origins,
    committed: Committed,
    copies: Copies,
    overwrites: Overwrites,
    /// Its workspace or its fork, which hold copies, and go when the sandbox does.
    own_folders: Vec<RawPath>,
    /// The files in each grant, when the first of them was lost.
    project_sizes: HashMap<PathBuf, u64>,
    /// By inode and birth. `mv` unlinks what it could not rename, and a file may be emptied first.
    counted: HashSet<(u64, SystemTime)>,
    /// Overwrites that were found when the last command ended.
    unreported: Vec<(PathBuf, Event)>,
}

impl Losses {
    pub fn new(own_folders: Vec<RawPath>) -> Self {
        Self { own_folders, ..Self::default() }
    }

    /// For when no command has a process. What happens to the files from now on is not their doing.
    pub fn rest(&mut self) {
        self.unreported.append(&mut self.overwrites.take_lost(None, &Vec::new));
        self.overwrites.forget();
    }

    /// Earlier calls that have turned out to destroy a file's contents.
    pub fn take_overwrites(&mut self, next: &Event, open_files: &dyn Fn() -> Vec<RawPath>) -> Vec<Event> {
        let lost = self.overwrites.take_lost(Some(next), open_files);
        let found = std::mem::take(&mut self.unreported).into_iter().chain(lost);
        let weigh = |(path, mut event): (PathBuf, Event)| {
            event.details.loss = Some(self.weigh(&path, event.details.host_file?, Origin::User)?);
            Some(Event { time: Timestamp::now(), ..event })
        };
        found.filter_map(weigh).collect()
    }

    /// For a call that is about to be made: sets the origin of its file, and its loss.
    pub fn tag(&mut self, event: &mut Event, home: &Path) {
        self.origins.keep_rules(event);
        let Some(file) = event.details.host_file else {
            if event.action == Action::FileWrite && event.details.operation == "open" {
                self.copies.note_new_file(path_of(event));
            }
            return;
        };
        let path = path_of(event);
        if event.action == Action::FileWrite {
            if self.origin(&path, file, home) == Origin::User {
                self.overwrites.watch(&path, event);
            }
            return;
        }
        let origin = self.origin(&path, file, home);
        event.details.origin = Some(origin);
        let to = event.details.resolved_to.as_ref().or(event.details.to.as_ref());
        let Some(to) = to.map(|to| PathBuf::from(decode(to))) else {
            let may_be_kept = origin == Origin::User
                && in_repository(&path, file).is_none()
                // As in a local clone. The loss comes with its last name.
                && (holdpen_sys::disk::has_other_name(&path)
                    || self.copies.take_over(&path, &grant(&path, file))
                    || self.overwrites.watch_unlinked(&path, event));
            return event.details.loss = (!may_be_kept).then(|| self.weigh(&path, file, origin)).flatten();
        };
        let details = &mut event.details;
        if file.leaves_grants || (self.is_own(&to) && !self.is_own(&path)) {
            return details.loss = self.weigh_all(&path, file, home);
        }
        if matches!(origin, Origin::User | Origin::Committed) {
            self.origins.follow(&to, file, home);
        }
        // git's libraries save a ref by renaming over it.
        let Some(replaced) = details.replaced.filter(|own| to != path && in_repository(&to, *own).is_none())
        else {
            return;
        };
        // An editor saves by renaming its draft over the file.
        let is_edit =
            || Sample::of(&to).is_none_or(|old| Sample::of(&path).is_some_and(|new| old.lives_on_in(&new)));
        if self.origin(&to, replaced, home) == Origin::User && (origin == Origin::User || !is_edit()) {
            details.loss = self.weigh(&to, replaced, Origin::User);
        }
    }

    fn is_own(&self, path: &Path) -> bool {
        self.own_folders.iter().any(|folder| path.starts_with(folder))
    }

    fn origin(&mut self, path: &Path, file: HostFile, home: &Path) -> Origin {
        match self.origins.origin(path, file, home) {
            Origin::Sandbox if self.copies.is_only_copy(path) => Origin::User,
            Origin::User if self.is_own(path) => Origin::Workspace,
            Origin::User
                if !file.is_folder && in_repository(path, file).is_none() && self.committed.holds(path) =>
            {
                Origin::Committed
            }
            origin => origin,
        }
    }

    fn weigh(&mut self, path: &Path, file: HostFile, origin: Origin) -> Option<Loss> {
        match (origin, in_repository(path, file)) {
            _ if file.is_folder => None,
            (Origin::User, Some(name)) if holds_history(name) => Some(Loss::History),
            (Origin::User, Some(_)) | (Origin::Committed | Origin::Workspace, _) => Some(Loss::Replaceable),
            (Origin::User, None) if self.is_first_loss(path, file) => {
                let of_project = *self
                    .project_sizes
                    .entry(grant(path, file))
                    .or_insert_with_key(|grant| count_files(grant));
                Some(Loss::Files { count: 1, of_project })
            }
            _ => None,
        }
    }

    /// The same for a file, or for all that a folder holds.
    fn weigh_all(&mut self, path: &Path, file: HostFile, home: &Path) -> Option<Loss> {
        let inner = walk(path, |_| true).filter(|_| file.is_folder);
        let inner = inner.filter_map(|entry| {
            Some((entry.path(), HostFile::of(&entry.metadata().ok()?, file.grant_depth)?))
        });
        let losses = [(path.to_owned(), file)].into_iter().chain(inner).filter_map(|(path, file)| {
            let origin = self.origin(&path, file, home);
            self.weigh(&path, file, origin)
        });
        losses.reduce(|one, other| match (one, other) {
            (Loss::Files { count, of_project }, Loss::Files { .. }) => {
                Loss::Files { count: count + 1, of_project }
            }
            (Loss::Replaceable, _) | (_, Loss::History) => other,
            _ => one,
        })
    }

    fn is_first_loss(&mut self, path: &Path, file: HostFile) -> bool {
        if self.counted.len() >= MOST_REMEMBERED {
            self.counted.clear();
        }
        let inode = path.symlink_metadata().map(|own| holdpen_sys::disk::inode_and_change_time(&own).0);
        inode
            .ok()
            .filter(|inode| *inode != 0)
            .is_none_or(|inode| self.counted.insert((inode, file.born.into())))
    }
}

fn grant(path: &Path, file: HostFile) -> PathBuf {
    path.iter().take(file.grant_depth).collect()
}

/// Its path in the git folder, if that is the grant or lies at its top.
fn in_repository(path: &Path, file: HostFile) -> Option<&Path> {
    let depth = path.iter().take(file.grant_depth + 1).position(|name| name == ".git")?;
    let mut rest = path.components();
    rest.nth(depth);
    Some(rest.as_path()).filter(|_| depth + 1 >= file.grant_depth)
}

fn holds_history(name: &Path) -> bool {
    let last = name.file_name().unwrap_or_default().to_string_lossy();
    let is_left_over = last.starts_with("tmp_") || last.starts_with(".tmp") || last.ends_with(".lock");
    ["objects", "refs/heads", "reftable", "HEAD", "packed-refs"].iter().any(|part| name.starts_with(part))
        && !name.starts_with("objects/info")
        && !is_left_over
}

/// Without the repository's files, and those of builds.
fn count_files(project: &Path) -> u64 {
    let is_source = |entry: &DirEntry| entry.file_name() != ".git" && !is_output_folder(&entry.file_name());
    let files = walk(project, is_source).filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_dir()));
    files.take(LARGE_PROJECT as usize).count() as u64
}

/// Follows no link, and enters only the folders that `is_wanted`.
fn walk(top: &Path, is_wanted: impl Fn(&DirEntry) -> bool) -> impl Iterator<Item = DirEntry> {
    let (mut waiting, mut listing) = (vec![top.to_owned()], None::<std::fs::ReadDir>);
    let next = move || loop {
        match listing.as_mut().and_then(Iterator::next) {
            Some(Ok(entry)) => {
                waiting.extend(
                    (entry.file_type().is_ok_and(|kind| kind.is_dir()) && is_wanted(&entry))
                        .then(|| entry.path()),
                );
                return Some(entry);
            }
            _ => listing = waiting.pop()?.read_dir().ok(),
        }
    };
    std::iter::from_fn(next).take(MOST_WALKED)
}
