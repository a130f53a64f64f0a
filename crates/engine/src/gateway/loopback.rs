//! The host's loopback, shared with a sandbox that has no network of its own. It reaches only its own servers there.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, UdpSocket};

use parking_lot::Mutex;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

use crate::orders::DNS_STUB;

const MOST_REMEMBERED: usize = 1 << 16;

pub struct Loopback {
    /// The machine is a container that holds nothing else, so no datagram can reach a stranger.
    pub is_private: bool,
    /// What the sandbox's abstract socket names start with.
    pub prefix: String,
    /// The inodes of the sockets on which commands have listened.
    own: Mutex<HashSet<u64>>,
    /// Where the servers are whose port another's server had.
    moved: Mutex<HashMap<u16, u16>>,
}

struct Server {
    address: SocketAddr,
    inode: u64,
}

impl Loopback {
    pub fn new(sandbox_id: &str, is_private: bool) -> Self {
        let (own, moved) = Default::default();
        Self { is_private, prefix: format!("holdpen-{sandbox_id:.13}/"), own, moved }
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
        Ok((self.is_private.then(|| UdpSocket::bind(DNS_STUB).ok()).flatten(), listener))
    }

    pub fn note_listener(&self, inode: u64) {
        let mut own = self.own.lock();
        if own.len() >= MOST_REMEMBERED {
            *own = servers().map(|server| server.inode).filter(|inode| own.contains(inode)).collect();
        }
        own.insert(inode);
    }

    /// Where a connection to this address should go, if a server of the sandbox, and no other, would get it.
    pub fn own_server(&self, wanted: SocketAddr) -> Option<SocketAddr> {
        let (moved, ip) = (self.moved.lock().get(&wanted.port()).copied(), wanted.ip().to_canonical());
        let (all, own): (Vec<Server>, _) = (servers().collect(), self.own.lock());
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
        let (all, own, mut moved): (Vec<Server>, _, _) =
            (servers().collect(), self.own.lock().clone(), self.moved.lock());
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

/// Linux lists the listening sockets first.
fn servers() -> impl Iterator<Item = Server> {
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().filter_map(|table| File::open(table).ok());
    tables.flat_map(|table| BufReader::new(table).lines().skip(1).map_while(|line| parse(&line.ok()?)))
}

fn parse(line: &str) -> Option<Server> {
    let fields: Vec<&str> = line.split_whitespace().collect();
    let (ip, port) = fields.get(1).filter(|_| fields.get(3) == Some(&"0A"))?.split_once(':')?;
    // Each four bytes are printed as one number of this machine.
    let word = |start: usize| Some(u32::from_str_radix(ip.get(start..start + 8)?, 16).ok()?.to_ne_bytes());
    let bytes = (0..ip.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let ip = <[u8; 4]>::try_from(&bytes[..])
        .map(IpAddr::from)
        .or_else(|_| <[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from));
    Some(Server {
        address: SocketAddr::new(ip.ok()?, u16::from_str_radix(port, 16).ok()?),
        inode: fields.get(9)?.parse().ok()?,
    })
}
