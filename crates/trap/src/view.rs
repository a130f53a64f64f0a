//! The files as one command sees them: paths are resolved from the command's own root directory.

use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use holdpen_model::OrLog;
use holdpen_sys::{links, no_links};
use rustix::fs::{self, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};
use rustix::path::DecInt;

use crate::thread::{CallingThread, read_link};

pub struct View {
    root: Arc<OwnedFd>,
    /// Our own `/proc/self/fd`, whose links tell where a handle leads.
    own_descriptors: Option<OwnedFd>,
}

/// Whether a call follows a link that is the last name of its path.
#[derive(Clone, Copy, PartialEq)]
pub enum Follow {
    Yes,
    /// Only if the path ends with a slash, as in `lstat`.
    No,
    /// Never, since the call makes or removes that very name.
    Entry,
}

/// How a path ended as it was given. Resolving it loses that, and Linux treats the three differently.
#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Name,
    Slash,
    /// `.`, `..` or the root, none of which can be made, moved or removed.
    Dots,
}

/// Gives the true place of a path that the sandbox keeps elsewhere than its name says. The flag is set for a whole
/// path, and clear for a step on the way.
pub type Relocate<'a> = &'a dyn Fn(&Path, bool) -> Option<PathBuf>;

/// A path that a call names.
pub struct Located {
    /// Absolute, but with its links. For a descriptor that is open on no file it is a label, such as `pipe:[7]`.
    pub given: PathBuf,
    /// Without links, if that differs.
    resolved: Option<PathBuf>,
    /// `None` where nobody has had to look yet.
    exists: Option<bool>,
    /// Set where the call names the file by this descriptor, and not by a path.
    pub descriptor: Option<i32>,
    /// The steps of the path that the sandbox keeps elsewhere than the kernel would look, each with its true place.
    pub moves: Vec<(PathBuf, PathBuf)>,
    /// The folder that it starts from, if it begins with `..`.
    pub climbs_from: Option<PathBuf>,
    pub ending: Ending,
    /// Whether a link at its end was followed.
    pub follows: bool,
    /// Why Linux would never get to it, as for `missing/../file`.
    pub unreachable: Option<Errno>,
}

impl Located {
    fn new(given: PathBuf, ending: Ending) -> Self {
        Self {
            given,
            resolved: None,
            exists: None,
            descriptor: None,
            moves: Vec::new(),
            climbs_from: None,
            ending,
            follows: false,
            unreachable: None,
        }
    }

    pub(crate) fn of_descriptor(thread: &CallingThread, descriptor: i32) -> Result<Self> {
        let located = Self::new(thread.path_of(descriptor)?, Ending::Name);
        Ok(Self { exists: Some(true), descriptor: Some(descriptor), ..located })
    }

    pub fn is_moved(&self) -> bool {
        !self.moves.is_empty()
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

    /// The descriptor that the call names, by its number or by a path such as `/proc/self/fd/3`.
    pub fn named_descriptor(&self) -> Option<i32> {
        let by_path = || {
            let folder = self.given.parent().filter(|_| self.resolved.is_some())?;
            let is_own =
                ["/proc/self/fd", "/proc/thread-self/fd", "/dev/fd"].iter().any(|own| folder == *own);
            self.given.file_name().filter(|_| is_own)?.to_str()?.parse().ok()
        };
        self.descriptor.or_else(by_path)
    }
}

fn ending_of(name: &[u8]) -> Ending {
    match name.rsplit(|byte| *byte == b'/').find(|part| !part.is_empty()) {
        None | Some(b"." | b"..") => Ending::Dots,
        Some(_) if name.ends_with(b"/") => Ending::Slash,
        Some(_) => Ending::Name,
    }
}

impl View {
    pub fn new(root: OwnedFd) -> Self {
        let own_descriptors = fs::open("/proc/self/fd", OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        Self { root: Arc::new(root), own_descriptors: own_descriptors.or_log("open our own descriptors") }
    }

    pub fn root(&self) -> &Arc<OwnedFd> {
        &self.root
    }

    pub(crate) fn locate(
        &self,
        thread: &CallingThread,
        folder: i32,
        name: &OsStr,
        follow: Follow,
    ) -> Result<Located> {
        let (bytes, ending) = (name.as_encoded_bytes(), ending_of(name.as_encoded_bytes()));
        let mut path = match bytes.first() {
            None => return Err(Errno::NOENT),
            Some(b'/') => PathBuf::new(),
            Some(_) => {
                Some(thread.path_of(folder)?).filter(|start| start.is_absolute()).ok_or(Errno::NOTDIR)?
            }
        };
        let climbs_from = bytes.starts_with(b"../").then(|| path.clone());
        path.push(name);
        let follows = follow == Follow::Yes || (follow == Follow::No && ending != Ending::Name);
        // The kernel gave the folder's path, so only the name itself could be a link.
        if !follows && ending == Ending::Name && !bytes.contains(&b'/') {
            return Ok(Located::new(path, ending));
        }
        if ending == Ending::Slash && !follows {
            path = path.components().collect();
        }
        let mut located = match self.open_with(&path, follows, ResolveFlags::NO_SYMLINKS) {
            // EAGAIN means that a rename elsewhere raced with a `..`.
            Err(Errno::LOOP | Errno::NAMETOOLONG | Errno::AGAIN) => {
                let by_steps = || links::resolve(&path, follows, |step| self.read_link(thread, step));
                let real = self.resolve_at_once(&path, follows).unwrap_or_else(by_steps);
                let given: PathBuf = path.components().collect();
                Located { resolved: (real != given).then_some(real), ..Located::new(given, ending) }
            }
            opened => Located {
                exists: Some(opened.is_ok()),
                ..Located::new(links::resolve(&path, false, |_| None), ending)
            },
        };
        (located.follows, located.climbs_from) = (follows, climbs_from);
        if located.exists != Some(true) {
            located.unreachable = self.dead_end(&path);
        }
        Ok(located)
    }

    /// For `RESOLVE_IN_ROOT`, under which `folder` stands for `/`, in the targets of links too.
    pub(crate) fn locate_in_root(
        &self,
        thread: &CallingThread,
        folder: i32,
        name: &OsStr,
        follow: Follow,
    ) -> Result<Located> {
        let top = Some(thread.path_of(folder)?).filter(|top| top.is_absolute()).ok_or(Errno::NOTDIR)?;
        let beneath = |path: &Path| top.components().chain(path.components().skip(1)).collect::<PathBuf>();
        let (path, ending) = (Path::new("/").join(name), ending_of(name.as_encoded_bytes()));
        let follows = follow == Follow::Yes || ending != Ending::Name;
        let real = beneath(&links::resolve(&path, follows, |step| self.read_link(thread, &beneath(step))));
        Ok(Located { unreachable: name.is_empty().then_some(Errno::NOENT), ..Located::new(real, ending) })
    }

    /// Resolves it again if it leads through a path that is kept elsewhere, as though a link lay there.
    pub(crate) fn relocate(
        &self,
        thread: &CallingThread,
        mut located: Located,
        relocate: Relocate<'_>,
    ) -> Located {
        if [&located.given].into_iter().chain(&located.resolved).all(|path| relocate(path, true).is_none()) {
            return located;
        }
        let moves = &mut located.moves;
        let mut place_of = |path: &Path, is_whole| {
            relocate(path, is_whole).inspect(|place| moves.push((path.into(), place.clone())))
        };
        let real = links::resolve(&located.given, located.follows, |step| {
            place_of(step, false).or_else(|| self.read_link(thread, step))
        });
        let real = place_of(&real, true).unwrap_or(real);
        Located { resolved: Some(real), exists: None, unreachable: None, ..located }
    }

    pub fn exists(&self, located: &Located) -> bool {
        located.exists.unwrap_or_else(|| self.kind(located.real()).is_some())
    }

    pub fn kind(&self, path: &Path) -> Option<FileType> {
        self.open(path).and_then(fs::fstat).ok().map(|stat| FileType::from_raw_mode(stat.st_mode))
    }

    /// The entries of a folder, with whether each is a folder.
    pub fn list(&self, folder: &Path) -> std::io::Result<Vec<(OsString, bool)>> {
        let opened = self.open(folder)?;
        let entries = std::fs::read_dir(no_links::path_to(&opened))?;
        entries
            .map(|entry| entry.and_then(|entry| Ok((entry.file_name(), entry.file_type()?.is_dir()))))
            .collect()
    }

    /// A handle on a resolved path. A link on the way fails with `ELOOP`, and a last one is opened itself.
    pub fn open(&self, path: &Path) -> Result<OwnedFd> {
        self.open_with(path, false, ResolveFlags::NO_SYMLINKS)
    }

    /// A handle on the folder that holds the path, and its last name, with the slash that it was given.
    pub fn open_entry(&self, located: &Located) -> Result<(OwnedFd, OsString)> {
        located.unreachable.map_or(Ok(()), Err)?;
        let path = located.real();
        let mut name = path.file_name().unwrap_or(".".as_ref()).to_owned();
        if located.ending != Ending::Name {
            name.push("/");
        }
        Ok((self.open_with(path.parent().unwrap_or(path), true, ResolveFlags::NO_SYMLINKS)?, name))
    }

    pub(crate) fn open_with(&self, path: &Path, follows: bool, resolve: ResolveFlags) -> Result<OwnedFd> {
        let flags = OFlags::PATH | OFlags::CLOEXEC | if follows { OFlags::empty() } else { OFlags::NOFOLLOW };
        fs::openat2(&self.root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT | resolve)
    }

    /// Resolving drops each `..` with the name before it, but Linux fails if that name is no folder.
    fn dead_end(&self, path: &Path) -> Option<Errno> {
        let last_step_up =
            path.ancestors().find(|up| up.components().next_back() == Some(Component::ParentDir))?;
        let opened = self.open_with(last_step_up, true, ResolveFlags::NO_MAGICLINKS);
        opened
            .err()
            .filter(|errno| matches!(*errno, Errno::NOENT | Errno::NOTDIR) && !path.starts_with("/proc"))
    }

    /// For a path that exists, and does not lead through `/proc/self`.
    pub(crate) fn resolve_at_once(&self, path: &Path, follows: bool) -> Option<PathBuf> {
        let opened = self.open_with(path, follows, ResolveFlags::NO_MAGICLINKS).ok()?;
        let real = read_link(self.own_descriptors.as_ref()?, DecInt::from_fd(&opened)).ok()?;
        // Linux adds this suffix if the host has replaced the file meanwhile.
        (!real.as_os_str().as_encoded_bytes().ends_with(b" (deleted)") && !real.starts_with("/proc"))
            .then_some(real)
    }

    fn read_link(&self, thread: &CallingThread, path: &Path) -> Option<PathBuf> {
        let Ok(in_proc) = path.strip_prefix("/proc") else {
            return read_link(&self.root, path.strip_prefix("/").ok()?).ok();
        };
        // Read by us, `/proc/self` would be our own process and not the command's.
        let target = match ["self", "thread-self"].iter().find_map(|own| in_proc.strip_prefix(own).ok()) {
            Some(rest) => thread.own_link(rest).ok(),
            None => read_link(&self.root, path.strip_prefix("/").ok()?).ok(),
        };
        // Other targets, such as `pipe:[7]`, are no paths.
        target.filter(|target| target.is_absolute())
    }
}
