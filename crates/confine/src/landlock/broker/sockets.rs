//! Makes, binds and connects the command's sockets. Each is made so that nothing but a `connect` gives it a peer,
//! and no `connect` is left to the kernel, which would read its address from memory a second time.

use std::ffi::OsStr;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;

use holdpen_model::OrLog;
use holdpen_sys::identity::Identity;
use holdpen_sys::no_links;
use holdpen_trap::{Address, Reply, Trap, errno_of};
use rustix::fs::{self, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::net::{
    self, AddressFamily, Shutdown, SocketAddrAny, SocketAddrUnix, SocketFlags, SocketType, ipproto, sockopt,
};

use super::kept_sockets::{self, KeptSockets};
use crate::brokered::rights::{OWN_SOCKET, may_change};
use crate::landlock::shared::Shared;
use crate::policy::ResolvedPolicy;

pub struct Sockets {
    shared: Arc<Shared>,
    pub kept: Arc<KeptSockets>,
}

/// The type and the flags that share the second argument of `socket`.
fn split_kind(kind: u32) -> (SocketType, SocketFlags) {
    (SocketType::from_raw(kind & 0xf), SocketFlags::from_bits_retain(kind & !0xf))
}

/// A pair for datagrams could send them to any address. One for packets keeps their bounds too, and cannot.
pub fn make_pair(trap: Trap<'_>, family: u16, kind: u32, descriptors: u64) -> Result<Reply> {
    let (kind, flags) = split_kind(kind);
    if matches!(kind, SocketType::STREAM | SocketType::SEQPACKET)
        || AddressFamily::from_raw(family) != AddressFamily::UNIX
    {
        return Ok(Reply::Proceed);
    }
    let make =
        || net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, flags | SocketFlags::CLOEXEC, None);
    let pair: [OwnedFd; 2] = trap.act(make)?.into();
    let give = |end| trap.notification.give(end, flags.contains(SocketFlags::CLOEXEC)).map(i32::to_ne_bytes);
    trap.write_back(descriptors, &pair.into_iter().map(give).collect::<Result<Vec<_>>>()?.concat())?;
    Ok(Reply::DONE)
}

impl Sockets {
    pub fn new(shared: Arc<Shared>, init: u32, identity: Identity) -> Self {
        Self { shared, kept: Arc::new(KeptSockets::new(init, identity)) }
    }

    pub fn make(&self, trap: Trap<'_>, family: u16, kind: u32, protocol: i32) -> Result<Reply> {
        let (family, (kind, flags)) = (AddressFamily::from_raw(family), split_kind(kind));
        let could_send_anywhere = match (family, kind, protocol) {
            (AddressFamily::NETLINK, ..) => return Ok(Reply::Proceed),
            (AddressFamily::UNIX, SocketType::STREAM | SocketType::SEQPACKET, 0 | 1) => false,
            (AddressFamily::UNIX, SocketType::DGRAM, 0 | 1) => true,
            (AddressFamily::UNIX, ..) => return Err(Errno::SOCKTNOSUPPORT),
            (_, SocketType::STREAM, 0 | libc::IPPROTO_TCP) => false,
            (_, SocketType::DGRAM, 0 | libc::IPPROTO_UDP) => !self.shared.loopback.has_datagrams,
            _ => return Err(Errno::PROTONOSUPPORT),
        };
        let socket = trap.act(|| net::socket_with(family, kind, flags | SocketFlags::CLOEXEC, None))?;
        match family {
            AddressFamily::UNIX => fs::fchmod(&socket, Mode::from_raw_mode(0o777 | OWN_SOCKET))?,
            _ => holdpen_sys::net::bind_to_loopback(&socket).map_err(errno_of)?,
        }
        // Each send names its address in memory, so it may send nothing. Linux obeys, though it says "not connected".
        match could_send_anywhere.then(|| net::shutdown(&socket, Shutdown::Write)) {
            None | Some(Ok(()) | Err(Errno::NOTCONN)) => self.kept.keep(trap, &socket)?,
            Some(Err(errno)) => return Err(errno),
        }
        Ok(Reply::File { file: socket, closes_on_exec: flags.contains(SocketFlags::CLOEXEC) })
    }

    pub fn bind(
        &self,
        policy: &ResolvedPolicy,
        trap: Trap<'_>,
        descriptor: i32,
        address: &Address,
    ) -> Result<Reply> {
        let socket = || {
            self.kept
                .get(trap, descriptor)
                .map_err(|errno| if errno == Errno::ISCONN { Errno::INVAL } else { errno })
        };
        match address {
            Address::Internet(address) => {
                self.kept.free_ports();
                let socket = socket()?;
                let on = |port| {
                    trap.act(|| net::bind(&socket, &SocketAddr::new(address.ip(), port)))?;
                    SocketAddr::try_from(net::getsockname(&socket)?)
                        .map(|own| own.port())
                        .map_err(|_| Errno::AFNOSUPPORT)
                };
                match sockopt::socket_protocol(&socket)? {
                    Some(ipproto::TCP) => self.shared.loopback.claim(address.port(), on)?,
                    _ => drop(on(address.port())?),
                }
                if address.port() != 0 && net::getsockname(&socket)? != SocketAddrAny::from(*address) {
                    self.shared.addresses.note(&socket, (*address).into(), None)?;
                }
            }
            Address::Abstract(name) => {
                let (socket, name) = (socket()?, self.own_name(name)?);
                trap.act(|| net::bind(socket, &name))?;
            }
            Address::Path(at) if at.is_moved() && may_change(policy, at.real()) => {
                let (socket, (folder, name)) = (socket()?, trap.view.open_entry(at)?);
                let place = SocketAddrUnix::new(Path::new(&no_links::path_to(&folder)).join(name))?;
                // The new file gets the socket's mode.
                fs::fchmod(&socket, Mode::from_raw_mode(0o777 & !trap.thread.umask()? | OWN_SOCKET))?;
                trap.act(|| net::bind(&socket, &place))?;
                self.shared.addresses.note(&socket, SocketAddrUnix::new(&at.given)?.into(), None)?;
            }
            Address::Path(_) | Address::Other { .. } => return Ok(Reply::Proceed),
        }
        Ok(Reply::DONE)
    }

    pub fn listen(&self, trap: Trap<'_>, descriptor: i32) -> Result<Reply> {
        let inode = kept_sockets::inode(trap, descriptor)?;
        trap.notification.commit()?;
        self.shared.loopback.note_listener(inode);
        self.kept.forget_inode(inode);
        Ok(Reply::Proceed)
    }

    /// For an address that is neither a file nor on the Internet.
    pub fn connect_elsewhere(&self, trap: Trap<'_>, descriptor: i32, address: &Address) -> Result<Reply> {
        match address {
            Address::Abstract(name) => {
                self.connect(trap, self.kept.get(trap, descriptor)?, self.own_name(name)?.into(), None)
            }
            Address::Other { family: Some(libc::AF_UNSPEC) } => {
                let socket = self.kept.get(trap, descriptor)?;
                trap.act(|| net::connect_unspec(&socket))?;
                // Dissolving the association frees a datagram socket from its device.
                holdpen_sys::net::bind_to_loopback(&socket).or_log("bind a socket to loopback again");
                Ok(Reply::DONE)
            }
            // The kernel is a netlink socket's peer already.
            Address::Other { family: Some(libc::AF_NETLINK) } => Ok(Reply::DONE),
            _ => Err(Errno::INVAL),
        }
    }

    pub fn connect_file(&self, trap: Trap<'_>, descriptor: i32, file: OwnedFd) -> Result<Reply> {
        let (socket, is_the_hosts) =
            (self.kept.get(trap, descriptor)?, fs::fstat(&file)?.st_mode & OWN_SOCKET == 0);
        // The server sees our process as its peer. `holdpen serve` tells by a bound name that we act for a sandbox.
        match is_the_hosts.then(|| trap.act(|| net::bind(&socket, &SocketAddrUnix::new_unnamed()))) {
            None | Some(Ok(()) | Err(Errno::INVAL)) => {
                self.connect(trap, socket, SocketAddrUnix::new(no_links::path_to(&file))?.into(), Some(file))
            }
            Some(Err(errno)) => Err(errno),
        }
    }

    pub fn connect_inside(&self, trap: Trap<'_>, socket: OwnedFd, mut address: SocketAddr) -> Result<Reply> {
        if sockopt::socket_protocol(&socket)? == Some(ipproto::TCP) {
            address = self.shared.loopback.own_server(address).ok_or(Errno::CONNREFUSED)?;
        }
        self.connect(trap, socket, address.into(), None)
    }

    /// `file` is the handle that the address leads through.
    fn connect(
        &self,
        trap: Trap<'_>,
        socket: OwnedFd,
        address: SocketAddrAny,
        file: Option<OwnedFd>,
    ) -> Result<Reply> {
        let is_stream = sockopt::socket_type(&socket)? != SocketType::DGRAM;
        let may_wait = is_stream && !fs::fcntl_getfl(&socket)?.contains(OFlags::NONBLOCK);
        let (kept, identity) = (Arc::clone(&self.kept), trap.thread.identity());
        trap.notification.commit()?;
        let connect = move || {
            let outcome = identity.acting(|| net::connect(&socket, &address));
            if is_stream && matches!(outcome, Ok(()) | Err(Errno::INPROGRESS)) {
                kept.forget(&socket);
            }
            drop(file);
            outcome.map(|()| Reply::DONE)
        };
        // A server with a full queue keeps it waiting, and the command's other calls must not wait with it.
        if may_wait { trap.notification.reply_later(|_| connect()) } else { connect() }
    }

    fn own_name(&self, name: &OsStr) -> Result<SocketAddrUnix> {
        let (prefix, name) = (self.shared.loopback.prefix.as_bytes(), name.as_encoded_bytes());
        let whole = [prefix, name.strip_prefix(prefix).unwrap_or(name)].concat();
        // Some programs pass the whole of a padded structure.
        let end = whole.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
        SocketAddrUnix::new_abstract_name(&whole[..end])
    }
}
