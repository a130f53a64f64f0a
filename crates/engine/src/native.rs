//! The engine on this machine: one init, in namespaces of its own.

use std::sync::Arc;

use holdpen_model::command::SANDBOX_VARIABLE;
use holdpen_model::link::{Engine, Launch, Process};
use holdpen_model::sandbox::{Isolation, Site};
use holdpen_model::{Context, Error, ErrorCode, Result};
use holdpen_sys::channel::Channel;
use holdpen_sys::process::fork_into_namespaces;
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use crate::command::Command;
use crate::head_start::fork_and_step_aside;
use crate::identity::Identity;
use crate::orders::{Blueprint, ToInit};
use crate::survey::Survey;
use crate::wall::{FilterRules, Plan};
use crate::watch::Shared;
use crate::{init, probe};

pub struct NativeEngine {
    site: Site,
    identity: Identity,
    /// Also the lifeline: init ends every process when it closes.
    init: Arc<Channel>,
    /// `None` once reaped, when the number may be another's.
    init_pid: Mutex<Option<Pid>>,
    shared: Arc<Shared>,
}

impl NativeEngine {
    /// Call it before this process has a second thread.
    pub fn start(site: Site) -> Result<Self> {
        if std::env::var_os(SANDBOX_VARIABLE).is_some() {
            return Err(Error::unavailable(
                "holdpen cannot start a sandbox inside another, because Linux allows a process one seccomp \
                 listener; run the command as it is, since it is already confined",
            ));
        }
        let identity = Identity::for_workspace(&site.workspace)?;
        let (ours, theirs) = Channel::pair().cannot("open a channel to init")?;
        let pid = fork_and_step_aside(|| fork_into_namespaces(move || init::main(&theirs, identity)))
            .map_err(|cause| probe::no_namespaces("create a user namespace", &cause))?;

        identity.write_maps(pid).map_err(|cause| probe::no_namespaces("map the sandbox's users", &cause))?;
        ours.send(&ToInit::Mapped).cannot("reach init")?;
        Ok(Self {
            site,
            identity,
            init: Arc::new(ours),
            init_pid: Mutex::new(Some(pid)),
            shared: Arc::default(),
        })
    }
}

impl Engine for NativeEngine {
    fn isolation(&self) -> Isolation {
        Isolation::Namespaces
    }

    fn prepare(&self, launch: &Launch<'_>) -> Result<Arc<dyn Process>> {
        let (ours, theirs) = Channel::pair().cannot("open a channel to the command")?;
        // The stub is forked while the files are surveyed.
        self.init
            .send_with(&ToInit::Fork { command: launch.command_id }, &[theirs])
            .cannot_as(ErrorCode::SandboxUnavailable, "reach the sandbox's init; try again")?;

        let invocation = launch.invocation;
        let survey = Survey::for_command(launch.policy, &self.site, invocation)?;
        let filter = FilterRules::new(&survey, self.identity);
        let password = u64::from_ne_bytes(holdpen_sys::random().cannot("draw a random number")?);
        let blueprint = Blueprint {
            plan: Plan::new(&survey, &self.site, self.identity, &invocation.caller),
            filter: filter.compile(password).into_iter().map(u64::from).collect(),
            password,
            argv: invocation.argv.clone(),
            env: invocation.env.clone(),
            cwd: invocation.cwd.clone(),
            umask: invocation.caller.umask,
            wiring: invocation.wiring.clone(),
        };
        // A stub that has already failed says why when the command is started.
        let _ = ours.send(&blueprint);
        let (init, shared) = (Arc::clone(&self.init), Arc::clone(&self.shared));
        Ok(Arc::new(Command::new(launch, ours, init, shared, survey, filter)))
    }

    fn stop(&self) {
        // Linux ends a PID namespace with its init, and reports init's end only after all the others.
        let mut init_pid = self.init_pid.lock();
        if let Some(pid) = init_pid.take() {
            let _ = kill_process(pid, Signal::KILL);
            let _ = rustix::io::retry_on_intr(|| waitpid(Some(pid), WaitOptions::empty()));
        }
    }
}
