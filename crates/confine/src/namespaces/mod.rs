//! The isolation `namespaces`. A command gets a root of its own that holds only what it may see, an empty network,
//! and its own process ids. Landlock stands behind the mounts.

pub mod availability;
mod broker;
pub(crate) mod compile;
mod head_start;
mod live_mounts;
mod mount_update;
mod mounts;
mod network;
mod orphans;
mod processes;
mod spare_mounts;
mod stage;

use std::io;
use std::sync::Arc;

use holdpen_model::backend::{Isolation, Machine};
use holdpen_model::sandbox::SandboxPaths;
use holdpen_model::{Context, Result};
use holdpen_sys::identity::Identity;
use rustix::process::Pid;

pub use mount_update::apply as apply_mount_update;

use crate::confinement::{Broker, Confinement, Entered, LiveWall, Network, Processes, SpareWall};
use crate::plan::Plan;
use crate::platform::{Capabilities, Platform};
use crate::policy::ResolvedPolicy;

pub struct Namespaces {
    identity: Identity,
    processes: processes::PidNamespace,
}

impl Namespaces {
    pub fn new(identity: Identity) -> Self {
        Self { identity, processes: processes::PidNamespace { identity } }
    }
}

impl Confinement for Namespaces {
    fn platform(&self, paths: &SandboxPaths) -> Platform {
        Platform::live(paths, self.identity, Capabilities::of(Isolation::Namespaces, Machine::Host), None)
    }

    fn compile(&self, policy: &ResolvedPolicy) -> Plan {
        compile::compile(policy, None)
    }

    fn claim(&self, policy: &ResolvedPolicy, plan: &Plan) -> io::Result<Box<dyn LiveWall>> {
        Ok(Box::new(live_mounts::LiveMounts::claim(policy, plan)?))
    }

    fn claim_ahead(
        &self,
        policy: &ResolvedPolicy,
        plan: &Arc<Plan>,
    ) -> io::Result<Option<Box<dyn SpareWall>>> {
        Ok(Some(Box::new(spare_mounts::SpareMounts::claim(policy, plan)?)))
    }

    fn enter(&self, plan: &Plan) -> Result<Entered> {
        let namespace =
            std::fs::File::open(stage::path("proc/self/ns/mnt")).cannot("open the mount namespace")?;
        let root = mounts::enter_new_root(plan, self.identity)?;
        rustix::thread::set_no_new_privs(true)
            .and_then(|()| self.identity.assume())
            .cannot("drop privileges")?;
        Ok(Entered { root: Some(root), mount_namespace: Some(namespace.into()) })
    }

    fn broker(&self, _policy: &ResolvedPolicy, _plan: &Plan, _init: Pid) -> Box<dyn Broker> {
        Box::new(broker::MountBroker::default())
    }

    fn processes(&self) -> &dyn Processes {
        &self.processes
    }

    fn network(&self) -> &dyn Network {
        &network::NetworkNamespace
    }
}
