//! The flags that say where a new sandbox runs.

use std::path::PathBuf;

use clap::Args;
use holdpen_manager::{Backend, Sources};

#[derive(Args, Default)]
#[command(next_help_heading = "Where it runs")]
pub struct PlacementArgs {
    /// native, docker, kubernetes, firejail, wsl, or none, which has no wall
    #[arg(long, value_name = "NAME")]
    backend: Option<Backend>,
    /// How it is walled in; auto takes the strongest that works
    #[arg(long, value_parser = ["auto", "namespaces", "landlock"])]
    isolation: Option<String>,
    /// For docker and kubernetes: any Linux image with a shell; by default one with Node, Python and git
    #[arg(long, value_name = "NAME")]
    image: Option<String>,
    /// For wsl: by default WSL's own default
    #[arg(long, value_name = "NAME")]
    distribution: Option<String>,
    /// For firejail: a profile to apply round the engine
    #[arg(long, value_name = "FILE")]
    firejail_profile: Option<PathBuf>,
    /// For kubernetes: by default that of the current context
    #[arg(long, value_name = "NAME")]
    namespace: Option<String>,
    /// For kubernetes: of the workspace's claim; by default the cluster's own default
    #[arg(long, value_name = "NAME")]
    storage_class: Option<String>,
    /// For kubernetes: the pod's runtimeClassName
    #[arg(long, value_name = "NAME")]
    runtime_class: Option<String>,
    /// For kubernetes: an image with holdpen on its PATH; otherwise the engine is sent to each pod
    #[arg(long, value_name = "NAME")]
    engine_image: Option<String>,
    /// For kubernetes: the number of the pod's user; by default 1000
    #[arg(long, value_name = "UID")]
    pod_user: Option<u32>,
}

impl PlacementArgs {
    pub fn sources(self) -> Sources {
        Sources {
            backend: self.backend,
            isolation: self.isolation.and_then(|word| word.parse().ok()),
            image: self.image,
            distribution: self.distribution,
            firejail_profile: self.firejail_profile,
            namespace: self.namespace,
            storage_class: self.storage_class,
            runtime_class: self.runtime_class,
            engine_image: self.engine_image,
            pod_user: self.pod_user,
            ..Sources::default()
        }
    }
}
