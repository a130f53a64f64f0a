//! The host's loopback, shared with a sandbox that has no network of its own. It reaches only its own servers there.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};

use holdpen_model::{Context, OrLog, Result};
use holdpen_sys::tcp_listeners;
use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

use crate::addresses::{DNS_STUB, LOOPBACK_TIME};
use crate::confinement::{Fetch, Network};

const MOST_REMEMBERED: usize = 1 << 16;

pub struct SharedLoopback {
    pub has_datagrams: bool,
    /// Abstract socket names are the whole machine's, so the sandbox's own start with this.
    pub prefix: String,
    /// The inodes of the sockets on which commands have listened.
    own: Mutex<HashSet<u64>>,
    /// For each port that the host was using, the one that the sandbox's server got instead.
    moved: Mutex<HashMap<u16, u16>>,
}

/// As in a container with `--network none`. A pod has routes, whatever its cluster's policy says.
pub fn has_no_route() -> bool {
    let (four, six) = (
        fs::read_to_string("/proc/net/route"),
        fs::read_to_string("/proc/net/ipv6_route").unwrap_or_default(),
    );
    four.is_ok_and(|table| table.lines().count() <= 1) && six.lines().all(|route| route.ends_with(" lo"))
}

impl SharedLoopback {
    pub fn new(sandbox_id: &str, has_datagrams: bool) -> Self {
        Self {
            has_datagrams,
            prefix: format!("holdpen-{sandbox_id:.13}/"),
            own: Mutex::default(),
            moved: Mutex::default(),
        }
    }

    pub fn note_listener(&self, inode: u64) {
        let mut own = self.own.lock();
        if own.len() >= MOST_REMEMBERED {
            *own = tcp_listeners::all()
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
        let (all, own) = (tcp_listeners::all(), self.own.lock());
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

    /// Binds the port, or else another if the host serves on it. `bind` returns the one that it got.
    pub fn claim(&self, port: u16, bind: impl Fn(u16) -> rustix::io::Result<u16>) -> rustix::io::Result<()> {
        if port == 0 {
            return bind(0).map(drop);
        }
        let (all, own, mut moved) = (tcp_listeners::all(), self.own.lock(), self.moved.lock());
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

impl Network for SharedLoopback {
    fn open_gateway(&self, _fetch: Fetch<'_>) -> Result<(Option<UdpSocket>, TcpListener)> {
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
            .or_else(|_| listen(AddressFamily::INET, Ipv4Addr::UNSPECIFIED.into()))
            .cannot("open the gateway")?;
        Ok((
            self.has_datagrams.then(|| UdpSocket::bind(DNS_STUB).or_log("bind the DNS stub")).flatten(),
            listener,
        ))
    }

    fn is_local(&self, address: IpAddr) -> bool {
        address.to_canonical().is_loopback()
    }

    fn connect(&self, address: SocketAddr, _fetch: Fetch<'_>) -> io::Result<TcpStream> {
        TcpStream::connect_timeout(&self.own_server(address).ok_or(Errno::CONNREFUSED)?, LOOPBACK_TIME)
    }
}
