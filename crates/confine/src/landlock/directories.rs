//! Makes the private folders of a sandbox without mounts.

use std::fs::DirBuilder;
use std::io;
use std::os::unix::fs::{DirBuilderExt, lchown, symlink};
use std::path::{Path, PathBuf};

use holdpen_model::backend::Machine;
use holdpen_model::sandbox::SandboxPaths;
use holdpen_sys::identity::Identity;

use crate::platform::PrivateDirectories;

pub fn make(paths: &SandboxPaths, machine: Machine, identity: Identity) -> io::Result<PrivateDirectories> {
    let mut private = PrivateDirectories::lasting(paths, machine);
    // A container's own `/tmp` and `/dev/shm` are private already.
    if machine == Machine::Own {
        return Ok(private);
    }
    let make = |folder: PathBuf| {
        DirBuilder::new().mode(0o700).create(&folder)?;
        lchown(
            &folder,
            identity.switches.then_some(identity.user),
            identity.switches.then_some(identity.group),
        )
        .map(|()| folder)
    };
    let name = format!("holdpen-{:08x}", u32::from_ne_bytes(holdpen_sys::random()?));
    let within = |folder: &Path| make(folder.canonicalize()?.join(&name));
    let scratch = within("/tmp".as_ref())
        .or_else(|_| within(&std::env::temp_dir()))
        .or_else(|_| within(&paths.state))?;
    private.shared_memory = Some(make(scratch.join("shm"))?);
    match &private.tmp {
        Some(store) => symlink(store, scratch.join("tmp"))?,
        None => private.tmp = Some(make(scratch.join("tmp"))?),
    }
    // Another user cannot reach the stored home folder, which lies in root's state folder.
    if identity.switches && identity.user != 0 {
        private.home = make(scratch.join("home"))?;
    }
    Ok(PrivateDirectories { scratch: Some(scratch), ..private })
}
