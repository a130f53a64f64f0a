//! What an isolation must provide. The engine works through these traits alone.

use std::io;
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;

use holdpen_model::rules::Access;
use holdpen_model::sandbox::SandboxPaths;
use holdpen_model::{Error, Result};
use holdpen_sys::process_tree::ProcessTree;
use holdpen_trap::{Reply, Syscall, Trap, View};
use rustix::io::Errno;
use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use crate::plan::{MountUpdate, Plan};
use crate::platform::Platform;
use crate::policy::ResolvedPolicy;

/// One sandbox's isolation. init and the stubs are forks of the engine, so each has a copy of this.
pub trait Confinement: Send + Sync {
    /// What policies are resolved for. It says what is wall here, and what is guardrail.
    fn platform(&self, paths: &SandboxPaths) -> Platform;

    /// In the engine. It changes nothing.
    fn compile(&self, policy: &ResolvedPolicy) -> Plan;

    /// In the engine: readies the private folders for the plan. They stay ready while the result is kept.
    fn claim(&self, policy: &ResolvedPolicy, plan: &Plan) -> io::Result<Box<dyn LiveWall>>;

    /// In the engine, before a stub enters the plan ahead of its command. `None` where that leaves nothing to go stale.
    fn claim_ahead(
        &self,
        _policy: &ResolvedPolicy,
        _plan: &Arc<Plan>,
    ) -> io::Result<Option<Box<dyn SpareWall>>> {
        Ok(None)
    }

    /// In the stub: takes on the plan's mounts and gives up every privilege. [`crate::Ruleset::restrict`] comes next.
    fn enter(&self, plan: &Plan) -> Result<Entered>;

    /// In the engine: what makes the command's calls in its place.
    fn broker(&self, policy: &ResolvedPolicy, plan: &Plan, init: Pid) -> Box<dyn Broker>;

    fn processes(&self) -> &dyn Processes;

    fn network(&self) -> &dyn Network;
}

/// What the engine needs of a stub that has entered its wall.
pub struct Entered {
    /// The command's root directory. `None` without a wall, where nothing is watched.
    pub root: Option<OwnedFd>,
    /// Its mount namespace, if approvals may add to that.
    pub mount_namespace: Option<OwnedFd>,
}

/// A wall that was built before its command was known.
pub trait SpareWall: Send {
    /// Whether it is what entering `wanted` would give now. `root` is from its stub.
    fn is_current(&self, wanted: &Plan, root: &OwnedFd) -> bool;
}

/// The part of a wall that can change while its command runs.
pub trait LiveWall: Send {
    /// `apply` has a child of init carry out a change to the command's mounts.
    fn widen(&mut self, widening: &Widening<'_>, apply: &dyn Fn(MountUpdate) -> Result<()>) -> Result<()>;
}

pub struct Widening<'a> {
    /// With the approval in it.
    pub policy: &'a ResolvedPolicy,
    pub path: &'a Path,
    /// The device and inode that the path had, if the approval was to delete it.
    pub deleted: Option<(u64, u64)>,
}

/// Finishes the calls that the watch has judged and logged. Where no mount holds it to the policy, it asks that again.
pub trait Broker: Send + Sync {
    /// Leaves the call to the kernel, or makes it in the command's place on the arguments that were judged.
    fn complete(&self, policy: &ResolvedPolicy, trap: Trap<'_>, call: &Syscall) -> rustix::io::Result<Reply>;

    /// Whether the kernel can open a plainly readable path, so that [`Broker::complete`] would leave it to that.
    fn leaves_read_to_kernel(&self, _path: &Path) -> bool {
        true
    }

    /// Whether the wall refuses this by itself, even to a command that gets past the watch.
    fn is_walled(&self, view: &View, access: Access, path: &Path) -> bool;

    /// The error for a path that no grant opens, unless the wall gives the usual one by itself.
    fn refusal(&self, policy: &ResolvedPolicy, view: &View, access: Access, path: &Path) -> Option<Errno>;

    /// A copy of one of the command's sockets. `EISCONN` means that it has a peer, and is no longer to be had.
    fn socket(&self, trap: Trap<'_>, descriptor: i32) -> rustix::io::Result<OwnedFd> {
        trap.thread.borrow(descriptor)
    }

    /// For a socket that is about to get a peer, which would not see it close while we kept a copy.
    fn forget_socket(&self, _socket: &OwnedFd) {}

    /// Whether the sandbox may have bound the socket file with this mode.
    fn may_have_bound(&self, _mode: u32) -> bool {
        true
    }

    /// Finishes a `connect` to the sandbox's own loopback.
    fn connect_inside(
        &self,
        _trap: Trap<'_>,
        _socket: OwnedFd,
        _address: SocketAddr,
    ) -> rustix::io::Result<Reply> {
        Ok(Reply::Proceed)
    }

    /// Finishes a `connect` to the socket file that was judged. `file` is an error if there is none to reach.
    fn connect_file(
        &self,
        _trap: Trap<'_>,
        _socket: i32,
        _file: rustix::io::Result<OwnedFd>,
    ) -> rustix::io::Result<Reply> {
        Ok(Reply::Proceed)
    }

    /// What it could not do for the command.
    fn warnings(&self) -> Vec<String> {
        Vec::new()
    }

    /// Finishes the `connect` of a datagram socket to the DNS stub, where no datagram can be sent. The command's
    /// questions arrive on the result.
    fn connect_resolver(&self, _trap: Trap<'_>, _socket: i32) -> rustix::io::Result<OwnedFd> {
        Err(Errno::NETUNREACH)
    }

    /// Delivers the answer to a DNS question that a socket has tried to send, where no datagram can be sent.
    fn deliver_answer(&self, _socket: &OwnedFd, _answer: &[u8]) -> rustix::io::Result<()> {
        Err(Errno::NETUNREACH)
    }
}

/// How a sandbox's processes begin and end.
pub trait Processes: Send + Sync {
    /// In the engine. `main` runs in the child.
    fn fork_init(&self, main: &dyn Fn() -> i32) -> Result<Pid, SetUpError>;

    /// In the engine, straight after the fork.
    fn admit_init(&self, _init: Pid) -> Result<(), SetUpError> {
        Ok(())
    }

    /// In init. `await_admission` returns once [`Processes::admit_init`] is done.
    fn set_up_init(&self, await_admission: &dyn Fn() -> Result<()>) -> Result<(), SetUpError>;

    /// In a new stub, while the engine is still resolving its policy.
    fn set_up_stub(&self) -> io::Result<()> {
        Ok(())
    }

    /// In init: opens what cannot be opened from outside.
    fn open(&self, _resource: Resource) -> io::Result<Vec<OwnedFd>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// In the engine: the processes, for the meter.
    fn tree(&self, init: Pid, fetch: Fetch<'_>) -> Result<ProcessTree>;

    /// In init, once a stub has been killed: kills what it has left. `false` means that the other stubs went too.
    fn kill_orphans(&self, living_stubs: &[Pid]) -> bool;

    /// In a stub that has lost init or the engine, before it exits.
    fn abandon_stub(&self) {}

    /// In init, before it exits.
    fn tear_down_init(&self) {}

    /// The files and objects of that. The engine calls it if init was killed.
    fn remove_leftovers(&self) {}

    /// Whether killing init ends every process and leaves nothing behind. Otherwise it must tear down by itself.
    fn ends_with_init(&self) -> bool;
}

/// The sandbox's loopback, as the gateway sees it.
pub trait Network: Send + Sync {
    /// The DNS stub's socket, where there can be one, and the listener to which outbound connections are led.
    fn open_gateway(&self, fetch: Fetch<'_>) -> Result<(Option<UdpSocket>, TcpListener)>;

    /// Whether a connection to this address, and to the gateway's port, reaches that listener.
    fn is_local(&self, address: IpAddr) -> bool;

    /// Connects to a server of the sandbox.
    fn connect(&self, address: SocketAddr, fetch: Fetch<'_>) -> io::Result<TcpStream>;
}

/// Has init run [`Processes::open`].
pub type Fetch<'a> = &'a dyn Fn(Resource) -> Result<Vec<OwnedFd>>;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Resource {
    Gateway,
    Socket { ipv6: bool },
    ProcessTree,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SetUpError {
    pub error: Error,
    /// This machine does not allow the isolation at all. Any other failure may pass, and is no reason to take a weaker one.
    pub is_lasting: bool,
}

impl From<Error> for SetUpError {
    fn from(error: Error) -> Self {
        Self { error: Error::unavailable(error.message), is_lasting: false }
    }
}
