//! A grant beneath the private home folder needs a mount point or a link there. That folder lasts, so one that
//! was left behind would pass for the host's file in a later command without the grant. So each is written down,
//! and removed by the next command that does not need it.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use holdpen_model::OrLog;
use holdpen_model::sandbox::SandboxPaths;
use holdpen_sys::identity::Identity;
use holdpen_sys::no_links;
use rustix::fs::{self, AtFlags, CWD, FileType, Gid, Mode, RenameFlags, Uid};
use rustix::io::Errno;

/// The extensions of the two lists, which lie beside the home folder.
pub const OF_MOUNTS: &str = "points";
pub const OF_LINKS: &str = "links";
/// The extension of what has had to make room for a link.
const COVERED: &str = "covered";

/// A shared lock on one list. Removing a mount point would unmount it under any command that still runs.
pub struct PointList(File);

impl PointList {
    pub fn claim(paths: &SandboxPaths, own: &str, wanted: &BTreeSet<PathBuf>) -> io::Result<Self> {
        let open = |list, creates| {
            File::options()
                .read(true)
                .append(true)
                .create(creates)
                .open(paths.home_store.with_extension(list))
        };
        // `run` has one home folder for a project, and what the other isolation has left there would be in the way.
        if let Ok(other) = open(if own == OF_MOUNTS { OF_LINKS } else { OF_MOUNTS }, false) {
            Self(other).remove_unless_used(paths, &BTreeSet::new())?;
        }
        let list = Self(open(own, true)?);
        list.remove_unless_used(paths, wanted)?;
        let list = Self(holdpen_sys::locks::shared(list.0, holdpen_sys::locks::Held::Briefly)?);
        list.add(wanted).map(|()| list)
    }

    pub fn add(&self, wanted: &BTreeSet<PathBuf>) -> io::Result<()> {
        if wanted.is_empty() {
            return Ok(());
        }
        let listed = self.read()?;
        let bytes: Vec<u8> = wanted
            .difference(&listed)
            .flat_map(|point| [point.as_os_str().as_bytes(), &[0]].concat())
            .collect();
        (&self.0).write_all(&bytes)
    }

    fn remove_unless_used(&self, paths: &SandboxPaths, kept: &BTreeSet<PathBuf>) -> io::Result<()> {
        let listed = if self.0.try_lock().is_ok() { self.read()? } else { BTreeSet::new() };
        if listed.is_subset(kept) {
            return Ok(());
        }
        for point in listed.difference(kept) {
            remove(paths, point);
        }
        self.0.set_len(0)
    }

    fn read(&self) -> io::Result<BTreeSet<PathBuf>> {
        let mut bytes = vec![0; self.0.metadata()?.len() as usize];
        let length = rustix::io::pread(&self.0, &mut bytes, 0)?;
        let paths = bytes[..length].split(|byte| *byte == 0).filter(|path| !path.is_empty());
        Ok(paths.map(|path| OsStr::from_bytes(path).into()).collect())
    }
}

/// With the folders that held only it. Whatever a command has put in its place stays.
fn remove(paths: &SandboxPaths, point: &Path) {
    let Some(store) =
        paths.tmp_store.iter().chain([&paths.home_store]).find(|store| point.starts_with(store))
    else {
        return;
    };
    let unlink = |path: &Path| {
        let (folder, name) = no_links::open_parent(CWD, path)?;
        let metadata = fs::statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW)?;
        match FileType::from_raw_mode(metadata.st_mode) {
            FileType::Directory => fs::unlinkat(folder, name, AtFlags::REMOVEDIR),
            FileType::Symlink => {
                fs::unlinkat(&folder, name, AtFlags::empty())?;
                match fs::renameat(&folder, name.with_added_extension(COVERED), &folder, name) {
                    Err(Errno::NOENT) => Ok(()),
                    restored => restored,
                }
            }
            _ if metadata.st_size == 0 => fs::unlinkat(folder, name, AtFlags::empty()),
            _ => Err(Errno::EXIST),
        }
    };
    point
        .ancestors()
        .take_while(|up| *up != store.0)
        .try_for_each(unlink)
        .or_log("remove an old mount point");
}

/// Makes mount points and links beneath `root`, where an earlier command may have left anything.
pub struct PointMaker<'a> {
    pub root: BorrowedFd<'a>,
    /// Who gets what is made. `None` leaves it ours.
    pub owner: Option<Identity>,
}

impl PointMaker<'_> {
    pub fn link(&self, path: &Path, target: &Path) -> io::Result<()> {
        let (folder, name) = self.parent(path)?;
        match fs::symlinkat(target, &folder, name) {
            Err(Errno::EXIST) => match fs::readlinkat(&folder, name, Vec::new()) {
                Ok(old) if old.as_bytes() == target.as_os_str().as_bytes() => Ok(()),
                Ok(_) => {
                    fs::unlinkat(&folder, name, AtFlags::empty())?;
                    Ok(fs::symlinkat(target, &folder, name)?)
                }
                // A grant wins over what a command has kept there, which comes back when the link goes.
                Err(_) => {
                    let aside = format!("moved-{:x}", u32::from_ne_bytes(holdpen_sys::random()?));
                    let to = |ending: &str| {
                        fs::renameat_with(
                            &folder,
                            name,
                            &folder,
                            name.with_added_extension(ending),
                            RenameFlags::NOREPLACE,
                        )
                    };
                    to(COVERED).or_else(|_| to(&aside))?;
                    Ok(fs::symlinkat(target, &folder, name)?)
                }
            },
            other => Ok(other?),
        }
    }

    /// The folder that holds the path, which is made if it is missing, and the path's last name.
    pub fn parent<'p>(&self, path: &'p Path) -> io::Result<(OwnedFd, &'p Path)> {
        no_links::open_parent(self.root, path).or_else(|cause| {
            let (parent, name) = path.parent().zip(path.file_name()).ok_or(cause)?;
            Ok((self.point(parent, true)?, name.as_ref()))
        })
    }

    pub fn point(&self, path: &Path, is_folder: bool) -> io::Result<OwnedFd> {
        let (folder, name) = self.parent(path)?;
        let wanted = if is_folder { FileType::Directory } else { FileType::RegularFile };
        for _ in 0..3 {
            match make_empty(&folder, name, is_folder) {
                Ok(()) => self.owner.map_or(Ok(()), |owner| hand_over(owner, &folder, name))?,
                Err(Errno::EXIST) => {}
                Err(error) => return Err(error.into()),
            }
            let point = no_links::open(&folder, name)?;
            if self.owner.is_none() || FileType::from_raw_mode(fs::fstat(&point)?.st_mode) == wanted {
                return Ok(point);
            }
            // An earlier command left something else here. It is moved aside, not lost.
            let aside = format!("moved-{:x}", u32::from_ne_bytes(holdpen_sys::random()?));
            fs::renameat(&folder, name, &folder, name.with_added_extension(aside))?;
        }
        Err(io::Error::other("another command keeps replacing it"))
    }
}

pub fn make_empty(folder: impl AsFd, name: &Path, is_folder: bool) -> rustix::io::Result<()> {
    match is_folder {
        true => fs::mkdirat(folder, name, Mode::from_raw_mode(0o755)),
        false => fs::mknodat(folder, name, FileType::RegularFile, Mode::from_raw_mode(0o644), 0),
    }
}

/// Gives what root has made in a private folder to the command's user. An empty name is the folder itself.
pub fn hand_over(
    Identity { user, group, switches, .. }: Identity,
    folder: impl AsFd,
    name: &Path,
) -> io::Result<()> {
    if switches && (user, group) != (0, 0) {
        let flags = AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW;
        fs::chownat(folder, name, Some(Uid::from_raw(user)), Some(Gid::from_raw(group)), flags)?;
    }
    Ok(())
}
