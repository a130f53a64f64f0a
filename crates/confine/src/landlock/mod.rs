//! The isolation `landlock`, for machines without user namespaces. A command shares the host's files, loopback and
//! process list. A Landlock ruleset closes the files, and the broker makes the calls that Landlock cannot judge.
//!
//! `container` is the same without the ruleset, and `none` is the same without any wall.

mod broker;
pub(crate) mod compile;
mod coverage;
mod directories;
mod home_links;
mod ipc;
mod loopback;
mod processes;
mod shared;
mod shown_addresses;
mod tmp_links;
pub mod trial;

use std::io;
use std::sync::Arc;

use holdpen_model::backend::Isolation;
use holdpen_model::link::Setup;
use holdpen_model::sandbox::SandboxPaths;
use holdpen_model::{Context, Result};
use holdpen_sys::identity::Identity;
use holdpen_sys::no_links;
use rustix::process::Pid;

use crate::confinement::{Broker, Confinement, Entered, LiveWall, Network, Processes};
use crate::plan::Plan;
use crate::platform::{Capabilities, Platform, PrivateDirectories};
use crate::policy::ResolvedPolicy;
use processes::Subreaper;
use shared::Shared;

pub struct Landlock {
    identity: Identity,
    capabilities: Capabilities,
    private: Option<PrivateDirectories>,
    processes: Subreaper,
    shared: Arc<Shared>,
}

impl Landlock {
    pub fn new(setup: &Setup, isolation: Isolation, identity: Identity) -> Result<Self> {
        processes::require_child_lists()?;
        let mut capabilities = Capabilities::of(isolation, setup.machine);
        capabilities.has_datagrams =
            capabilities.has_wall && capabilities.owns_machine && loopback::has_no_route();
        let private = capabilities.has_wall.then(|| directories::make(&setup.paths, setup.machine, identity));
        let private = private.transpose().cannot("make the sandbox's temporary folder")?;
        let scratch = private.as_ref().and_then(|private| private.scratch.clone());
        let shared = Arc::new(Shared::new(&setup.id, capabilities.has_datagrams, scratch.clone()));
        Ok(Self { identity, capabilities, private, processes: Subreaper { capabilities, scratch }, shared })
    }
}

impl Confinement for Landlock {
    fn platform(&self, paths: &SandboxPaths) -> Platform {
        Platform::live(paths, self.identity, self.capabilities, self.private.clone())
    }

    fn compile(&self, policy: &ResolvedPolicy) -> Plan {
        compile::compile(policy, &compile::HostFolders)
    }

    fn claim(&self, policy: &ResolvedPolicy, _plan: &Plan) -> io::Result<Box<dyn LiveWall>> {
        Ok(Box::new(home_links::HomeLinks::claim(policy)?))
    }

    fn enter(&self, _plan: &Plan) -> Result<Entered> {
        if !self.capabilities.has_wall {
            return Ok(Entered { root: None, mount_namespace: None });
        }
        let root = no_links::open(rustix::fs::CWD, "/".as_ref()).cannot("open the root")?;
        rustix::thread::set_no_new_privs(true)
            .and_then(|()| self.identity.assume())
            .cannot("drop privileges")?;
        Ok(Entered { root: Some(root), mount_namespace: None })
    }

    fn broker(&self, policy: &ResolvedPolicy, plan: &Plan, init: Pid) -> Box<dyn Broker> {
        Box::new(broker::LandlockBroker::new(
            policy,
            plan,
            init.as_raw_pid().cast_unsigned(),
            Arc::clone(&self.shared),
        ))
    }

    fn processes(&self) -> &dyn Processes {
        &self.processes
    }

    fn network(&self) -> &dyn Network {
        &self.shared.loopback
    }
}
