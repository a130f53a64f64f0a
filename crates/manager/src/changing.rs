//! `allow` and `revoke`, and what of them does not reach a command that is running.

use std::borrow::Cow;
use std::path::PathBuf;

use holdpen_model::policy::{HostRule, Network, Policy, PolicyBuilder};
use holdpen_model::{Error, RawPath, Result};
use holdpen_snapshot::History;
use holdpen_supervisor::reserve_ports;
use holdpen_sys::disk::real_path;

use crate::{Manager, Sandbox, Sources, Status, secrets, snapshots};

/// What is done with the rules of a [`Sources`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// They are added.
    Allow,
    /// They are taken away.
    Revoke,
}

#[doc(hidden)]
pub struct Changed {
    pub sandbox: Sandbox,
    /// What the running commands do not get.
    pub unapplied: Vec<String>,
    pub warnings: Vec<String>,
}

impl Manager {
    /// Paths and hosts take effect at once. A running command that has lost a path or a system call is ended.
    pub fn change(&self, id: &str, change: Change, sources: Sources) -> Result<Sandbox> {
        self.change_in_detail(id, change, sources).map(|changed| changed.sandbox)
    }

    #[doc(hidden)]
    pub fn change_in_detail(&self, id: &str, change: Change, sources: Sources) -> Result<Changed> {
        let (mut before, mut has_new_values) = (Policy::default(), false);
        let given = &sources.flags.permissions.file_system;
        let named = given.read.iter().chain(&given.write).flatten();
        let named: Vec<PathBuf> =
            named.filter_map(|path| self.host_env.folders.absolute(path).ok()).collect();
        let sandbox = self.edit(id, |sandbox| {
            before = sandbox.policy.clone();
            let (mut policy, folders) = (before.clone(), self.host_env.folders_under(sandbox.backend()));
            self.host_env.recall_profile_hosts(&mut policy);
            let old_values = self.values(id)?;
            let mut builder = PolicyBuilder::from_stored(policy, old_values.clone(), folders);
            match change {
                Change::Allow => sources.allow(&mut builder, &self.host_env)?,
                Change::Revoke => sources.revoke(&mut builder, &self.host_env)?,
            }
            let values;
            let given = std::mem::take(&mut builder.secret_values);
            (sandbox.policy, values) = builder.finish()?;
            self.check_ceiling(sandbox, &values, Some((&before, &old_values)))?;
            has_new_values = values != old_values;
            if sandbox.one_off && sandbox.policy.settings.agent.profiles != before.settings.agent.profiles {
                return Err(Error::invalid(
                    "a `run` gets an agent's settings only at its start; start it again with that profile",
                ));
            }
            holdpen_backends::check_rules(&sandbox.policy)?;
            if sandbox.policy.permissions.secrets.len() > before.permissions.secrets.len() {
                secrets::check_rules(&sandbox.policy)?;
            }
            secrets::given::keep(id, given);
            reserve_ports(sandbox)?;
            if sandbox.one_off { Ok(()) } else { self.save_values(id, &values) }
        })?;
        let (mut unapplied, mut warnings) = (Vec::new(), self.cover_by_snapshot(&sandbox, &before));
        warnings.extend(lifted_lists(&before.permissions.network, &sandbox.policy.permissions.network));
        let [old, new] =
            [&before, &sandbox.policy].map(|policy| policy.permissions.network.idle_http_rules());
        warnings.extend(new.into_iter().filter(|warning| !old.contains(warning)));
        let (was_busy, mut lacking) = (self.is_busy(id)?, self.reload(id)?);
        if was_busy
            && sandbox
                .policy
                .is_narrower_than(&before, |path| real_path(path).unwrap_or_else(|_| path.into()))
        {
            warnings.push(
                "a running command's wall cannot shrink, so each that had more than this was ended".into(),
            );
        }
        if self.is_busy(id)? {
            let mut flags = sandbox.policy.changes_for_a_start(&before);
            flags.extend((has_new_values && !flags.contains(&"--env")).then_some("--env"));
            unapplied.extend(flags.iter().map(|flag| format!("{flag} counts only when a command starts")));
            let [old, new] = [&before, &sandbox.policy].map(|policy| http_hosts(&policy.permissions.network));
            warnings.extend(new.iter().filter(|host| !old.contains(host)).map(|host| {
                format!("a running command that had no secret and no HTTP rule for {host} can no longer reach it; start it again")
            }));
            // A grant that did not apply earlier is tried again each time, and was told of then.
            let files = &before.permissions.file_system;
            for earlier in files.read.iter().chain(&files.write).filter(|path| !named.contains(&path.0)) {
                lacking.retain(|grant| !grant.starts_with(&format!("{earlier}: ")));
            }
            unapplied.extend(lacking.iter().map(|grant| format!("a running command cannot have {grant}")));
            let [old, new] =
                [&before, &sandbox.policy].map(|policy| self.host_env.registries(&policy.settings.profiles));
            if change == Change::Allow && new.hosts.iter().any(|host| !old.hosts.contains(host)) {
                warnings.push("a running command can now reach your own registry, but only a new one gets the settings that name it".into());
            }
        }
        Ok(Changed { sandbox, unapplied, warnings })
    }

    /// Before a command can write there. Returns warnings.
    fn cover_by_snapshot(&self, sandbox: &Sandbox, before: &Policy) -> Vec<String> {
        let has_new_grant = sandbox.policy.grants_since(before).iter().any(|(_, is_writable)| *is_writable);
        if !has_new_grant || !History::exists(self.home().root(), &sandbox.id) {
            return Vec::new();
        }
        let cover = || {
            let roots = |policy: &Policy| {
                snapshots::roots(
                    self.home(),
                    &Sandbox { policy: policy.clone(), ..sandbox.clone() },
                    &self.host_env.folders.home,
                )
            };
            let (old, history, mut warnings) =
                (roots(before)?, snapshots::history(self.home(), &sandbox.id)?, Vec::new());
            for root in roots(&sandbox.policy)?.into_iter().filter(|root| !old.contains(root)) {
                if !history.cover(&root)? {
                    warnings.push(format!(
                        "`undo` covers only what was writable in {} before, since its snapshot is of that",
                        RawPath(root)
                    ));
                }
            }
            Ok(warnings)
        };
        cover().unwrap_or_else(|error: Error| {
            vec![format!("`undo` does not cover the new grant: {}", error.message)]
        })
    }

    /// Mends a sandbox of 0.1.0 in which a profile's host wins over the user's denial of it.
    pub(crate) fn with_profiles_known<'a>(&self, sandbox: &'a Sandbox) -> Result<Cow<'a, Sandbox>> {
        let mut policy = sandbox.policy.clone();
        if policy.permissions.network.denied.is_empty() || sandbox.status == Status::Destroyed {
            return Ok(Cow::Borrowed(sandbox));
        }
        self.host_env.recall_profile_hosts(&mut policy);
        match policy.settings.profile_hosts == sandbox.policy.settings.profile_hosts {
            true => Ok(Cow::Borrowed(sandbox)),
            false => self.change(&sandbox.id, Change::Allow, Sources::default()).map(Cow::Owned),
        }
    }
}

fn http_hosts(network: &Network) -> Vec<&HostRule> {
    let mut hosts: Vec<&HostRule> =
        network.allowed_http.iter().chain(&network.denied_http).map(|rule| &rule.host).collect();
    hosts.sort_by_cached_key(ToString::to_string);
    hosts.dedup();
    hosts
}

/// To revoke a host's last `--allow-http` opens it, which nobody expects of `revoke`.
fn lifted_lists(before: &Network, now: &Network) -> impl Iterator<Item = String> {
    let is_lifted = |host: &&HostRule| {
        let has_list = |network: &Network| network.allowed_http.iter().any(|rule| rule.host == **host);
        has_list(before)
            && !has_list(now)
            && now.allowed.iter().any(|rule| rule.includes(host) || host.includes(rule))
    };
    let warning = |host| {
        format!(
            "{host} has no --allow-http left, so it takes every request; to close it, revoke the host too"
        )
    };
    http_hosts(before).into_iter().filter(is_lifted).map(warning)
}
