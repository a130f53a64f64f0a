//! The verdicts on hosts. They need no files, and unlike the others they may change while a command runs.

use std::net::{IpAddr, SocketAddr};

use holdpen_model::policy::{Approval, Host, HostRule, Network, Permissions};
use holdpen_model::rules::{Cause, Verdict, may_dial};

/// The host rules of a policy, with every approved host that no denial names. It never changes: after `allow`,
/// `revoke` or an approval, the gateway resolves a new one.
#[derive(Debug)]
pub struct HostPolicy(Network);

impl HostPolicy {
    /// `own` are the approvals of one command.
    pub fn resolve(permissions: &Permissions, own: &[Approval]) -> Self {
        Self(permissions.reachable(own).into_owned())
    }

    /// The rules alone, without approvals.
    pub fn as_written(permissions: &Permissions) -> Self {
        Self(permissions.network.clone())
    }

    /// Without a port: whether any port of the host may be reached.
    pub fn decide(&self, host: &Host, port: Option<u16>) -> Verdict {
        self.0.decide(host, port)
    }

    /// `name` is as a command asked for it, and may be no host name at all.
    pub fn decide_name(&self, name: &str) -> Verdict {
        self.0.decide_name(name)
    }

    /// Whether `host`, which `rule` allows, may be dialled at the address that it resolved to.
    pub fn decide_address(&self, rule: &HostRule, host: &Host, address: SocketAddr) -> Verdict {
        match may_dial(&self.0, rule, address.ip(), address.port()) {
            // The user has named this address with `--add-host`, so only a denial of it stands in the way.
            Verdict { cause: Cause::Address(_), .. }
                if self.aliases(host).any(|alias| alias == address.ip()) =>
            {
                Verdict::allow(Cause::HostRule(rule.clone()))
            }
            verdict => verdict,
        }
    }

    /// The addresses that `--add-host` gives the name.
    pub fn aliases(&self, host: &Host) -> impl Iterator<Item = IpAddr> {
        let own =
            self.0.hosts.iter().filter(move |alias| matches!(host, Host::Name(name) if *name == alias.name));
        own.map(|alias| alias.address)
    }

    pub fn denies_addresses(&self) -> bool {
        self.0.denied.iter().any(|denial| denial.addresses().is_some())
    }
}
