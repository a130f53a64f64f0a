//! The broker of a sandbox without namespaces. It has two duties.
//!
//! - What Landlock cannot judge, such as `chmod` and `connect`, is never left to the kernel. The broker does it, with
//!   the command's rights, on the copy of the arguments that was judged. That is part of the wall.
//! - What the policy allows and the ruleset does not cover, such as a new file in a split folder, it does too.

mod attributes;
mod dns;
mod files;
mod kept_sockets;
mod processes;
mod queries;
mod rights;
mod sockets;
mod terminals;

use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;

use holdpen_model::rules::Access;
use holdpen_trap::{Reply, Syscall, Trap, View};
use rustix::io::{Errno, Result};

use super::loopback::SharedLoopback;
use crate::confinement::Broker;
use crate::plan::{Plan, Right};
use crate::policy::ResolvedPolicy;

pub struct LandlockBroker {
    files: files::Files,
    sockets: sockets::Sockets,
    dns: dns::DatagramAnswers,
    processes: processes::OwnProcesses,
}

impl LandlockBroker {
    pub fn new(policy: &ResolvedPolicy, plan: &Plan, init: u32, loopback: Arc<SharedLoopback>) -> Self {
        Self {
            files: files::Files::new(plan),
            sockets: sockets::Sockets::new(loopback, init, policy.platform().identity),
            dns: dns::DatagramAnswers::default(),
            processes: processes::OwnProcesses { init },
        }
    }
}

impl Broker for LandlockBroker {
    fn complete(&self, policy: &ResolvedPolicy, trap: Trap<'_>, call: &Syscall) -> Result<Reply> {
        if call.subject().is_some_and(|at| self.processes.is_strangers(trap, at.real())) {
            return Err(Errno::NOENT);
        }
        match call {
            Syscall::Open(open) => self.files.open(policy, trap, open),
            Syscall::Make { at, .. } | Syscall::Delete { at, .. } | Syscall::Symlink { at, .. } => {
                self.files.change_names(policy, trap, call, &[at])
            }
            Syscall::Rename { from, to, .. } | Syscall::Link { from, to } => {
                self.files.change_names(policy, trap, call, &[from, to])
            }
            Syscall::Change { at, change } => attributes::change(policy, trap, at, change),
            Syscall::Stat { at, query } => queries::answer(policy, trap, at, *query),
            Syscall::List { descriptor } => queries::list(policy, trap, *descriptor),
            Syscall::OnProcess { target } => self.processes.check(trap, *target),
            Syscall::Socket { family, kind, protocol } => self.sockets.make(trap, *family, *kind, *protocol),
            Syscall::SocketPair { family, kind, descriptors } => {
                sockets::make_pair(trap, *family, *kind, *descriptors)
            }
            Syscall::Bind { socket, address } => self.sockets.bind(trap, *socket, address),
            Syscall::Listen { socket } => self.sockets.listen(trap, *socket),
            Syscall::Connect { socket, address } => self.sockets.connect_elsewhere(trap, *socket, address),
            Syscall::Receive { socket, buffers } => {
                self.dns.receive(trap, *socket, *buffers, || self.socket(trap, *socket))
            }
            // Landlock judges a start. A socket that could send to any address was shut for sending when it was made.
            Syscall::Exec { .. } | Syscall::Send { .. } | Syscall::Allocate { .. } | Syscall::Unread => {
                Ok(Reply::Proceed)
            }
        }
    }

    fn is_walled(&self, _view: &View, access: Access, path: &Path) -> bool {
        !self.files.coverage.covers(path, if access == Access::Read { Right::Read } else { Right::Write })
    }

    /// Landlock would say `EACCES`. Programs cope better with what mounts give: it is absent, or read-only.
    fn refusal(&self, policy: &ResolvedPolicy, view: &View, access: Access, path: &Path) -> Option<Errno> {
        let has_folder =
            || path.parent().is_none_or(|folder| policy.shows(folder) && view.kind(folder).is_some());
        Some(if access != Access::Read && has_folder() { Errno::ROFS } else { Errno::NOENT })
    }

    fn socket(&self, trap: Trap<'_>, descriptor: i32) -> Result<OwnedFd> {
        self.sockets.kept.get(trap, descriptor)
    }

    fn forget_socket(&self, socket: &OwnedFd) {
        self.sockets.kept.forget(socket);
    }

    fn may_have_bound(&self, mode: u32) -> bool {
        mode & rights::OWN_SOCKET != 0
    }

    fn connect_inside(&self, trap: Trap<'_>, socket: OwnedFd, address: SocketAddr) -> Result<Reply> {
        self.sockets.connect_inside(trap, socket, address)
    }

    fn connect_file(&self, trap: Trap<'_>, socket: i32, file: Result<OwnedFd>) -> Result<Reply> {
        self.sockets.connect_file(trap, socket, file?)
    }

    fn deliver_answer(&self, socket: &OwnedFd, answer: &[u8]) -> Result<()> {
        self.dns.deliver(socket, answer)
    }
}
