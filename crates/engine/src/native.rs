//! The engine on this machine: one init, and a fresh wall for each command.

use std::io;
use std::net::TcpStream;
use std::sync::Arc;

use holdpen_confine::{
    Capabilities, Confinement, Extras, Platform, SyscallFilter, choose, compile_filter, resolve,
};
use holdpen_model::backend::Isolation;
use holdpen_model::command::Invocation;
use holdpen_model::link::{Engine, Launch, Limits, Process, Reading, Setup};
use holdpen_model::policy::{Holder, QuotaKind};
use holdpen_model::{Context, Error, OrLog, RawPath, RawString, Result};
use holdpen_sys::channel::Channel;

use crate::command::EngineCommand;
use crate::gateway::Gateway;
use crate::init_process::{Init, InitProcess};
use crate::messages::{ExecSpec, ToInit};
use crate::meter::{Cgroup, Freezer, Meter};
use crate::watch::{SandboxServices, Watch};
use crate::widening::Widener;

pub struct NativeEngine {
    setup: Setup,
    cgroup: Option<Arc<Cgroup>>,
    confinement: Arc<dyn Confinement>,
    platform: Platform,
    init: InitProcess,
    services: Arc<SandboxServices>,
}

impl NativeEngine {
    /// It forks, so call it before this process has a second thread. An `early` init would lie outside the cgroup.
    pub fn start(setup: Setup, early: Option<Result<Init>>) -> Result<Self> {
        let cgroup = setup
            .wants_cgroup
            .then(|| Cgroup::create(&format!("holdpen-{}", setup.id), &setup.paths.cgroup_note));
        let init = early
            .filter(|_| cgroup.is_none())
            .unwrap_or_else(|| Ok(Init::start(choose::first(&setup)?, !setup.paths.owns_workspace())))?;
        Self::with_init(init, setup, cgroup.flatten().map(Arc::new))
    }

    pub fn capabilities(&self) -> Capabilities {
        self.platform.capabilities
    }

    fn with_init(
        Init { confinement, process }: Init,
        setup: Setup,
        cgroup: Option<Arc<Cgroup>>,
    ) -> Result<Self> {
        let platform = confinement.platform(&setup.paths);
        let init = match process {
            Ok(init) => init,
            Err(failure) => {
                let other = choose::fallback(&setup, platform.capabilities.isolation, failure)?;
                return Self::with_init(Init::start(other, !setup.paths.owns_workspace()), setup, cgroup);
            }
        };
        // Each connection takes two descriptors. Commands keep the limit that init was forked with.
        holdpen_sys::stdio::allow_many_descriptors();
        let gateway = Arc::new(Gateway::new(Arc::clone(&confinement), Arc::clone(&init.link)));
        let (own, link, pid) = (Arc::clone(&confinement), Arc::clone(&init.link), init.pid);
        let open_tree = move || own.processes().tree(pid, &|resource| link.fetch(resource));
        let freezer = Freezer::new(&format!("holdpen-{}", setup.id), &setup.paths.cgroup_note, pid);
        let meter = Meter::new(&platform, cgroup.clone(), freezer, Box::new(open_tree));
        let services = Arc::new(SandboxServices {
            gateway,
            meter,
            own_sockets: Default::default(),
            bound_ports: Default::default(),
        });
        Ok(Self { setup, cgroup, confinement, platform, init, services })
    }
}

impl Engine for NativeEngine {
    fn confirm(&mut self) -> Result<bool> {
        let Err(failure) = self.init.await_ready() else { return Ok(true) };
        let other = choose::fallback(&self.setup, self.platform.capabilities.isolation, failure)?;
        *self = Self::with_init(
            Init::start(other, !self.setup.paths.owns_workspace()),
            self.setup.clone(),
            self.cgroup.clone(),
        )?;
        self.init.await_ready().map(|()| false).map_err(|failure| failure.error)
    }

    fn isolation(&self) -> Option<Isolation> {
        Some(self.platform.capabilities.isolation)
    }

    fn prepare(&self, launch: &Launch<'_>) -> Result<Arc<dyn Process>> {
        let own =
            launch.invocation.is_file_method.then(|| with_own_program(launch.invocation)).transpose()?;
        let launch = &Launch { invocation: own.as_ref().unwrap_or(launch.invocation), ..*launch };
        let ((ours, theirs), invocation) =
            (Channel::pair().cannot("open a channel to the command")?, launch.invocation);
        // init forks the stub while the policy is resolved.
        self.init.link.tell(&ToInit::Fork { command: launch.command_id }, &[theirs.into()])?;
        let extras = Extras { programs: Some(&invocation.programs), ..Extras::default() };
        let policy = resolve(launch.policy, &self.platform, &invocation.caller, extras)?;
        let plan = self.confinement.compile(&policy);
        let wall = self.confinement.claim(&policy, &plan).cannot("prepare the sandbox's private folders")?;
        let broker = self.confinement.broker(&policy, &plan, self.init.pid);
        let filter = SyscallFilter::new(&policy, launch.policy.quota.get(QuotaKind::Storage).is_some());

        let mut env = invocation.env.clone();
        for (name, folder) in policy.variables() {
            if !invocation.secret_names.iter().any(|given| given == name) {
                env.insert(name.into(), RawString::new(folder));
            }
        }
        let exec_cookie = u64::from_ne_bytes(holdpen_sys::random().cannot("draw a random number")?);
        let spec = ExecSpec {
            plan,
            filter: compile_filter(&filter, exec_cookie).into_iter().map(u64::from).collect(),
            exec_cookie,
            argv: invocation.argv.clone(),
            env,
            cwd: policy.relocated(&invocation.cwd, true).map_or_else(|| invocation.cwd.clone(), RawPath),
            umask: invocation.caller.umask,
            wiring: invocation.wiring.clone(),
        };
        // A stub that has already failed says why when the command is started.
        ours.send(&spec).or_log("send the plan to the stub");
        if launch.policy.permissions.may_connect() {
            self.services.gateway.open()?;
        }
        let widener = Widener::new(launch, &policy, wall, Arc::clone(&self.init.link));
        let watch = Watch::new(launch, policy, filter, broker, Arc::clone(&self.services), widener);
        Ok(Arc::new(EngineCommand::new(
            launch,
            ours,
            Arc::clone(&self.init.link),
            Arc::clone(&self.services),
            watch,
        )))
    }

    fn set_limits(&self, limits: Limits) -> Result<()> {
        self.services.meter.set_limits(limits)
    }

    fn holder(&self, kind: QuotaKind) -> Holder {
        self.services.meter.holder(kind)
    }

    fn await_reading(&self) {
        self.services.meter.await_reading();
        self.init.link.wake();
    }

    fn measure(&self, is_empty: bool) -> Reading {
        self.services.meter.measure(is_empty)
    }

    fn set_frozen(&self, is_frozen: bool) {
        self.services.meter.set_frozen(is_frozen);
    }

    fn open_files(&self) -> Vec<RawPath> {
        self.services.meter.written_files().into_iter().map(RawPath).collect()
    }

    fn reach(&self, port: u16) -> io::Result<TcpStream> {
        self.services.gateway.reach(port)
    }

    fn stop(&self) {
        if !self.init.stop() {
            self.confinement.processes().remove_leftovers();
        }
    }

    fn has_died(&self) -> bool {
        !self.init.link.is_open()
    }

    /// Where init leaves nothing behind, waiting for it would only add to the time of a `run`.
    fn stop_before_exit(&self) {
        if !self.init.can_be_killed {
            self.stop();
        }
    }
}

fn with_own_program(invocation: &Invocation) -> Result<Invocation> {
    let program = std::env::current_exe().ok().filter(|file| file.is_file()).ok_or_else(|| {
        Error::unavailable(
            "holdpen's file has been replaced since this sandbox started; stop the sandbox, and try again",
        )
    })?;
    let mut invocation = invocation.clone();
    invocation.argv.iter_mut().take(1).for_each(|word| *word = RawString::new(&program));
    invocation.caller.tool_paths.push(RawPath(program));
    Ok(invocation)
}
