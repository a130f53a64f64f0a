//! Resolves a name once, checks each address, and dials the address that it checked. So a DNS answer that
//! changes between the check and the dial cannot lead the connection elsewhere.

use std::io;
use std::net::{SocketAddr, TcpStream};

use holdpen_confine::HostPolicy;
use holdpen_intercept::Forwarding;
use holdpen_model::OrLog;
use holdpen_model::command::Proxies;
use holdpen_model::policy::{Host, HostRule};
use holdpen_model::rules::Verdict;

use super::proxy::Proxy;
use super::tcp::{connect, resolve};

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
    rules: &HostPolicy,
    rule: &HostRule,
    host: &Host,
    port: u16,
    proxies: &Proxies,
) -> Result<Route, Failure> {
    let aliases = rules.aliases(host).map(|address| SocketAddr::new(address, port)).collect::<Vec<_>>();
    let checked = |found: Vec<SocketAddr>| {
        let judged = found.into_iter().map(|address| (address, rules.decide_address(rule, host, address)));
        let (allowed, mut refused): (Vec<_>, Vec<_>) = judged.partition(|(_, verdict)| verdict.allowed);
        match refused.pop() {
            Some((_, verdict)) if allowed.is_empty() => Err(Failure::Refused(verdict)),
            _ => Ok(allowed.into_iter().map(|(address, _)| address).collect::<Vec<_>>()),
        }
    };
    if let Some(proxy) = Proxy::choose(proxies, host, port)?.filter(|_| aliases.is_empty()) {
        // The proxy resolves the name itself. If it also resolves here, and only to addresses that are not
        // allowed, the connection is still refused.
        if rule.exact().is_none() || rules.denies_addresses() {
            checked(resolve(host, port).or_log("resolve a name that goes to the proxy").unwrap_or_default())?;
        }
        let (stream, forwarding) = proxy.open(host, port)?;
        return Ok(Route { stream, address: None, forwarding });
    }
    let stream = connect(&checked(if aliases.is_empty() { resolve(host, port)? } else { aliases })?)?;
    Ok(Route { address: stream.peer_addr().ok(), stream, forwarding: None })
}
