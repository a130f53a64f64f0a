//! Runs a plan's steps. No path is followed through a link: the survey resolved them all, so a
//! link here is one that a command has planted since.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use holdpen_model::{Context, RawPath, Result};
use holdpen_sys::mount::restrict;
use rustix::fs::{self, AtFlags, CWD, FileType, Gid, Mode, OFlags, ResolveFlags, Uid};
use rustix::io::Errno;
use rustix::mount::{
    self, FsMountFlags, FsOpenFlags, MountAttrFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags,
    UnmountFlags,
};

use super::plan::{Ground, Plan, Source, Step};
use crate::identity::Identity;
use crate::init::stage;

const READ_ONLY: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_RDONLY;
const PLAIN: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);

pub(super) struct Builder {
    identity: Identity,
    pub root: OwnedFd,
    /// The copies that carry the pins, each beneath its grant.
    pub hidden: Vec<(RawPath, OwnedFd)>,
    /// They become read-only once everything has been put into them.
    scaffolds: Vec<OwnedFd>,
}

pub(super) fn lay_out(plan: &Plan) -> Result<Builder> {
    // Otherwise a mount that the host makes later would appear, writable, in a read-only grant.
    mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
        .cannot("part from the host's mounts")?;
    let root = open(CWD, &stage::path(stage::NEW_ROOT)).cannot("open the new root")?;
    let mut builder = Builder::new(plan.identity, root);
    for step in &plan.steps {
        builder.take(step).cannot(format_args!("set up {} in the sandbox", step.path))?;
    }
    builder
        .scaffolds
        .iter()
        .try_for_each(|scaffold| restrict(scaffold, READ_ONLY, false))
        .cannot("seal the new root")?;
    Ok(builder)
}

pub fn enter_new_root(plan: &Plan) -> Result<OwnedFd> {
    let builder = lay_out(plan)?;
    // This stacks the old root on the new one, from where it is detached.
    rustix::process::fchdir(&builder.root)
        .and_then(|()| rustix::process::pivot_root(".", "."))
        .and_then(|()| mount::unmount(".", UnmountFlags::DETACH))
        .cannot("enter the new root")?;
    Ok(builder.root)
}

impl Builder {
    pub fn new(identity: Identity, root: OwnedFd) -> Self {
        Self { identity, root, hidden: Vec::new(), scaffolds: Vec::new() }
    }

    /// Puts one step in place.
    fn take(&mut self, step: &Step) -> io::Result<()> {
        let path = step.path.strip_prefix("/").map_err(io::Error::other)?;
        let point = match (&step.source, step.ground) {
            _ if path.as_os_str().is_empty() => self.root.try_clone()?,
            (Source::Link(target), Ground::Scaffold) => {
                return self.in_scaffold(path, || fs::symlinkat(&target.0, &self.root, path));
            }
            (Source::Link(target), _) => return self.link(path, target, step.ground),
            (Source::Text(text), Ground::Scaffold) => {
                let (folder, name) = self.make_parent(path, step.ground)?;
                return write_new(&folder, name, text);
            }
            // No command has had a hand in a scaffold, so its paths need no handles.
            (_, Ground::Scaffold)
                if step.pins.is_empty() && !matches!(step.source, Source::Scaffold { .. }) =>
            {
                self.in_scaffold(path, || make(&self.root, path, step.is_folder))?;
                let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH;
                return Ok(mount::move_mount(self.tree(step)?, "", &self.root, path, flags)?);
            }
            (source, Ground::Host { .. }) => match open(&self.root, path) {
                // What has gone since the survey needs no cover.
                Err(Errno::NOENT) if matches!(source, Source::Cover | Source::Text(_)) => return Ok(()),
                other => other?,
            },
            _ => self.make_point(path, step.is_folder, step.ground)?,
        };

        let tree = self.tree(step)?;
        if step.pins.is_empty() {
            attach(&tree, &point)?;
        } else {
            // Linux refuses to rename what is a mount point anywhere in the namespace. With the pins
            // on a copy that lies hidden beneath, the grant stays one mount, and gives no EXDEV.
            let hidden = self.tree(step)?;
            attach(&hidden, &point)?;
            for (pin, is_folder) in step.pins.iter().rev() {
                attach(
                    &cover(*is_folder)?,
                    &open(&hidden, pin.strip_prefix(&step.path).map_err(io::Error::other)?)?,
                )?;
            }
            attach(&tree, &hidden)?;
            self.hidden.push((step.path.clone(), hidden));
        }
        if matches!(step.source, Source::Scaffold { .. }) {
            self.scaffolds.push(tree.try_clone()?);
        }
        if path.as_os_str().is_empty() {
            self.root = tree;
        }
        Ok(())
    }

    /// The step's source, as a mount that is attached nowhere yet.
    fn tree(&self, step: &Step) -> io::Result<OwnedFd> {
        match &step.source {
            Source::Host { writable: true } => copy(&step.path, PLAIN),
            Source::Host { writable: false } => copy(&step.path, PLAIN | READ_ONLY),
            Source::Device => copy(&step.path, READ_ONLY),
            Source::Staged(name) => copy(&stage::path(name), MountAttrFlags::empty()),
            Source::Stored(store) => {
                let tree = copy(store, PLAIN)?;
                self.hand_over(tree.as_fd(), "".as_ref())?;
                Ok(tree)
            }
            Source::Cover | Source::Link(_) => cover(step.is_folder),
            Source::Text(text) => {
                let name = stage::path(format!("text-{:x}", u64::from_ne_bytes(holdpen_sys::random()?)));
                write_new(CWD, &name, text)?;
                copy(&name, PLAIN | READ_ONLY)
            }
            Source::Scaffold { listable } => {
                let context = mount::fsopen("tmpfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
                mount::fsconfig_set_string(&context, "mode", if *listable { "755" } else { "111" })?;
                mount::fsconfig_create(&context)?;
                Ok(mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, PLAIN)?)
            }
        }
    }

    fn in_scaffold(&self, path: &Path, make: impl Fn() -> rustix::io::Result<()>) -> io::Result<()> {
        match make() {
            Err(Errno::NOENT) => self.make_parent(path, Ground::Scaffold).and_then(|_| Ok(make()?)),
            Err(Errno::EXIST) => Ok(()),
            other => Ok(other?),
        }
    }

    pub fn link(&self, path: &Path, target: &Path, ground: Ground) -> io::Result<()> {
        let (folder, name) = self.make_parent(path, ground)?;
        match fs::symlinkat(target, &folder, name) {
            // What a command has kept in its private folder stays, unless it is a stale link.
            Err(Errno::EXIST) => match fs::readlinkat(&folder, name, Vec::new()) {
                Ok(old) if old.as_bytes() != target.as_os_str().as_encoded_bytes() => {
                    fs::unlinkat(&folder, name, AtFlags::empty())?;
                    Ok(fs::symlinkat(target, &folder, name)?)
                }
                _ => Ok(()),
            },
            other => Ok(other?),
        }
    }

    fn make_parent<'a>(&self, path: &'a Path, ground: Ground) -> io::Result<(OwnedFd, &'a Path)> {
        open_parent(&self.root, path).or_else(|cause| {
            let (parent, name) = path.parent().zip(path.file_name()).ok_or(cause)?;
            Ok((self.make_point(parent, true, ground)?, name.as_ref()))
        })
    }

    pub fn make_point(&self, path: &Path, is_folder: bool, ground: Ground) -> io::Result<OwnedFd> {
        let (folder, name) = self.make_parent(path, ground)?;
        let wanted = if is_folder { FileType::Directory } else { FileType::RegularFile };
        for _ in 0..3 {
            match make(&folder, name, is_folder) {
                Ok(()) if ground == Ground::Private => self.hand_over(folder.as_fd(), name)?,
                Ok(()) | Err(Errno::EXIST) => {}
                Err(error) => return Err(error.into()),
            }
            let point = open(&folder, name)?;
            if ground == Ground::Scaffold || FileType::from_raw_mode(fs::fstat(&point)?.st_mode) == wanted {
                return Ok(point);
            }
            // An earlier command left something else here. It is moved aside, not lost.
            let aside = format!("moved-{:x}", u32::from_ne_bytes(holdpen_sys::random()?));
            fs::renameat(&folder, name, &folder, name.with_added_extension(aside))?;
        }
        Err(io::Error::other("another command keeps replacing it"))
    }

    /// Gives what root made in a private folder to the command's user.
    fn hand_over(&self, folder: BorrowedFd<'_>, name: &Path) -> io::Result<()> {
        let Identity { user, group, switches, .. } = self.identity;
        if switches && (user, group) != (0, 0) {
            let flags = AtFlags::EMPTY_PATH | AtFlags::SYMLINK_NOFOLLOW;
            fs::chownat(folder, name, Some(Uid::from_raw(user)), Some(Gid::from_raw(group)), flags)?;
        }
        Ok(())
    }
}

fn make(folder: &OwnedFd, name: &Path, is_folder: bool) -> rustix::io::Result<()> {
    match is_folder {
        true => fs::mkdirat(folder, name, Mode::from_raw_mode(0o755)),
        false => fs::mknodat(folder, name, FileType::RegularFile, Mode::from_raw_mode(0o644), 0),
    }
}

/// The folder that holds the path, reached through no link, and the path's last name.
pub fn open_parent(start: impl AsFd, path: &Path) -> io::Result<(OwnedFd, &Path)> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let parent = if parent.as_os_str().is_empty() { Path::new(".") } else { parent };
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    Ok((fs::openat2(start, parent, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)?, name.as_ref()))
}

/// A handle on the path itself, even if it is a link.
pub fn open(folder: impl AsFd, path: &Path) -> rustix::io::Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    fs::openat2(folder, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS)
}

/// A copy of the mounts at and beneath `path`, with these attributes on each.
fn copy(path: &Path, attributes: MountAttrFlags) -> io::Result<OwnedFd> {
    let source =
        fs::openat2(CWD, path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), ResolveFlags::NO_SYMLINKS)?;
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE
        | OpenTreeFlags::AT_EMPTY_PATH;
    let tree = mount::open_tree(source, "", flags)?;
    if !attributes.is_empty() {
        restrict(&tree, attributes, true)?;
    }
    Ok(tree)
}

/// Its mode is 000 and it is read-only, so not even its owner can open or change it.
fn cover(is_folder: bool) -> io::Result<OwnedFd> {
    copy(&stage::path(if is_folder { stage::COVER_FOLDER } else { stage::COVER_FILE }), READ_ONLY)
}

pub(super) fn attach(tree: &OwnedFd, point: &OwnedFd) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(mount::move_mount(tree, "", point, "", flags)?)
}

fn write_new(folder: impl AsFd, name: &Path, text: &str) -> io::Result<()> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    File::from(fs::openat(folder, name, flags, Mode::from_raw_mode(0o644))?).write_all(text.as_bytes())
}
