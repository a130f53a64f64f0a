//! A sandbox's processes in a PID namespace, whose first process is init. Linux ends them all when init ends.

use std::io;
use std::os::fd::OwnedFd;

use holdpen_model::{Context, Error, Result};
use holdpen_sys::identity::Identity;
use holdpen_sys::process;
use holdpen_sys::process_tree::ProcessTree;
use rustix::fs::{Mode, OFlags};
use rustix::process::{DumpableBehavior, Pid, set_dumpable_behavior};
use rustix::thread::UnshareFlags;

use super::availability::{check_root_can_change, failure};
use super::head_start::fork_and_step_aside;
use super::{network, orphans, stage};
use crate::confinement::{Fetch, Processes, Resource, SetUpError};

pub struct PidNamespace {
    pub identity: Identity,
}

impl Processes for PidNamespace {
    fn fork_init(&self, main: &dyn Fn() -> i32) -> Result<Pid, SetUpError> {
        fork_and_step_aside(|| process::fork_into_namespaces(main))
            .map_err(|cause| failure("create a user namespace", cause))
    }

    fn admit_init(&self, init: Pid) -> Result<(), SetUpError> {
        self.identity.write_maps(init).map_err(|cause| failure("map the sandbox's users", cause))
    }

    fn set_up_init(&self, await_admission: &dyn Fn() -> Result<()>) -> Result<(), SetUpError> {
        let namespaces = UnshareFlags::NEWNS
            | UnshareFlags::NEWNET
            | UnshareFlags::NEWIPC
            | UnshareFlags::NEWUTS
            | UnshareFlags::NEWCGROUP;
        process::unshare_namespaces(namespaces).map_err(|cause| failure("create namespaces", cause))?;
        holdpen_sys::net::raise_loopback().map_err(|cause| failure("raise the loopback", cause))?;
        process::empty_the_bounding_set().cannot("drop capabilities")?;
        await_admission()?;
        // Only now: the maps of a process that cannot dump belong to root, and the engine could not write them.
        set_dumpable_behavior(DumpableBehavior::NotDumpable).cannot("hide init's memory")?;
        check_root_can_change()?;
        stage::build(self.identity)
    }

    fn set_up_stub(&self) -> io::Result<()> {
        process::unshare_namespaces(UnshareFlags::NEWNS)
    }

    fn open(&self, resource: Resource) -> io::Result<Vec<OwnedFd>> {
        let staged =
            |name| rustix::fs::open(stage::path(name), OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty());
        match resource {
            Resource::Gateway => network::open_gateway(),
            Resource::Socket { ipv6 } => Ok(vec![network::socket(ipv6, false)?]),
            Resource::ProcessTree => Ok(vec![staged("proc")?, staged("tmp")?]),
        }
    }

    fn tree(&self, _init: Pid, fetch: Fetch<'_>) -> Result<ProcessTree> {
        let [proc, in_memory] =
            fetch(Resource::ProcessTree)?.try_into().map_err(|_| Error::failed("init sent no /proc"))?;
        Ok(ProcessTree { proc, in_memory: Some(in_memory), init: None })
    }

    fn kill_orphans(&self, living_stubs: &[Pid]) -> bool {
        orphans::kill(living_stubs)
    }

    fn ends_with_init(&self) -> bool {
        true
    }
}
