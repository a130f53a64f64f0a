//! Carries out steps in one root. A file is replaced in one move, so none is ever half written, and no second
//! name of it changes.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::sync::Arc;

use cap_std::fs::{Dir, OpenOptions};
use holdpen_model::OrLog;
use holdpen_model::error::allow_missing;
use holdpen_model::text::decode;

use crate::folder::{Folder, TO_CHANGE};
use crate::objects::Objects;
use crate::platform;
use crate::tree::{self, Change, Content, Node, holds};

pub struct Restorer<'a> {
    objects: &'a Objects,
    draft_name: &'a Path,
    top: Arc<Folder>,
    /// Neighbouring steps share a folder.
    open: Option<(String, Arc<Folder>)>,
}

impl<'a> Restorer<'a> {
    pub fn new(objects: &'a Objects, root: &Path, draft_name: &'a str) -> io::Result<Self> {
        Ok(Self { objects, draft_name: draft_name.as_ref(), top: Folder::above(root)?, open: None })
    }

    /// Each folder's step comes before those of what it holds. Returns how each went.
    pub fn run(mut self, steps: &[Change]) -> Vec<io::Result<()>> {
        let mut outcomes: Vec<io::Result<()>> = steps.iter().map(|_| Ok(())).collect();
        let is_folder = |node: &Option<Node>| holds(node.as_ref(), &Content::Folder);
        for (Change { path, old, new }, outcome) in steps.iter().zip(&mut outcomes).rev() {
            if old.is_some() && (new.is_none() || is_folder(old) != is_folder(new)) {
                *outcome = self.within(path, |_, folder, name| {
                    if is_folder(old) { folder.remove_dir(name) } else { folder.remove_file(name) }
                });
            }
        }
        for (Change { path, old, new }, outcome) in steps.iter().zip(&mut outcomes) {
            if let Some(node) =
                new.as_ref().filter(|_| outcome.is_ok() && !(is_folder(old) && is_folder(new)))
            {
                *outcome = self.within(path, |this, folder, name| this.make(folder, name, node));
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

    fn make(&self, folder: &Dir, name: &Path, node: &Node) -> io::Result<()> {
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
                    self.objects.copy_to(hash, file)?;
                    platform::set_owner(folder, draft, node.owner);
                    platform::set_mode(folder, draft, node.mode)
                })
            }
            Content::Special | Content::Closed => Err(ErrorKind::Unsupported.into()),
        };
        made.and_then(|()| folder.rename(draft, folder, name)).inspect_err(|_| {
            _ = allow_missing(folder.remove_file(draft)).or_log("remove a partly restored file")
        })
    }
}
