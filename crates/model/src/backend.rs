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
});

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
            Self::Docker => Machine::Own,
        }
    }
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
}

impl Placement {
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }

    /// Refuses a setting that its backend would not heed.
    pub fn check(&self) -> Result<()> {
        let belonging = [
            ("--image", self.image.is_some(), Backend::Docker),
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
        if self.image.iter().chain(&self.distribution).any(is_malformed) {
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
            (Backend::Docker, Some(Isolation::Namespaces)) => Err(Error::invalid(
                "a container without added privilege can make no namespaces; leave out --isolation",
            )),
            _ => Ok(()),
        }
    }
}
