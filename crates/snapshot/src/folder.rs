//! A handle on a folder. One that its owner has locked is opened up for as long as the handle lives.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cap_fs_ext::{DirExt, FollowSymlinks, OpenOptionsFollowExt, OpenOptionsSyncExt};
use cap_std::fs::{Dir, OpenOptions};
use holdpen_model::OrLog;
use holdpen_model::text::decode;

use crate::platform;

pub const TO_READ: u32 = 0o500;
pub const TO_CHANGE: u32 = 0o700;

pub struct Folder {
    pub dir: Dir,
    _unlocked: Option<Unlocked>,
}

struct Unlocked {
    folder: Arc<Folder>,
    name: PathBuf,
    mode: u32,
}

impl Drop for Unlocked {
    fn drop(&mut self) {
        platform::set_mode(&self.folder.dir, &self.name, self.mode).or_log("restore a folder's mode");
    }
}

impl Folder {
    /// The one that holds a root. Its path had no link when the snapshot was taken, and must have none now.
    pub fn above(root: &Path) -> io::Result<Arc<Self>> {
        let mut parts = root.parent().ok_or_else(|| io::Error::other("it is the top of a disk"))?.ancestors();
        let parent = parts.clone().next().unwrap_or(root);
        if parts.any(Path::is_symlink) {
            return Err(io::Error::other("a folder above it has become a link"));
        }
        Ok(Arc::new(Self {
            dir: Dir::open_ambient_dir(parent, cap_std::ambient_authority())?,
            _unlocked: None,
        }))
    }

    fn unlock(self: &Arc<Self>, name: &Path, rights: u32) -> io::Result<Option<Unlocked>> {
        let metadata = self.dir.symlink_metadata(name)?;
        let mode = platform::mode(&metadata);
        let unlock = || {
            platform::set_mode(&self.dir, name, mode | rights).map(|()| Unlocked {
                folder: Arc::clone(self),
                name: name.into(),
                mode,
            })
        };
        (!metadata.is_symlink() && platform::is_locked(&metadata, rights)).then(unlock).transpose()
    }

    pub fn enter(self: &Arc<Self>, name: &Path, rights: u32) -> io::Result<Arc<Self>> {
        let unlocked = self.unlock(name, rights)?;
        Ok(Arc::new(Self { dir: self.dir.open_dir_nofollow(name)?, _unlocked: unlocked }))
    }

    /// `path` is as a tree spells it. Only its last folder gets these rights.
    pub fn descend(self: &Arc<Self>, path: &str, rights: u32) -> io::Result<Arc<Self>> {
        let mut names = path.split('/').filter(|name| !name.is_empty()).peekable();
        let mut folder = Arc::clone(self);
        while let Some(name) = names.next() {
            folder =
                folder.enter(decode(name).as_ref(), if names.peek().is_some() { TO_READ } else { rights })?;
        }
        Ok(folder)
    }

    /// A plain file, and its size.
    pub fn read(self: &Arc<Self>, name: &Path) -> io::Result<(std::fs::File, u64)> {
        let open = || {
            self.dir.open_with(name, OpenOptions::new().read(true).follow(FollowSymlinks::No).nonblock(true))
        };
        let file =
            open().or_else(|cause| self.unlock(name, 0o400)?.ok_or(cause).and_then(|_unlocked| open()))?;
        let metadata = file.metadata()?;
        metadata
            .is_file()
            .then(|| (file.into_std(), metadata.len()))
            .ok_or_else(|| io::Error::other("it is no longer a plain file"))
    }
}
