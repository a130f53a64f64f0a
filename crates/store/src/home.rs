//! Where each thing lies in the state folder.

use std::path::{Path, PathBuf};

use holdpen_model::backend::{Backend, POD_FILES, POD_OWN, WorkspaceKind};
use holdpen_model::sandbox::{Sandbox, SandboxPaths};
use holdpen_model::text::show;
use holdpen_model::{Error, RawPath, Result};
use holdpen_sys::disk;
use sha2::{Digest, Sha256};

pub(crate) const CGROUP_NOTE: &str = "cgroups";

#[derive(Clone, Debug)]
pub struct StateHome {
    /// As its user named it, perhaps through links.
    named: PathBuf,
    root: PathBuf,
}

impl StateHome {
    /// `$HOLDPEN_HOME`, or else the user's data folder.
    pub fn from_environment() -> Result<Self> {
        let variable =
            |name: &str| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let data = variable("XDG_DATA_HOME").filter(|path| path.is_absolute());
        let data = || data.or_else(|| std::env::home_dir().map(|home| home.join(".local/share")));
        let root = variable("HOLDPEN_HOME").or_else(|| data().map(|data| data.join("holdpen")));
        Self::at(&root.ok_or_else(|| {
            Error::invalid("there is no home folder; set HOLDPEN_HOME to a folder for state")
        })?)
    }

    /// Makes the folder if it is missing.
    pub fn at(folder: &Path) -> Result<Self> {
        let named = std::path::absolute(folder).unwrap_or_else(|_| folder.to_owned());
        let mut home = Self { root: named.clone(), named };
        home.root = match disk::real_path(&home.named) {
            Ok(root) => root,
            Err(_) => home
                .make(&home.named)
                .and_then(|()| disk::real_path(&home.named).map_err(|cause| home.write_error(cause)))?,
        };
        Ok(home)
    }

    pub fn named(&self) -> &Path {
        &self.named
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn database(&self) -> PathBuf {
        self.root.join("holdpen.db")
    }

    pub(crate) fn write_ahead_log(&self) -> PathBuf {
        self.root.join("holdpen.db-wal")
    }

    pub(crate) fn write_lock(&self) -> PathBuf {
        self.root.join("write.lock")
    }

    /// Holds a lock, a socket and its secret for each sandbox that has a supervisor.
    pub fn live(&self) -> PathBuf {
        self.root.join("live")
    }

    pub(crate) fn heads(&self) -> PathBuf {
        self.root.join("heads")
    }

    /// Holds the private home folders of `run`, one for each project folder.
    pub fn homes(&self) -> PathBuf {
        self.root.join("homes")
    }

    pub fn sandboxes(&self) -> PathBuf {
        self.root.join("sandboxes")
    }

    pub fn sandbox(&self, id: &str) -> PathBuf {
        self.sandboxes().join(id)
    }

    pub fn forks(&self) -> PathBuf {
        self.root.join("forks")
    }

    /// What a fork started from, and for one of `run` the copy too.
    pub fn fork(&self, id: &str) -> PathBuf {
        self.forks().join(id)
    }

    /// Its diagnostics under `HOLDPEN_LOG`. The older part has `.1` added.
    pub fn supervisor_log(&self, id: &str) -> PathBuf {
        self.sandbox(id).join("supervisor.log")
    }

    /// `stream` is `out` or `err`. The older part of a long log has `.1` added.
    pub fn command_log(&self, id: &str, command: u64, stream: &str) -> PathBuf {
        self.sandbox(id).join(format!("logs/{command}.{stream}"))
    }

    pub fn paths(&self, sandbox: &Sandbox) -> SandboxPaths {
        let (workspace, state) = (sandbox.root_path.clone(), RawPath::new(&self.named));
        let cgroup_note = RawPath(self.live().join(&sandbox.id).with_extension(CGROUP_NOTE));
        if sandbox.backend().workspace_kind() == WorkspaceKind::Pod {
            // A pod holds no state. The engine's folder must stay readable, since the file methods run the engine.
            let (state, home_store) =
                (RawPath::new(format!("{POD_OWN}/state")), RawPath::new(format!("{POD_FILES}/home")));
            let tmp_store = (!sandbox.one_off).then(|| RawPath::new("/tmp"));
            return SandboxPaths { workspace, state, home_store, tmp_store, cgroup_note, copies: Vec::new() };
        }
        if sandbox.one_off {
            let fork = sandbox.policy.settings.fork.as_ref();
            let project = if fork.is_some() { &sandbox.origin } else { &workspace };
            let project = hex::encode(&Sha256::digest(project.as_os_str().as_encoded_bytes())[..16]);
            // What an image's programs leave there is of no use to the host's.
            let project = if sandbox.backend() == Backend::Docker { project + "-docker" } else { project };
            // A command runs as its workspace's owner, and root's copy of another user's project may be root's.
            let has_other_owner = fork.is_some() && disk::owner(&workspace) != disk::owner(&sandbox.origin);
            let project = if has_other_owner { project + "-root" } else { project };
            // It holds copies of the agent's settings, which are no business of other commands.
            let agents = sandbox.policy.settings.agent.profiles.iter();
            let project = agents.fold(project, |name, agent| format!("{name}-{agent}"));
            return SandboxPaths {
                workspace,
                state,
                home_store: RawPath(self.homes().join(project)),
                tmp_store: None,
                cgroup_note,
                copies: fork
                    .iter()
                    .filter(|fork| !fork.is_mounted)
                    .flat_map(|fork| fork.places().cloned())
                    .collect(),
            };
        }
        let own = |name: &str| RawPath(self.sandbox(&sandbox.id).join(name));
        SandboxPaths {
            workspace,
            state,
            home_store: own("home"),
            tmp_store: Some(own("tmp")),
            cgroup_note,
            copies: Vec::new(),
        }
    }

    /// Makes a folder, and those above it, for its user alone.
    pub fn make(&self, folder: &Path) -> Result<()> {
        disk::make_private(folder).map_err(|cause| self.write_error(cause))
    }

    pub fn write_error(&self, cause: impl std::fmt::Display) -> Error {
        let fix = match self.is_full() {
            true => {
                "its disk is full, so free some space with `holdpen cleanup --older-than 1d`, `destroy` or `audit prune`"
            }
            false => "make it writable, free some space",
        };
        Error::unavailable(format!(
            "cannot write to the state folder {}: {cause}; {fix}, or set HOLDPEN_HOME to another folder",
            show(&self.named)
        ))
    }

    pub fn is_full(&self) -> bool {
        disk::free_bytes(&self.root).is_some_and(|free| free < 1 << 20)
    }
}
