//! Resolves a host and connects to it from this machine. Nothing here checks a rule.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::Once;
use std::time::Duration;

use holdpen_model::policy::Host;

/// A name's other addresses are tried after this long.
const ONE_OF_SEVERAL: Duration = Duration::from_secs(3);
pub const PATIENCE: Duration = Duration::from_secs(20);

pub fn resolve(host: &Host, port: u16) -> io::Result<Vec<SocketAddr>> {
    static NAME_SERVICES: Once = Once::new();
    let (ipv4, ipv6): (IpAddr, IpAddr) = (Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into());
    let addresses = match host {
        // Both are `localhost`, and a server there often listens on only one.
        Host::Address(address) if *address == ipv4 => vec![ipv4, ipv6],
        Host::Address(address) if *address == ipv6 => vec![ipv6, ipv4],
        Host::Address(address) => vec![*address],
        Host::Name(name) => {
            NAME_SERVICES.call_once(holdpen_sys::net::use_built_in_name_services);
            return Ok((name.as_str(), port).to_socket_addrs()?.collect());
        }
    };
    Ok(addresses.into_iter().map(|address| SocketAddr::new(address, port)).collect())
}

pub fn connect(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let mut failure = None;
    for (address, left) in addresses.iter().zip((0..addresses.len()).rev()) {
        match TcpStream::connect_timeout(address, if left == 0 { PATIENCE } else { ONE_OF_SEVERAL }) {
            Ok(stream) => return Ok(stream),
            Err(cause) => _ = failure.get_or_insert(cause),
        }
    }
    Err(failure.unwrap_or_else(|| io::Error::other("the name has no address")))
}
