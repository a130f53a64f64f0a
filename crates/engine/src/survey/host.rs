//! Looks paths up on the host, each component once.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, FileType};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::Landmark;
use crate::links;

#[derive(Debug, Default)]
pub struct Host {
    seen: HashMap<OsString, Result<FileType, ErrorKind>>,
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
        self.kind.is_some_and(|kind| kind.is_dir())
    }

    pub fn is_socket(&self) -> bool {
        self.kind.is_some_and(holdpen_sys::disk::is_socket)
    }

    pub fn landmark(&self) -> Option<Landmark> {
        let kind = self.kind.filter(|kind| !kind.is_symlink())?;
        Some(if kind.is_dir() { Landmark::Folder } else { Landmark::File })
    }
}

impl Host {
    pub fn find(&mut self, path: &Path) -> Found {
        let (mut links, mut closed_folder) = (Vec::new(), None);
        let real = links::resolve(path, true, |step| match self.kind(step) {
            Ok(kind) if kind.is_symlink() => {
                fs::read_link(step).ok().inspect(|target| links.push((step.to_owned(), target.clone())))
            }
            Err(ErrorKind::PermissionDenied) if closed_folder.is_none() => {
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

    fn kind(&mut self, path: &Path) -> Result<FileType, ErrorKind> {
        if let Some(seen) = self.seen.get(path.as_os_str()) {
            return *seen;
        }
        let kind = path.symlink_metadata().map(|facts| facts.file_type()).map_err(|cause| cause.kind());
        self.seen.insert(path.into(), kind);
        kind
    }
}
