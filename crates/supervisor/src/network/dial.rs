//! Resolves a name once, checks each address, and dials the address that it checked.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::Once;
use std::time::Duration;

use holdpen_model::command::Proxies;
use holdpen_model::policy::{Host, HostRule, Network};
use holdpen_model::rules::{Cause, Verdict, may_dial};

use super::proxy::{Forwarding, Proxy};

/// A name's other addresses are tried after this long.
const ONE_OF_SEVERAL: Duration = Duration::from_secs(3);
pub const PATIENCE: Duration = Duration::from_secs(20);

pub struct Route {
    pub stream: TcpStream,
    /// `None` where a proxy resolved the name.
    pub address: Option<SocketAddr>,
    pub forwarding: Option<Forwarding>,
}

pub enum Failure {
    Refused(Verdict),
    Unreachable(io::Error),
}

impl From<io::Error> for Failure {
    fn from(cause: io::Error) -> Self {
        Self::Unreachable(cause)
    }
}

pub fn dial(
    rules: &Network,
    rule: &HostRule,
    host: &Host,
    port: u16,
    proxies: &Proxies,
) -> Result<Route, Failure> {
    let aliases = aliases(rules, host, port);
    let checked = |found: Vec<SocketAddr>| {
        let judged = found.into_iter().map(|address| (address, may_reach(rules, rule, host, address)));
        let (allowed, mut refused): (Vec<_>, Vec<_>) = judged.partition(|(_, verdict)| verdict.allowed);
        match refused.pop() {
            Some((_, verdict)) if allowed.is_empty() => Err(Failure::Refused(verdict)),
            _ => Ok(allowed.into_iter().map(|(address, _)| address).collect::<Vec<_>>()),
        }
    };
    if let Some(proxy) = Proxy::choose(proxies, host, port)?.filter(|_| aliases.is_empty()) {
        // The proxy resolves the name. Where we can too, an address that is not allowed still refuses it.
        if rule.exact().is_none() || rules.denied.iter().any(|denial| denial.addresses().is_some()) {
            checked(resolve(host, port).unwrap_or_default())?;
        }
        let (stream, forwarding) = proxy.open(host, port)?;
        return Ok(Route { stream, address: None, forwarding });
    }
    let stream = connect(&checked(if aliases.is_empty() { resolve(host, port)? } else { aliases })?)?;
    Ok(Route { address: stream.peer_addr().ok(), stream, forwarding: None })
}

pub fn may_reach(rules: &Network, rule: &HostRule, host: &Host, address: SocketAddr) -> Verdict {
    match may_dial(rules, rule, address.ip(), address.port()) {
        // The user has named this address, so only a denial of it stands in the way.
        Verdict { cause: Cause::Address(_), .. }
            if aliases(rules, host, address.port()).contains(&address) =>
        {
            Verdict::allow(Cause::HostRule(rule.clone()))
        }
        verdict => verdict,
    }
}

fn aliases(rules: &Network, host: &Host, port: u16) -> Vec<SocketAddr> {
    let own = rules.hosts.iter().filter(|alias| matches!(host, Host::Name(name) if *name == alias.name));
    own.map(|alias| SocketAddr::new(alias.address, port)).collect()
}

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
