//! Makes a plan's mounts, and enters the new root. No path is followed through a link: they were all resolved,
//! so a link here is one that a command has planted since.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use holdpen_model::{Context, RawPath, Result};
use holdpen_sys::identity::Identity;
use holdpen_sys::mount::restrict;
use holdpen_sys::no_links::open;
use rustix::fs::{self, CWD, Mode, OFlags, ResolveFlags};
use rustix::io::Errno;
use rustix::mount::{
    self, FsMountFlags, FsOpenFlags, MountAttrFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags,
    UnmountFlags,
};

use super::stage;
use crate::mount_points::{PointMaker, hand_over, make_empty};
use crate::plan::{Base, Mount, Plan, Source};

/// An odd limit, by which a later update tells such a tmpfs from one of the host's.
pub const INODES_OF_AN_EMPTY: u64 = 1_000_003;

const READ_ONLY: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_RDONLY;
const PLAIN: MountAttrFlags = MountAttrFlags::MOUNT_ATTR_NOSUID.union(MountAttrFlags::MOUNT_ATTR_NODEV);

/// A new root that has not been entered.
pub struct NewRoot {
    identity: Identity,
    pub root: OwnedFd,
    /// The copies that carry the pins, each hidden beneath its grant.
    pub pin_holders: Vec<(RawPath, OwnedFd)>,
    /// The empty folders, which become read-only once everything has been put into them.
    to_seal: Vec<OwnedFd>,
}

pub fn enter_new_root(plan: &Plan, identity: Identity) -> Result<OwnedFd> {
    let NewRoot { root, .. } = NewRoot::build(plan, identity)?;
    // This stacks the old root on the new one, from where it is detached.
    rustix::process::fchdir(&root)
        .and_then(|()| rustix::process::pivot_root(".", "."))
        .and_then(|()| mount::unmount(".", UnmountFlags::DETACH))
        .cannot("enter the new root")?;
    Ok(root)
}

impl NewRoot {
    pub fn build(plan: &Plan, identity: Identity) -> Result<Self> {
        // Otherwise a mount that the host makes later would appear, writable, in a read-only grant.
        mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
            .cannot("part from the host's mounts")?;
        let root = open(CWD, &stage::path(stage::NEW_ROOT)).cannot("open the new root")?;
        let mut new = Self { identity, root, pin_holders: Vec::new(), to_seal: Vec::new() };
        for mount in &plan.mounts {
            new.add(mount).cannot(format_args!("set up {} in the sandbox", mount.path))?;
        }
        new.to_seal
            .iter()
            .try_for_each(|folder| restrict(folder, READ_ONLY, false))
            .cannot("seal the new root")?;
        Ok(new)
    }

    fn add(&mut self, mount: &Mount) -> io::Result<()> {
        let path = mount.path.strip_prefix("/").map_err(io::Error::other)?;
        let maker = point_maker(&self.root, mount.base, self.identity);
        // No command has had a hand in an empty folder of ours, so paths in one need no handles, which saves time.
        let in_empty = |make: &dyn Fn() -> rustix::io::Result<()>| match make() {
            Err(Errno::NOENT) => maker.parent(path).and_then(|_| Ok(make()?)),
            Err(Errno::EXIST) => Ok(()),
            other => Ok(other?),
        };
        let point = match (&mount.source, mount.base) {
            _ if path.as_os_str().is_empty() => self.root.try_clone()?,
            (Source::Link(target), Base::Empty) => {
                return in_empty(&|| fs::symlinkat(&target.0, &self.root, path));
            }
            (Source::Link(target), _) => return maker.link(path, target),
            (Source::Text(text), Base::Empty) => {
                return maker.parent(path).and_then(|(folder, name)| write_new(folder, name, text));
            }
            (_, Base::Empty) if mount.pins.is_empty() && !matches!(mount.source, Source::Empty { .. }) => {
                in_empty(&|| make_empty(&self.root, path, mount.is_folder))?;
                return Ok(mount::move_mount(
                    self.tree(mount)?,
                    "",
                    &self.root,
                    path,
                    MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH,
                )?);
            }
            (source, Base::Host { .. }) => match open(&self.root, path) {
                // What has gone since the policy was resolved needs no cover.
                Err(Errno::NOENT) if matches!(source, Source::Cover | Source::Text(_)) => return Ok(()),
                other => other?,
            },
            _ => maker.point(path, mount.is_folder)?,
        };
        if let Source::Text(text) = &mount.source {
            let name = stage_text(text)?;
            attach(&copy(&name, PLAIN | READ_ONLY)?, &point)?;
            // The stage outlasts the command, and the mount keeps the file for as long as it is needed.
            return Ok(fs::unlink(&name)?);
        }

        let tree = self.tree(mount)?;
        if mount.pins.is_empty() {
            attach(&tree, &point)?;
        } else {
            // Linux refuses to rename what is a mount point anywhere in the namespace. But a mount on a folder also
            // makes renames in and out of it fail with EXDEV. So the pins go on a second copy, beneath the grant.
            let holder = self.tree(mount)?;
            attach(&holder, &point)?;
            for (pin, is_folder) in mount.pins.iter().rev() {
                attach(
                    &cover(*is_folder)?,
                    &open(&holder, pin.strip_prefix(&mount.path).map_err(io::Error::other)?)?,
                )?;
            }
            attach(&tree, &holder)?;
            self.pin_holders.push((mount.path.clone(), holder));
        }
        if matches!(mount.source, Source::Empty { .. }) {
            self.to_seal.push(tree.try_clone()?);
        }
        if path.as_os_str().is_empty() {
            self.root = tree;
        }
        Ok(())
    }

    /// The mount's source, attached nowhere yet.
    fn tree(&self, mount: &Mount) -> io::Result<OwnedFd> {
        match &mount.source {
            Source::Host { writable: true } => copy(&mount.path, PLAIN),
            Source::Host { writable: false } => copy(&mount.path, PLAIN | READ_ONLY),
            Source::Device => copy(&mount.path, READ_ONLY),
            Source::Staged(name) => copy(&stage::path(name), MountAttrFlags::empty()),
            Source::Stored(store) => {
                let tree = copy(store, PLAIN)?;
                hand_over(self.identity, &tree, "".as_ref()).map(|()| tree)
            }
            Source::Cover | Source::Link(_) => cover(mount.is_folder),
            Source::Text(text) => copy(&stage_text(text)?, PLAIN | READ_ONLY),
            Source::Empty { listable } => {
                let context = mount::fsopen("tmpfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
                mount::fsconfig_set_string(&context, "mode", if *listable { "755" } else { "111" })?;
                mount::fsconfig_set_string(&context, "nr_inodes", INODES_OF_AN_EMPTY.to_string())?;
                mount::fsconfig_create(&context)?;
                Ok(mount::fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, PLAIN)?)
            }
        }
    }
}

pub fn point_maker(root: &OwnedFd, base: Base, identity: Identity) -> PointMaker<'_> {
    PointMaker { root: root.as_fd(), owner: (base == Base::Private).then_some(identity) }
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

pub fn attach(tree: &OwnedFd, point: &OwnedFd) -> io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    Ok(mount::move_mount(tree, "", point, "", flags)?)
}

fn stage_text(text: &str) -> io::Result<std::path::PathBuf> {
    let name = stage::path(format!("text-{:x}", u64::from_ne_bytes(holdpen_sys::random()?)));
    write_new(CWD, &name, text).map(|()| name)
}

fn write_new(folder: impl AsFd, name: &Path, text: &str) -> io::Result<()> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    File::from(fs::openat(folder, name, flags, Mode::from_raw_mode(0o644))?)
        .write_all(holdpen_model::text::decode(text).as_encoded_bytes())
}
