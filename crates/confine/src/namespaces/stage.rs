//! The private folders that all commands of a sandbox share, ready to be mounted into each new root. init keeps
//! them in a tmpfs over the host's `/proc`, the one folder that every host has and no grant can name.

use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use holdpen_model::{Context, Result};
use holdpen_sys::identity::Identity;
use rustix::fs::{Mode, OFlags};
use rustix::mount::{MountFlags, MountPropagationFlags, mount, mount_bind, mount_change};

use super::availability::failure;
use crate::confinement::SetUpError;
use crate::platform::{DEVICE_LINKS, DEVICES};

const STAGE: &str = "/proc";
pub const NEW_ROOT: &str = "root";
pub const COVER_FOLDER: &str = "closed-folder";
pub const COVER_FILE: &str = "closed-file";

pub fn path(name: impl AsRef<Path>) -> PathBuf {
    Path::new(STAGE).join(name)
}

pub fn build(identity: Identity) -> Result<(), SetUpError> {
    let plain = MountFlags::NOSUID | MountFlags::NODEV;
    // The host's later mounts reach init, so a later grant sees them. None of ours reach the host.
    mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)
        .and_then(|()| mount("tmpfs", STAGE, "tmpfs", plain, c"mode=755"))
        .map_err(|cause| failure("mount the private folders", cause))?;
    rustix::process::umask(Mode::empty());
    lay_out().cannot("make the private folders")?;

    // Root owns /proc/sys and its like, and needs no capability to write there.
    let proc_flags = plain | MountFlags::NOEXEC | if identity.user == 0 { MountFlags::RDONLY } else { plain };
    mount("proc", path("proc"), "proc", proc_flags, None).map_err(|cause| failure("mount /proc", cause))?;
    mount(
        "devpts",
        path("dev/pts"),
        "devpts",
        MountFlags::NOSUID | MountFlags::NOEXEC,
        c"ptmxmode=666,mode=620",
    )
    .cannot("mount /dev/pts")?;
    Ok(DEVICES.iter().try_for_each(|name| lend_device(name).cannot(format_args!("mount /dev/{name}")))?)
}

fn lay_out() -> io::Result<()> {
    let shared = ["tmp", "run", "dev/shm"].map(|name| (name, 0o1777));
    let fixed = [(NEW_ROOT, 0o755), ("proc", 0o555), ("dev", 0o755), ("dev/pts", 0o755), (COVER_FOLDER, 0)];
    for (name, mode) in fixed.into_iter().chain(shared) {
        rustix::fs::mkdir(path(name), Mode::from_raw_mode(mode))?;
    }
    rustix::fs::open(path(COVER_FILE), OFlags::CREATE | OFlags::CLOEXEC, Mode::empty())?;
    DEVICE_LINKS.iter().try_for_each(|(name, target)| symlink(target, path("dev").join(name)))
}

/// Read-only, which leaves reading and writing the device, but not changing the host's node.
fn lend_device(name: &str) -> io::Result<()> {
    let point = path("dev").join(name);
    fs::File::create(&point)?;
    mount_bind(Path::new("/dev").join(name), &point)?;
    let mounted = rustix::fs::open(&point, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
    holdpen_sys::mount::restrict(mounted, rustix::mount::MountAttrFlags::MOUNT_ATTR_RDONLY, false)
}
