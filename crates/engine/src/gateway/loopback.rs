//! The host's loopback, shared with a sandbox that has no network of its own. It reaches only its own servers there.

use std::collections::{HashMap, HashSet};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};

use parking_lot::Mutex;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

use super::listeners::{Server, servers};
use crate::orders::DNS_STUB;

const MOST_REMEMBERED: usize = 1 << 16;

pub struct Loopback {
    /// The machine is a container with nothing else and no route, so no datagram can reach a stranger.
    pub has_datagrams: bool,
    /// What the sandbox's abstract socket names start with.
    pub prefix: String,
    /// The inodes of the sockets on which commands have listened.
    own: Mutex<HashSet<u64>>,
    /// Where the servers are whose port another's server had.
    moved: Mutex<HashMap<u16, u16>>,
}

impl Loopback {
    pub fn new(sandbox_id: &str, has_datagrams: bool) -> Self {
        let (own, moved) = Default::default();
        Self { has_datagrams, prefix: format!("holdpen-{sandbox_id:.13}/"), own, moved }
    }

    /// The DNS stub, where its port is ours to take, and the listener that takes over outbound connections.
    pub fn open_gateway(&self) -> io::Result<(Option<UdpSocket>, TcpListener)> {
        let listen = |family, address: IpAddr| {
            let socket = net::socket_with(
                family,
                SocketType::STREAM,
                SocketFlags::NONBLOCK | SocketFlags::CLOEXEC,
                None,
            )?;
            holdpen_sys::net::bind_to_loopback(&socket)?;
            address.is_ipv6().then(|| net::sockopt::set_ipv6_v6only(&socket, false)).transpose()?;
            net::bind(&socket, &SocketAddr::new(address, 0))?;
            net::listen(&socket, 128)?;
            Ok::<_, io::Error>(TcpListener::from(socket))
        };
        let listener = listen(AddressFamily::INET6, Ipv6Addr::UNSPECIFIED.into())
            .or_else(|_| listen(AddressFamily::INET, Ipv4Addr::UNSPECIFIED.into()))?;
        Ok((self.has_datagrams.then(|| UdpSocket::bind(DNS_STUB).ok()).flatten(), listener))
    }

    pub fn note_listener(&self, inode: u64) {
        let mut own = self.own.lock();
        if own.len() >= MOST_REMEMBERED {
            *own = servers()
                .into_iter()
                .map(|server| server.inode)
                .filter(|inode| own.contains(inode))
                .collect();
        }
        own.insert(inode);
    }

    /// Where a connection to this address should go, if a server of the sandbox, and no other, would get it.
    pub fn own_server(&self, wanted: SocketAddr) -> Option<SocketAddr> {
        let (moved, ip) = (self.moved.lock().get(&wanted.port()).copied(), wanted.ip().to_canonical());
        let (all, own): (Vec<Server>, _) = (servers(), self.own.lock());
        let takes = |bound: IpAddr| {
            bound == ip
                || (bound.is_unspecified() && (bound.is_ipv6() || ip.is_ipv4()))
                || (ip.is_unspecified() && bound.is_loopback())
        };
        let is_ours = |port: &u16| {
            let mut there = all.iter().filter(|server| server.address.port() == *port);
            there.clone().all(|server| own.contains(&server.inode))
                && there.any(|server| takes(server.address.ip().to_canonical()))
        };
        [wanted.port()].into_iter().chain(moved).find(is_ours).map(|port| SocketAddr::new(wanted.ip(), port))
    }

    /// Binds the port, or else another if a stranger serves on it. `bind` returns the one that it got.
    pub fn claim(&self, port: u16, bind: impl Fn(u16) -> rustix::io::Result<u16>) -> rustix::io::Result<()> {
        if port == 0 {
            return bind(0).map(drop);
        }
        let (all, own, mut moved): (Vec<Server>, _, _) = (servers(), self.own.lock(), self.moved.lock());
        let has = |port: u16, is_own: bool| {
            all.iter().any(|server| server.address.port() == port && own.contains(&server.inode) == is_own)
        };
        match moved.get(&port).copied().filter(|other| has(*other, true)) {
            Some(other) => bind(other).map(drop),
            None if has(port, false) => bind(0).map(|other| _ = moved.insert(port, other)),
            None => bind(port).map(drop),
        }
    }
}
