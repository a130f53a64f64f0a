//! Makes the folders of a shelter.

use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, lchown, symlink};
use std::path::{Path, PathBuf};

use holdpen_model::backend::Machine;
use holdpen_model::sandbox::SandboxPaths;

use super::Shelter;
use crate::identity::Identity;

/// As with `--network none`. A pod has routes, whatever its cluster's policy says.
fn has_no_route() -> bool {
    let (four, six) = (
        fs::read_to_string("/proc/net/route"),
        fs::read_to_string("/proc/net/ipv6_route").unwrap_or_default(),
    );
    four.is_ok_and(|table| table.lines().count() <= 1) && six.lines().all(|route| route.ends_with(" lo"))
}

impl Shelter {
    pub fn make(
        paths: &SandboxPaths,
        machine: Machine,
        identity: Identity,
        has_landlock: bool,
    ) -> io::Result<Self> {
        let mut shelter = Self { has_landlock, ..Self::lasting(paths, machine) };
        if shelter.owns_machine {
            shelter.has_datagrams = has_no_route();
            return Ok(shelter);
        }
        let name = format!("holdpen-{:08x}", u32::from_ne_bytes(holdpen_sys::random()?));
        let make = |folder: PathBuf| {
            DirBuilder::new().mode(0o700).create(&folder)?;
            lchown(
                &folder,
                identity.switches.then_some(identity.user),
                identity.switches.then_some(identity.group),
            )
            .map(|()| folder)
        };
        let within = |folder: &Path| make(folder.canonicalize()?.join(&name));
        let scratch = within("/tmp".as_ref())
            .or_else(|_| within(&std::env::temp_dir()))
            .or_else(|_| within(&paths.state))?;
        shelter.shared_memory = Some(make(scratch.join("shm"))?);
        match &shelter.tmp {
            Some(store) => symlink(store, scratch.join("tmp"))?,
            None => shelter.tmp = Some(make(scratch.join("tmp"))?),
        }
        // That user cannot reach root's state folder.
        if identity.switches && identity.user != 0 {
            shelter.home = make(scratch.join("home"))?;
        }
        Ok(Self { scratch: Some(scratch), ..shelter })
    }

    /// Carries the user's git name into a home folder that is not the stored one.
    pub fn furnish(&self, paths: &SandboxPaths, identity: Identity) {
        if self.home != paths.home_store.0
            && let Ok(settings) =
                holdpen_sys::files::read_regular(&paths.home_store.join(".gitconfig"), 1 << 20)
        {
            let _ = identity.acting(|| Ok(fs::write(self.home.join(".gitconfig"), settings)));
        }
    }
}
