//! What one profile comes to on this host, with its paths expanded and the agent's settings read.

use std::path::Path;

use holdpen_model::policy::{Agent, EnvRule, Format, HomeFile, Host, HostRule, Profile};
use holdpen_model::text::show;
use holdpen_model::{Error, RawPath, Result};
use serde_json::Value;

use super::paths::Expanded;
use super::private_home::LARGEST_FILE;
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
    pub env: Vec<EnvRule>,
    pub agent: Agent,
}

impl HostEnvironment {
    pub(crate) fn rules_of(&self, profile: &Profile) -> Result<ProfileRules> {
        let mut rules = ProfileRules { hosts: profile.hosts.clone(), ..ProfileRules::default() };
        self.take_paths(profile, &mut rules)
            .and_then(|()| self.take_settings(profile, &mut rules))
            .map_err(|error| error.within(format_args!("the profile {}", profile.name)))?;
        let agent = &mut rules.agent;
        let has_own_home = !profile.copy.is_empty() || !profile.keep.is_empty();
        agent.profiles.extend(has_own_home.then(|| profile.name.clone()));
        agent
            .programs
            .extend(profile.program.first().and_then(|path| path.rsplit('/').next()).map(String::from));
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
            for rule in self.look_up(written)?.unwrap_or_else(|| vec![written.clone()]) {
                rules.env.push(EnvRule::parse(rule.as_ref())?);
            }
        }
        for written in &profile.endpoints {
            let of_a_file = self.look_up(written)?;
            let of_a_variable = self.variable(written).map(|value| value.to_string_lossy().into_owned());
            rules.env.extend(of_a_file.is_none().then(|| EnvRule { name: written.clone(), value: None }));
            for address in of_a_file.into_iter().flatten().chain(of_a_variable) {
                // One that is no address is left to the agent, which says so, or fills it in by itself.
                let rule = Host::parse_address(address.trim()).map(|(host, port)| HostRule::only(host, port));
                rules
                    .hosts
                    .extend(rule.ok().filter(|rule| rule.port.is_some() && !rules.hosts.contains(rule)));
            }
        }
        Ok(())
    }

    /// The strings at `FILE#dotted.key`, where `*` is any name. `None` if the text has no such form.
    fn look_up(&self, written: &str) -> Result<Option<Vec<String>>> {
        let Some((file, key)) = written.rsplit_once('#').filter(|(file, _)| !file.contains('=')) else {
            return Ok(None);
        };
        let documents: Vec<Value> =
            self.expand(file)?.iter().filter_map(|file| settings_in(&file.host)).collect();
        let mut found: Vec<&Value> = documents.iter().collect();
        for name in key.split('.') {
            let entries = found.into_iter().filter_map(Value::as_object).flatten();
            found = entries.filter(|(own, _)| name == "*" || *own == name).map(|(_, value)| value).collect();
        }
        Ok(Some(found.into_iter().filter_map(Value::as_str).map(String::from).collect()))
    }
}

/// The agent itself tells of a file that cannot be read.
fn settings_in(file: &Path) -> Option<Value> {
    let bytes = holdpen_sys::files::read_regular(file, LARGEST_FILE).ok()?;
    let text = Format::text_of(&bytes).ok()?;
    match file.extension().is_some_and(|ending| ending == "toml") {
        true => toml::from_str(&text).ok(),
        false => jsonc_parser::parse_to_serde_value(&text, &Default::default()).ok(),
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
