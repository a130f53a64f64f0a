//! Gives a command placeholders for its secrets, and its supervisor what it needs to put the real values in.

mod agents;
pub(crate) mod given;
mod registries;
mod trust;
mod values;

use std::collections::BTreeMap;
use std::sync::Arc;

use holdpen_model::command::Invocation;
use holdpen_model::policy::{Destination, Policy, SecretRule};
use holdpen_model::secrets::{Interception, Origin, Secret};
use holdpen_model::{Context, Error, RawString, Result};

use crate::{Backend, HostEnvironment, Sandbox};

const MOST_SECRETS: usize = 256;

/// A rule that could never be used is a mistake, and its user would take the key for one that works.
pub(crate) fn check_rules(policy: &Policy) -> Result<()> {
    let (permissions, network) = (&policy.permissions, policy.permissions.reachable(&[]));
    let is_allowed = |SecretRule { to: Destination { host: rule, .. }, .. }: &&SecretRule| match rule.exact()
    {
        Some(host) => {
            matches!(network.decide(host, rule.port).cause, holdpen_model::rules::Cause::HostRule(_))
        }
        None => network.allowed.iter().any(|other| other.includes(rule) || rule.includes(other)),
    };
    if let Some(SecretRule { name, to }) = permissions.secrets.iter().find(|rule| !is_allowed(rule)) {
        return Err(Error::invalid(format!(
            "the secret {name} is for {host}, which is not allowed; add --allowed-hosts {host}, or take the secret away",
            host = holdpen_model::text::quote(&to.host.to_string())
        )));
    }
    match permissions.secrets.len() > MOST_SECRETS {
        true => Err(Error::invalid(format!("a policy may have {MOST_SECRETS} secrets; leave some out"))),
        false => Ok(()),
    }
}

impl HostEnvironment {
    /// Without secrets and HTTP rules, it does nothing.
    pub(crate) fn intercept(&self, sandbox: &Sandbox, invocation: &mut Invocation) -> Result<()> {
        let (policy, mut found) = (&sandbox.policy, Interception::default());
        let network = &policy.permissions.network;
        check_rules(policy)?;
        let mut destinations: BTreeMap<&String, Vec<Destination>> = BTreeMap::new();
        policy
            .permissions
            .secrets
            .iter()
            .for_each(|rule| destinations.entry(&rule.name).or_default().push(rule.to.clone()));
        for (name, destinations) in destinations {
            let value = self.secret_value(sandbox, name)?.ok_or_else(|| {
                Error::invalid(format!("the secret {name} is not set; export that variable, or use --secret-file or --secret-command"))
            })?;
            let secret = Secret::new(name, value, destinations, Origin::Rule);
            if secret.value.len() != secret.placeholder.text.len() {
                invocation.caller.warnings.push(format!(
                    "the secret {name} is too short to be hidden in a reply that echoes it; use one of 12 characters or more"
                ));
            }
            found.variables.insert(name.clone(), RawString::new(&secret.placeholder.text));
            found.secrets.push(secret);
        }
        invocation.secret_names.retain(|name| !found.variables.contains_key(name));
        lend_to_git(&mut found, invocation);
        self.take_agents_keys(sandbox, invocation, &mut found)?;
        self.take_registry_logins(&policy.settings.profiles, &mut found);
        if let Some(name) = policy
            .settings
            .secret_sources
            .keys()
            .find(|name| !found.variables.contains_key(*name) && !invocation.env.contains_key(*name))
        {
            return Err(Error::invalid(format!(
                "the secret {name} is for no host; add --secret {name}@HOST"
            )));
        }
        let of_secrets = found.all_secrets().flat_map(|secret| &secret.destinations).map(|to| &to.host);
        let of_rules = network
            .allowed_http
            .iter()
            .chain(&network.denied_http)
            .chain(found.logins.iter().map(|own| &own.login.endpoint));
        found.hosts = of_secrets.chain(of_rules.map(|rule| &rule.host)).cloned().collect();
        if found.hosts.is_empty() || sandbox.backend() == Backend::None {
            return Ok(());
        }
        let passed = invocation.secret_names.iter().filter_map(|name| invocation.env.get(name)?.to_str());
        found.own.extend(passed.map(String::from));
        let (certificate, key) =
            holdpen_intercept::authority::create(&found.hosts).cannot("make a certificate authority")?;
        found.authority_key = key;
        self.lend_trust(sandbox, certificate, invocation, &mut found);
        invocation.env.extend(found.variables.clone());
        invocation.interception = Some(Arc::new(found));
        Ok(())
    }
}

/// A credential helper that gives git a host's placeholder as its password. Unlike `GIT_CONFIG_KEY_0`, this variable is not
/// among those that agents keep from their tools.
fn lend_to_git(found: &mut Interception, invocation: &Invocation) {
    const VARIABLE: &str = "GIT_CONFIG_PARAMETERS";
    let mut cases = String::new();
    for (secret, to) in
        found.secrets.iter().flat_map(|secret| secret.destinations.iter().map(move |to| (secret, to)))
    {
        let pattern = match (to.host.exact(), to.host.parent()) {
            (Some(host), _) => host.to_string(),
            (None, parent) => parent.map(|parent| format!("*.{parent}")).unwrap_or_default(),
        };
        if to.header.is_none() && to.query_key.is_none() {
            cases += &format!("host={pattern}|host={pattern}:*) p={};; ", secret.placeholder.text);
        }
    }
    if !cases.is_empty() {
        let helper = format!(
            "!f() {{ u=x-access-token p=; while read -r l; do case $l in {cases}username=*) u=${{l#*=}};; esac; done; \
             [ -z \"$p\" ] || {{ echo \"username=$u\"; echo \"password=$p\"; }}; }}; f"
        );
        let given =
            invocation.env.get(VARIABLE).and_then(|given| given.to_str()).map(|given| format!("{given} "));
        found.variables.insert(
            VARIABLE.into(),
            RawString::new(format!("{}'credential.helper={helper}'", given.unwrap_or_default())),
        );
    }
}
