//! The broker of a sandbox without namespaces. It has two duties.
//!
//! - What Landlock cannot judge, such as `chmod` and `connect`, is never left to the kernel. The broker does it, with
//!   the command's rights, on the copy of the arguments that was judged. That is part of the wall.
//! - What the policy allows and the ruleset does not cover, such as a new file in a split folder, it does too.

mod dns;
mod files;
mod kept_sockets;
mod listings;
mod processes;
mod queries;
mod sockets;
mod terminals;

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;

use holdpen_model::rules::Access;
use holdpen_model::text::show;
use holdpen_trap::{Located, Query, Reply, Syscall, Trap, View};
use parking_lot::Mutex;
use rustix::io::{Errno, Result};

use super::shared::Shared;
use crate::addresses::DNS_STUB;
use crate::brokered::{attributes, rights, single_files};
use crate::confinement::Broker;
use crate::plan::{Plan, Right};
use crate::policy::ResolvedPolicy;

pub struct LandlockBroker {
    files: files::Files,
    listings: listings::Listings,
    sockets: sockets::Sockets,
    dns: dns::DatagramAnswers,
    processes: processes::OwnProcesses,
    shared: Arc<Shared>,
    warnings: Mutex<BTreeSet<String>>,
}

impl LandlockBroker {
    pub fn new(policy: &ResolvedPolicy, plan: &Plan, init: u32, shared: Arc<Shared>) -> Self {
        Self {
            files: files::Files::new(plan),
            listings: listings::Listings::default(),
            sockets: sockets::Sockets::new(Arc::clone(&shared), init, policy.platform().identity),
            dns: dns::DatagramAnswers::default(),
            processes: processes::OwnProcesses { init },
            shared,
            warnings: Mutex::default(),
        }
    }

    fn warn(&self, warning: String) {
        let mut warnings = self.warnings.lock();
        if warnings.len() < 5 {
            warnings.insert(warning);
        }
    }

    /// Only the kernel can start a program, and it refuses one that has no Landlock rule.
    fn check_start(&self, policy: &ResolvedPolicy, trap: Trap<'_>, program: &Located) {
        let path = program.real();
        if policy.zone(path).is_granted()
            && !self.files.coverage.covers(path, Right::Read)
            && trap.view.exists(program)
        {
            let fix = if policy.is_strict() { "leave out --strict, or start" } else { "start" };
            self.warn(format!("{} had no Landlock rule when this command began, so it cannot start; {fix} it from the next command", show(path)));
        }
    }

    /// For a call that only the kernel can make, on a path that is kept elsewhere.
    fn lead_kernel_to(&self, trap: Trap<'_>, at: &Located) -> Result<Reply> {
        trap.view.open(at.real())?;
        for (name, place) in &at.moves {
            if let Err(errno) = self.shared.tmp_links.make(trap, name, place) {
                let name = show(name);
                self.warn(format!("the host has its own {name}, so a command cannot enter or start the sandbox's; use another name, or $TMPDIR"));
                return Err(errno);
            }
        }
        Ok(Reply::Proceed)
    }
}

impl Broker for LandlockBroker {
    fn complete(&self, policy: &ResolvedPolicy, trap: Trap<'_>, call: &Syscall) -> Result<Reply> {
        if call.subject().is_some_and(|at| self.processes.is_strangers(trap, at.real())) {
            return Err(Errno::NOENT);
        }
        if let Some(saved) = single_files::save(policy, trap, call) {
            return saved;
        }
        match call {
            Syscall::Exec { at, .. } | Syscall::Stat { at, query: Query::ChangeFolder | Query::Other }
                if at.is_moved() =>
            {
                self.lead_kernel_to(trap, at)
            }
            Syscall::Exec { at, .. } => {
                self.check_start(policy, trap, at);
                Ok(Reply::Proceed)
            }
            Syscall::IpcGet { kind, key, size, flags } => {
                self.shared.ipc.get(trap, *kind, *key, *size, *flags)
            }
            Syscall::IpcUse { kind, id, command } => self.shared.ipc.check(trap, *kind, *id, *command),
            Syscall::AddressOf { socket, is_peer, buffer, length } => {
                self.shared.addresses.answer(trap, *socket, *is_peer, *buffer, *length)
            }
            Syscall::CurrentFolder { buffer, room } => queries::current_folder(policy, trap, *buffer, *room),
            Syscall::Open(open) => {
                self.listings.restart(trap, if open.at.is_moved() { &open.at.given } else { open.at.real() });
                self.files.open(policy, trap, open)
            }
            Syscall::Make { at, .. } | Syscall::Delete { at, .. } | Syscall::Symlink { at, .. } => {
                self.files.change_names(policy, trap, call, &[at])
            }
            Syscall::Rename { from, to, .. } | Syscall::Link { from, to } => {
                self.files.change_names(policy, trap, call, &[from, to])
            }
            Syscall::Change { at, change } => attributes::change(policy, trap, at, change),
            Syscall::Stat { at, query } => queries::answer(policy, trap, at, *query),
            Syscall::List { descriptor, buffer } => self.listings.next(policy, trap, *descriptor, *buffer),
            Syscall::OnProcess { target } => self.processes.check(trap, *target),
            Syscall::Socket { family, kind, protocol } => self.sockets.make(trap, *family, *kind, *protocol),
            Syscall::SocketPair { family, kind, descriptors } => {
                sockets::make_pair(trap, *family, *kind, *descriptors)
            }
            Syscall::Bind { socket, address } => self.sockets.bind(policy, trap, *socket, address),
            Syscall::Listen { socket } => self.sockets.listen(trap, *socket),
            Syscall::Connect { socket, address } => self.sockets.connect_elsewhere(trap, *socket, address),
            Syscall::Receive { socket, buffers } => {
                self.dns.receive(trap, *socket, *buffers, || self.socket(trap, *socket))
            }
            // A socket that could send to any address was shut for sending when it was made.
            Syscall::Send { .. }
            | Syscall::Allocate { .. }
            | Syscall::HandleChildren { .. }
            | Syscall::Unread => Ok(Reply::Proceed),
        }
    }

    fn leaves_read_to_kernel(&self, path: &Path) -> bool {
        self.files.coverage.covers(path, Right::Read)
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

    fn warnings(&self) -> Vec<String> {
        self.warnings.lock().iter().cloned().collect()
    }

    fn connect_resolver(&self, trap: Trap<'_>, descriptor: i32) -> Result<OwnedFd> {
        let (theirs, ours) = self.dns.replace(trap, descriptor, &self.sockets.kept)?;
        self.shared.addresses.note(
            &theirs,
            SocketAddr::from((Ipv4Addr::LOCALHOST, 49152)).into(),
            Some(DNS_STUB.into()),
        )?;
        Ok(ours)
    }

    fn deliver_answer(&self, socket: &OwnedFd, answer: &[u8]) -> Result<()> {
        self.dns.deliver(socket, answer)
    }
}
