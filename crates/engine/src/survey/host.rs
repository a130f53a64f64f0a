//! Looks paths up on the host, each component once.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;
use rustix::io::Errno;

use super::Landmark;
use crate::links;

#[derive(Debug, Default)]
pub struct Host {
    seen: HashMap<OsString, Result<FileType, Errno>>,
}

#[derive(Debug)]
pub struct Found {
    pub real: PathBuf,
    /// `None` if it is missing, or cannot be seen.
    pub kind: Option<FileType>,
    /// The links on the way, with their targets.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// A folder on the way that we may not search. Its owner could open it up again.
    pub closed_folder: Option<PathBuf>,
}

impl Found {
    pub fn is_folder(&self) -> bool {
        self.kind == Some(FileType::Directory)
    }

    pub fn landmark(&self) -> Option<Landmark> {
        match self.kind? {
            FileType::Directory => Some(Landmark::Folder),
            FileType::Symlink => None,
            _ => Some(Landmark::File),
        }
    }
}

impl Host {
    pub fn find(&mut self, path: &Path) -> Found {
        let (mut links, mut closed_folder) = (Vec::new(), None);
        let real = links::resolve(path, true, |step| match self.kind(step) {
            Ok(FileType::Symlink) => {
                fs::read_link(step).ok().inspect(|target| links.push((step.to_owned(), target.clone())))
            }
            Err(Errno::ACCESS) if closed_folder.is_none() => {
                closed_folder = step.parent().map(Path::to_owned);
                None
            }
            _ => None,
        });
        Found { kind: self.kind(&real).ok(), real, links, closed_folder }
    }

    pub fn has(&mut self, path: &Path) -> bool {
        self.kind(path).is_ok()
    }

    fn kind(&mut self, path: &Path) -> Result<FileType, Errno> {
        if let Some(seen) = self.seen.get(path.as_os_str()) {
            return *seen;
        }
        let kind = rustix::fs::lstat(path).map(|stat| FileType::from_raw_mode(stat.st_mode));
        self.seen.insert(path.into(), kind);
        kind
    }
}
