//! What one profile comes to on this host, with its paths expanded and the agent's settings read.

use holdpen_model::policy::{Agent, EnvRule, HomeFile, Host, HostRule, HttpRule, Profile};
use holdpen_model::text::show;
use holdpen_model::{Error, RawPath, Result};

use super::paths::Expanded;
use crate::HostEnvironment;

const MOST_ENTRIES: usize = 500;

#[derive(Default)]
pub struct ProfileRules {
    /// These two may hold paths that the host lacks.
    pub read: Vec<RawPath>,
    pub write: Vec<RawPath>,
    /// The writable folders that are made if they are missing.
    pub folders: Vec<RawPath>,
    pub protected: Vec<RawPath>,
    pub hosts: Vec<HostRule>,
    pub requests: Vec<HttpRule>,
    pub env: Vec<EnvRule>,
    pub agent: Agent,
}

impl HostEnvironment {
    pub(crate) fn rules_of(&self, profile: &Profile) -> Result<ProfileRules> {
        let mut rules = ProfileRules { hosts: profile.hosts.clone(), ..ProfileRules::default() };
        self.take_paths(profile, &mut rules)
            .and_then(|()| self.take_settings(profile, &mut rules))
            .and_then(|()| self.take_requests(profile, &mut rules))
            .map_err(|error| error.within(format_args!("the profile {}", profile.name)))?;
        let agent = &mut rules.agent;
        let has_own_home = !profile.copy.is_empty() || !profile.keep.is_empty();
        agent.profiles.extend(has_own_home.then(|| profile.name.clone()));
        agent
            .programs
            .extend(profile.program.first().and_then(|path| path.rsplit('/').next()).map(String::from));
        agent
            .with_keys
            .extend((!profile.keys.is_empty() || profile.login.is_some()).then(|| profile.name.clone()));
        agent.packages.extend(profile.package.clone());
        agent.optional_hosts.clone_from(&profile.optional_hosts);
        Ok(rules)
    }

    fn take_paths(&self, profile: &Profile, rules: &mut ProfileRules) -> Result<()> {
        let hosts = |all: &[Expanded]| all.iter().map(|one| RawPath::new(&one.host)).collect::<Vec<_>>();
        let is_folder = |path: &&RawPath| path.as_os_str().as_encoded_bytes().ends_with(b"/");
        let folders: Vec<RawPath> = profile.write.iter().filter(is_folder).cloned().collect();
        let (read, write) = (self.expand_all(&profile.read)?, self.expand_all(&profile.write)?);
        let (keep, copy) = (self.expand_all(&profile.keep)?, self.expand_all(&profile.copy)?);
        (rules.read, rules.write) = (hosts(&read), [hosts(&write), hosts(&keep)].concat());
        // A manager of dotfiles links each skill or command into its folder.
        let entries = read
            .iter()
            .filter_map(|one| one.host.read_dir().ok())
            .flat_map(|entries| entries.flatten().take(MOST_ENTRIES));
        let links = entries.filter(|entry| {
            !profile.program.is_empty() && entry.file_type().is_ok_and(|kind| kind.is_symlink())
        });
        rules.read.extend(links.map(|entry| RawPath(entry.path())));
        rules.folders = hosts(&self.expand_all(&folders)?);
        rules.protected = hosts(&self.expand_all(&profile.protect)?);

        let agent = &mut rules.agent;
        agent.optional = hosts(&self.expand_all(&profile.optional)?);
        for granted in read.iter().chain(&write).chain(&keep) {
            let is_there =
                granted.host.exists() || rules.folders.iter().any(|folder| folder.0 == granted.host);
            if granted.variable.is_some() && !granted.host.starts_with(&self.folders.home) && is_there {
                agent.links.push(home_file(granted)?);
            }
        }
        agent.kept = keep.iter().map(home_file).collect::<Result<_>>()?;
        agent.copies = copy.iter().map(home_file).collect::<Result<_>>()?;
        let variables = [read, write, keep, copy].into_iter().flatten().filter_map(|one| one.variable);
        agent.variables = variables.map(|(name, place)| (name, RawPath(place))).collect();
        Ok(())
    }

    fn take_settings(&self, profile: &Profile, rules: &mut ProfileRules) -> Result<()> {
        for written in &profile.env {
            let named = self.look_up(written)?.map(|all| all.into_iter().map(|own| own.value).collect());
            for rule in named.unwrap_or_else(|| vec![written.clone()]) {
                rules.env.push(EnvRule::parse(rule.as_ref())?);
            }
        }
        let variables = profile.endpoints.iter().filter(|written| !written.contains('#'));
        rules.env.extend(variables.map(|name| EnvRule { name: name.clone(), value: None }));
        for address in self.addresses(&profile.endpoints)? {
            // One that is no address is left to the agent, which says so, or fills it in by itself.
            let rule = Host::parse_address(address.trim()).map(|(host, port)| HostRule::only(host, port));
            rules.hosts.extend(rule.ok().filter(|rule| rule.port.is_some() && !rules.hosts.contains(rule)));
        }
        Ok(())
    }

    /// A rule without a host is for each host of the profile, and of those that it includes.
    fn take_requests(&self, profile: &Profile, rules: &mut ProfileRules) -> Result<()> {
        let included = profile
            .profiles
            .iter()
            .filter(|_| !profile.requests.is_empty())
            .map(|name| self.with_included(name));
        let included =
            included.collect::<Result<Vec<_>>>()?.into_iter().flatten().flat_map(|inner| inner.hosts);
        let hosts: Vec<HostRule> = rules.hosts.iter().cloned().chain(included).collect();
        for written in &profile.requests {
            match written.split_once(" /") {
                Some((methods, glob)) => {
                    for host in &hosts {
                        rules.requests.push(format!("{methods} {host}/{glob}").parse()?);
                    }
                }
                None => rules.requests.push(written.parse()?),
            }
        }
        Ok(())
    }
}

fn home_file(Expanded { host, place, .. }: &Expanded) -> Result<HomeFile> {
    let place =
        place.as_ref().filter(|place| place.file_name().is_some() && place.iter().all(|name| name != ".."));
    let place = place.ok_or_else(|| {
        Error::invalid(format!(
            "{} is not in your home folder, so it cannot be in `keep` or `copy`; grant it",
            show(host)
        ))
    })?;
    Ok(HomeFile { place: RawPath::new(place), host: RawPath::new(host) })
}
