//! The most that a sandbox may have when its owner is not the server's user.
//!
//! A rule must be one of the server's own, word for word. One that only looks narrower can be wider: a path beneath a
//! grant may be a link, and a host that is named beats a denial, and may have a private address.

use std::fmt::Display;
use std::path::Path;

use super::{
    Approval, AuditLevel, EnvValues, HostRule, MonitorMode, PermissionType, Policy, QuotaKind, SecretSource,
};
use crate::rules::HttpRequest;

pub struct Ceiling<'a> {
    /// What the server would give a sandbox with this workspace.
    pub policy: Policy,
    pub workspace: &'a Path,
}

fn overlap(one: &HostRule, other: &HostRule) -> bool {
    one.includes(other) || other.includes(one)
}

/// Each rule of `own` that `other` lacks, after these words.
fn beyond<T: PartialEq + Display>(words: &str, own: &[T], other: &[T]) -> Vec<String> {
    own.iter().filter(|rule| !other.contains(rule)).map(|rule| format!("{words} {rule}")).collect()
}

impl Ceiling<'_> {
    /// So that a list of denials which an owner gives adds to the server's.
    pub fn restore_denials(&self, policy: &mut Policy) {
        fn add<T: Clone + PartialEq>(list: &mut Vec<T>, kept: &[T]) {
            list.extend(kept.iter().filter(|rule| !list.contains(rule)).cloned().collect::<Vec<_>>());
        }
        let (own, most) = (&mut policy.permissions, &self.policy.permissions);
        add(&mut own.file_system.denied, &most.file_system.denied);
        add(&mut own.network.denied, &most.network.denied);
        add(&mut own.network.denied_http, &most.network.denied_http);
        add(&mut own.system_calls.denied, &most.system_calls.denied);
    }

    /// What the policy has too much, in words.
    pub fn excess(&self, policy: &Policy, values: &EnvValues) -> Vec<String> {
        [
            self.of_files(policy),
            self.of_network(policy),
            self.of_variables(policy, values),
            self.of_the_rest(policy),
        ]
        .concat()
    }

    fn of_files(&self, policy: &Policy) -> Vec<String> {
        let (own, most) = (&policy.permissions.file_system, &self.policy.permissions.file_system);
        [
            beyond("reading", &own.read, &[&most.read[..], &most.write].concat()),
            beyond("writing", &own.write, &most.write),
            beyond("unprotecting", &own.unprotected, &most.unprotected),
            beyond("lifting the denial of", &most.denied, &own.denied),
            beyond("the device", &policy.permissions.devices, &self.policy.permissions.devices),
        ]
        .concat()
    }

    fn of_network(&self, policy: &Policy) -> Vec<String> {
        let (own, most) = (&policy.permissions.network, &self.policy.permissions.network);
        let (mut requests, mut ports) = (own.allowed_http.clone(), own.publish.clone());
        // A list for a host that had none only narrows.
        requests.retain(|rule| most.allowed_http.iter().any(|listed| overlap(&listed.host, &rule.host)));
        ports.retain(|mapping| mapping.host_port != 0);
        let has_keys = !self.policy.permissions.secrets.is_empty() || !self.policy.settings.agent.is_empty();
        [
            beyond("the host", &own.allowed, &most.allowed),
            beyond("the address", &own.hosts, &most.hosts),
            beyond("the socket", &own.sockets, &most.sockets),
            beyond("choosing the host's port in", &ports, &most.publish),
            beyond("the request", &requests, &most.allowed_http),
            beyond("lifting the rule", &most.allowed_http, &own.allowed_http),
            beyond("lifting the denial of", &most.denied, &own.denied),
            beyond("lifting the denial of", &most.denied_http, &own.denied_http),
            beyond("foreign keys for", if has_keys { &own.foreign_keys } else { &[] }, &most.foreign_keys),
        ]
        .concat()
    }

    /// An owner may give values of its own, and take none from the server.
    fn of_variables(&self, policy: &Policy, values: &EnvValues) -> Vec<String> {
        let (mut names, mut secrets) = (policy.permissions.env.clone(), policy.permissions.secrets.clone());
        let [sources, servers] = [policy, &self.policy].map(|own| &own.settings.secret_sources);
        names.retain(|name| !values.contains_key(name));
        secrets.retain(|rule| sources.get(&rule.name) != Some(&SecretSource::Given));
        let read = sources
            .iter()
            .filter(|(name, own)| **own != SecretSource::Given && servers.get(*name) != Some(own));
        [
            beyond("the server's variable", &names, &self.policy.permissions.env),
            beyond("the server's value for", &secrets, &self.policy.permissions.secrets),
            read.map(|(name, _)| format!("a file or a command for the secret {name}")).collect(),
        ]
        .concat()
    }

    fn of_the_rest(&self, policy: &Policy) -> Vec<String> {
        let (own, most) = (&policy.permissions, &self.policy.permissions);
        let switches = [
            ("sshAgent", own.ssh_agent && !most.ssh_agent),
            ("gpu", own.gpu && !most.gpu),
            ("showing the login", most.hide_login && !own.hide_login),
            ("another audit level", ![most.audit, AuditLevel::Full].contains(&own.audit)),
            ("another monitor mode", ![most.monitor, MonitorMode::Suspend].contains(&own.monitor)),
            ("other thresholds", own.thresholds != most.thresholds),
        ];
        let raised = QuotaKind::ALL.iter().filter_map(|kind| {
            let (limit, own) = (self.policy.quota.get(*kind)?, policy.quota.get(*kind));
            let shown = own.map_or("no limit".into(), |own| kind.format(own));
            own.is_none_or(|own| own > limit)
                .then(|| format!("{shown} for the quota {kind}, of at most {}", kind.format(limit)))
        });
        [
            beyond("the profile", &policy.settings.profiles, &self.policy.settings.profiles),
            beyond("the system call", &own.system_calls.allowed, &most.system_calls.allowed),
            beyond("lifting the denial of", &most.system_calls.denied, &own.system_calls.denied),
            switches.iter().filter(|(_, is_beyond)| *is_beyond).map(|(words, _)| (*words).into()).collect(),
            raised.collect(),
        ]
        .concat()
    }

    /// Whether the owner may approve it, since the server's policy would not even have asked.
    pub fn admits(&self, wanted: &Approval) -> bool {
        let network = &self.policy.permissions.network;
        match (wanted.kind, wanted.path(), wanted.host()) {
            (_, Some(path), _) => path.starts_with(self.workspace) && path.iter().all(|name| name != ".."),
            (_, _, Some((host, port))) => {
                network.allowed.iter().any(|rule| rule.exact() == Some(&host))
                    && network.decide(&host, port).allowed
            }
            (PermissionType::NetworkRequest, ..) => wanted
                .target
                .parse::<HttpRequest>()
                .is_ok_and(|request| network.decide_request(&request).is_allowed()),
            (kind, ..) => matches!(
                kind,
                PermissionType::CommandExecute | PermissionType::InstallNpm | PermissionType::InstallPython
            ),
        }
    }
}
