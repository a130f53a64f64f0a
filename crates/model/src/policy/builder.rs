//! Lays a policy's sources over each other, earliest first.

use std::collections::HashSet;
use std::hash::Hash;
use std::path::{Component, Path, PathBuf};

use super::{
    Ask, Denial, EnvValues, FilesLayer, Hook, HostRule, HttpRule, Layer, MAX_RULES, NamedSource,
    PermissionsLayer, Policy, Profile, Quota, QuotaKind, SYSTEM_FOLDERS, SecretSource, SecretValues,
};
use crate::text::show;
use crate::units::{GIB, MIB};
use crate::{Error, RawPath, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Defaults {
    Run,
    Create,
    /// A workspace of an app that embeds agents.
    Workspace,
}

impl Defaults {
    pub fn quota(self) -> Quota {
        let mut quota = Quota::default();
        quota.set(QuotaKind::Processes, Some(4096));
        quota.set(QuotaKind::Audit, Some(GIB));
        if self == Self::Create {
            quota.set(QuotaKind::Memory, Some(256 * MIB));
            quota.set(QuotaKind::Storage, Some(100 * MIB));
            quota.set(QuotaKind::CpuRate, Some(100));
            quota.set(QuotaKind::Connections, Some(1000));
        }
        if self == Self::Workspace {
            quota.set(QuotaKind::Memory, Some(2 * GIB));
            quota.set(QuotaKind::Storage, Some(10 * GIB));
            quota.set(QuotaKind::CpuRate, Some(200));
        }
        quota
    }
}

/// What relative paths and `~` start from.
#[derive(Clone, Debug)]
pub struct Folders {
    pub current: PathBuf,
    pub home: PathBuf,
}

impl Folders {
    /// Keeps `..`, whose meaning depends on links, for the engine to resolve.
    pub fn absolute(&self, path: &Path) -> Result<PathBuf> {
        let bytes = path.as_os_str().as_encoded_bytes();
        if bytes.is_empty() || bytes.contains(&0) || bytes.len() >= 4096 {
            return Err(Error::invalid("a path is empty, longer than 4,095 bytes or holds NUL; correct it"));
        }
        // Nothing expands these, and a denial of the literal name would protect nothing.
        let first = path.components().next().map_or(&[][..], |first| first.as_os_str().as_encoded_bytes());
        if matches!(first, [b'$', _, ..] | [b'~', _, ..] | [b'%', .., b'%']) {
            let path = show(path);
            return Err(Error::invalid(format!(
                "`{path}` is not expanded; write ~/ for your home folder, or ./{path} for a file of that name"
            )));
        }
        let joined =
            path.strip_prefix("~").map_or_else(|_| self.current.join(path), |rest| self.home.join(rest));
        Ok(joined.components().filter(|part| *part != Component::CurDir).collect())
    }

    pub(super) fn absolute_all(&self, paths: Option<Vec<RawPath>>) -> Result<Option<Vec<RawPath>>> {
        paths.map(|paths| paths.iter().map(|path| self.absolute(path).map(RawPath)).collect()).transpose()
    }

    pub(super) fn absolute_files(&self, files: FilesLayer) -> Result<FilesLayer> {
        let denied = files.denied.map(|denials| {
            let both = denials.into_iter().flat_map(|denial| denial.as_literal().into_iter().chain([denial]));
            both.map(|denial| denial.map_path(|path| self.absolute(path))).collect()
        });
        Ok(FilesLayer {
            read: self.absolute_all(files.read)?,
            write: self.absolute_all(files.write)?,
            denied: denied.transpose()?,
            unprotected: self.absolute_all(files.unprotected)?,
        })
    }
}

#[derive(Clone, Debug)]
pub struct PolicyBuilder {
    pub policy: Policy,
    /// Whether no source has replaced the list of writable paths.
    pub keeps_default_grant: bool,
    /// The values of secrets that came with a source. They must not be stored.
    pub secret_values: SecretValues,
    pub(super) values: EnvValues,
    pub(super) folders: Folders,
    /// The default denials that no source has restated. A grant of the same folder lifts one.
    implied_denials: Vec<Denial>,
}

#[derive(Clone, Copy, PartialEq)]
enum Merge {
    Replace,
    Add,
}

impl Merge {
    fn lists<T: Clone + Eq + Hash>(self, list: &mut Vec<T>, given: Option<Vec<T>>) {
        let Some(given) = given else { return };
        if self == Self::Replace {
            list.clear();
        }
        let mut seen: HashSet<T> = list.iter().cloned().collect();
        list.extend(given.into_iter().filter(|rule| seen.insert(rule.clone())));
    }
}

impl PolicyBuilder {
    pub fn new(defaults: Defaults, workspace: &Path, folders: Folders) -> Self {
        let mut policy = Policy { quota: defaults.quota(), ..Policy::default() };
        policy.permissions.file_system.write = vec![RawPath::new(workspace)];
        policy.permissions.file_system.denied = system_denials();
        policy.settings.timeout = (defaults == Defaults::Workspace).then_some(300_000);
        Self::from_stored(policy, EnvValues::new(), folders)
    }

    pub fn from_stored(policy: Policy, values: EnvValues, folders: Folders) -> Self {
        Self {
            policy,
            keeps_default_grant: true,
            secret_values: SecretValues::default(),
            values,
            folders,
            implied_denials: system_denials(),
        }
    }

    pub fn add_profile(&mut self, profile: Profile) {
        let allowed = &mut self.policy.permissions.network.allowed;
        let new: Vec<HostRule> = profile.hosts.into_iter().filter(|rule| !allowed.contains(rule)).collect();
        Merge::Add.lists(allowed, Some(new.clone()));
        Merge::Add.lists(&mut self.policy.settings.profile_hosts, Some(new));
        Merge::Add.lists(&mut self.policy.settings.profiles, Some(vec![profile.name]));
    }

    pub fn add_profile_requests(&mut self, rules: Vec<HttpRule>) {
        Merge::Add.lists(&mut self.policy.settings.profile_requests, Some(rules));
    }

    /// As [`Self::add`], for a file whose relative paths start in this folder.
    pub fn add_from(&mut self, folder: &Path, layer: Layer) -> Result<()> {
        let current = std::mem::replace(&mut self.folders.current, folder.into());
        let added = self.add(layer);
        self.folders.current = current;
        added
    }

    /// A file or JSON: each list in it replaces that list.
    pub fn replace(&mut self, layer: Layer) -> Result<()> {
        self.merge(layer, Merge::Replace)
    }

    /// Flags: each list is added to.
    pub fn add(&mut self, layer: Layer) -> Result<()> {
        self.merge(layer, Merge::Add)
    }

    pub fn finish(mut self) -> Result<(Policy, EnvValues)> {
        let count = self.policy.rule_count();
        if count > MAX_RULES {
            return Err(Error::invalid(format!(
                "the policy has {count} rules, and at most {MAX_RULES} are allowed; use globs, wildcards or \
                 whole folders to shorten it"
            )));
        }
        let permissions = &mut self.policy.permissions;
        if let Some(call) = permissions.system_calls.allowed.iter().find(|call| !call.can_be_allowed()) {
            return Err(Error::invalid(format!(
                "the system call `{call}` cannot be allowed, because it could open the wall; remove it"
            )));
        }
        // A profile's `NAME:443` is more specific than the user's denial of `NAME`, and must lose all the same.
        let network = &mut permissions.network;
        for rule in &self.policy.settings.profile_hosts {
            if network.denied.iter().any(|denial| denial.covers_ports_of(rule)) {
                network.allowed.retain(|other| other != rule);
            } else if !network.allowed.contains(rule) {
                network.allowed.push(rule.clone());
            }
        }
        Merge::Add.lists(&mut network.allowed_http, Some(self.policy.settings.profile_requests.clone()));
        if let Some(rule) = permissions.secrets.iter().find(|rule| self.values.contains_key(&rule.name)) {
            return Err(Error::invalid(format!(
                "{} is a secret, and `--env` would store its value; leave that out, and set the variable for holdpen itself",
                rule.name
            )));
        }
        let files = &mut permissions.file_system;
        for source in self.policy.settings.secret_sources.values() {
            if let SecretSource::File(file) = source {
                Merge::Add.lists(&mut files.denied, Some(vec![Denial::Path(file.0.clone())]));
            }
        }
        for grant in files.read.iter().chain(&files.write) {
            let denial = Denial::Path(grant.0.clone());
            if self.implied_denials.contains(&denial) {
                files.denied.retain(|other| *other != denial);
            }
        }
        self.policy
            .settings
            .restated_denials
            .retain(|folder| files.denied.contains(&Denial::Path(folder.0.clone())));
        let names: HashSet<&String> = permissions.env.iter().collect();
        self.values.retain(|name, _| names.contains(name));
        Ok((self.policy, self.values))
    }

    fn merge(&mut self, layer: Layer, merge: Merge) -> Result<()> {
        self.take_sources(&layer.permissions)?;
        let (given, kept) = (layer.permissions, &mut self.policy.permissions);

        let files = self.folders.absolute_files(given.file_system)?;
        let is_given = |denial: &Denial| files.denied.iter().flatten().any(|given| given == denial);
        self.implied_denials.retain(|implied| !is_given(implied));
        let restated = SYSTEM_FOLDERS.iter().filter(|folder| is_given(&Denial::Path(folder.into())));
        Merge::Add
            .lists(&mut self.policy.settings.restated_denials, Some(restated.map(RawPath::new).collect()));
        self.keeps_default_grant &= merge == Merge::Add || files.write.is_none();
        merge.lists(&mut kept.file_system.read, files.read);
        merge.lists(&mut kept.file_system.write, files.write);
        merge.lists(&mut kept.file_system.denied, files.denied);
        merge.lists(&mut kept.file_system.unprotected, files.unprotected);

        if let Some(own) = &given.network.allowed {
            self.policy.settings.profile_hosts.retain(|rule| merge == Merge::Add && !own.contains(rule));
        }
        merge.lists(&mut kept.network.allowed, given.network.allowed);
        merge.lists(&mut kept.network.denied, given.network.denied);
        merge.lists(&mut kept.network.hosts, given.network.hosts);
        merge.lists(&mut kept.network.publish, given.network.publish);
        merge.lists(&mut kept.network.sockets, self.folders.absolute_all(given.network.sockets)?);
        merge.lists(&mut kept.network.allowed_http, given.network.allowed_http);
        merge.lists(&mut kept.network.denied_http, given.network.denied_http);
        merge.lists(&mut kept.network.foreign_keys, given.network.foreign_keys);
        merge.lists(&mut kept.secrets, given.secrets);
        kept.hide_login = given.hide_login.unwrap_or(kept.hide_login);

        merge.lists(&mut kept.system_calls.allowed, given.system_calls.allowed);
        merge.lists(&mut kept.system_calls.denied, given.system_calls.denied);

        for rule in given.env.iter().flatten() {
            match &rule.value {
                Some(value) => self.values.insert(rule.name.clone(), value.clone()),
                None => self.values.remove(&rule.name),
            };
        }
        merge.lists(&mut kept.env, given.env.map(|rules| rules.into_iter().map(|rule| rule.name).collect()));

        match (given.ask, &mut kept.ask) {
            (Some(Ask::Types(added)), Ask::Types(types)) => merge.lists(types, Some(added)),
            (Some(Ask::Outside(true)), ask) if merge == Merge::Add && ask.is_on() => {}
            (Some(given), ask) => *ask = given,
            (None, _) => {}
        }
        merge.lists(&mut kept.devices, self.folders.absolute_all(given.devices)?);
        kept.ssh_agent = given.ssh_agent.unwrap_or(kept.ssh_agent);
        kept.explain = given.explain.unwrap_or(kept.explain);
        kept.gpu = given.gpu.unwrap_or(kept.gpu);
        kept.audit = given.audit.unwrap_or(kept.audit);
        kept.monitor = given.monitor.unwrap_or(kept.monitor);
        kept.thresholds.0.extend(given.thresholds.unwrap_or_default().0);
        self.policy.quota.apply(&layer.quota);
        Ok(())
    }

    fn take_sources(&mut self, given: &PermissionsLayer) -> Result<()> {
        let sources = &mut self.policy.settings.secret_sources;
        for NamedSource { name, text } in given.secret_files.iter().flatten() {
            // The folder that a leading `..` leaves is no part of the way to the file, and is often a writable grant.
            let (text, mut from) = (crate::text::decode(text), self.folders.clone());
            let mut path = Path::new(&text);
            while let Ok(rest) = path.strip_prefix("..") {
                from.current.pop();
                path = rest;
            }
            let file = from.absolute(path)?;
            sources.insert(name.clone(), SecretSource::File(RawPath(file)));
        }
        for NamedSource { name, text } in given.secret_commands.iter().flatten() {
            let hook = Hook { line: text.clone(), folder: RawPath::new(&self.folders.current) };
            sources.insert(name.clone(), SecretSource::Command(hook));
        }
        for (name, value) in given.secret_values.iter().flat_map(|values| &values.0) {
            sources.insert(name.clone(), SecretSource::Given);
            self.secret_values.0.insert(name.clone(), value.clone());
        }
        Ok(())
    }
}

fn system_denials() -> Vec<Denial> {
    SYSTEM_FOLDERS.iter().map(|folder| Denial::Path(folder.into())).collect()
}
