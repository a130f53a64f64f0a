//! A network namespace that has only loopback. The gateway's sockets are made inside it by init, and used by the engine.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::OwnedFd;

use holdpen_model::{Error, Result};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};

use crate::addresses::{DNS_STUB, LOOPBACK_TIME, STAND_INS};
use crate::confinement::{Fetch, Network, Resource};

/// It is below 1024, where no command can bind.
const GATEWAY_PORT: u16 = 1019;

pub struct NetworkNamespace;

impl Network for NetworkNamespace {
    fn open_gateway(&self, fetch: Fetch<'_>) -> Result<(Option<UdpSocket>, TcpListener)> {
        let [stub, listener] =
            fetch(Resource::Gateway)?.try_into().map_err(|_| Error::failed("init sent no gateway"))?;
        Ok((Some(stub.into()), listener.into()))
    }

    fn is_local(&self, address: IpAddr) -> bool {
        address.to_canonical().is_loopback() || STAND_INS.contains(address)
    }

    fn connect(&self, address: SocketAddr, fetch: Fetch<'_>) -> io::Result<TcpStream> {
        let fetched = fetch(Resource::Socket { ipv6: address.is_ipv6() }).map_err(io::Error::other)?.pop();
        let socket = fetched.ok_or(io::ErrorKind::UnexpectedEof)?;
        sockopt::set_socket_timeout(&socket, sockopt::Timeout::Send, Some(LOOPBACK_TIME))?;
        net::connect(&socket, &address)?;
        Ok(socket.into())
    }
}

/// In init.
pub fn open_gateway() -> io::Result<Vec<OwnedFd>> {
    // C libraries look up no name on a host whose only address is 127.0.0.1.
    holdpen_sys::net::add_to_loopback(STAND_INS.first, STAND_INS.mask())?;
    // In a new namespace, an IPv6 listener takes IPv4 too.
    let listener = listen(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| listen(Ipv4Addr::UNSPECIFIED.into()))?;
    Ok(vec![UdpSocket::bind(DNS_STUB)?.into(), listener])
}

pub fn socket(ipv6: bool, is_non_blocking: bool) -> io::Result<OwnedFd> {
    let family = if ipv6 { AddressFamily::INET6 } else { AddressFamily::INET };
    let flags = if is_non_blocking { SocketFlags::NONBLOCK } else { SocketFlags::empty() };
    Ok(net::socket_with(family, SocketType::STREAM, flags | SocketFlags::CLOEXEC, None)?)
}

fn listen(address: IpAddr) -> io::Result<OwnedFd> {
    let listener = socket(address.is_ipv6(), true)?;
    net::bind(&listener, &SocketAddr::new(address, GATEWAY_PORT))?;
    net::listen(&listener, 128)?;
    Ok(listener)
}
