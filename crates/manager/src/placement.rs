//! Where a sandbox is to run, as its sources say.

use std::path::{Path, PathBuf};

use holdpen_backends::Place;
use holdpen_model::backend::{Backend, Cluster, Placement};
use holdpen_model::policy::{Layer, PermissionsLayer};
use holdpen_model::{Error, RawPath, Result};
use holdpen_store::StateHome;

use crate::{Sandbox, Sources, daemon};

/// Names the Linux `holdpen` that is the engine elsewhere.
pub const ENGINE_VARIABLE: &str = "HOLDPEN_ENGINE";

pub fn place<'a>(home: &StateHome, sandbox: &'a Sandbox) -> Place<'a> {
    Place { sandbox, paths: home.paths(sandbox), state: home.root().into(), engine_file }
}

fn engine_file() -> Result<PathBuf> {
    let file = match std::env::var_os(ENGINE_VARIABLE) {
        Some(named) => named.into(),
        None if cfg!(target_os = "linux") => daemon::program()?,
        None => {
            // It lies beside the file, and not beside a link to that.
            let program = daemon::program()?;
            holdpen_sys::disk::real_path(&program).unwrap_or(program).with_file_name("holdpen-linux")
        }
    };
    file.is_file().then_some(file).ok_or_else(|| {
        Error::unavailable(format!(
            "the Linux engine is missing; put `holdpen-linux` beside holdpen, or set {ENGINE_VARIABLE} to it"
        ))
    })
}

impl Sources {
    pub(crate) fn placement(&self, current: &Path) -> Result<Placement> {
        let firejail_profile = self.firejail_profile.as_ref().map(|file| RawPath(current.join(file)));
        if let Some(file) = firejail_profile.as_ref().filter(|file| !file.is_file()) {
            return Err(Error::invalid(format!(
                "{file} is not a file; check the path after --firejail-profile"
            )));
        }
        Ok(Placement {
            backend: self.backend.unwrap_or(Backend::OF_THIS_HOST),
            isolation: self.isolation,
            image: self.image.clone(),
            docker_host: None,
            distribution: self.distribution.clone(),
            firejail_profile,
            cluster: self.cluster(),
        })
    }

    fn cluster(&self) -> Cluster {
        Cluster {
            namespace: self.namespace.clone(),
            storage_class: self.storage_class.clone(),
            runtime_class: self.runtime_class.clone(),
            engine_image: self.engine_image.clone(),
            user: self.pod_user,
            ..Cluster::default()
        }
    }

    pub(crate) fn check_stays(&self, present: &Placement) -> Result<()> {
        let moves = self.backend.is_some_and(|backend| backend != present.backend)
            || self.isolation.is_some_and(|isolation| Some(isolation) != present.isolation)
            || self.image.is_some()
            || self.distribution.is_some()
            || self.firejail_profile.is_some()
            || !self.cluster().is_unset();
        match moves {
            true => Err(Error::invalid(
                "a sandbox stays where it was made; create another, and `holdpen cp` its files",
            )),
            false => Ok(()),
        }
    }

    /// A rule that was taken and not upheld would be worse than none.
    pub(crate) fn check_needs_no_wall<'a>(&self, mut layers: impl Iterator<Item = &'a Layer>) -> Result<()> {
        let has_rules = |layer: &Layer| {
            let rules = PermissionsLayer { env: None, ..layer.permissions.clone() };
            !layer.profiles.is_empty() || rules != PermissionsLayer::default()
        };
        match self.strict || self.on_alert.is_some() || layers.any(has_rules) {
            true => Err(Error::invalid(
                "the backend none has no wall, so it can uphold no rule and watch nothing; leave the rules out, or choose another backend",
            )),
            false => Ok(()),
        }
    }
}
