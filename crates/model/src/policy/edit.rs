//! Changes to a stored policy: `allow`, `revoke`, and whether running commands can outlive them.

use std::collections::HashSet;
use std::fmt::Display;
use std::hash::Hash;
use std::path::{Path, PathBuf};

use super::{Ask, Call, Layer, PermissionsLayer, Policy, PolicyBuilder, Profile};
use crate::text::encode;
use crate::{Error, RawPath, Result};

impl PolicyBuilder {
    /// Adds rules. Allowing a system call lifts its denial, which would otherwise win the tie.
    pub fn allow(&mut self, layer: Layer) -> Result<()> {
        let allowed = layer.permissions.system_calls.allowed.as_deref().unwrap_or_default();
        let lifted: Vec<_> = self
            .policy
            .permissions
            .system_calls
            .denied
            .extract_if(.., |call| allowed.contains(call))
            .collect();
        self.add(layer)?;
        self.policy
            .permissions
            .system_calls
            .allowed
            .retain(|call| !(lifted.contains(call) && call.is_on_by_default()));
        Ok(())
    }

    /// Takes rules away. A rule that is not there is an error, or its writer would think it gone.
    pub fn revoke(&mut self, layer: Layer) -> Result<()> {
        let (given, kept) = (layer.permissions, &mut self.policy.permissions);
        if !layer.quota.0.is_empty()
            || given.audit.is_some()
            || given.monitor.is_some()
            || given.thresholds.is_some()
        {
            return Err(Error::invalid("a limit or a level cannot be revoked; set a new one with `allow`"));
        }

        let mut files = self.folders.absolute_files(given.file_system)?;
        // The flag that would have granted a path or a host also takes back its approvals.
        let mut take_back =
            |target: String| kept.approved.extract_if(.., |one| one.target == target).count() > 0;
        for (named, listed) in
            [(&mut files.read, &kept.file_system.read), (&mut files.write, &kept.file_system.write)]
        {
            named
                .iter_mut()
                .for_each(|paths| paths.retain(|path| !take_back(encode(path)) || listed.contains(path)));
        }
        let mut hosts = given.network.allowed;
        hosts.iter_mut().for_each(|rules| {
            rules.retain(|rule| !take_back(rule.to_string()) || kept.network.allowed.contains(rule))
        });
        let kept_files = &mut kept.file_system;
        // Write includes read, so taking away read takes away write.
        let read = files.read.unwrap_or_default();
        let granted: HashSet<&RawPath> = kept_files.read.iter().chain(&kept_files.write).collect();
        if let Some(absent) = read.iter().find(|path| !granted.contains(path)) {
            return Err(not_listed(absent, "fileSystem.read"));
        }
        remove(&mut kept_files.write, files.write, "fileSystem.write")?;
        kept_files.read.retain(|path| !read.contains(path));
        kept_files.write.retain(|path| !read.contains(path));
        remove(&mut kept_files.denied, files.denied, "fileSystem.denied")?;
        remove(&mut kept_files.unprotected, files.unprotected, "fileSystem.unprotected")?;

        let (network, sockets) = (&mut kept.network, self.folders.absolute_all(given.network.sockets)?);
        self.policy
            .settings
            .profile_hosts
            .retain(|rule| !hosts.iter().flatten().any(|revoked| revoked == rule));
        remove(&mut network.allowed, hosts, "network.allowed")?;
        remove(&mut network.denied, given.network.denied, "network.denied")?;
        remove(&mut network.hosts, given.network.hosts, "network.hosts")?;
        remove(&mut network.publish, given.network.publish, "network.publish")?;
        remove(&mut network.sockets, sockets, "network.sockets")?;
        let mut requests = given.network.allowed_http;
        requests.iter_mut().for_each(|rules| {
            rules.retain(|rule| {
                let was_approved =
                    kept.approved.extract_if(.., |one| one.target == rule.to_string()).count() > 0;
                !was_approved || network.allowed_http.contains(rule)
            })
        });
        self.policy
            .settings
            .profile_requests
            .retain(|rule| !requests.iter().flatten().any(|own| own == rule));
        remove(&mut network.allowed_http, requests, "network.allowedHttp")?;
        remove(&mut network.denied_http, given.network.denied_http, "network.deniedHttp")?;
        remove(&mut network.foreign_keys, given.network.foreign_keys, "network.foreignKeys")?;
        let sources = &mut self.policy.settings.secret_sources;
        let named =
            given.secret_files.into_iter().chain(given.secret_commands).flatten().map(|source| source.name);
        for name in named.chain(given.secret_values.into_iter().flat_map(|values| values.0.into_keys())) {
            sources.remove(&name).ok_or_else(|| not_listed(&name, "secretSources"))?;
        }
        remove(&mut kept.secrets, given.secrets.clone(), "secrets")?;
        for gone in
            given.secrets.iter().flatten().filter(|gone| kept.secrets.iter().all(|own| own.name != gone.name))
        {
            sources.remove(&gone.name);
        }
        if given.hide_login.is_some() {
            return Err(Error::invalid(
                "a hidden login stays hidden; make a new sandbox without --hide-login",
            ));
        }

        let calls = &mut kept.system_calls;
        remove(&mut calls.denied, given.system_calls.denied, "systemCalls.denied")?;
        // Most calls are on without being listed, so only a denial takes one away.
        for call in given.system_calls.allowed.into_iter().flatten() {
            calls.allowed.retain(|other| *other != call);
            calls.denied.retain(|other| *other != call);
            calls.denied.push(call);
        }

        remove(
            &mut kept.env,
            given.env.map(|rules| rules.into_iter().map(|rule| rule.name).collect()),
            "env",
        )?;
        remove(&mut kept.devices, self.folders.absolute_all(given.devices)?, "devices")?;
        kept.ssh_agent &= given.ssh_agent != Some(true);
        kept.explain &= given.explain != Some(true);
        kept.gpu &= given.gpu != Some(true);
        match (given.ask, &mut kept.ask) {
            (Some(Ask::Types(revoked)), Ask::Types(types)) => remove(types, Some(revoked), "ask")?,
            (Some(_), ask) => *ask = Ask::Outside(false),
            (None, _) => {}
        }
        Ok(())
    }

    /// Takes away each grant of these that is still there.
    pub fn take_grants(&mut self, given: PermissionsLayer) -> Result<()> {
        fn drop_all<T: PartialEq>(list: &mut Vec<T>, gone: Option<Vec<T>>) {
            list.retain(|rule| !gone.iter().flatten().any(|own| own == rule));
        }
        let (files, kept) = (self.folders.absolute_files(given.file_system)?, &mut self.policy.permissions);
        drop_all(&mut kept.file_system.read, files.read);
        drop_all(&mut kept.file_system.write, files.write);
        drop_all(&mut kept.file_system.unprotected, files.unprotected);
        drop_all(&mut kept.network.allowed, given.network.allowed);
        drop_all(&mut kept.secrets, given.secrets);
        drop_all(&mut kept.network.foreign_keys, given.network.foreign_keys);
        drop_all(&mut kept.network.publish, given.network.publish);
        drop_all(&mut kept.network.sockets, self.folders.absolute_all(given.network.sockets)?);
        drop_all(&mut kept.system_calls.allowed, given.system_calls.allowed);
        drop_all(&mut kept.devices, self.folders.absolute_all(given.devices)?);
        drop_all(&mut kept.env, given.env.map(|rules| rules.into_iter().map(|rule| rule.name).collect()));
        kept.ssh_agent &= given.ssh_agent != Some(true);
        kept.gpu &= given.gpu != Some(true);
        Ok(())
    }

    pub fn remove_profile(&mut self, Profile { name, hosts, .. }: Profile) -> Result<()> {
        remove(&mut self.policy.settings.profiles, Some(vec![name]), "profiles")?;
        self.policy.permissions.network.allowed.retain(|rule| !hosts.contains(rule));
        self.policy.settings.profile_hosts.retain(|rule| !hosts.contains(rule));
        Ok(())
    }
}

fn remove<T: Eq + Hash + Display>(list: &mut Vec<T>, revoked: Option<Vec<T>>, key: &str) -> Result<()> {
    let revoked: HashSet<T> = revoked.into_iter().flatten().collect();
    let listed: HashSet<&T> = list.iter().collect();
    if let Some(absent) = revoked.iter().find(|rule| !listed.contains(rule)) {
        return Err(not_listed(absent, key));
    }
    list.retain(|rule| !revoked.contains(rule));
    Ok(())
}

fn not_listed(rule: impl Display, key: &str) -> Error {
    Error::invalid(format!(
        "`{rule}` is not in {key}, so nothing was revoked; `holdpen info` lists the rules. To close part of \
         a wider rule, add a denial with `holdpen allow --deny`, `--denied-hosts` or `--deny-http`"
    ))
}

impl Policy {
    /// The paths that it grants, and that `earlier` does not. Each comes with whether it is writable.
    pub fn grants_since(&self, earlier: &Self) -> Vec<(RawPath, bool)> {
        let (now, then) = (&self.permissions.file_system, &earlier.permissions.file_system);
        let read = missing(&now.read, &then.read)
            .filter(|path| !then.write.contains(path))
            .map(|path| (path.clone(), false));
        missing(&now.write, &then.write).map(|path| (path.clone(), true)).chain(read).collect()
    }

    /// The flags that have changed since `earlier`, and that count only at a command's start.
    pub fn changes_for_a_start(&self, earlier: &Self) -> Vec<&'static str> {
        let (now, then) = (&self.permissions, &earlier.permissions);
        let (files, old_files) = (&now.file_system, &then.file_system);
        let all = [
            ("the lifted --deny", missing(&old_files.denied, &files.denied).next().is_some()),
            ("--unprotect", files.unprotected != old_files.unprotected),
            ("--allow-socket", now.network.sockets != then.network.sockets),
            ("--allow-syscall", now.system_calls != then.system_calls),
            ("--env", now.env != then.env),
            ("--secret", missing(&now.secrets, &then.secrets).next().is_some()),
            ("--ssh-agent", now.ssh_agent != then.ssh_agent),
            ("--gpu", now.gpu != then.gpu),
            ("--device", now.devices != then.devices),
            ("--ask for files", now.ask != then.ask),
            ("--ask-timeout", self.settings.ask_timeout != earlier.settings.ask_timeout),
            ("--explain", now.explain != then.explain),
            ("--audit", now.audit != then.audit),
            ("--timeout", self.settings.timeout != earlier.settings.timeout),
            ("--strict", self.settings.strict != earlier.settings.strict),
        ];
        all.into_iter().filter(|(_, has_changed)| *has_changed).map(|(flag, _)| flag).collect()
    }

    /// Whether a wall built for `earlier` may let through something that this policy does not.
    /// `resolve` follows links.
    pub fn is_narrower_than(&self, earlier: &Self, resolve: impl Fn(&Path) -> PathBuf) -> bool {
        let (now, then) = (&self.permissions, &earlier.permissions);
        let (files, old_files) = (&now.file_system, &then.file_system);
        let hides_a_write = |read: &RawPath| {
            let read = resolve(read);
            old_files
                .write
                .iter()
                .map(|write| resolve(write))
                .any(|write| read.starts_with(&write) && read != write)
        };
        missing(&old_files.read, &files.read).any(|path| !files.write.contains(path))
            || missing(&old_files.write, &files.write).next().is_some()
            || missing(&old_files.unprotected, &files.unprotected).next().is_some()
            || missing(&then.network.sockets, &now.network.sockets).next().is_some()
            || missing(&then.devices, &now.devices).next().is_some()
            || (then.ssh_agent && !now.ssh_agent)
            || (then.gpu && !now.gpu)
            || missing(&then.approved, &now.approved).any(|given| !given.kind.is_network())
            || missing(now.ask.types(), then.ask.types()).any(|kind| !kind.is_network())
            || missing(&files.denied, &old_files.denied).next().is_some()
            || missing(&files.read, &old_files.read).any(hides_a_write)
            || Call::allowable().any(|call| then.system_calls.allows(call) && !now.system_calls.allows(call))
    }
}

/// The rules of `list` that `other` lacks.
fn missing<'a, T: Eq + Hash>(list: &'a [T], other: &'a [T]) -> impl Iterator<Item = &'a T> {
    let other: HashSet<&T> = other.iter().collect();
    list.iter().filter(move |rule| !other.contains(rule))
}
