//! Makes, binds and connects the command's sockets. Each is made so that nothing but a `connect` gives it a
//! peer, and no `connect` is left to the kernel.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use holdpen_sys::seccomp::Answer;
use rustix::fs::{self, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::net::{
    self, AddressFamily, Shutdown, SocketAddrAny, SocketAddrUnix, SocketFlags, SocketType, ipproto, sockopt,
};

use super::{Deputy, by_handle, errno};
use crate::gateway::Loopback;
use crate::watch::Trap;
use crate::watch::sockets::Address;

/// A socket file gets its mode from its socket. The sticky bit means nothing else there, and no command can set it.
pub const OWN_SOCKET: u32 = 0o1000;
const MOST_KEPT: usize = 16_384;

/// Copies of the sockets that have no peer yet, by inode, for a kernel that will not lend us the caller's.
#[derive(Default)]
pub struct Kept {
    copies: HashMap<u64, OwnedFd>,
    after_last_sweep: usize,
    /// One of them may hold a port that the command has given up.
    may_hold_a_port: bool,
}

impl Trap<'_> {
    fn loopback(&self) -> Result<&Loopback> {
        self.watch.shared.gateway.loopback.as_ref().ok_or(Errno::NOSYS)
    }

    pub(super) fn socket_inode(&self) -> Result<u64> {
        let facts = fs::fstat(self.caller.handle(self.number(0).cast_signed())?)?;
        (fs::FileType::from_raw_mode(facts.st_mode) == fs::FileType::Socket)
            .then_some(facts.st_ino)
            .ok_or(Errno::NOTSOCK)
    }

    /// A copy of the socket that the call is on. One that is no longer kept has a peer, or listens.
    pub(in crate::watch) fn socket(&self) -> Result<OwnedFd> {
        match (self.caller.borrow(self.number(0).cast_signed()), &self.watch.deputy) {
            (Err(Errno::PERM | Errno::NOSYS), Some(deputy)) => {
                let inode = self.socket_inode()?;
                deputy.sockets.lock().copies.get(&inode).ok_or(Errno::ISCONN)?.try_clone().map_err(errno)
            }
            (borrowed, _) => borrowed,
        }
    }

    /// A copy would keep a peer from seeing the command's close.
    pub(in crate::watch) fn let_go(&self, socket: &OwnedFd) {
        if let Some((deputy, facts)) = self.watch.deputy.as_ref().zip(fs::fstat(socket).ok()) {
            deputy.sockets.lock().copies.remove(&facts.st_ino);
        }
    }

    fn sweep(&self, kept: &mut Kept) {
        let open = self.watch.shared.meter.open_sockets();
        kept.copies.retain(|inode, _| open.contains(inode));
        kept.after_last_sweep = kept.copies.len();
        kept.may_hold_a_port &= !kept.copies.is_empty();
    }

    /// The type that the call asks for, its flags for our own call, and whether the caller's copy closes on `exec`.
    fn wanted_socket(&self) -> (SocketType, SocketFlags, bool) {
        let flags = SocketFlags::from_bits_retain(self.number(1) & !0xf);
        (
            SocketType::from_raw(self.number(1) & 0xf),
            flags | SocketFlags::CLOEXEC,
            flags.contains(SocketFlags::CLOEXEC),
        )
    }

    pub(super) fn make_socket(&self, deputy: &Deputy) -> Result<Answer> {
        let (family, (kind, flags, closes_on_exec)) =
            (AddressFamily::from_raw(self.number(0) as u16), self.wanted_socket());
        let sends_anywhere = match (family, kind, self.number(2).cast_signed()) {
            (AddressFamily::NETLINK, ..) => return Ok(Answer::Proceed),
            (AddressFamily::UNIX, SocketType::STREAM | SocketType::SEQPACKET, 0 | 1) => false,
            (AddressFamily::UNIX, SocketType::DGRAM, 0 | 1) => true,
            (AddressFamily::UNIX, ..) => return Err(Errno::SOCKTNOSUPPORT),
            (_, SocketType::STREAM, 0 | libc::IPPROTO_TCP) => false,
            (_, SocketType::DGRAM, 0 | libc::IPPROTO_UDP) => !self.loopback()?.has_datagrams,
            _ => return Err(Errno::PROTONOSUPPORT),
        };
        let socket = self.acting(|| net::socket_with(family, kind, flags, None))?;
        match family {
            AddressFamily::UNIX => fs::fchmod(&socket, Mode::from_raw_mode(0o777 | OWN_SOCKET))?,
            _ => holdpen_sys::net::bind_to_loopback(&socket).map_err(errno)?,
        }
        // Its address lies in memory at every send, so it may send nothing. Linux obeys, and says "not connected".
        if sends_anywhere
            && let Err(error) = net::shutdown(&socket, Shutdown::Write)
            && error != Errno::NOTCONN
        {
            return Err(error);
        }
        if self.caller.borrow(i32::MAX).err() == Some(Errno::BADF) {
            return self.hand_over(socket, closes_on_exec);
        }
        let mut kept = deputy.sockets.lock();
        if kept.copies.len() > kept.after_last_sweep * 2 + 32 || kept.copies.len() >= MOST_KEPT {
            self.sweep(&mut kept);
        }
        if kept.copies.len() >= MOST_KEPT {
            return Err(Errno::NOBUFS);
        }
        self.hand_over(&socket, closes_on_exec)?;
        kept.copies.insert(fs::fstat(&socket)?.st_ino, socket);
        Ok(Answer::Later)
    }

    /// A pair for datagrams could send them anywhere. One for packets keeps their bounds, and cannot.
    pub(super) fn make_pair(&self) -> Result<Answer> {
        let (kind, flags, closes_on_exec) = self.wanted_socket();
        if matches!(kind, SocketType::STREAM | SocketType::SEQPACKET)
            || self.number(0) != libc::AF_UNIX as u32
        {
            return Ok(Answer::Proceed);
        }
        let pair: [OwnedFd; 2] =
            self.acting(|| net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, flags, None))?.into();
        let give = |end| self.listener.give(self.trapped.id, end, closes_on_exec).map(i32::to_ne_bytes);
        self.write_back(self.argument(3), &pair.into_iter().map(give).collect::<Result<Vec<_>>>()?.concat())
    }

    pub(super) fn listen(&self, deputy: &Deputy) -> Result<Answer> {
        let inode = self.socket_inode()?;
        self.loopback()?.note_listener(inode);
        deputy.sockets.lock().copies.remove(&inode);
        Ok(Answer::Proceed)
    }

    /// Abstract names are the whole machine's, so the sandbox's own start with its prefix.
    fn own_name(&self, name: &OsStr) -> Result<SocketAddrUnix> {
        let (prefix, name) = (self.loopback()?.prefix.as_bytes(), name.as_encoded_bytes());
        let whole = [prefix, name.strip_prefix(prefix).unwrap_or(name)].concat();
        // Some programs pass the whole of a padded structure.
        let end = whole.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
        SocketAddrUnix::new_abstract_name(&whole[..end])
    }

    pub(in crate::watch) fn bind_for_caller(&self, address: &Address<'_>) -> Result<Answer> {
        let bind = || match address {
            Address::Internet(address) => {
                let deputy = self.watch.deputy.as_ref().ok_or(Errno::NOSYS)?;
                let mut kept = deputy.sockets.lock();
                if kept.may_hold_a_port {
                    self.sweep(&mut kept);
                }
                kept.may_hold_a_port = !kept.copies.is_empty();
                drop(kept);
                let socket = self.socket()?;
                let on = |port| {
                    self.acting(|| net::bind(&socket, &SocketAddr::new(address.ip(), port)))?;
                    net::getsockname(&socket)?
                        .try_into()
                        .map(|own: SocketAddr| own.port())
                        .map_err(|_| Errno::AFNOSUPPORT)
                };
                match sockopt::socket_protocol(&socket)? {
                    Some(ipproto::TCP) => self.loopback()?.claim(address.port(), on),
                    _ => on(address.port()).map(drop),
                }
                .map(|()| Answer::Succeed)
            }
            Address::Abstract(name) => {
                net::bind(self.socket()?, &self.own_name(name)?).map(|()| Answer::Succeed)
            }
            Address::Path(_) | Address::Other => Ok(Answer::Proceed),
        };
        Ok(bind()
            .unwrap_or_else(|errno| Answer::Fail(if errno == Errno::ISCONN { Errno::INVAL } else { errno })))
    }

    /// For an address that names no peer that we could judge.
    pub(in crate::watch) fn connect_to_nothing(&self, address: &[u8]) -> Result<Answer> {
        let part = |socket: OwnedFd| {
            net::connect_unspec(&socket)?;
            // Parting frees a datagram socket from its device.
            let _ = holdpen_sys::net::bind_to_loopback(&socket);
            Ok(Answer::Succeed)
        };
        Ok(match address.first_chunk().map(|family| i32::from(u16::from_ne_bytes(*family))) {
            Some(libc::AF_UNSPEC) => self.socket().and_then(part).unwrap_or_else(Answer::Fail),
            // The kernel is a netlink socket's peer already.
            Some(libc::AF_NETLINK) => Answer::Succeed,
            _ => Answer::Fail(Errno::INVAL),
        })
    }

    pub(in crate::watch) fn connect_abstract(&self, name: &OsStr) -> Result<Answer> {
        Ok(self
            .socket()
            .and_then(|socket| Ok(self.connect(socket, self.own_name(name)?.into(), None)))
            .unwrap_or_else(Answer::Fail))
    }

    pub(in crate::watch) fn connect_path(&self, handle: OwnedFd) -> Result<Answer> {
        let address = SocketAddrUnix::new(by_handle(&handle))?.into();
        let is_the_hosts = fs::fstat(&handle)?.st_mode & OWN_SOCKET == 0;
        let connect = |socket: OwnedFd| {
            // Our process is the peer that the server sees. By a name, `holdpen serve` tells that it acts for a sandbox.
            match is_the_hosts.then(|| net::bind(&socket, &SocketAddrUnix::new_unnamed())) {
                None | Some(Ok(()) | Err(Errno::INVAL)) => self.connect(socket, address, Some(handle)),
                Some(Err(error)) => Answer::Fail(error),
            }
        };
        Ok(self.socket().map_or_else(Answer::Fail, connect))
    }

    pub(in crate::watch) fn connect_inside(
        &self,
        socket: OwnedFd,
        address: SocketAddr,
        is_tcp: bool,
    ) -> Answer {
        let own = if is_tcp {
            self.loopback().ok().and_then(|loopback| loopback.own_server(address))
        } else {
            Some(address)
        };
        own.map_or(Answer::Fail(Errno::CONNREFUSED), |own| self.connect(socket, own.into(), None))
    }

    /// A server with a full queue keeps it waiting, and the command's other calls must not wait with it.
    fn connect(&self, socket: OwnedFd, address: SocketAddrAny, handle: Option<OwnedFd>) -> Answer {
        let is_stream = sockopt::socket_type(&socket) != Ok(SocketType::DGRAM);
        let may_wait =
            is_stream && !fs::fcntl_getfl(&socket).is_ok_and(|flags| flags.contains(OFlags::NONBLOCK));
        let kept = self.watch.deputy.as_ref().map(|deputy| Arc::clone(&deputy.sockets));
        let identity = self.watch.shared.identity;
        let connect = move || {
            let outcome = identity.acting(|| net::connect(&socket, &address));
            if is_stream && matches!(outcome, Ok(()) | Err(Errno::INPROGRESS)) {
                kept.zip(fs::fstat(&socket).ok())
                    .map(|(kept, facts)| kept.lock().copies.remove(&facts.st_ino));
            }
            drop(handle);
            outcome.map_or_else(Answer::Fail, |()| Answer::Succeed)
        };
        if !may_wait {
            return connect();
        }
        let (listener, id) = (Arc::clone(self.listener), self.trapped.id);
        std::thread::Builder::new()
            .spawn(move || listener.answer(id, connect()))
            .map_or(Answer::Fail(Errno::AGAIN), |_| Answer::Later)
    }
}
