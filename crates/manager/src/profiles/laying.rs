//! Lays a profile over a policy, and takes it off again.

use holdpen_model::policy::{
    Agent, FilesLayer, HttpRule, Layer, PermissionsLayer, Policy, PolicyBuilder, Profile,
};
use holdpen_model::{OrLog, RawPath, Result};

use super::ProfileRules;
use crate::HostEnvironment;

impl HostEnvironment {
    pub(crate) fn add_profile(&self, builder: &mut PolicyBuilder, name: &str) -> Result<()> {
        for profile in self.with_included(name)? {
            let ProfileRules { read, write, folders, protected, hosts, requests, env, agent } =
                self.rules_of(&profile)?;
            // Otherwise the sessions that are begun inside would not reach the host.
            for folder in &folders {
                holdpen_sys::disk::make_private(folder).or_log("make a profile's folder");
            }
            let existing =
                |paths: Vec<RawPath>| paths.into_iter().filter(|path| path.exists()).collect::<Vec<_>>();
            let (read, write, settings) = (existing(read), existing(write), &mut builder.policy.settings);
            settings.snapshot |= profile.snapshot;
            // The host's agent obeys these, so they stay read-only even beneath a writable grant.
            let obeyed = agent.copies.iter().map(|copy| copy.host.clone());
            add_new(&mut settings.own_files, protected.into_iter().chain(obeyed));
            add_new(&mut settings.not_undone, write.iter().filter(|_| !profile.program.is_empty()).cloned());
            add_agent(&mut settings.agent, agent);
            let file_system = FilesLayer { read: Some(read), write: Some(write), ..FilesLayer::default() };
            let permissions = PermissionsLayer { file_system, env: Some(env), ..PermissionsLayer::default() };
            builder.add(Layer { permissions, ..Layer::default() })?;
            builder
                .add(layer_of(&profile))
                .map_err(|error| error.within(format_args!("the profile {name}")))?;
            builder.add_profile_requests(requests);
            builder.add_profile(Profile { hosts, ..profile });
        }
        Ok(())
    }

    /// A policy of 0.1.0 does not say which of its hosts came from a profile, and so must lose to a denial.
    pub(crate) fn recall_profile_hosts(&self, policy: &mut Policy) {
        if policy.settings.profile_hosts.is_empty() {
            let profiles = policy.settings.profiles.iter().filter_map(|name| self.profile(name).ok());
            let theirs: Vec<_> = profiles.flat_map(|profile| profile.hosts).collect();
            let allowed = policy.permissions.network.allowed.iter();
            policy.settings.profile_hosts = allowed.filter(|rule| theirs.contains(rule)).cloned().collect();
        }
    }

    /// What another of its profiles brings too stays. So do limits and denials.
    pub(crate) fn remove_profile(&self, builder: &mut PolicyBuilder, name: &str) -> Result<()> {
        let (mut gone, named) = (self.with_included(name)?, self.profile(name)?.name);
        let names = builder.policy.settings.profiles.clone();
        let others: Vec<&String> =
            names.iter().filter(|name| gone.iter().all(|own| own.name != **name)).collect();
        gone.retain(|profile| profile.name == named || names.contains(&profile.name));
        let mut staying = Vec::new();
        for profile in others.into_iter().filter_map(|name| self.profile(name).ok()) {
            staying.push(self.rules_of(&profile)?);
        }
        for profile in gone {
            let rules = self.rules_of(&profile)?;
            let (kept, agent) = (&mut builder.policy.permissions, &mut builder.policy.settings.agent);
            // 0.1.0 granted an agent's whole folder, and what is now copied.
            let earlier = rules.agent.optional.iter().chain(rules.agent.copies.iter().map(|copy| &copy.host));
            let earlier = earlier.filter(|_| !agent.profiles.contains(&profile.name));
            let paths: Vec<&RawPath> = rules.read.iter().chain(&rules.write).chain(earlier).collect();
            let stays = |path: &RawPath| {
                staying.iter().any(|other| other.read.contains(path) || other.write.contains(path))
            };
            for list in [&mut kept.file_system.read, &mut kept.file_system.write] {
                list.retain(|path| !paths.contains(&path) || stays(path));
            }
            let passes =
                |rules: &ProfileRules, name: &String| rules.env.iter().any(|rule| rule.name == *name);
            kept.env.retain(|name| !passes(&rules, name) || staying.iter().any(|other| passes(other, name)));
            // Its name stays, since that of the private home folder rests on it.
            *agent = Agent { profiles: std::mem::take(&mut agent.profiles), ..Agent::default() };
            staying.iter().for_each(|other| add_agent(agent, other.agent.clone()));
            let is_gone = |rule: &HttpRule| {
                rules.requests.contains(rule) && staying.iter().all(|other| !other.requests.contains(rule))
            };
            builder.policy.permissions.network.allowed_http.retain(|rule| !is_gone(rule));
            builder.policy.settings.profile_requests.retain(|rule| !is_gone(rule));
            builder.take_grants(profile.permissions.rules.clone())?;
            let mut hosts = rules.hosts;
            hosts.retain(|host| staying.iter().all(|other| !other.hosts.contains(host)));
            builder.remove_profile(Profile { hosts, ..profile })?;
        }
        Ok(())
    }
}

fn layer_of(profile: &Profile) -> Layer {
    Layer {
        permissions: profile.permissions.rules.clone(),
        quota: profile.quota.rules.clone(),
        ..Layer::default()
    }
}

fn add_new<T: PartialEq>(list: &mut Vec<T>, added: impl IntoIterator<Item = T>) {
    for one in added {
        if !list.contains(&one) {
            list.push(one);
        }
    }
}

fn add_agent(all: &mut Agent, added: Agent) {
    add_new(&mut all.profiles, added.profiles);
    add_new(&mut all.programs, added.programs);
    add_new(&mut all.with_keys, added.with_keys);
    add_new(&mut all.packages, added.packages);
    add_new(&mut all.copies, added.copies);
    add_new(&mut all.links, added.links);
    add_new(&mut all.kept, added.kept);
    add_new(&mut all.optional, added.optional);
    add_new(&mut all.optional_hosts, added.optional_hosts);
    all.variables.extend(added.variables);
}
