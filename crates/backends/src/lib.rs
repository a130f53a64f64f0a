//! Starts a sandbox's engine where its placement says: in this process, or at the far end of a launcher's
//! standard streams. Nothing here falls back to another backend.

#[cfg(target_os = "linux")]
pub mod agent;
mod docker;
pub mod file_ops;
mod firejail;
mod kubernetes;
mod launcher;
mod remote;
pub mod wire;
mod wsl;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::OnceLock;

#[cfg(target_os = "linux")]
pub use holdpen_engine::file_method;
use holdpen_model::backend::{Backend, Machine, WorkspaceKind};
use holdpen_model::command::Invocation;
use holdpen_model::link::{Engine, Launch, Setup};
use holdpen_model::policy::{Defaults, Policy, QuotaKind};
use holdpen_model::sandbox::{Sandbox, SandboxPaths, Status};
use holdpen_model::{Error, OrLog, Result};

use docker::Docker;
use file_ops::Runner;
pub use kubernetes::{Wanted, no_snapshots, sweep};
use launcher::Launcher;
pub use launcher::Tool;
use remote::RemoteEngine;

/// The hidden first argument that makes `holdpen` an engine.
pub const WORD: &str = "__engine";
/// The same for the first process of a container that lasts.
pub const IDLE_WORD: &str = "__idle";
/// The same for that of a pod for one run.
pub const IDLE_ONCE_WORD: &str = "__idle-once";
/// The same for a container that puts the engine in place.
pub const PLANT_WORD: &str = "__plant";

static PROGRESS: OnceLock<fn(&str)> = OnceLock::new();

/// Has slow steps told, such as the building of an image.
pub fn on_progress(tell: fn(&str)) {
    PROGRESS.get_or_init(|| tell);
}

pub fn tell(progress: &str) {
    PROGRESS.get().iter().for_each(|tell| tell(progress));
}

/// A sandbox, and what its backend needs of the host.
pub struct Place<'a> {
    pub sandbox: &'a Sandbox,
    pub paths: SandboxPaths,
    /// The state folder on this machine.
    pub state: PathBuf,
    /// Finds the Linux `holdpen` that is the engine elsewhere.
    pub engine_file: fn() -> Result<PathBuf>,
}

impl Place<'_> {
    /// Making one would slow the start of a run that has only the default limits.
    pub fn wants_cgroup(&self) -> bool {
        let kinds = [QuotaKind::Memory, QuotaKind::CpuTime, QuotaKind::CpuRate, QuotaKind::Processes];
        let is_chosen = |kind| {
            self.sandbox
                .policy
                .quota
                .get(kind)
                .is_some_and(|limit| Some(limit) != Defaults::Run.quota().get(kind))
        };
        matches!(self.sandbox.backend(), Backend::Native | Backend::None)
            && (!self.sandbox.one_off || kinds.into_iter().any(is_chosen))
    }

    fn setup(&self) -> Setup {
        let backend = self.sandbox.backend();
        Setup {
            id: self.sandbox.id.clone(),
            paths: self.paths.clone(),
            machine: backend.machine(),
            isolation: self.sandbox.isolation(),
            wants_cgroup: self.wants_cgroup(),
        }
    }

    fn remote(&self) -> Result<Option<RemoteEngine>> {
        let launcher: Box<dyn Launcher> = match self.sandbox.backend() {
            Backend::Docker => Box::new(docker::Container::new(self)?),
            Backend::Firejail => Box::new(firejail::Firejail::new(self)?),
            Backend::Wsl => Box::new(wsl::Wsl::new(self)?),
            Backend::Kubernetes => Box::new(kubernetes::Pod::new(self)?),
            _ => return Ok(None),
        };
        RemoteEngine::new(launcher, self.setup()).map(Some)
    }

    /// Call it before this process has a second thread.
    pub fn start(&self) -> Result<Box<dyn Engine>> {
        self.remote()?.map_or_else(|| start_here(self.setup()), |engine| Ok(Box::new(engine)))
    }

    /// For a new sandbox: makes what it needs, sees that an engine answers there, and lets `furnish` at its files.
    pub fn provide<T>(
        &self,
        invocation: &Invocation,
        furnish: impl FnOnce(&Runner<'_>) -> Result<T>,
    ) -> Result<T> {
        let Some(engine) = self.remote()? else {
            return holdpen_engine::probe::require(self.setup().isolation)
                .and_then(|()| furnish(&Runner::Here));
        };
        let mut runner = Runner::Here;
        if self.sandbox.backend().workspace_kind() == WorkspaceKind::Pod {
            kubernetes::Pod::new(self)?.make_claim()?;
            runner = Runner::Engine(Box::new(|| Ok((engine.open_file_channel()?.into(), Box::new(())))));
        }
        engine.connect(&Launch { command_id: 0, policy: &self.sandbox.policy, invocation })?;
        furnish(&runner)
    }
}

#[cfg(target_os = "linux")]
fn start_here(setup: Setup) -> Result<Box<dyn Engine>> {
    Ok(Box::new(holdpen_engine::NativeEngine::start(setup)?))
}

#[cfg(not(target_os = "linux"))]
fn start_here(_setup: Setup) -> Result<Box<dyn Engine>> {
    Err(holdpen_engine::probe::needs_linux())
}

/// A path, or a list of them, as a variable must hold it for a command.
pub fn spell_paths(policy: &Policy, paths: OsString) -> OsString {
    if !cfg!(windows) {
        return paths;
    }
    let distribution = policy.settings.placement.distribution.as_deref();
    let spelt =
        std::env::split_paths(&paths).filter_map(|path| wsl::linux_path(path.to_str()?, distribution).ok());
    spelt.collect::<Vec<_>>().join(":").into()
}

/// Fixes what the placement of a new sandbox leaves open, so that it stays where it was made.
pub fn settle(policy: &mut Policy) -> Result<()> {
    policy.settings.placement.check().and_then(|()| check_rules(policy))?;
    match policy.settings.placement.backend {
        Backend::Kubernetes => policy.settings.placement.cluster = kubernetes::find_cluster(policy)?,
        Backend::Docker => policy.settings.placement.docker_host = Some(docker::find_daemon(policy)?),
        Backend::Wsl => policy.settings.placement.distribution = Some(wsl::find_distribution(policy)?),
        _ if !cfg!(target_os = "linux") => holdpen_engine::probe::require(None)?,
        _ => {}
    }
    Ok(())
}

/// Refuses the rules that its backend cannot have.
pub fn check_rules(policy: &Policy) -> Result<()> {
    let (permissions, backend) = (&policy.permissions, policy.settings.placement.backend);
    if (permissions.gpu || !permissions.devices.is_empty()) && backend.machine() == Machine::Own {
        return Err(Error::invalid(format!(
            "the backend {backend} can pass no device; leave out --gpu and --device, or use native"
        )));
    }
    if permissions.ssh_agent && backend.workspace_kind() == WorkspaceKind::Pod {
        return Err(Error::invalid("a pod can reach no socket of this machine; leave out --ssh-agent"));
    }
    if policy.settings.placement.backend.workspace_kind() == WorkspaceKind::Pod {
        kubernetes::check_rules(policy)
    } else {
        Ok(())
    }
}

/// Whether or not it runs now.
pub fn pod_name(sandbox: &Sandbox) -> Option<String> {
    (sandbox.backend().workspace_kind() == WorkspaceKind::Pod).then(|| kubernetes::pod_name(&sandbox.id))
}

fn docker_of(sandbox: &Sandbox) -> Result<Option<Docker>> {
    (sandbox.backend() == Backend::Docker).then(|| Docker::of(&sandbox.policy)).transpose()
}

/// `None` without a container, and where its daemon does not answer.
pub fn container_id(sandbox: &Sandbox) -> Option<String> {
    Some(docker_of(sandbox).or_log("find docker")??.find(&sandbox.id).or_log("find the container")??.id)
}

/// Removes the sandbox's container or pod, if it has one, and the claim of a destroyed one.
pub fn release(sandbox: &Sandbox) -> Result<()> {
    if sandbox.backend().workspace_kind() == WorkspaceKind::Pod {
        return kubernetes::release(sandbox, sandbox.status != Status::Destroyed);
    }
    docker_of(sandbox)?.map_or(Ok(()), |docker| docker.remove(&sandbox.id))
}

/// The Python that the sandbox's machine has, asked with this program.
pub fn ask_guest_python(policy: &Policy, program: &str) -> Option<Vec<u8>> {
    let arguments = ["-I", "-c", program];
    let said = match policy.settings.placement.backend {
        Backend::Docker => docker::ask_image(policy, "python3", &arguments),
        _ => wsl::ask(policy, "python3", &arguments),
    };
    said.or_log("ask the sandbox's Python").map(String::into_bytes)
}

/// The backends whose program is installed here.
pub fn available() -> Vec<Backend> {
    let tools = [
        (Backend::Docker, docker::PROGRAM),
        (Backend::Firejail, firejail::PROGRAM),
        (Backend::Wsl, wsl::PROGRAM),
        (Backend::Kubernetes, kubernetes::PROGRAM),
    ];
    let installed = tools.into_iter().filter(|(_, name)| Tool::search(name, &Policy::default()).is_some());
    let native = holdpen_engine::probe::require(None).is_ok().then_some(Backend::Native);
    native.into_iter().chain(installed.map(|(backend, _)| backend)).collect()
}

/// The end of an error about a backend that cannot be had.
fn alternatives(to: Backend) -> String {
    let others: Vec<&str> = available().into_iter().filter(|other| *other != to).map(Backend::word).collect();
    match others.is_empty() {
        true => "no other backend with a wall is available here".into(),
        false => format!("available here: --backend {}", others.join(", ")),
    }
}
