//! Looks paths up on the host, each component once.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, FileType};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use holdpen_model::spelling::fold;
use holdpen_sys::links;

use super::resolved::Node;

#[derive(Debug, Default)]
pub struct HostFiles {
    seen: HashMap<OsString, Result<FileType, ErrorKind>>,
    /// The topmost folders in which letter case is ignored.
    pub ignoring_case: Vec<PathBuf>,
    /// The names in such folders, by their folded form.
    listings: HashMap<PathBuf, HashMap<Vec<u8>, OsString>>,
}

#[derive(Debug)]
pub struct Found {
    /// Without links, and spelt as on the disk.
    pub real: PathBuf,
    /// `None` if it is missing, or cannot be seen.
    pub kind: Option<FileType>,
    /// The links on the way, with their targets.
    pub links: Vec<(PathBuf, PathBuf)>,
    /// A folder on the way that we may not search. A command that owns it could `chmod` it open.
    pub closed_folder: Option<PathBuf>,
}

impl Found {
    pub fn is_folder(&self) -> bool {
        self.kind.is_some_and(|kind| kind.is_dir())
    }

    pub fn is_socket(&self) -> bool {
        self.kind.is_some_and(holdpen_sys::disk::is_socket)
    }

    pub fn node(&self) -> Option<Node> {
        let kind = self.kind.filter(|kind| !kind.is_symlink())?;
        Some(if kind.is_dir() { Node::Folder } else { Node::File })
    }
}

impl HostFiles {
    pub fn find(&mut self, path: &Path) -> Found {
        let (mut links, mut closed_folder) = (Vec::new(), None);
        let real = links::resolve(path, true, |step| match self.kind(step) {
            Ok(kind) if kind.is_symlink() => fs::read_link(step)
                .ok()
                .inspect(|target| links.push((self.respelt(step.to_owned()), target.clone()))),
            Err(ErrorKind::PermissionDenied) if closed_folder.is_none() => {
                closed_folder = step.parent().map(|folder| self.respelt(folder.to_owned()));
                None
            }
            _ => None,
        });
        let real = self.respelt(real);
        Found { kind: self.kind(&real).ok(), real, links, closed_folder }
    }

    pub fn has(&mut self, path: &Path) -> bool {
        self.kind(path).is_ok()
    }

    fn kind(&mut self, path: &Path) -> Result<FileType, ErrorKind> {
        if let Some(seen) = self.seen.get(path.as_os_str()) {
            return *seen;
        }
        let kind = path.symlink_metadata().map(|metadata| metadata.file_type()).map_err(|cause| cause.kind());
        self.seen.insert(path.into(), kind);
        kind
    }

    /// Nodes are compared by their paths, so two spellings of one file must become one.
    fn respelt(&mut self, path: PathBuf) -> PathBuf {
        let Some(mut real) = self.ignoring_case.iter().find(|top| path.starts_with(top)).cloned() else {
            return path;
        };
        for name in path.iter().skip(real.iter().count()) {
            let listing = self.listings.entry(real.clone()).or_insert_with(|| {
                let names =
                    fs::read_dir(&real).into_iter().flatten().flatten().map(|entry| entry.file_name());
                names.map(|name| (fold(name.as_encoded_bytes()), name)).collect()
            });
            real.push(listing.get(&fold(name.as_encoded_bytes())).map_or(name, OsString::as_os_str));
        }
        real
    }
}
