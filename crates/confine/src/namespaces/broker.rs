//! With namespaces the kernel can judge nearly every call by itself, so the broker has little to do.

use std::path::Path;
use std::sync::OnceLock;

use holdpen_model::rules::Access;
use holdpen_sys::no_links;
use holdpen_trap::{Located, Reply, Syscall, Trap, View};
use rustix::fs::{self, FileType, StatVfsMountFlags};
use rustix::io::{Errno, Result};

use crate::brokered::rights::may_change;
use crate::brokered::{attributes, names, open, single_files, status};
use crate::confinement::Broker;
use crate::policy::ResolvedPolicy;

#[derive(Default)]
pub struct MountBroker {
    /// The host's own files. A mount of a single file stays with the old one when the host replaces it.
    host: OnceLock<Result<View>>,
}

impl MountBroker {
    fn host_if_replaced(&self, policy: &ResolvedPolicy, trap: Trap<'_>, at: &Located) -> Option<&View> {
        if at.descriptor.is_some() || !policy.is_single_file(at.real()) {
            return None;
        }
        let host =
            self.host.get_or_init(|| no_links::open(fs::CWD, "/".as_ref()).map(View::new)).as_ref().ok()?;
        let inode = |view: &View| {
            view.open(at.real()).and_then(fs::fstat).ok().map(|found| (found.st_dev, found.st_ino))
        };
        let is_plain = matches!(host.kind(at.real()), None | Some(FileType::RegularFile));
        (is_plain && inode(host) != inode(trap.view)).then_some(host)
    }
}

impl Broker for MountBroker {
    fn complete(&self, policy: &ResolvedPolicy, trap: Trap<'_>, call: &Syscall) -> Result<Reply> {
        if let Some(saved) = single_files::save(policy, trap, call) {
            return saved;
        }
        let Some(at) = call.subject() else { return Ok(Reply::Proceed) };
        if let Some(view) = self.host_if_replaced(policy, trap, at) {
            // No mount holds here, so the policy is asked.
            let (trap, may_write) = (Trap { view, ..trap }, may_change(policy, at.real()));
            return match call {
                Syscall::Open(call) if may_write || !call.writes() => open::open(trap, call),
                Syscall::Stat { query, .. } => status::describe(trap, &view.open(at.real())?, *query),
                Syscall::Change { change, .. } => attributes::change(policy, trap, at, change),
                _ => Ok(Reply::Proceed),
            };
        }
        match call {
            // Another thread could add a setuid mode after the watch has read it. The mounts still hold for us.
            Syscall::Open(call)
                if at.is_moved() || (call.how.is_some() && policy.platform().brokers_openat2()) =>
            {
                open::open(trap, call)
            }
            _ if !at.is_moved() => Ok(Reply::Proceed),
            // It is the draft of a single file.
            Syscall::Stat { query, .. } => status::describe(trap, &trap.view.open(at.real())?, *query),
            Syscall::Change { change, .. } => attributes::change(policy, trap, at, change),
            Syscall::Make { .. } | Syscall::Delete { .. } | Syscall::Rename { .. } => {
                names::change(policy, trap, call).map(|()| Reply::DONE)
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
