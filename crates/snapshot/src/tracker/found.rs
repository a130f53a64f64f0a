//! Keeps what someone else has written since a snapshot, just before the sandbox replaces it.

use std::io;
use std::path::{Path, PathBuf};

use cap_std::fs::Metadata;
use holdpen_model::OrLog;
use holdpen_model::rules::is_output_folder;
use holdpen_model::text::encode;
use holdpen_sys::handles;

use crate::contents::LARGE;
use crate::history::{folder_in, hold_off_sweeps};
use crate::objects::Objects;
use crate::platform;
use crate::tree::{Content, Node};
use crate::write_log::Found;

/// The command waits for each copy, and for its flush to the disk.
const MOST_FILES: u64 = 5000;
const MOST_BYTES: u64 = 1 << 30;

pub struct Keeper {
    state: PathBuf,
    files: u64,
    bytes: u64,
    /// No record names the newest object until its entry is in the log.
    sweep_lock: Option<std::fs::File>,
}

impl Keeper {
    pub fn new(state: &Path) -> Self {
        Self { state: state.into(), files: 0, bytes: 0, sweep_lock: None }
    }

    /// `root` is the one that holds the path.
    pub fn keep(&mut self, root: &Path, path: &Path, metadata: Option<&Metadata>) -> Found {
        let node = metadata.map(|metadata| {
            let content = if metadata.is_dir() {
                Some(Content::Folder)
            } else if metadata.is_symlink() {
                path.read_link().ok().map(|target| Content::Link(encode(target)))
            } else if !metadata.is_file() {
                Some(Content::Special)
            } else if self.has_room(metadata.len()) && !can_be_made_again(root, path) {
                self.copy(path).or_log("keep a file that someone else has changed")
            } else {
                None
            };
            Node {
                content: content.unwrap_or(Content::Closed),
                mode: platform::mode(metadata),
                owner: platform::owner(metadata),
            }
        });
        Found { node, stamp: metadata.and_then(platform::stamp) }
    }

    /// For when what was found is in the log.
    pub fn release(&mut self) {
        self.sweep_lock = None;
    }

    fn has_room(&self, size: u64) -> bool {
        size <= LARGE && self.files < MOST_FILES && self.bytes + size <= MOST_BYTES
    }

    fn copy(&mut self, path: &Path) -> io::Result<Content> {
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
        let file = handles::open_folder(folder)?.open_with(name, &handles::reading())?.into_std();
        let size = Some(file.metadata()?)
            .filter(|own| own.is_file())
            .ok_or(io::ErrorKind::InvalidInput)?
            .len()
            .min(LARGE);
        (self.files, self.bytes) = (self.files + 1, self.bytes + size);
        self.sweep_lock = Some(hold_off_sweeps(&self.state)?);
        let objects = Objects(folder_in(&self.state).join("objects"));
        let intake = objects.intake()?;
        let content = intake.take(&file, size)?;
        intake.commit().map(|_| content)
    }
}

/// A build can be run again, and every `git status` rewrites the index.
pub fn can_be_made_again(root: &Path, path: &Path) -> bool {
    let is_index = path.ends_with("index") && path.with_file_name("HEAD").exists();
    is_index
        || path.strip_prefix(root).ok().and_then(Path::parent).into_iter().flatten().any(is_output_folder)
}
