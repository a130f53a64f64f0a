//! The policies that `run` takes without a flag: the user's own file, and a project's once the user has trusted its text.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use holdpen_model::command::SANDBOX_VARIABLE;
use holdpen_model::error::allow_missing;
use holdpen_model::policy::{
    CallsLayer, FilesLayer, Format, Layer, MAX_POLICY_BYTES, NetworkLayer, PermissionsLayer, PolicyBuilder,
};
use holdpen_model::text::show;
use holdpen_model::{Context, Error, RawPath, Result};
use holdpen_store::StateHome;
use holdpen_sys::{disk, files};
use sha2::{Digest, Sha256};

use crate::HostEnvironment;

const PROJECT_FILE: &str = "holdpen.toml";

#[derive(Clone, Debug, Default)]
pub struct SavedPolicies {
    /// The weaker one first.
    files: Vec<SavedFile>,
    /// Says why a project's file is not among them.
    pub notice: Option<String>,
}

#[derive(Clone, Debug)]
struct SavedFile {
    path: PathBuf,
    /// Where its relative paths start.
    folder: PathBuf,
    layer: Layer,
    is_the_projects: bool,
}

impl SavedPolicies {
    pub fn find(home: &StateHome, host_env: &HostEnvironment) -> Result<Self> {
        let (mut found, own) = (Self::default(), host_env.own_policy());
        if own.symlink_metadata().is_ok() {
            let layer = parse(&own, &read(&own)?)?;
            found.files.push(SavedFile {
                path: own,
                folder: host_env.folders.current.clone(),
                layer,
                is_the_projects: false,
            });
        }
        let project = ProjectFile::find(home, host_env);
        if !project.exists() {
            return Ok(found);
        }
        // What a stranger's repository holds under that name must not stop a run.
        match read(&project.path).ok().filter(|text| project.is_trusted(text)) {
            Some(text) => found.files.push(SavedFile {
                layer: parse(&project.path, &text)?,
                folder: project.folder().into(),
                path: project.path,
                is_the_projects: true,
            }),
            None => {
                found.notice = Some(format!(
                    "{} {}, so it is not used; to read and trust it: holdpen trust",
                    show(&project.path),
                    project.distrust()
                ))
            }
        }
        Ok(found)
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// Their lists add up. Only a project's `write` list that leaves out the current folder replaces the default grant.
    pub(crate) fn lay(&self, builder: &mut PolicyBuilder, host_env: &HostEnvironment) -> Result<()> {
        let default_grants = builder.policy.permissions.file_system.write.clone();
        for SavedFile { path, folder, layer, is_the_projects } in &self.files {
            let within = |error: Error| error.within(format_args!("the policy file {}", show(path)));
            let folders = holdpen_model::policy::Folders {
                current: folder.clone(),
                home: host_env.folders.home.clone(),
            };
            let holds_us = |grant: &RawPath| {
                folders.absolute(grant).is_ok_and(|grant| host_env.folders.current.starts_with(grant))
            };
            if *is_the_projects
                && layer.permissions.file_system.write.as_ref().is_some_and(|all| !all.iter().any(holds_us))
            {
                builder.policy.permissions.file_system.write.retain(|grant| !default_grants.contains(grant));
                builder.keeps_default_grant = false;
            }
            layer.profiles.iter().try_for_each(|name| host_env.add_profile(builder, name)).map_err(within)?;
            builder.add_from(folder, layer.clone()).map_err(within)?;
            builder.policy.settings.own_files.push(RawPath::new(path));
        }
        Ok(())
    }

    /// The lists of a `--policy` file replace those before them, but a denial that the user has saved must not go unseen.
    pub(crate) fn restore_denials(&self, builder: &mut PolicyBuilder) -> Result<()> {
        for SavedFile { folder, layer: Layer { permissions: given, .. }, .. } in &self.files {
            let permissions = PermissionsLayer {
                file_system: FilesLayer { denied: given.file_system.denied.clone(), ..FilesLayer::default() },
                network: NetworkLayer {
                    denied: given.network.denied.clone(),
                    denied_http: given.network.denied_http.clone(),
                    ..NetworkLayer::default()
                },
                system_calls: CallsLayer { denied: given.system_calls.denied.clone(), allowed: None },
                ..PermissionsLayer::default()
            };
            builder.add_from(folder, Layer { permissions, ..Layer::default() })?;
        }
        Ok(())
    }
}

/// A project's `holdpen.toml`, which need not exist yet.
pub struct ProjectFile {
    pub path: PathBuf,
    /// Holds the digest of the text that the user has trusted. It lies in the state folder, out of any command's reach.
    record: PathBuf,
    home: StateHome,
}

impl ProjectFile {
    /// The nearest one, up to the top of the repository. Without any, it is one in the current folder.
    pub fn find(home: &StateHome, host_env: &HostEnvironment) -> Self {
        let folders = &host_env.folders;
        let above: Vec<&Path> =
            folders.current.ancestors().take_while(|up| !folders.home.starts_with(up)).collect();
        let top = above.iter().position(|up| up.join(".git").symlink_metadata().is_ok()).unwrap_or(0);
        let mut candidates = above.iter().take(top + 1).map(|up| up.join(PROJECT_FILE));
        let path = candidates.find(|file| file.symlink_metadata().is_ok());
        let path = path.unwrap_or_else(|| folders.current.join(PROJECT_FILE));
        let record = home.root().join("trusted").join(digest(path.as_os_str().as_encoded_bytes()));
        Self { path, record, home: home.clone() }
    }

    pub fn exists(&self) -> bool {
        self.path.symlink_metadata().is_ok()
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    fn is_trusted(&self, text: &[u8]) -> bool {
        fs::read_to_string(&self.record).is_ok_and(|trusted| trusted == digest(text))
    }

    fn distrust(&self) -> &'static str {
        if self.record.exists() { "has changed since you trusted it" } else { "is not trusted" }
    }

    /// Its bytes, if they are a sound policy, and those as text.
    pub fn review(&self) -> Result<(Vec<u8>, String)> {
        if !self.exists() {
            return Err(Error::invalid(format!(
                "this project has no {PROJECT_FILE}; write one, or have `holdpen learn -- COMMAND` do so"
            )));
        }
        let bytes = read(&self.path)?;
        parse(&self.path, &bytes)?;
        let text = Format::text_of(&bytes)?.into_owned();
        Ok((bytes, text))
    }

    /// Trusts these bytes, which the user has seen, and not what the file may hold by now.
    pub fn trust(&self, text: &[u8]) -> Result<()> {
        check_outside()?;
        self.home.make(self.record.parent().unwrap_or(&self.record))?;
        fs::write(&self.record, digest(text)).map_err(|cause| self.home.write_error(cause))
    }

    /// Returns whether it was trusted.
    pub fn untrust(&self) -> Result<bool> {
        let was_trusted = self.record.exists();
        allow_missing(fs::remove_file(&self.record))
            .map_err(|cause| self.home.write_error(cause))
            .map(|_| was_trusted)
    }

    /// Its text, which is empty if there is no file. An edit is trusted, so it must start from a text that was.
    pub fn trusted_text(&self) -> Result<String> {
        check_outside()?;
        if !self.exists() {
            return Ok(String::new());
        }
        match Some(read(&self.path)?).filter(|text| self.is_trusted(text)) {
            Some(text) => Ok(Format::text_of(&text)?.into_owned()),
            None => Err(Error::invalid(format!(
                "{} {}, so nothing is added to it; to read and trust it: holdpen trust",
                show(&self.path),
                self.distrust()
            ))),
        }
    }

    pub(crate) fn edit(&self, change: impl FnOnce(&str) -> Result<String>) -> Result<()> {
        let (is_new, text) = (!self.exists(), change(&self.trusted_text()?)?);
        parse(&self.path, text.as_bytes())?;
        // In place, since a rename would take it from under the read-only mount of a running command.
        let write = || {
            let mut file = disk::with_mode(0o666).write(true).create_new(is_new).open(&self.path)?;
            file.write_all(text.as_bytes()).and_then(|()| file.set_len(text.len() as u64))
        };
        write().cannot(format_args!("write {}", show(&self.path)))?;
        self.trust(text.as_bytes())
    }
}

impl HostEnvironment {
    pub(crate) fn own_policy(&self) -> PathBuf {
        self.own_settings().join("policy.toml")
    }
}

/// A command cannot reach the state folder in any case. This only spares it a false success.
fn check_outside() -> Result<()> {
    match std::env::var_os(SANDBOX_VARIABLE) {
        Some(_) => Err(Error::invalid("a sandbox cannot trust a policy; the user must do so, outside it")),
        None => Ok(()),
    }
}

fn digest(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

fn read(file: &Path) -> Result<Vec<u8>> {
    files::read_regular(file, MAX_POLICY_BYTES as u64).cannot(format_args!("read {}", show(file)))
}

fn parse(file: &Path, text: &[u8]) -> Result<Layer> {
    Layer::from_file(file, text).map_err(|error| error.within(format_args!("the policy file {}", show(file))))
}
