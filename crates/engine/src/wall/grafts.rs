//! Adds approved paths to the wall of a running command. The whole new root is laid out aside first, so
//! each path arrives in one step with every cover beneath it already in place.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;

use holdpen_model::{Context, RawPath, Result};
use rustix::fs::{self, AtFlags, CWD, FileType};
use rustix::mount::{self, OpenTreeFlags, UnmountFlags};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space};
use serde::{Deserialize, Serialize};

use super::mounts::{self, Builder, attach, open};
use super::plan::{Ground, Plan, Source, Step};

#[derive(Debug, Serialize, Deserialize)]
pub struct Refit {
    pub plan: Plan,
    /// The indexes of the steps that the command lacks.
    pub grafts: Vec<usize>,
    /// A path that the host has lost, with the device and inode that it had.
    pub gone: Option<(RawPath, (u64, u64))>,
    /// Writable files that a new folder takes in, likewise. Linux renames no mount point, even a covered one.
    pub absorbed: Vec<(RawPath, (u64, u64))>,
}

const COPY: OpenTreeFlags = OpenTreeFlags::OPEN_TREE_CLONE
    .union(OpenTreeFlags::OPEN_TREE_CLOEXEC)
    .union(OpenTreeFlags::AT_EMPTY_PATH);

/// For a process of its own, which ends up in the command's mount namespace.
pub fn refit(Refit { plan, grafts, gone, absorbed }: &Refit, namespace: &OwnedFd) -> Result<()> {
    holdpen_sys::process::unshare_namespaces(UnshareFlags::NEWNS).cannot("create a mount namespace")?;
    let aside = mounts::lay_out(plan)?;
    let steps = || grafts.iter().filter_map(|index| plan.steps.get(*index));
    let trees: Vec<_> =
        steps().map(|step| cut(&aside, step)).collect::<io::Result<_>>().cannot("copy the new mounts")?;
    move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Mount))
        .cannot("join the command")?;
    let root = open(CWD, "/".as_ref()).cannot("open the command's root")?;
    let absorbed: Vec<OwnedFd> =
        absorbed.iter().filter_map(|(path, inode)| open_mounted(&root, path, *inode)).collect();
    for (step, tree) in steps().zip(trees) {
        graft(plan, &root, step, tree).cannot(format_args!("add {} to the sandbox", step.path))?;
    }
    absorbed.iter().for_each(|mounted| drop(detach(mounted)));
    // A name that stays shows only what was approved before.
    let _ = gone.as_ref().map(|(path, inode)| remove(plan, &root, path, *inode));
    Ok(())
}

fn relative(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}

fn cut(aside: &Builder, step: &Step) -> io::Result<Option<OwnedFd>> {
    let lowest = match aside.hidden.iter().find(|(path, _)| *path == step.path) {
        _ if matches!(step.source, Source::Link(_)) => return Ok(None),
        Some((_, hidden)) => hidden.try_clone()?,
        None => open(&aside.root, relative(&step.path))?,
    };
    Ok(Some(mount::open_tree(lowest, "", COPY | OpenTreeFlags::AT_RECURSIVE)?))
}

fn graft(plan: &Plan, root: &OwnedFd, step: &Step, tree: Option<OwnedFd>) -> io::Result<()> {
    let (builder, path) = match step.ground {
        Ground::Scaffold => unsealed(plan, root, &step.path)?,
        _ => (Builder::new(plan.identity, root.try_clone()?), relative(&step.path)),
    };
    match (&step.source, step.ground) {
        (Source::Link(target), _) => builder.link(path, target, step.ground)?,
        (_, Ground::Host { .. }) => {}
        _ => drop(builder.make_point(path, step.is_folder, step.ground)?),
    }
    tree.map_or(Ok(()), |tree| attach(&tree, &open(root, relative(&step.path))?))
}

/// A writable copy of the scaffold that holds `path`, which the command never sees. Only the root and the
/// folders in it qualify: a command could have renamed a deeper one, and put a read-only grant in its place.
fn unsealed<'a>(plan: &Plan, root: &OwnedFd, path: &'a Path) -> io::Result<(Builder, &'a Path)> {
    let holder = plan.steps.iter().rfind(|step| path.starts_with(&step.path) && path != &*step.path);
    let holder =
        holder.filter(|step| matches!(step.source, Source::Scaffold { .. }) && step.path.iter().count() <= 2);
    let top = &*holder.ok_or_else(|| io::Error::other("it lies beneath a closed folder"))?.path;
    let copy = mount::open_tree(open(root, &Path::new(".").join(relative(top)))?, "", COPY)?;
    holdpen_sys::mount::make_writable(&copy)?;
    Ok((Builder::new(plan.identity, copy), path.strip_prefix(top).map_err(io::Error::other)?))
}

/// After a rename inside, the path could name a cover.
fn open_mounted(root: &OwnedFd, path: &Path, inode: (u64, u64)) -> Option<OwnedFd> {
    let is_it =
        |mounted: &OwnedFd| fs::fstat(mounted).is_ok_and(|facts| (facts.st_dev, facts.st_ino) == inode);
    open(root, relative(path)).ok().filter(is_it)
}

fn detach(mounted: &OwnedFd) -> io::Result<()> {
    Ok(mount::unmount(format!("/proc/self/fd/{}", mounted.as_raw_fd()), UnmountFlags::DETACH)?)
}

fn remove(plan: &Plan, root: &OwnedFd, path: &Path, inode: (u64, u64)) -> io::Result<()> {
    let Some(mounted) = open_mounted(root, path, inode) else { return Ok(()) };
    let facts = fs::fstat(&mounted)?;
    detach(&mounted)?;
    let plain = || Ok::<_, io::Error>((Builder::new(plan.identity, root.try_clone()?), relative(path)));
    let (builder, path) = unsealed(plan, root, path).or_else(|_| plain())?;
    let is_folder = FileType::from_raw_mode(facts.st_mode) == FileType::Directory;
    let (folder, name) = mounts::open_parent(&builder.root, path)?;
    Ok(fs::unlinkat(folder, name, if is_folder { AtFlags::REMOVEDIR } else { AtFlags::empty() })?)
}
