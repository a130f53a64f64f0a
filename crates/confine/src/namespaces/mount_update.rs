//! Adds approved paths to the mounts of a running command. The whole wider root is built aside first, so each
//! path arrives in one step, with every cover beneath it already in place.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use holdpen_model::{Context, OrLog, Result};
use holdpen_sys::no_links::{self, open};
use rustix::fs::{self, AtFlags, CWD, FileType};
use rustix::mount::{self, OpenTreeFlags, UnmountFlags};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space};

use super::mounts::{INODES_OF_AN_EMPTY, NewRoot, attach, point_maker};
use crate::plan::{Base, Mount, MountUpdate, Plan, Source};

const COPY: OpenTreeFlags = OpenTreeFlags::OPEN_TREE_CLONE
    .union(OpenTreeFlags::OPEN_TREE_CLOEXEC)
    .union(OpenTreeFlags::AT_EMPTY_PATH);

/// For a child of init, which still sees the host. It ends up in the command's mount `namespace`.
pub fn apply(update: &MountUpdate, namespace: &OwnedFd) -> Result<()> {
    holdpen_sys::process::unshare_namespaces(UnshareFlags::NEWNS).cannot("create a mount namespace")?;
    let aside = NewRoot::build(&update.plan, update.identity)?;
    let added = || update.added.iter().filter_map(|index| update.plan.mounts.get(*index));
    let trees: Vec<_> = added()
        .map(|mount| copy_from(&aside, mount))
        .collect::<io::Result<_>>()
        .cannot("copy the new mounts")?;
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Mount))
        .cannot("join the command")?;
    let root = open(CWD, "/".as_ref()).cannot("open the command's root")?;
    let absorbed: Vec<OwnedFd> =
        update.absorbed.iter().filter_map(|(path, inode)| open_mounted(&root, path, *inode)).collect();
    for (mount, tree) in added().zip(trees) {
        add(update, &root, mount, tree).cannot(format_args!("add {} to the sandbox", mount.path))?;
    }
    // A mount that stays shows only what was approved before.
    for mounted in &absorbed {
        detach(mounted).or_log("unmount an approved file");
    }
    if let Some((path, inode)) = &update.gone {
        remove(&update.plan, &root, path, *inode).or_log("unmount a deleted path");
    }
    Ok(())
}

fn relative(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}

/// `None` for a link, which is no mount.
fn copy_from(aside: &NewRoot, mount: &Mount) -> io::Result<Option<OwnedFd>> {
    let lowest = match aside.pin_holders.iter().find(|(path, _)| *path == mount.path) {
        _ if matches!(mount.source, Source::Link(_)) => return Ok(None),
        Some((_, holder)) => holder.try_clone()?,
        None => open(&aside.root, relative(&mount.path))?,
    };
    Ok(Some(mount::open_tree(lowest, "", COPY | OpenTreeFlags::AT_RECURSIVE)?))
}

fn add(update: &MountUpdate, root: &OwnedFd, mount: &Mount, tree: Option<OwnedFd>) -> io::Result<()> {
    let (start, path) = match mount.base {
        Base::Empty => unsealed(&update.plan, root, &mount.path)?,
        _ => (root.try_clone()?, relative(&mount.path)),
    };
    let maker = point_maker(&start, mount.base, update.identity);
    match (&mount.source, mount.base) {
        (Source::Link(target), _) => maker.link(path, target)?,
        (_, Base::Host { .. }) => {}
        _ => drop(maker.point(path, mount.is_folder)?),
    }
    tree.map_or(Ok(()), |tree| attach(&tree, &open(root, relative(&mount.path))?))
}

/// A writable copy of the sealed tmpfs that holds `path`, and the path within it.
fn unsealed<'a>(plan: &Plan, root: &OwnedFd, path: &'a Path) -> io::Result<(OwnedFd, &'a Path)> {
    let holder = plan.mounts.iter().rfind(|mount| path.starts_with(&mount.path) && path != &*mount.path);
    let holder = holder.filter(|mount| matches!(mount.source, Source::Empty { .. }));
    let closed = || io::Error::other("it lies beneath a closed folder");
    let top = &*holder.ok_or_else(closed)?.path;
    let copy = mount::open_tree(open(root, &Path::new(".").join(relative(top)))?, "", COPY)?;
    // A command could have renamed a folder above it, and put a read-only grant in its place.
    let disk = fs::fstatfs(&copy)?;
    if disk.f_type != libc::TMPFS_MAGIC || disk.f_files != INODES_OF_AN_EMPTY {
        return Err(closed());
    }
    holdpen_sys::mount::make_writable(&copy)?;
    Ok((copy, path.strip_prefix(top).map_err(io::Error::other)?))
}

/// The inode is checked because, after a rename inside, the path could name a cover.
fn open_mounted(root: &OwnedFd, path: &Path, inode: (u64, u64)) -> Option<OwnedFd> {
    let is_it = |mounted: &OwnedFd| fs::fstat(mounted).is_ok_and(|stat| (stat.st_dev, stat.st_ino) == inode);
    open(root, relative(path)).ok().filter(is_it)
}

fn detach(mounted: &OwnedFd) -> io::Result<()> {
    Ok(mount::unmount(no_links::path_to(mounted), UnmountFlags::DETACH)?)
}

/// Unmounts the path, and removes its mount point.
fn remove(plan: &Plan, root: &OwnedFd, path: &Path, inode: (u64, u64)) -> io::Result<()> {
    let Some(mounted) = open_mounted(root, path, inode) else { return Ok(()) };
    let is_folder = FileType::from_raw_mode(fs::fstat(&mounted)?.st_mode) == FileType::Directory;
    detach(&mounted)?;
    let (start, path) =
        unsealed(plan, root, path).or_else(|_| root.try_clone().map(|root| (root, relative(path))))?;
    let (folder, name) = no_links::open_parent(&start, path)?;
    Ok(fs::unlinkat(folder, name, if is_folder { AtFlags::REMOVEDIR } else { AtFlags::empty() })?)
}
