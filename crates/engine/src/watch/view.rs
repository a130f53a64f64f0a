//! The files as one command sees them.

use std::ffi::OsStr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::{self, FileType, Mode, OFlags, ResolveFlags, StatVfsMountFlags};
use rustix::io::{Errno, Result};

use rustix::path::DecInt;

use super::caller::{Caller, read_link};
use crate::links;

pub struct View {
    root: Arc<OwnedFd>,
    own_descriptors: Option<OwnedFd>,
}

/// A path that a call names.
pub struct Located {
    /// Absolute, but with its links.
    pub given: PathBuf,
    /// Without links, if that differs.
    resolved: Option<PathBuf>,
    /// `None` where nobody has had to look yet.
    exists: Option<bool>,
    pub is_descriptor: bool,
    /// It lies elsewhere than the kernel would look.
    pub is_moved: bool,
}

impl Located {
    /// A descriptor that is open on no file, such as a pipe.
    pub fn nowhere() -> Self {
        Self {
            given: PathBuf::new(),
            resolved: None,
            exists: Some(true),
            is_descriptor: true,
            is_moved: false,
        }
    }

    pub fn moved_to(self, place: PathBuf) -> Self {
        Self { resolved: Some(place), exists: None, is_moved: true, ..self }
    }
    pub fn real(&self) -> &Path {
        self.resolved.as_deref().unwrap_or(&self.given)
    }

    pub fn resolved(&self) -> Option<&Path> {
        self.resolved.as_deref()
    }

    pub fn is_known_missing(&self) -> bool {
        self.exists == Some(false)
    }
}

impl View {
    pub fn new(root: OwnedFd) -> Self {
        Self {
            root: Arc::new(root),
            own_descriptors: fs::open("/proc/self/fd", OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok(),
        }
    }

    pub fn root(&self) -> &Arc<OwnedFd> {
        &self.root
    }

    /// An empty name is the descriptor itself. `None` is no file, such as a pipe.
    pub fn locate(
        &self,
        caller: &Caller,
        folder: i32,
        name: &OsStr,
        follow: bool,
    ) -> Result<Option<Located>> {
        let bytes = name.as_encoded_bytes();
        let mut path = if bytes.starts_with(b"/") { PathBuf::new() } else { caller.path_of(folder)? };
        if !bytes.starts_with(b"/") && !path.is_absolute() {
            return Ok(None);
        }
        if bytes.is_empty() {
            return Ok(Some(Located { given: path, ..Located::nowhere() }));
        }
        path.push(name);
        // The kernel gave the folder's path, so only the name itself could be a link.
        if !follow && !bytes.contains(&b'/') && bytes != b"." && bytes != b".." {
            return Ok(Some(Located {
                given: path,
                resolved: None,
                exists: None,
                is_descriptor: false,
                is_moved: false,
            }));
        }
        let follow = follow || bytes.ends_with(b"/");
        Ok(Some(match self.open(&path, follow) {
            Err(Errno::LOOP | Errno::NAMETOOLONG) => {
                let by_steps = || links::resolve(&path, follow, |step| self.read_link(caller, step));
                let real = self.resolve_at_once(&path, follow).unwrap_or_else(by_steps);
                let given: PathBuf = path.components().collect();
                Located {
                    exists: None,
                    resolved: (real != given).then_some(real),
                    given,
                    is_descriptor: false,
                    is_moved: false,
                }
            }
            opened => Located {
                given: links::resolve(&path, false, |_| None),
                resolved: None,
                exists: Some(opened.is_ok()),
                is_descriptor: false,
                is_moved: false,
            },
        }))
    }

    pub fn exists(&self, located: &Located) -> bool {
        located.exists.unwrap_or_else(|| self.kind(located.real()).is_some())
    }

    pub fn kind(&self, path: &Path) -> Option<FileType> {
        self.open(path, false).and_then(fs::fstat).ok().map(|stat| FileType::from_raw_mode(stat.st_mode))
    }

    /// Whether a mount of the wall would have refused this without the watch.
    pub fn is_walled(&self, path: &Path, reading: bool) -> bool {
        path.ancestors().find_map(|up| self.open(up, false).ok()).is_some_and(|nearest| {
            let read_only =
                fs::fstatvfs(&nearest).is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::RDONLY));
            read_only && (!reading || fs::fstat(&nearest).is_ok_and(|stat| stat.st_mode & 0o444 == 0))
        })
    }

    /// The entries of a folder, with whether each is a folder.
    pub fn list(&self, folder: &Path) -> std::io::Result<Vec<(std::ffi::OsString, bool)>> {
        let opened = self.open(folder, false)?;
        let entries = std::fs::read_dir(format!("/proc/self/fd/{}", opened.as_raw_fd()))?;
        entries
            .map(|entry| entry.and_then(|entry| Ok((entry.file_name(), entry.file_type()?.is_dir()))))
            .collect()
    }

    /// For a path that exists, and does not lead through `/proc/self`.
    fn resolve_at_once(&self, path: &Path, follow: bool) -> Option<PathBuf> {
        let flags = OFlags::PATH | OFlags::CLOEXEC | if follow { OFlags::empty() } else { OFlags::NOFOLLOW };
        let opened = fs::openat2(
            &self.root,
            path,
            flags,
            Mode::empty(),
            ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS,
        )
        .ok()?;
        let real = read_link(self.own_descriptors.as_ref()?, DecInt::from_fd(&opened)).ok()?;
        // So Linux marks a file that the host has replaced meanwhile.
        (!real.as_os_str().as_encoded_bytes().ends_with(b" (deleted)") && !real.starts_with("/proc"))
            .then_some(real)
    }

    /// Fails with `ELOOP` at a link on the way, and at a last one if `refuse_last`.
    pub fn open(&self, path: &Path, refuse_last: bool) -> Result<OwnedFd> {
        let flags =
            OFlags::PATH | OFlags::CLOEXEC | if refuse_last { OFlags::empty() } else { OFlags::NOFOLLOW };
        match fs::openat2(
            &self.root,
            path,
            flags,
            Mode::empty(),
            ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS,
        ) {
            // A rename elsewhere raced with a `..`, so the slow way has to decide.
            Err(Errno::AGAIN) => Err(Errno::LOOP),
            other => other,
        }
    }

    fn read_link(&self, caller: &Caller, path: &Path) -> Option<PathBuf> {
        let Ok(in_proc) = path.strip_prefix("/proc") else {
            return read_link(&self.root, path.strip_prefix("/").ok()?).ok();
        };
        // `self` would be us, and we have no number in the sandbox's /proc.
        let target = match ["self", "thread-self"].iter().find_map(|own| in_proc.strip_prefix(own).ok()) {
            Some(rest) => caller.own_link(rest).ok(),
            None => read_link(&self.root, path.strip_prefix("/").ok()?).ok(),
        };
        // Other targets, such as `pipe:[7]`, are no paths.
        target.filter(|target| target.is_absolute())
    }
}
