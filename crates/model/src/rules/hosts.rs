//! Which hosts a sandbox may reach, and which addresses their names may lead to.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};

use super::{Cause, Verdict};
use crate::policy::{Host, HostName, HostRule, Network};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AddressKind {
    Public,
    Private,
    Loopback,
    /// Cloud metadata services count too, wherever they lie.
    LinkLocal,
    /// Unspecified, multicast, broadcast or reserved. Linux dials 0.0.0.0 as loopback.
    Unusable,
}

impl AddressKind {
    pub fn of(address: IpAddr) -> Self {
        match address.to_canonical() {
            IpAddr::V4(address) => match address.octets() {
                [0 | 224.., ..] => Self::Unusable,
                [127, ..] => Self::Loopback,
                [169, 254, ..] | [100, 100, 100, 200] | [168, 63, 129, 16] => Self::LinkLocal,
                [10, ..] | [172, 16..=31, ..] | [192, 168, ..] | [100, 64..=127, ..] => Self::Private,
                [192, 0, 0, _] | [198, 18 | 19, ..] => Self::Private,
                _ => Self::Public,
            },
            IpAddr::V6(address) => match address.segments() {
                [0, 0, 0, 0, 0, 0, 0, 1] => Self::Loopback,
                [0xfe80..=0xfebf, ..] | [0xfd00, 0xec2, 0, 0, 0, 0, 0, 0x254] => Self::LinkLocal,
                [0xfd20, 0xce, 0, 0, 0, 0, 0, 0x254] => Self::LinkLocal,
                // NAT64 and 6to4 carry an IPv4 address, which is where the packets end.
                [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
                    Self::of(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into())
                }
                [0xfc00..=0xfdff | 0xfec0..=0xfeff, ..] | [0x64, 0xff9b, 1, ..] => Self::Private,
                [0x2000..=0x3fff, ..] => Self::Public,
                _ => Self::Unusable,
            },
        }
    }
}

impl fmt::Display for AddressKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Public => "a public address",
            Self::Private => "a private address",
            Self::Loopback => "a loopback address",
            Self::LinkLocal => "a link-local or metadata address",
            Self::Unusable => "a reserved address",
        })
    }
}

/// How closely a rule names a host and a port. Neither part outranks the other.
#[derive(Clone, Copy, PartialEq)]
struct Fit {
    host: u16,
    port: bool,
}

impl Fit {
    fn of(rule: &HostRule, host: &Host, port: Option<u16>) -> Option<Self> {
        let fits_port = rule.port.is_none() || rule.port == port;
        fits_port.then(|| rule.closeness(host)).flatten().map(|host| Self { host, port: rule.port.is_some() })
    }

    fn beats(self, other: Self) -> bool {
        self != other && self.host >= other.host && self.port >= other.port
    }
}

impl Network {
    pub fn decide_name(&self, name: &str) -> Verdict {
        match name.parse::<HostName>() {
            Ok(name) if !name.is_localhost() => self.decide(&Host::Name(name), None),
            _ => Verdict::deny(Cause::NoRule),
        }
    }

    /// A warning for each denial that refuses nothing that is allowed, while something that it names stays open.
    pub fn idle_denials(&self) -> Vec<String> {
        let warn = |denial: &HostRule| {
            let share_a_port =
                |rule: &&HostRule| rule.port.is_none() || denial.port.is_none() || rule.port == denial.port;
            let mut overlapping = self
                .allowed
                .iter()
                .filter(share_a_port)
                .filter(|rule| denial.includes(rule) || rule.includes(denial));
            let wins = |rule: &HostRule| {
                let as_close = denial.includes(rule) && (rule.port.is_some() || denial.port.is_none());
                as_close && !(rule.includes(denial) && rule.port == denial.port)
            };
            // A denial of addresses also holds for the names that lead to them.
            let why = match overlapping.clone().all(wins).then(|| overlapping.next()) {
                Some(Some(rule)) if denial.addresses().is_none() => {
                    format!("network.allowed lists {rule}, which is more specific")
                }
                Some(None) if denial.exact().is_some_and(Host::is_loopback) => {
                    "that is the sandbox's own loopback".into()
                }
                _ => return None,
            };
            Some(format!("--denied-hosts {denial} has no effect: {why}"))
        };
        // Each denial is held against each allowance, which a list of thousands would make slow.
        let most = 1_000_000 / self.allowed.len().max(1);
        self.denied.iter().take(most).filter_map(warn).take(10).collect()
    }

    pub fn decide(&self, host: &Host, port: Option<u16>) -> Verdict {
        if port.is_none() {
            let named =
                self.allowed.iter().filter(|rule| rule.port.is_some() && rule.closeness(host).is_some());
            if let Some(open) = named.map(|rule| self.decide(host, rule.port)).find(|verdict| verdict.allowed)
            {
                return open;
            }
        }
        let is_loopback = host.is_loopback();
        let reaches = |rule: &&HostRule| match host {
            // Plain `localhost` is the sandbox's own, so only a rule with a port opens the host's.
            _ if is_loopback => rule.port.is_some() && rule.exact().is_some(),
            Host::Address(address) => match AddressKind::of(*address) {
                AddressKind::Public => true,
                AddressKind::Private => rule.addresses().is_some(),
                AddressKind::Unusable => false,
                kind => rule.addresses().is_some_and(|range| AddressKind::of(range.network()) == kind),
            },
            Host::Name(_) => true,
        };
        let fit = |rule| Fit::of(rule, host, port).map(|fit| (fit, rule));
        let allows: Vec<(Fit, &HostRule)> = self.allowed.iter().filter(reaches).filter_map(fit).collect();
        if is_loopback && allows.is_empty() {
            return Verdict::allow(Cause::OwnLoopback);
        }
        let mut denials = self.denied.iter().filter_map(fit);
        let standing = denials.find(|(denial, _)| !allows.iter().any(|(allow, _)| allow.beats(*denial)));
        match (standing, allows.iter().max_by_key(|(fit, _)| (fit.host, fit.port))) {
            (Some((_, denial)), _) => Verdict::deny(Cause::HostDenial(denial.clone())),
            (None, Some((_, rule))) => Verdict::allow(Cause::HostRule((*rule).clone())),
            (None, None) => Verdict::deny(Cause::NoRule),
        }
    }
}

/// Whether a name that `rule` allows may be dialled at the address that the resolver gave.
pub fn may_dial(network: &Network, rule: &HostRule, address: IpAddr, port: u16) -> Verdict {
    let by_number = network.decide(&Host::Address(address.to_canonical()), Some(port));
    match (&by_number.cause, AddressKind::of(address)) {
        (Cause::HostDenial(denial), _) if denial.addresses().is_some() => by_number,
        (Cause::HostRule(named), _) if named.exact().is_some() || named.addresses().is_some() => by_number,
        (_, AddressKind::Public) => Verdict::allow(Cause::HostRule(rule.clone())),
        (_, AddressKind::Private) if rule.exact().is_some() => Verdict::allow(Cause::HostRule(rule.clone())),
        // The resolvers of some VPNs give every name an address of this range, and then lead it to that name.
        _ if matches!(address.to_canonical(), IpAddr::V4(own) if matches!(own.octets(), [198, 18 | 19, ..])) => {
            Verdict::allow(Cause::HostRule(rule.clone()))
        }
        (_, kind) => Verdict::deny(Cause::Address(kind)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn network(allowed: &str, denied: &str) -> Network {
        let rules = |list: &str| list.split_whitespace().map(|rule| rule.parse().unwrap()).collect();
        Network { allowed: rules(allowed), denied: rules(denied), ..Network::default() }
    }

    #[test]
    fn a_wildcard_reaches_the_addresses_of_a_vpns_resolver_and_no_private_one() {
        let dials = |denied, address: &str| {
            let network = network("*.example.test", denied);
            may_dial(&network, &network.allowed[0], address.parse().unwrap(), 443).allowed
        };
        assert!(dials("", "198.19.0.7") && !dials("", "10.0.0.7") && !dials("198.18.0.0/15", "198.19.0.7"));
    }

    #[test]
    fn an_address_has_the_kind_of_the_place_where_its_packets_end() {
        for (kind, addresses) in [
            (AddressKind::Public, "8.8.8.8 172.32.0.1 100.128.0.1 2606:4700::1 64:ff9b::808:808"),
            (AddressKind::Private, "10.0.0.1 172.31.0.1 192.168.0.1 100.64.0.1 fd12::1 2002:a00:1::"),
            (AddressKind::Loopback, "127.0.0.1 127.9.9.9 ::1 ::ffff:127.0.0.1"),
            (
                AddressKind::LinkLocal,
                "169.254.169.254 ::ffff:169.254.169.254 fe80::1 fd00:ec2::254 64:ff9b::a9fe:a9fe",
            ),
            (AddressKind::Unusable, "0.0.0.0 224.0.0.1 255.255.255.255 :: ff02::1"),
        ] {
            addresses
                .split(' ')
                .for_each(|one| assert_eq!(AddressKind::of(one.parse().unwrap()), kind, "{one}"));
        }
    }

    #[test]
    fn a_name_leads_only_to_the_addresses_that_its_rule_reaches() {
        // Whether a public, a private, a loopback and a metadata address may be dialled.
        for (allowed, denied, expected) in [
            ("*", "", [true, false, false, false]),
            ("*.a.test", "", [true, false, false, false]),
            ("b.a.test", "", [true, true, false, false]),
            ("b.a.test", "*", [true, true, false, false]),
            ("b.a.test", "10.0.0.0/8 8.8.8.8", [false, false, false, false]),
            ("* 10.0.0.0/8 127.0.0.1:443 169.254.169.254", "", [true, true, true, true]),
            ("* 0.0.0.0/0", "", [true, true, false, false]),
        ] {
            let network = network(allowed, denied);
            let dials = |address: &str| {
                may_dial(&network, &network.allowed[0], address.parse().unwrap(), 443).allowed
            };
            assert_eq!(
                ["8.8.8.8", "10.0.0.1", "127.0.0.1", "169.254.169.254"].map(dials),
                expected,
                "{allowed} {denied}"
            );
        }
    }

    #[test]
    fn only_a_denial_that_closes_nothing_and_leaves_something_open_is_idle() {
        for (allowed, denied, is_idle) in [
            ("a.test:443", "a.test", true),
            ("b.a.test", "*.a.test", true),
            ("", "localhost", true),
            ("a.test", "a.test:443", false),
            ("a.test", "a.test", false),
            ("*.test a.test:443", "a.test", false),
            ("b.a.test", "*.a.test:22", false),
            ("b.test", "a.test", false),
            ("a.test", "10.0.0.0/8", false),
        ] {
            assert_eq!(
                network(allowed, denied).idle_denials().len(),
                usize::from(is_idle),
                "{allowed} / {denied}"
            );
        }
    }

    #[test]
    fn a_star_reaches_only_public_addresses_by_number() {
        let reaches = |address: &str| {
            network("*", "").decide(&address.parse().unwrap(), Some(80)).cause != Cause::NoRule
        };
        assert_eq!(["8.8.8.8", "10.0.0.1", "169.254.169.254"].map(reaches), [true, false, false]);
    }
}
