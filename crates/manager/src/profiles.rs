//! Finds a profile, among the user's own first, and lays it over a policy.

use std::ffi::OsString;
use std::path::PathBuf;

use holdpen_model::error::did_you_mean;
use holdpen_model::policy::{
    EnvRule, FilesLayer, Format, Layer, PermissionsLayer, Policy, PolicyBuilder, Profile,
};
use holdpen_model::text::{printable, show};
use holdpen_model::{Error, OrLog, RawPath, Result};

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

    /// The program of the last of these profiles that has one.
    pub(crate) fn program_of(&self, names: &[String]) -> Result<Vec<OsString>> {
        let profiles: Vec<Profile> = names.iter().map(|name| self.profile(name)).collect::<Result<_>>()?;
        let program =
            profiles.into_iter().map(|profile| profile.program).rfind(|program| !program.is_empty());
        let program = program.ok_or_else(|| {
            Error::invalid(
                "name a command after `--`, or the profile of an agent, such as --profile claude-code",
            )
        })?;
        Ok(program.into_iter().map(OsString::from).collect())
    }

    fn rules_of(&self, profile: &Profile) -> Result<(FilesLayer, Vec<RawPath>, Vec<EnvRule>)> {
        let absolute = |paths: &[RawPath]| {
            paths.iter().map(|path| self.folders.absolute(path).map(RawPath)).collect::<Result<Vec<_>>>()
        };
        let files = FilesLayer {
            read: Some(absolute(&profile.read)?),
            write: Some(absolute(&profile.write)?),
            ..FilesLayer::default()
        };
        Ok((
            files,
            absolute(&profile.protect)?,
            profile.env.iter().map(|rule| EnvRule::parse(rule.as_ref())).collect::<Result<_>>()?,
        ))
    }

    pub(crate) fn add_profile(&self, builder: &mut PolicyBuilder, name: &str) -> Result<()> {
        let profile = self.profile(name)?;
        let (mut files, protected, env) =
            self.rules_of(&profile).map_err(|error| error.within(format_args!("the profile {name}")))?;
        // Otherwise a login that is made inside would last only for this project.
        for (folder, _) in files
            .write
            .iter()
            .flatten()
            .zip(&profile.write)
            .filter(|(_, written)| written.as_os_str().as_encoded_bytes().ends_with(b"/"))
        {
            holdpen_sys::disk::make_private(folder).or_log("make a profile's folder");
        }
        files.read.iter_mut().chain(&mut files.write).for_each(|paths| paths.retain(|path| path.exists()));
        let settings = &mut builder.policy.settings;
        settings.snapshot |= profile.snapshot;
        let own_folders =
            files.write.iter().flatten().filter(|_| !profile.program.is_empty()).cloned().collect();
        for (list, added) in [(&mut settings.own_files, protected), (&mut settings.not_undone, own_folders)] {
            list.extend(added.into_iter().filter(|path| !list.contains(path)).collect::<Vec<_>>());
        }
        builder.add(Layer {
            permissions: PermissionsLayer {
                file_system: files,
                env: Some(env),
                ..PermissionsLayer::default()
            },
            ..Layer::default()
        })?;
        builder.add_profile(profile);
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

    pub(crate) fn remove_profile(&self, builder: &mut PolicyBuilder, name: &str) -> Result<()> {
        let profile = self.profile(name)?;
        let ((files, _, env), kept) = (self.rules_of(&profile)?, &mut builder.policy.permissions);
        for (list, given) in
            [(&mut kept.file_system.read, files.read), (&mut kept.file_system.write, files.write)]
        {
            list.retain(|path| !given.iter().flatten().any(|own| own == path));
        }
        kept.env.retain(|name| env.iter().all(|rule| rule.name != *name));
        builder.remove_profile(profile)
    }
}

fn is_plain(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "-_".contains(c))
}
