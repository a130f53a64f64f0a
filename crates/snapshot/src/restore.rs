//! Carries out steps in one root. A file is replaced in one move, so none is ever half written, and no second
//! name of it changes.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use cap_std::fs::{Dir, OpenOptions};
use holdpen_model::OrLog;
use holdpen_model::error::allow_missing;
use holdpen_model::text::decode;

use crate::folder::{Folder, TO_CHANGE};
use crate::platform;
use crate::tree::{self, Change, Content, Hash, Node, holds};

/// Writes the contents for a step, which has this hash, into an empty file.
pub type Fill<'a> = &'a dyn Fn(&Change, &Hash, &File) -> io::Result<()>;

pub struct Restorer<'a> {
    fill: Fill<'a>,
    /// A file that has been written since is in no snapshot, and is left alone.
    pub scanned_at: Option<SystemTime>,
    draft_name: &'a Path,
    top: Arc<Folder>,
    /// Neighbouring steps share a folder.
    open: Option<(String, Arc<Folder>)>,
}

impl<'a> Restorer<'a> {
    pub fn new(fill: Fill<'a>, root: &Path, draft_name: &'a str) -> io::Result<Self> {
        Ok(Self {
            fill,
            scanned_at: None,
            draft_name: draft_name.as_ref(),
            top: Folder::above(root)?,
            open: None,
        })
    }

    /// Each folder's step comes before those of what it holds. Returns how each went.
    pub fn run(mut self, steps: &[Change]) -> Vec<io::Result<()>> {
        let mut outcomes: Vec<io::Result<()>> = steps.iter().map(|_| Ok(())).collect();
        let is_folder = |node: &Option<Node>| holds(node.as_ref(), &Content::Folder);
        for (Change { path, old, new }, outcome) in steps.iter().zip(&mut outcomes).rev() {
            if old.is_some() && (new.is_none() || is_folder(old) != is_folder(new)) {
                *outcome = self.within(path, |this, folder, name| {
                    this.check_unchanged(folder, name)?;
                    allow_missing(if is_folder(old) {
                        folder.remove_dir(name)
                    } else {
                        folder.remove_file(name)
                    })
                });
            }
        }
        for (step @ Change { path, old, new }, outcome) in steps.iter().zip(&mut outcomes) {
            if let Some(node) =
                new.as_ref().filter(|_| outcome.is_ok() && !(is_folder(old) && is_folder(new)))
            {
                *outcome = self.within(path, |this, folder, name| this.make(folder, name, step, node));
            }
        }
        // Last, since a folder may be read-only.
        for (Change { path, new, .. }, outcome) in steps.iter().zip(&mut outcomes).rev() {
            if let Some(node) = new.as_ref().filter(|_| outcome.is_ok() && is_folder(new)) {
                *outcome =
                    self.within(path, |_, folder, name| match folder.symlink_metadata(name)?.is_dir() {
                        true => platform::set_mode(folder, name, node.mode),
                        false => Err(ErrorKind::NotADirectory.into()),
                    });
            }
        }
        outcomes
    }

    fn within(
        &mut self,
        path: &str,
        work: impl FnOnce(&Self, &Dir, &Path) -> io::Result<()>,
    ) -> io::Result<()> {
        let (place, name) = tree::split(path);
        // The last one must be locked again before the next is opened.
        let folder = match self.open.take().filter(|(open, _)| open == place) {
            Some((_, folder)) => folder,
            None => self.top.descend(place, TO_CHANGE)?,
        };
        let outcome = work(self, &folder.dir, decode(name).as_ref());
        self.open = Some((place.into(), folder));
        outcome
    }

    fn check_unchanged(&self, folder: &Dir, name: &Path) -> io::Result<()> {
        let Some((scanned_at, found)) = self.scanned_at.zip(folder.symlink_metadata(name).ok()) else {
            return Ok(());
        };
        // The time of change also moves when another name of the file goes, and the other time can be set to anything.
        let is_newer = found.modified().is_ok_and(|time| time.into_std() > scanned_at)
            && platform::stamp(&found).is_none_or(|stamp| stamp.time() > scanned_at);
        match is_newer && found.is_file() {
            true => Err(io::Error::other("it has been written just now; run this again")),
            false => Ok(()),
        }
    }

    fn make(&self, folder: &Dir, name: &Path, step: &Change, node: &Node) -> io::Result<()> {
        let draft = self.draft_name;
        allow_missing(folder.remove_file(draft)).or_log("remove an old draft of a file");
        let made = match &node.content {
            Content::Folder => {
                return folder.create_dir(name).map(|()| platform::set_owner(folder, name, node.owner));
            }
            Content::Link(target) => platform::make_link(folder, decode(target).as_ref(), draft)
                .map(|()| platform::set_owner(folder, draft, node.owner)),
            Content::File { hash, .. } => {
                folder.open_with(draft, OpenOptions::new().write(true).create_new(true)).and_then(|file| {
                    platform::set_mode(folder, draft, 0o600)?;
                    (self.fill)(step, hash, &file.into_std())?;
                    platform::set_owner(folder, draft, node.owner);
                    platform::set_mode(folder, draft, node.mode)
                })
            }
            Content::Special | Content::Closed => Err(ErrorKind::Unsupported.into()),
        };
        made.and_then(|()| self.check_unchanged(folder, name))
            .and_then(|()| folder.rename(draft, folder, name))
            .inspect_err(|_| {
                _ = allow_missing(folder.remove_file(draft)).or_log("remove a partly restored file")
            })
    }
}
