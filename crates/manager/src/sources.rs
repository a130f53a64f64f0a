//! The places that a policy comes from, in the order in which they win.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use holdpen_model::backend::{Backend, Isolation};
use holdpen_model::policy::{Format, Hook, Layer, MAX_POLICY_BYTES, PolicyBuilder, SecretSource};
use holdpen_model::text::show;
use holdpen_model::{Error, RawPath, Result};

use crate::HostEnvironment;
use crate::saved::SavedPolicies;

/// The rules for a sandbox, as `docs/policy.md` gives them. Later fields win.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    #[doc(hidden)]
    pub saved: SavedPolicies,
    /// A server's rules, which come before all of these.
    #[doc(hidden)]
    pub base: Option<Box<Sources>>,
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
    /// Whether a new sandbox starts with a snapshot. Without a word here, its profiles decide.
    pub snapshot: Option<bool>,
    /// Where a new sandbox runs. Without one: `native` on Linux, `wsl` on Windows, and otherwise `docker`.
    pub backend: Option<Backend>,
    /// `namespaces` or `landlock`. Without one, the strongest that works.
    pub isolation: Option<Isolation>,
    /// For `docker` and `kubernetes`.
    pub image: Option<String>,
    /// For `wsl`.
    pub distribution: Option<String>,
    /// For `firejail`.
    pub firejail_profile: Option<PathBuf>,
    /// For `kubernetes`, as are the next four. Without one, that of the current context.
    pub namespace: Option<String>,
    /// Without one, the cluster's default.
    pub storage_class: Option<String>,
    /// The pod's `runtimeClassName`.
    pub runtime_class: Option<String>,
    /// An image with `holdpen` on its `PATH`, which spares sending the engine to each pod.
    pub engine_image: Option<String>,
    /// The number of the pod's user. Without one, 1000.
    pub pod_user: Option<u32>,
}

impl Sources {
    /// For a new sandbox: a list in a file or in JSON replaces the default one.
    pub(crate) fn build(mut self, builder: &mut PolicyBuilder, host_env: &HostEnvironment) -> Result<()> {
        if let Some(base) = self.base.take() {
            Self { backend: self.backend, ..*base }.build(builder, host_env)?;
        }
        builder.policy.settings.placement = self.placement(&host_env.folders.current)?;
        if builder.policy.settings.placement.backend == Backend::None && !self.saved.is_empty() {
            return Err(Error::invalid(
                "the backend none can uphold no rule of your saved policy; add --no-saved-policy, or choose another backend",
            ));
        }
        self.saved.lay(builder, host_env)?;
        for layer in self.begin(builder, host_env)? {
            builder.replace(layer.clone())?;
            // A file's lists do not take away what its own profiles bring, but its other values win over theirs.
            if !layer.profiles.is_empty() {
                layer.profiles.iter().try_for_each(|name| host_env.add_profile(builder, name))?;
                builder.add(layer)?;
            }
        }
        self.saved.restore_denials(builder)?;
        builder.policy.settings.snapshot = self.snapshot.unwrap_or(builder.policy.settings.snapshot);
        builder.add(self.flags)?;
        host_env.check_secret_sources(&builder.policy)?;
        protect_own_settings(builder, host_env);
        host_env.settle_logins(&mut builder.policy)
    }

    /// An app's workspace reaches those of npm and PyPI.
    pub(crate) fn with_registries(mut self) -> Self {
        if self.backend != Some(Backend::None) {
            self.flags.profiles.extend(["npm".into(), "pypi".into()]);
        }
        self
    }

    /// Only where it runs.
    #[doc(hidden)]
    #[must_use]
    pub fn without_rules(&self) -> Self {
        let Self { saved, base, file, report, permissions_json, quota_json, document, flags, .. } =
            Self::default();
        let (timeout, ask_timeout, on_alert, strict, snapshot) = Default::default();
        Self {
            saved,
            base,
            file,
            report,
            permissions_json,
            quota_json,
            document,
            flags,
            timeout,
            ask_timeout,
            on_alert,
            strict,
            snapshot,
            ..self.clone()
        }
    }

    /// For `allow`: every source adds.
    pub(crate) fn allow(self, builder: &mut PolicyBuilder, host_env: &HostEnvironment) -> Result<()> {
        self.check_stays(&builder.policy.settings.placement)?;
        let documents = self.begin(builder, host_env)?;
        documents.into_iter().chain([self.flags]).try_for_each(|layer| builder.allow(layer))?;
        host_env.check_secret_sources(&builder.policy)?;
        protect_own_settings(builder, host_env);
        host_env.settle_logins(&mut builder.policy)
    }

    pub(crate) fn revoke(self, builder: &mut PolicyBuilder, host_env: &HostEnvironment) -> Result<()> {
        if self.timeout.is_some() || self.ask_timeout.is_some() || self.on_alert.is_some() {
            return Err(Error::invalid("a timeout or a hook cannot be revoked; set a new one with `allow`"));
        }
        self.check_stays(&builder.policy.settings.placement)?;
        builder.policy.settings.strict &= !self.strict;
        for layer in self.documents()?.into_iter().chain([self.flags]) {
            layer.profiles.iter().try_for_each(|name| host_env.remove_profile(builder, name))?;
            builder.revoke(layer)?;
        }
        Ok(())
    }

    /// Applies the settings and the profiles, and returns the layers that come next.
    fn begin(&self, builder: &mut PolicyBuilder, host_env: &HostEnvironment) -> Result<Vec<Layer>> {
        let documents = self.documents()?;
        if builder.policy.settings.placement.backend == Backend::None {
            self.check_needs_no_wall(documents.iter().chain([&self.flags]))?;
        }
        for name in documents.iter().chain([&self.flags]).flat_map(|layer| &layer.profiles) {
            host_env.add_profile(builder, name)?;
        }
        let settings = &mut builder.policy.settings;
        let folders = &host_env.folders;
        let hook = self.on_alert.clone().map(|line| Hook { line, folder: RawPath::new(&folders.current) });
        let of_the_hook: Vec<PathBuf> = hook.iter().flat_map(|hook| files_of(hook, &folders.home)).collect();
        let file = self
            .file
            .iter()
            .chain(&self.report)
            .chain(&self.firejail_profile)
            .filter(|file| file.is_file())
            .chain(&of_the_hook);
        for file in file.map(|file| RawPath(host_env.folders.current.join(file))) {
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

/// A hook runs on the host, so what it runs or writes to must be out of the command's reach.
fn files_of(hook: &Hook, home: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let named = hook.named_paths(home).into_iter();
    named.filter(|(path, is_sure)| path.is_file() || (*is_sure && !path.exists())).map(|(path, _)| path)
}

/// A command that could write the user's profiles would choose its next policy. One that could replace holdpen,
/// as a project's own `.venv` or `node_modules` allows, would have none.
fn protect_own_settings(builder: &mut PolicyBuilder, host_env: &HostEnvironment) {
    let policy = &mut builder.policy;
    let grants = policy.permissions.file_system.write.iter();
    let grants: Vec<PathBuf> =
        grants.flat_map(|grant| grant.canonicalize().into_iter().chain([grant.0.clone()])).collect();
    let own = crate::daemon::names_of_program(host_env);
    // It may be a link into a repository of dotfiles.
    let own_policy = Some(host_env.own_policy()).filter(|file| file.is_symlink());
    let of_secrets = policy.settings.secret_sources.values().filter_map(|source| match source {
        SecretSource::Command(hook) => Some(files_of(hook, &host_env.folders.home)),
        _ => None,
    });
    let of_secrets: Vec<PathBuf> = of_secrets.flatten().collect();
    for path in
        [host_env.own_settings()].into_iter().chain(own_policy).chain(own).chain(of_secrets).map(RawPath)
    {
        let nearest =
            path.ancestors().find_map(|up| Some(up.canonicalize().ok()?.join(path.strip_prefix(up).ok()?)));
        let is_in_reach =
            nearest.iter().chain([&path.0]).any(|own| grants.iter().any(|grant| own.starts_with(grant)));
        // An approval can bring any folder into reach.
        if (is_in_reach || policy.permissions.ask.is_on()) && !policy.settings.own_files.contains(&path) {
            policy.settings.own_files.push(path);
        }
    }
}

/// One byte past the limit at most, so that a longer one is refused quickly.
pub(crate) fn read_document(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read =
        File::open(path).and_then(|file| file.take(MAX_POLICY_BYTES as u64 + 1).read_to_end(&mut bytes));
    read.map(|_| bytes).map_err(|cause| Error::invalid(format!("{cause}; check its path")))
}

fn read_file(path: &Path) -> Result<Layer> {
    let bytes = read_document(path)
        .map_err(|error| Error::invalid(error.message.replace("its path", "the path after --policy")))?;
    Layer::from_file(path, &bytes).map_err(|error| {
        match Format::text_of(&bytes).is_ok_and(|text| text.contains("\"allowedDomains\"")) {
            true => {
                Error::invalid("it looks like the settings of srt or Claude Code; turn it into a policy with `holdpen import`")
            }
            false => error,
        }
    })
}
