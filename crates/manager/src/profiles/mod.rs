//! Finds a profile, among the user's own first, and those that it includes.

mod laying;
mod merge;
mod paths;
pub(crate) mod private_home;
mod rules;
pub(crate) mod settings;

use std::ffi::OsString;
use std::path::PathBuf;

use holdpen_model::error::did_you_mean;
use holdpen_model::policy::{Format, Profile};
use holdpen_model::text::{printable, show};
use holdpen_model::{Error, Result};

pub(crate) use rules::ProfileRules;

use crate::HostEnvironment;
use crate::sources::read_document;

impl HostEnvironment {
    pub(crate) fn own_settings(&self) -> PathBuf {
        self.config_folder().join("holdpen")
    }

    pub fn profile_names(&self) -> Vec<String> {
        let files = std::fs::read_dir(self.own_settings().join("profiles")).into_iter().flatten().flatten();
        let own = files.filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".toml")?.to_owned()));
        let mut names: Vec<String> =
            own.filter(|name| is_plain(name)).chain(Profile::built_in_names().map(String::from)).collect();
        names.sort();
        names.dedup();
        names
    }

    /// With the hosts of the user's own registries.
    pub fn profile(&self, name: &str) -> Result<Profile> {
        let file = self.own_settings().join(format!("profiles/{name}.toml"));
        let own = || {
            let profile = read_document(&file).and_then(|bytes| Format::parse_file::<Profile>(&file, &bytes));
            profile
                .map(|profile| Profile { name: name.into(), ..profile })
                .map_err(|error| error.within(format_args!("the profile {}", show(&file))))
        };
        let mut profile = (is_plain(name) && file.symlink_metadata().is_ok())
            .then(own)
            .or_else(|| Profile::built_in(name))
            .unwrap_or_else(|| {
                let all = self.profile_names();
                let near = did_you_mean(name, all.iter().map(String::as_str));
                Err(Error::invalid(format!(
                    "there is no profile `{}`{near}; choose from {}",
                    printable(name),
                    all.join(", ")
                )))
            })?;
        for host in self.registries(&[name]).hosts {
            if !profile.hosts.contains(&host) {
                profile.hosts.push(host);
            }
        }
        Ok(profile)
    }

    /// The last of these that has a program.
    pub(crate) fn agent_among(&self, names: &[String]) -> Option<Profile> {
        names.iter().filter_map(|name| self.profile(name).ok()).rfind(|profile| !profile.program.is_empty())
    }

    /// Puts the program of an agent's profile before words that are no command by themselves, such as `--continue`.
    /// Returns what that profile says afterwards.
    pub(crate) fn complete(&self, argv: &mut Vec<OsString>, names: &[String]) -> Result<Option<String>> {
        let first = argv.first().map(|word| word.to_string_lossy().into_owned());
        let is_flag = first.as_ref().is_none_or(|word| word.starts_with('-'));
        match self.agent_among(names) {
            Some(agent) if is_flag || first.is_some_and(|word| agent.subcommands.contains(&word)) => {
                argv.splice(..0, agent.program.into_iter().map(OsString::from));
                Ok(agent.afterwards)
            }
            None if argv.is_empty() => Err(Error::invalid(
                "name a command after `--`, or the profile of an agent, such as --profile claude-code",
            )),
            _ => Ok(None),
        }
    }

    /// Each comes after those that it includes.
    pub(crate) fn with_included(&self, name: &str) -> Result<Vec<Profile>> {
        let mut all = Vec::new();
        self.include(name, &mut Vec::new(), &mut all).map(|()| all)
    }

    fn include(&self, name: &str, outer: &mut Vec<String>, all: &mut Vec<Profile>) -> Result<()> {
        let profile = self.profile(name).map_err(|error| match outer.last() {
            Some(includer) => error.within(format_args!("the profile {includer}")),
            None => error,
        })?;
        if outer.contains(&profile.name) {
            return Err(Error::invalid(format!(
                "the profile {name} includes itself ({}, {name}); take it out of `profiles`, or rename your file",
                outer.join(", ")
            )));
        }
        if all.iter().all(|other| other.name != profile.name) {
            outer.push(profile.name.clone());
            profile.profiles.iter().try_for_each(|inner| self.include(inner, outer, all))?;
            outer.pop();
            all.push(profile);
        }
        Ok(())
    }
}

fn is_plain(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "-_".contains(c))
}
