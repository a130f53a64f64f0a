//! A private copy of a project, and the way back for its changes.

mod apply;
mod base;
mod commits;
pub(crate) mod copy;
mod merge;
mod relocation;

use std::io;
use std::path::{Path, PathBuf};

use holdpen_model::text::show;
use holdpen_model::{RawPath, Result};

pub use apply::{Applied, Apply, Guard};
pub use relocation::Relocation;

use crate::Progress;
use crate::contents::copy_hashing;
use crate::git::Versions;
use crate::history::snapshot_error;
use crate::listing::{self, Difference, Lister, Selection};
use crate::platform;
use crate::root::Root;
use crate::scan::{Contents, Scan};
use crate::tree::{Change, Content, Node, Tree, holds};
use base::{Base, Part, Texts};
use copy::Copier;

pub struct Fork<'a> {
    /// Holds what is known of the fork. The copies may lie elsewhere.
    folder: PathBuf,
    base: Base,
    texts: Texts,
    progress: Progress<'a>,
}

/// A fork that is to be made.
pub struct Copies<'a> {
    /// Each folder, and its copy, which has the same last name and does not exist yet.
    pub folders: &'a [(PathBuf, PathBuf)],
    /// holdpen's state, in case a folder holds it.
    pub left_out: &'a Path,
    /// Commands will see the copies at their own paths, and not at those of the originals.
    pub is_elsewhere: bool,
}

/// One copy as it is now.
struct Changed {
    now: Tree,
    /// From the base.
    changes: Vec<Change>,
}

impl<'a> Fork<'a> {
    /// Also returns what could not be read, and so is not in the copy.
    pub fn make(folder: &Path, copies: &Copies<'_>, progress: Progress<'a>) -> Result<(Self, Vec<PathBuf>)> {
        let make = || {
            let relocation = Relocation::new(if copies.is_elsewhere { copies.folders } else { &[] });
            let (mut fork, mut left_out) = (Self::at(folder, Base::new(relocation), progress)?, Vec::new());
            for (original, copy) in copies.folders {
                let copier =
                    Copier::new(copy, Some(&fork.texts), &fork.base.relocation, !copies.is_elsewhere);
                let tree = copier.run(original, copies.left_out, progress)?;
                let (original, copy) = (Root(RawPath::new(original)), Root(RawPath::new(copy)));
                left_out.extend(tree.closed().map(|path| original.on_host(&path)));
                fork.base.parts.push(Part { original, copy, tree });
            }
            fork.base.save(folder, &fork.texts)?;
            // A change within the same tick of the clock would keep the copy's stamp.
            let last = holdpen_sys::files::file_clock();
            while holdpen_sys::files::file_clock() <= last {
                std::thread::sleep(std::time::Duration::from_millis(1));
            }
            Ok((fork, left_out))
        };
        make().map_err(|cause| snapshot_error("make the fork", &cause))
    }

    pub fn open(folder: &Path, progress: Progress<'a>) -> Result<Self> {
        let open = || Self::at(folder, Base::read(folder)?, progress);
        open().map_err(|cause| snapshot_error(format_args!("open the fork in {}", show(folder)), &cause))
    }

    fn at(folder: &Path, mut base: Base, progress: Progress<'a>) -> io::Result<Self> {
        let texts = Texts::open(folder, std::mem::take(&mut base.texts))?;
        Ok(Self { folder: folder.into(), base, texts, progress })
    }

    /// The folders that were copied.
    pub fn originals(&self) -> Vec<PathBuf> {
        self.base.parts.iter().map(|part| part.original.0.0.clone()).collect()
    }

    /// What `apply` has yet to bring over, with the paths of the originals.
    pub fn diff(&self, selection: Selection<'_>, with_patches: bool) -> Result<Vec<Difference>> {
        let writable: Vec<PathBuf> = self
            .base
            .parts
            .iter()
            .flat_map(|part| [&part.original, &part.copy])
            .map(|root| root.0.0.clone())
            .collect();
        let (read_before, mut all) = (|hash: &_, most| self.texts.read(hash, most), Vec::new());
        for part in &self.base.parts {
            let Changed { now, changes } =
                self.changed(part).map_err(|cause| snapshot_error("compare the fork", &cause))?;
            let versions =
                Versions { root: &part.copy, before: &part.tree, now: &now, read_before: &read_before };
            let authors = |_: &Path| [false; 2];
            all.extend(
                Lister {
                    selection,
                    versions,
                    shown_as: &part.original,
                    writable: &writable,
                    with_patches,
                    authors: &authors,
                }
                .list(&changes),
            );
        }
        listing::sort(&mut all);
        Ok(all)
    }

    /// For after an `undo` of the last `apply`, or of only these paths of it, which can then be applied again.
    pub fn note_undo(folder: &Path, undo: &str, only: Option<&[PathBuf]>) -> Result<()> {
        Base::step_back(folder, undo, only)
            .map_err(|cause| snapshot_error("note that the fork is not applied", &cause))
    }

    /// For after that `undo` has been taken back.
    pub fn note_redo(folder: &Path, undo: &str) -> Result<()> {
        Base::step_forward(folder, undo)
            .map_err(|cause| snapshot_error("note that the fork is applied", &cause))
    }

    fn changed(&self, part: &Part) -> io::Result<Changed> {
        let contents = Contents::Compare(Default::default());
        let now = Scan {
            root: &part.copy.0,
            left_out: "".as_ref(),
            earlier: &part.tree,
            contents,
            progress: self.progress,
        }
        .run()?;
        if now.0.get("").is_none_or(Vec::is_empty) {
            return Err(io::Error::other(format!("its copy, {}, has been removed", part.copy.0)));
        }
        let mut changes = part.tree.changes_to(&now);
        changes.retain_mut(|change| {
            let stamp = part.tree.item(&change.path).and_then(|item| item.stamp);
            let is_untouched =
                stamp.is_some() && stamp == platform::stamp_at(&part.copy.on_host(&change.path));
            if let Some((old, new)) = change.old.as_mut().zip(change.new.as_ref()).filter(|_| !is_untouched)
                && stands_for(old, &part.original, &change.path)
                && have_same_contents(part, &change.path)
            {
                old.content = new.content.clone();
            }
            !is_untouched && change.old != change.new && !holds(change.old.as_ref(), &Content::Closed)
        });
        Ok(Changed { now, changes })
    }
}

/// Copies a folder that has no way back, such as a home folder.
pub fn copy_folder(
    original: &Path,
    copy: &Path,
    relocation: &Relocation,
    progress: Progress<'_>,
) -> Result<()> {
    let copied = Copier::new(copy, None, relocation, false).run(original, "".as_ref(), progress);
    copied.map(drop).map_err(|cause| snapshot_error("make the fork", &cause))
}

/// Whether the node is of a file that was not read, and the original has not changed since.
fn stands_for(node: &Node, original: &Root, path: &str) -> bool {
    let stamp = || platform::stamp_at(&original.on_host(path));
    matches!(node.content, Content::File { hash, .. } if stamp().is_some_and(|stamp| stamp.as_hash() == hash))
}

fn have_same_contents(part: &Part, path: &str) -> bool {
    let Some((one, other)) = part.original.open(path).ok().zip(part.copy.open(path).ok()) else {
        return false;
    };
    let hash = |(file, size): &(std::fs::File, u64)| copy_hashing(file, *size, None).ok();
    one.1 == other.1 && hash(&one).is_some_and(|own| Some(own) == hash(&other))
}
