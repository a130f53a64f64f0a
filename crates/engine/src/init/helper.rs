//! A child of init that carries out one approval. It has init's view of the host, which no stub keeps.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use holdpen_sys::channel::Channel;
use rustix::fs::{self, AtFlags, CWD, FileType, Mode};

use crate::identity::Identity;
use crate::orders::{Chore, HostChange};
use crate::wall;

pub fn main(engine: &Channel) -> i32 {
    let received =
        holdpen_sys::process::close_other_descriptors(&[engine.as_fd()]).and_then(|()| engine.receive_with());
    let Ok(Some((chore, descriptors))) = received else { return 1 };
    let sent = match (chore, descriptors.first()) {
        (Chore::Refit(refit), Some(namespace)) => engine.send(&wall::refit(&refit, namespace)),
        (Chore::OnHost { identity, path, change }, _) => {
            let changed = change_host(identity, &path, change);
            let outcome =
                changed.as_ref().map(drop).map_err(|cause| cause.raw_os_error().unwrap_or(libc::EIO));
            engine.send_with(&outcome, changed.ok().as_slice())
        }
        (Chore::Refit(_), None) => return 1,
    };
    i32::from(sent.is_err())
}

/// With the command's own rights. Returns a handle on what was made or deleted.
fn change_host(identity: Identity, path: &Path, change: HostChange) -> io::Result<OwnedFd> {
    wall::drop_privileges(identity)?;
    let (folder, name) = wall::open_parent(CWD, path)?;
    let before = wall::open(&folder, name);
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
    Ok(wall::open(&folder, name)?)
}
