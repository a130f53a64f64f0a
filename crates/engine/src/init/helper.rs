//! A child of init that carries out one approval. Unlike a stub, it still sees the host's files.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use holdpen_sys::channel::Channel;
use holdpen_sys::identity::Identity;
use holdpen_sys::no_links;
use rustix::fs::{self, AtFlags, CWD, FileType, Mode};

use crate::messages::{HelperRequest, HostChange};

pub fn main(engine: &Channel) -> i32 {
    let received =
        holdpen_sys::process::close_other_descriptors(&[engine.as_fd()]).and_then(|()| engine.receive_with());
    let Ok(Some((request, descriptors))) = received else { return 1 };
    let sent = match (request, descriptors.first()) {
        (HelperRequest::UpdateMounts(update), Some(namespace)) => {
            engine.send(&holdpen_confine::apply_mount_update(&update, namespace))
        }
        (HelperRequest::ChangeHost { identity, path, change }, _) => {
            let changed = change_host(identity, &path, change);
            let outcome =
                changed.as_ref().map(drop).map_err(|cause| cause.raw_os_error().unwrap_or(libc::EIO));
            engine.send_with(&outcome, changed.ok().as_slice())
        }
        (HelperRequest::UpdateMounts(_), None) => return 1,
    };
    i32::from(sent.is_err())
}

/// With the command's own rights. Returns a handle on what was made or deleted.
fn change_host(identity: Identity, path: &Path, change: HostChange) -> io::Result<OwnedFd> {
    identity.assume()?;
    let (folder, name) = no_links::open_parent(CWD, path)?;
    let before = no_links::open(&folder, name);
    match change {
        HostChange::MakeFile => {
            fs::mknodat(&folder, name, FileType::RegularFile, Mode::RUSR | Mode::WUSR, 0)?
        }
        HostChange::MakeFolder { mode } => fs::mkdirat(&folder, name, Mode::from_raw_mode(mode))?,
        HostChange::Delete { is_folder } => {
            fs::unlinkat(&folder, name, if is_folder { AtFlags::REMOVEDIR } else { AtFlags::empty() })?;
            return Ok(before?);
        }
    }
    Ok(no_links::open(&folder, name)?)
}
