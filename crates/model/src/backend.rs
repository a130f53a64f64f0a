//! Where a sandbox runs, and how it is walled in there.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::keywords;
use crate::{Error, RawPath, Result};

keywords!(#[derive(Default)] #[non_exhaustive] Backend, "a backend" {
    #[default]
    Native = "native",
    Docker = "docker",
    Firejail = "firejail",
    Wsl = "wsl",
    None = "none",
    Kubernetes = "kubernetes",
});

/// In a pod: its claim, the workspace in that, the folder of its engine, and the files that a caller has lent.
pub const POD_FILES: &str = "/sandbox";
pub const POD_WORKSPACE: &str = "/sandbox/workspace";
pub const POD_OWN: &str = "/.holdpen";
pub const POD_LENT: &str = "/.lent";

impl Backend {
    /// The one that this host has unless another is named.
    pub const OF_THIS_HOST: Self = match () {
        () if cfg!(target_os = "linux") => Self::Native,
        () if cfg!(windows) => Self::Wsl,
        () => Self::Docker,
    };

    pub fn machine(self) -> Machine {
        match self {
            Self::Native | Self::Firejail | Self::None => Machine::Host,
            Self::Wsl => Machine::Guest,
            Self::Docker | Self::Kubernetes => Machine::Own,
        }
    }

    #[doc(hidden)]
    pub fn workspace_kind(self) -> WorkspaceKind {
        match self {
            Self::Native | Self::Docker | Self::Firejail | Self::Wsl | Self::None => WorkspaceKind::InPlace,
            Self::Kubernetes => WorkspaceKind::Pod,
        }
    }

    #[doc(hidden)]
    pub fn is_afar(self) -> bool {
        self.workspace_kind() == WorkspaceKind::Pod
    }
}

/// Where a sandbox's files are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkspaceKind {
    /// In a folder of this machine, which commands change directly.
    InPlace,
    /// On a pod's volume, which only the pod's engine can reach.
    Pod,
}

keywords!(#[non_exhaustive] Isolation, "an isolation" {
    Namespaces = "namespaces",
    Landlock = "landlock",
    /// In a container of the sandbox's own, on a kernel without Landlock.
    Container = "container",
    None = "none",
});

/// Whose programs and files an engine finds round it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Machine {
    #[default]
    Host,
    /// It has programs of its own, and sees the host's files.
    Guest,
    /// A container that holds nothing but this sandbox.
    Own,
}

/// Where a sandbox runs. It is fixed when the sandbox is made.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Placement {
    pub backend: Backend,
    /// Without one, the strongest that works.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub isolation: Option<Isolation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// The socket of the Docker daemon that has its container.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub docker_host: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub distribution: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub firejail_profile: Option<RawPath>,
    #[serde(skip_serializing_if = "Cluster::is_unset")]
    pub cluster: Cluster,
}

/// For the backend `kubernetes`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Cluster {
    /// The files that `KUBECONFIG` named when the sandbox was made.
    pub kubeconfig: Vec<RawPath>,
    /// Without one, the account of the pod that holdpen runs in.
    pub context: Option<String>,
    pub namespace: Option<String>,
    pub storage_class: Option<String>,
    pub runtime_class: Option<String>,
    /// An image that has `holdpen` on its `PATH`.
    pub engine_image: Option<String>,
    /// The number of the pod's user and group.
    pub user: Option<u32>,
}

impl Cluster {
    pub fn is_unset(&self) -> bool {
        *self == Self::default()
    }

    pub fn check(&self) -> Result<()> {
        let is_name = |name: &str| {
            (1..=253).contains(&name.len())
                && name.starts_with(|c: char| c.is_ascii_alphanumeric())
                && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c))
        };
        let names = [&self.namespace, &self.storage_class, &self.runtime_class];
        if let Some(name) = names.into_iter().flatten().find(|name| !is_name(name)) {
            return Err(Error::invalid(format!(
                "`{}` cannot be a name in a cluster; use lower-case letters, digits and `-`",
                crate::text::printable(name)
            )));
        }
        match self.user {
            Some(0 | 0x8000_0000..) => {
                Err(Error::invalid("a pod never runs as root; give --pod-user a number from 1 to 2147483647"))
            }
            _ => Ok(()),
        }
    }
}

impl Placement {
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }

    /// Refuses a setting that its backend would not heed.
    pub fn check(&self) -> Result<()> {
        let belonging = [
            ("--image", self.image.is_some() && self.backend != Backend::Kubernetes, Backend::Docker),
            ("a setting of a cluster", !self.cluster.is_unset(), Backend::Kubernetes),
            ("--distribution", self.distribution.is_some(), Backend::Wsl),
            ("--firejail-profile", self.firejail_profile.is_some(), Backend::Firejail),
        ];
        if let Some((flag, _, own)) =
            belonging.iter().find(|(_, is_set, own)| *is_set && *own != self.backend)
        {
            return Err(Error::invalid(format!(
                "{flag} means nothing to the backend {}; add `--backend {own}`",
                self.backend
            )));
        }
        let is_malformed =
            |name: &String| name.is_empty() || name.starts_with('-') || name.contains(char::is_control);
        self.cluster.check()?;
        if self.image.iter().chain(&self.distribution).chain(&self.cluster.engine_image).any(is_malformed) {
            return Err(Error::invalid(
                "the name of an image or a distribution is empty or starts with `-`; correct it",
            ));
        }
        match (self.backend, self.isolation) {
            (_, Some(Isolation::Container | Isolation::None)) => Err(Error::invalid(
                "choose the isolation auto, namespaces or landlock; for no wall, name the backend none",
            )),
            (Backend::None, Some(_)) => {
                Err(Error::invalid("the backend none has no wall; leave out --isolation"))
            }
            (Backend::Docker | Backend::Kubernetes, Some(Isolation::Namespaces)) => Err(Error::invalid(
                "a container without added privilege can make no namespaces; leave out --isolation",
            )),
            _ => Ok(()),
        }
    }
}
