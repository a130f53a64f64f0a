//! The places that a policy comes from, in the order in which they win.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use holdpen_model::backend::{Backend, Isolation};
use holdpen_model::policy::{Format, Hook, Layer, MAX_POLICY_BYTES, PolicyBuilder};
use holdpen_model::text::show;
use holdpen_model::{Error, RawPath, Result};

use crate::Surroundings;

/// The rules for a sandbox, as `docs/policy.md` gives them. Later fields win.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    /// A policy file, in TOML or JSON.
    pub file: Option<PathBuf>,
    /// Where the result will be written, so that no command may forge it.
    #[doc(hidden)]
    pub report: Option<PathBuf>,
    /// The file's `permissions`, as JSON.
    pub permissions_json: Option<String>,
    /// The file's `quota`, as JSON.
    pub quota_json: Option<String>,
    /// Its lists replace, as those of a file do.
    #[doc(hidden)]
    pub document: Option<Layer>,
    #[doc(hidden)]
    pub flags: Layer,
    /// For each command, in milliseconds. `Some(None)` lifts it.
    pub timeout: Option<Option<u64>>,
    /// How long an operation waits for an answer, in milliseconds.
    pub ask_timeout: Option<u64>,
    /// A shell line that gets each alert on its standard input.
    pub on_alert: Option<String>,
    /// Refuses to start a command where a rule would be only a guardrail.
    pub strict: bool,
    /// Where a new sandbox runs. Without one: `native` on Linux, `wsl` on Windows, and otherwise `docker`.
    pub backend: Option<Backend>,
    /// `namespaces` or `landlock`. Without one, the strongest that works.
    pub isolation: Option<Isolation>,
    /// For `docker`.
    pub image: Option<String>,
    /// For `wsl`.
    pub distribution: Option<String>,
    /// For `firejail`.
    pub firejail_profile: Option<PathBuf>,
}

impl Sources {
    /// For a new sandbox: a list in a file or in JSON replaces the default one.
    pub(crate) fn build(self, builder: &mut PolicyBuilder, surroundings: &Surroundings) -> Result<()> {
        builder.policy.settings.placement = self.placement(&surroundings.folders.current)?;
        let documents = self.begin(builder, surroundings)?;
        documents.into_iter().try_for_each(|layer| builder.replace(layer))?;
        builder.add(self.flags)
    }

    /// For `allow`: every source adds.
    pub(crate) fn allow(self, builder: &mut PolicyBuilder, surroundings: &Surroundings) -> Result<()> {
        self.check_stays(&builder.policy.settings.placement)?;
        let documents = self.begin(builder, surroundings)?;
        documents.into_iter().chain([self.flags]).try_for_each(|layer| builder.allow(layer))
    }

    pub(crate) fn revoke(self, builder: &mut PolicyBuilder, surroundings: &Surroundings) -> Result<()> {
        if self.timeout.is_some() || self.ask_timeout.is_some() || self.on_alert.is_some() {
            return Err(Error::invalid("a timeout or a hook cannot be revoked; set a new one with `allow`"));
        }
        self.check_stays(&builder.policy.settings.placement)?;
        builder.policy.settings.strict &= !self.strict;
        for layer in self.documents()?.into_iter().chain([self.flags]) {
            layer.profiles.iter().try_for_each(|name| builder.remove_profile(surroundings.profile(name)?))?;
            builder.revoke(layer)?;
        }
        Ok(())
    }

    /// Applies the settings and the profiles, and returns the layers that come next.
    fn begin(&self, builder: &mut PolicyBuilder, surroundings: &Surroundings) -> Result<Vec<Layer>> {
        let documents = self.documents()?;
        if builder.policy.settings.placement.backend == Backend::None {
            self.check_needs_no_wall(documents.iter().chain([&self.flags]))?;
        }
        for name in documents.iter().chain([&self.flags]).flat_map(|layer| &layer.profiles) {
            builder.add_profile(surroundings.profile(name)?);
        }
        let settings = &mut builder.policy.settings;
        let folders = &surroundings.folders;
        let hook = self.on_alert.clone().map(|line| Hook { line, folder: RawPath::new(&folders.current) });
        // A hook runs on the host, so what it runs or writes to must be out of the command's reach.
        let named = hook.iter().flat_map(|hook| hook.named_paths(&folders.home));
        let of_the_hook: Vec<PathBuf> = named
            .filter(|(path, is_sure)| path.is_file() || (*is_sure && !path.exists()))
            .map(|(path, _)| path)
            .collect();
        let file = self
            .file
            .iter()
            .chain(&self.report)
            .chain(&self.firejail_profile)
            .filter(|file| file.is_file())
            .chain(&of_the_hook);
        for file in file.map(|file| RawPath(surroundings.folders.current.join(file))) {
            if !settings.own_files.contains(&file) {
                settings.own_files.push(file);
            }
        }
        settings.timeout = self.timeout.unwrap_or(settings.timeout);
        settings.ask_timeout = self.ask_timeout.or(settings.ask_timeout);
        settings.on_alert = hook.or(settings.on_alert.take());
        settings.strict |= self.strict;
        Ok(documents)
    }

    fn documents(&self) -> Result<Vec<Layer>> {
        let mut layers = Vec::new();
        if let Some(file) = &self.file {
            let place = format!("the policy file {}", show(file));
            layers.push(read_file(file).map_err(|error| error.within(place))?);
        }
        if let Some(json) = &self.permissions_json {
            let permissions = Format::Json.parse(json).map_err(|error| error.within("--permissions"))?;
            layers.push(Layer { permissions, ..Layer::default() });
        }
        if let Some(json) = &self.quota_json {
            let quota = Format::Json.parse(json).map_err(|error| error.within("--quota"))?;
            layers.push(Layer { quota, ..Layer::default() });
        }
        layers.extend(self.document.clone());
        Ok(layers)
    }
}

fn read_file(path: &Path) -> Result<Layer> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_POLICY_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|cause| Error::invalid(format!("{cause}; check the path after --policy")))?;
    Layer::from_file(path, &bytes)
}
