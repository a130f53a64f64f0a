//! Opens for the engine what can only be opened from within the sandbox's namespaces.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

use super::stage;
use crate::orders::{DNS_STUB, Errand, GATEWAY_PORT, STAND_INS};

pub fn run(errand: Errand) -> io::Result<Vec<OwnedFd>> {
    Ok(match errand {
        Errand::Gateway => {
            // C libraries look up no name for a host whose only address is 127.0.0.1.
            holdpen_sys::net::add_to_loopback(STAND_INS.first, STAND_INS.mask())?;
            let listener =
                listen(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| listen(Ipv4Addr::UNSPECIFIED.into()))?;
            vec![UdpSocket::bind(DNS_STUB)?.into(), listener]
        }
        Errand::Socket { ipv6 } => vec![socket(ipv6, SocketFlags::empty())?],
        Errand::Gauges => {
            let open = |name| {
                rustix::fs::open(stage::path(name), OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
            };
            vec![open("proc")?, open("tmp")?]
        }
    })
}

fn socket(ipv6: bool, flags: SocketFlags) -> io::Result<OwnedFd> {
    let family = if ipv6 { AddressFamily::INET6 } else { AddressFamily::INET };
    Ok(net::socket_with(family, SocketType::STREAM, flags | SocketFlags::CLOEXEC, None)?)
}

/// In a new namespace, an IPv6 listener takes IPv4 too.
fn listen(address: std::net::IpAddr) -> io::Result<OwnedFd> {
    let listener = socket(address.is_ipv6(), SocketFlags::NONBLOCK)?;
    net::bind(&listener, &SocketAddr::new(address, GATEWAY_PORT))?;
    net::listen(&listener, 128)?;
    Ok(listener)
}
