//! Copies a folder while it is being scanned: by reflinks where the file system has them. Times and modes are kept,
//! so that build tools find nothing to do.

use std::collections::HashSet;
use std::fs::{File, FileTimes};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use cap_std::fs::{Dir, Metadata};
use holdpen_git::index::Index;
use holdpen_git::layout;
use holdpen_git::refs::LARGEST_PACKED;
use holdpen_model::RawPath;
use holdpen_model::text::{decode, encode};
use holdpen_sys::handles;
use parking_lot::Mutex;

use super::base::{Texts, is_text};
use super::relocation::{Relocation, is_output};
use crate::folder::Folder;
use crate::patch::LARGEST_TEXT;
use crate::root::Root;
use crate::scan::{Contents, Scan};
use crate::tree::{Content, Stamp, Tree};
use crate::{Progress, contents, platform};

pub struct Copier<'a> {
    copy: Root,
    /// Where text is kept, for a merge.
    texts: Option<&'a Texts>,
    relocation: &'a Relocation,
    /// Only root can keep another user's files theirs.
    keeps_owners: bool,
    can_clone: AtomicBool,
    /// The files that git tracks in folders of outputs, as a tree spells them.
    tracked: OnceLock<HashSet<String>>,
    /// Each with its mode and its time, which it gets once it is full.
    folders: Mutex<Vec<(PathBuf, u32, SystemTime)>>,
}

/// One entry of a folder that is being scanned.
pub struct Source<'a> {
    pub folder: &'a Arc<Folder>,
    pub name: &'a Path,
    /// As a tree spells it.
    pub path: &'a str,
    pub metadata: &'a Metadata,
    pub is_settled: bool,
    pub root: &'a Path,
}

impl<'a> Copier<'a> {
    pub fn new(
        copy: &Path,
        texts: Option<&'a Texts>,
        relocation: &'a Relocation,
        keeps_owners: bool,
    ) -> Self {
        let keeps_owners = keeps_owners && holdpen_sys::disk::own_ids().is_some_and(|(user, _)| user == 0);
        Self {
            copy: Root(RawPath::new(copy)),
            texts,
            relocation,
            keeps_owners,
            can_clone: true.into(),
            tracked: OnceLock::new(),
            folders: Mutex::default(),
        }
    }

    pub fn run(self, original: &Path, left_out: &Path, progress: Progress<'_>) -> io::Result<Tree> {
        holdpen_sys::disk::make_private(&self.copy.0.with_file_name(""))?;
        let tree = Scan {
            root: original,
            left_out,
            earlier: &Tree::default(),
            contents: Contents::Copy(&self),
            progress,
        }
        .run()?;
        let mut folders = self.folders.into_inner();
        folders.sort_unstable();
        for (folder, mode, modified) in folders.into_iter().rev() {
            platform::finish_folder(&folder, mode, modified)?;
        }
        Ok(tree)
    }

    /// Nobody else can write in the copy yet, so its paths hold no link that we have not made.
    pub fn destination(&self, folder: &str) -> io::Result<Dir> {
        Dir::open_ambient_dir(self.copy.on_host(folder), cap_std::ambient_authority())
    }

    /// Returns what the copy is, and its stamp. `None` for a FIFO, a socket or a device, which is left out.
    pub fn take(
        &self,
        source: &Source<'_>,
        destination: &Dir,
    ) -> io::Result<Option<(Content, Option<Stamp>)>> {
        let Source { folder, name, path, metadata, .. } = *source;
        let content = if metadata.is_file() {
            return self.take_file(source, destination).map(Some);
        } else if metadata.is_dir() {
            destination.create_dir(name)?;
            self.folders.lock().push((
                self.copy.on_host(path),
                platform::mode(metadata),
                metadata.modified()?.into_std(),
            ));
            Content::Folder
        } else if metadata.is_symlink() {
            let Ok(target) = folder.dir.read_link_contents(name) else {
                return Ok(Some((Content::Closed, None)));
            };
            let target = self.relocation.of_link(path, &encode(target));
            platform::make_link(destination, decode(&target).as_ref(), name)?;
            Content::Link(target)
        } else {
            return Ok(None);
        };
        self.keeps_owners.then(|| platform::set_owner(destination, name, platform::owner(metadata)));
        Ok(Some((content, None)))
    }

    fn take_file(&self, source: &Source<'_>, destination: &Dir) -> io::Result<(Content, Option<Stamp>)> {
        let Source { folder, name, path, metadata, is_settled, root } = *source;
        let Ok((file, size)) = folder.read(name) else { return Ok((Content::Closed, None)) };
        let mut copy = destination.open_with(name, &handles::creating(0o600))?.into_std();
        let is_moved =
            size <= LARGEST_TEXT && self.relocation.applies_at(path, &root.with_file_name(decode(path)));
        let is_cloned = !is_moved && self.clone(&file, &copy);
        let is_merged = self.texts.is_some()
            && may_be_merged(path, size, || {
                self.tracked.get_or_init(|| tracked_outputs(root)).contains(path)
            });
        let content = if is_moved || is_merged {
            let bytes = contents::read_start(&file, size)?;
            let bytes = if is_moved { self.relocation.of_text(bytes) } else { bytes };
            let hash = contents::hash(&bytes);
            self.texts.filter(|_| is_text(&bytes)).map(|texts| texts.add(hash, &bytes)).transpose()?;
            (!is_cloned).then(|| copy.write_all(&bytes)).transpose()?;
            Content::File { size: bytes.len() as u64, hash }
        } else if let Some(stamp) = platform::stamp(metadata).filter(|_| is_settled) {
            (!is_cloned).then(|| contents::copy_sparsely(&file, size, &copy)).transpose()?;
            Content::File { size, hash: stamp.as_hash() }
        } else {
            let (size, hash) = contents::copy_hashing(&file, size, Some(&copy).filter(|_| !is_cloned))?;
            Content::File { size, hash }
        };
        self.keeps_owners.then(|| platform::set_owner(destination, name, platform::owner(metadata)));
        copy.set_times(FileTimes::new().set_modified(metadata.modified()?.into_std()))?;
        // A copy that root makes for itself must not run as root.
        platform::set_file_mode(
            &copy,
            platform::mode(metadata) & if self.keeps_owners { 0o7777 } else { 0o1777 },
        )?;
        Ok((content, platform::stamp(&Metadata::from_file(&copy)?)))
    }

    /// One failure shows that the file system cannot.
    fn clone(&self, file: &File, copy: &File) -> bool {
        let is_cloned = self.can_clone.load(Ordering::Relaxed) && platform::clone(file, copy).is_ok();
        self.can_clone.fetch_and(is_cloned, Ordering::Relaxed);
        is_cloned
    }
}

/// Whether a file's text is worth keeping for a merge. `path` is as a tree spells it.
pub fn may_be_merged(path: &str, size: u64, is_tracked: impl FnOnce() -> bool) -> bool {
    match path.rsplit_once(".git/") {
        // A branch may be named as a folder of outputs is.
        Some((_, own)) if !own.contains("objects/") || own.contains("refs/") => {
            size <= if own.ends_with("packed-refs") { LARGEST_PACKED } else { LARGEST_TEXT }
        }
        Some(_) => false,
        None => size <= LARGEST_TEXT && (!is_output(path) || is_tracked()),
    }
}

/// Sources may lie in a folder named `build` too.
fn tracked_outputs(root: &Path) -> HashSet<String> {
    let read =
        |own: PathBuf| Index::read(&own.join("index"), layout::id_length(&layout::shared_folder(&own)));
    let (index, top) =
        (layout::own_folder(root).and_then(read), encode(root.file_name().unwrap_or_default()));
    let paths = index.unwrap_or_default().0.into_keys().map(|path| format!("{top}/{path}"));
    paths.filter(|path| is_output(path)).collect()
}
