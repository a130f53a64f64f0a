//! With namespaces the kernel can judge nearly every call by itself, so the broker has little to do.

use std::path::Path;

use holdpen_model::rules::Access;
use holdpen_trap::{Reply, Syscall, Trap, View};
use rustix::fs::{self, StatVfsMountFlags};
use rustix::io::{Errno, Result};

use crate::confinement::Broker;
use crate::policy::ResolvedPolicy;

pub struct MountBroker;

impl Broker for MountBroker {
    fn complete(&self, policy: &ResolvedPolicy, trap: Trap<'_>, call: &Syscall) -> Result<Reply> {
        match call {
            // Another thread could add a setuid mode after the watch has read it. The mounts still hold for us.
            Syscall::Open(open) if open.how.is_some() && policy.platform().brokers_openat2() => {
                crate::open::open(trap, open)
            }
            _ => Ok(Reply::Proceed),
        }
    }

    /// A cover is read-only and has mode 000.
    fn is_walled(&self, view: &View, access: Access, path: &Path) -> bool {
        path.ancestors().find_map(|up| view.open(up).ok()).is_some_and(|nearest| {
            let is_read_only =
                fs::fstatvfs(&nearest).is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::RDONLY));
            is_read_only
                && (access != Access::Read || fs::fstat(&nearest).is_ok_and(|stat| stat.st_mode & 0o444 == 0))
        })
    }

    /// Another spelling of a name may lead past the mount that is on it.
    fn refusal(&self, policy: &ResolvedPolicy, view: &View, access: Access, path: &Path) -> Option<Errno> {
        let is_shown = path.ancestors().skip(1).any(|up| policy.zone(up).shows_host());
        let errno = if access == Access::Read { Errno::NOENT } else { Errno::ROFS };
        (policy.files().ignores_case(path) && is_shown && !self.is_walled(view, access, path))
            .then_some(errno)
    }
}
