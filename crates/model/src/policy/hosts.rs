//! Hosts, and the rules that name them. Each has one spelling, so that one host gets one verdict.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::text::serde_as_text;
use crate::{Error, Result};

/// Lower-case ASCII, without a final dot.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct HostName(String);

impl HostName {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn is_localhost(&self) -> bool {
        self.0 == "localhost"
    }
}

impl FromStr for HostName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let ascii = idna::domain_to_ascii(text).unwrap_or_default();
        let name = ascii.strip_suffix('.').unwrap_or(&ascii);
        let is_label = |label: &str| {
            (1..64).contains(&label.len())
                && label.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
        };
        // Resolvers read `127.1` and `0x7f000001` as addresses.
        let last = name.rsplit('.').next().unwrap_or_default();
        let is_number = last.bytes().all(|b| b.is_ascii_digit()) || last.starts_with("0x");
        if name.len() > 253 || is_number || !name.split('.').all(is_label) {
            return Err(Error::invalid(format!("`{text}` is not a host name")));
        }
        Ok(Self(name.to_owned()))
    }
}

impl fmt::Display for HostName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

serde_as_text!(HostName);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Host {
    Name(HostName),
    Address(IpAddr),
}

impl Host {
    /// Reads `HOST` or `HOST:PORT`.
    pub fn parse_with_port(text: &str) -> Result<(Self, Option<u16>)> {
        let (host, port) = split_port(text)?;
        Ok((host.parse()?, port))
    }

    /// Reads `HOST`, `HOST:PORT` or a URL, whose scheme gives the port where none is written.
    pub fn parse_address(text: &str) -> Result<(Self, Option<u16>)> {
        let Some((scheme, rest)) = text.split_once("://") else { return Self::parse_with_port(text) };
        let authority = rest.split(['/', '?', '#', '\\']).next().unwrap_or_default();
        let (host, port) = Self::parse_with_port(authority.rsplit('@').next().unwrap_or_default())?;
        let usual = match scheme.rsplit('+').next().unwrap_or_default().to_ascii_lowercase().as_str() {
            "http" | "ws" => Some(80),
            "https" | "wss" => Some(443),
            _ => None,
        };
        Ok((host, port.or(usual)))
    }

    pub fn is_loopback(&self) -> bool {
        match self {
            Self::Name(name) => name.is_localhost(),
            Self::Address(address) => address.is_loopback(),
        }
    }

    /// `localhost`, `127.0.0.1` and `::1` are one host to a rule.
    fn is_localhost(&self) -> bool {
        self.is_loopback()
            && !matches!(self, Self::Address(IpAddr::V4(other)) if *other != Ipv4Addr::LOCALHOST)
    }

    pub fn with_port(&self, port: Option<u16>) -> String {
        join_port(self, port)
    }
}

impl FromStr for Host {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.parse::<IpAddr>() {
            Ok(address) => Ok(Self::Address(address.to_canonical())),
            Err(_) => text.parse().map(Self::Name),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(f),
            Self::Address(address) => address.fmt(f),
        }
    }
}

serde_as_text!(Host);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Pattern {
    Any,
    Beneath(HostName),
    Network(IpNet),
    Exact(Host),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostRule {
    pattern: Pattern,
    pub port: Option<u16>,
}

impl HostRule {
    pub fn only(host: Host, port: Option<u16>) -> Self {
        Self { pattern: Pattern::Exact(host), port }
    }

    /// How closely the rule names `host`, if it matches at all. `*` is 0.
    pub fn closeness(&self, host: &Host) -> Option<u16> {
        match (&self.pattern, host) {
            (Pattern::Any, _) => Some(0),
            (Pattern::Exact(exact), _) => {
                (exact == host || (exact.is_localhost() && host.is_localhost())).then_some(u16::MAX)
            }
            (Pattern::Beneath(parent), Host::Name(name)) => {
                name.0.strip_suffix(&parent.0)?.ends_with('.').then_some(parent.0.len() as u16)
            }
            (Pattern::Network(network), Host::Address(address)) => {
                network.contains(address).then_some(u16::from(network.prefix_len()) + 1)
            }
            _ => None,
        }
    }

    /// Whether this rule matches every host that `other` does, whatever their ports.
    pub fn includes(&self, other: &Self) -> bool {
        match (&self.pattern, &other.pattern) {
            (_, Pattern::Exact(host)) => self.closeness(host).is_some(),
            (Pattern::Beneath(outer), Pattern::Beneath(inner)) => {
                outer == inner || self.closeness(&Host::Name(inner.clone())).is_some()
            }
            (Pattern::Network(outer), Pattern::Network(inner)) => outer.contains(inner),
            (pattern, _) => matches!(pattern, Pattern::Any),
        }
    }

    /// Whether this rule covers the other's hosts and ports. `*` covers only itself: beside a profile, a denial of it
    /// means all else.
    pub fn covers_ports_of(&self, other: &Self) -> bool {
        self.includes(other)
            && (self.pattern != Pattern::Any || other.includes(self))
            && (self.port.is_none() || self.port == other.port)
    }

    /// The one host that the rule names, unless it is a wildcard or a range.
    pub fn exact(&self) -> Option<&Host> {
        match &self.pattern {
            Pattern::Exact(host) => Some(host),
            _ => None,
        }
    }

    /// For `*.NAME`.
    pub fn parent(&self) -> Option<&HostName> {
        match &self.pattern {
            Pattern::Beneath(parent) => Some(parent),
            _ => None,
        }
    }

    pub fn covers(&self, host: &Host, port: u16) -> bool {
        self.port.is_none_or(|own| own == port) && self.closeness(host).is_some()
    }

    /// The addresses that the rule names by number.
    pub fn addresses(&self) -> Option<IpNet> {
        match self.pattern {
            Pattern::Network(network) => Some(network),
            Pattern::Exact(Host::Address(address)) => Some(address.into()),
            _ => None,
        }
    }
}

impl FromStr for HostRule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || -> Result<Self> {
            let (host, port) = split_port(text.trim())?;
            let pattern = match (host, host.strip_prefix("*."), host.parse::<IpNet>()) {
                ("*", ..) => Pattern::Any,
                (_, Some(parent), _) => Pattern::Beneath(parent.parse()?),
                (.., Ok(network)) => range(network),
                _ => Pattern::Exact(host.parse()?),
            };
            Ok(Self { pattern, port })
        };
        parse().map_err(|_| {
            Error::invalid(format!(
                "`{text}` is not a host rule; write example.com, *.example.com, *, an address or a range \
                 such as 10.0.0.0/8, each with an optional :PORT and without a scheme or a path"
            ))
        })
    }
}

fn range(network: IpNet) -> Pattern {
    let address = network.network().to_canonical();
    let mapped_bits = if address == network.network() { 0 } else { 96 };
    match IpNet::new(address, network.prefix_len().saturating_sub(mapped_bits)) {
        Ok(network) if network.prefix_len() < network.max_prefix_len() => Pattern::Network(network),
        _ => Pattern::Exact(Host::Address(address)),
    }
}

impl fmt::Display for HostRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&match &self.pattern {
            Pattern::Any => join_port("*", self.port),
            Pattern::Beneath(parent) => join_port(format_args!("*.{parent}"), self.port),
            Pattern::Network(network) => join_port(network, self.port),
            Pattern::Exact(host) => join_port(host, self.port),
        })
    }
}

serde_as_text!(HostRule);

fn split_port(text: &str) -> Result<(&str, Option<u16>)> {
    let bare_ipv6 = text.split('/').next().is_some_and(|address| address.parse::<Ipv6Addr>().is_ok());
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if !bare_ipv6 && !text.ends_with(']') => (host, Some(parse_port(port)?)),
        _ => (text, None),
    };
    Ok((without_brackets(host), port))
}

fn without_brackets(host: &str) -> &str {
    host.strip_prefix('[').and_then(|inner| inner.strip_suffix(']')).unwrap_or(host)
}

fn join_port(host: impl fmt::Display, port: Option<u16>) -> String {
    let host = host.to_string();
    match port {
        Some(port) if host.contains(':') => format!("[{host}]:{port}"),
        Some(port) => format!("{host}:{port}"),
        None => host,
    }
}

fn parse_port(text: &str) -> Result<u16> {
    let port = text.parse().ok().filter(|port| *port != 0);
    port.ok_or_else(|| Error::invalid(format!("`{text}` is not a port; write a number from 1 to 65535")))
}

/// `NAME:ADDRESS`: resolve this name so.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct HostAlias {
    pub name: HostName,
    pub address: IpAddr,
}

impl FromStr for HostAlias {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let (name, address) = text.trim().split_once([':', '='])?;
            let address: IpAddr = without_brackets(address).parse().ok()?;
            Some(Self { name: name.parse().ok()?, address: address.to_canonical() })
        };
        parse()
            .ok_or_else(|| Error::invalid(format!("`{text}` is not NAME:ADDRESS, such as db.test:127.0.0.1")))
    }
}

impl fmt::Display for HostAlias {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.name, self.address)
    }
}

serde_as_text!(HostAlias);

/// `[HOST_PORT:]PORT`. Host port 0 asks for a free one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PortMapping {
    pub host_port: u16,
    pub port: u16,
}

impl FromStr for PortMapping {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (outer, inner) = text.trim().split_once(':').unwrap_or((text.trim(), text.trim()));
        match (outer.parse(), parse_port(inner)) {
            (Ok(host_port), Ok(port)) => Ok(Self { host_port, port }),
            _ => Err(Error::invalid(format!("`{text}` is not PORT or HOST_PORT:PORT, such as 8080:3000"))),
        }
    }
}

impl fmt::Display for PortMapping {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host_port != self.port {
            write!(f, "{}:", self.host_port)?;
        }
        self.port.fmt(f)
    }
}

crate::text::schema_as!(PortMapping, { "type": ["string", "integer"] });

impl Serialize for PortMapping {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for PortMapping {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = serde_json::Value::deserialize(deserializer)?;
        value.as_str().map_or_else(|| value.to_string().parse(), str::parse).map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_rule_has_one_spelling() {
        for (written, spelling) in [
            ("API.Example.COM.", "api.example.com"),
            ("*.bücher.test:443", "*.xn--bcher-kva.test:443"),
            ("::ffff:10.0.0.1", "10.0.0.1"),
            ("[::ffff:10.0.0.0/104]:80", "10.0.0.0/8:80"),
            ("10.1.2.3/8", "10.0.0.0/8"),
            ("10.1.2.3/32", "10.1.2.3"),
            ("[::1]:5432", "[::1]:5432"),
            ("fd00::/8", "fd00::/8"),
            ("*:22", "*:22"),
        ] {
            assert_eq!(written.parse::<HostRule>().unwrap().to_string(), spelling);
            assert_eq!(spelling.parse::<HostRule>(), written.parse());
        }
    }

    #[test]
    fn malformed_rules_are_refused() {
        for text in
            ["", "https://a.test", "a.test/x", "a.*.test", "*a.test", "a:0", "a:70000", "127.1", "a..b"]
        {
            assert!(text.parse::<HostRule>().is_err(), "{text}");
        }
    }
}
