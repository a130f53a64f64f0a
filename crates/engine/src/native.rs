//! The engine on this machine: one init, and a wall of its own for each command.

use std::io;
use std::net::TcpStream;
use std::sync::Arc;

use holdpen_confine::{Capabilities, Confinement, Extras, Platform, SyscallFilter, choose, resolve};
use holdpen_model::backend::Isolation;
use holdpen_model::command::Invocation;
use holdpen_model::link::{Engine, Launch, Limits, Process, Reading, Setup};
use holdpen_model::policy::{Holder, QuotaKind};
use holdpen_model::{Context, Error, OrLog, RawPath, RawString, Result};
use parking_lot::Mutex;

use crate::command::EngineCommand;
use crate::gateway::Gateway;
use crate::init_process::InitProcess;
use crate::messages::{EnterSpec, ExecSpec};
use crate::meter::{Cgroup, Freezer, Meter};
use crate::spare::{Recipe, Spare};
use crate::watch::{SandboxServices, Watch};
use crate::widening::Widener;

pub struct NativeEngine {
    setup: Setup,
    cgroup: Option<Arc<Cgroup>>,
    confinement: Arc<dyn Confinement>,
    platform: Platform,
    init: InitProcess,
    services: Arc<SandboxServices>,
    ahead: Mutex<Ahead>,
}

#[derive(Default)]
struct Ahead {
    last: Option<Arc<Recipe>>,
    spare: Option<Spare>,
}

impl NativeEngine {
    /// It forks, so call it before this process has a second thread.
    pub fn start(setup: Setup) -> Result<Self> {
        let cgroup = setup
            .wants_cgroup
            .then(|| Cgroup::create(&format!("holdpen-{}", setup.id), &setup.paths.cgroup_note));
        Self::within(choose::first(&setup)?, setup, cgroup.flatten().map(Arc::new))
    }

    pub fn capabilities(&self) -> Capabilities {
        self.platform.capabilities
    }

    fn within(confinement: Arc<dyn Confinement>, setup: Setup, cgroup: Option<Arc<Cgroup>>) -> Result<Self> {
        let platform = confinement.platform(&setup.paths);
        let init = match InitProcess::start(&*confinement, !setup.paths.owns_workspace()) {
            Ok(init) => init,
            Err(failure) => {
                let other = choose::fallback(&setup, platform.capabilities.isolation, failure)?;
                return Self::within(other, setup, cgroup);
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
        Ok(Self { setup, cgroup, confinement, platform, init, services, ahead: Mutex::default() })
    }
}

impl Engine for NativeEngine {
    fn confirm(&mut self) -> Result<bool> {
        let Err(failure) = self.init.await_ready() else { return Ok(true) };
        let other = choose::fallback(&self.setup, self.platform.capabilities.isolation, failure)?;
        *self = Self::within(other, self.setup.clone(), self.cgroup.clone())?;
        self.init.await_ready().map(|()| false).map_err(|failure| failure.error)
    }

    fn isolation(&self) -> Option<Isolation> {
        Some(self.platform.capabilities.isolation)
    }

    fn prepare(&self, launch: &Launch<'_>) -> Result<Arc<dyn Process>> {
        let own =
            launch.invocation.is_file_method.then(|| with_own_program(launch.invocation)).transpose()?;
        let launch = &Launch { invocation: own.as_ref().unwrap_or(launch.invocation), ..*launch };
        let (invocation, init) = (launch.invocation, &*self.init.link);
        // init forks the stub while the policy is resolved.
        let forked = self.ahead.lock().spare.is_none().then(|| init.fork_stub());
        let extras = Extras { programs: Some(&invocation.programs), ..Extras::default() };
        let policy = Arc::new(resolve(launch.policy, &self.platform, &invocation.caller, extras)?);
        let plan = Arc::new(self.confinement.compile(&policy));
        let filter = SyscallFilter::new(&policy, launch.policy.quota.get(QuotaKind::Storage).is_some());
        let recipe =
            Arc::new(Recipe { policy: Arc::clone(&policy), plan: Arc::clone(&plan), filter: filter.clone() });
        let ahead = std::mem::replace(
            &mut *self.ahead.lock(),
            Ahead { last: Some(Arc::clone(&recipe)), spare: None },
        );
        let spare = ahead.spare.filter(|spare| spare.is_current(&recipe, init));
        log::debug!(
            "command {} gets a {} wall",
            launch.command_id,
            if spare.is_some() { "spare" } else { "new" }
        );
        let wall = self.confinement.claim(&policy, &plan).cannot("prepare the sandbox's private folders")?;
        let (stub, compiled) = match spare {
            Some(spare) => (spare.stub, spare.compiled),
            None => {
                let stub = forked.unwrap_or_else(|| init.fork_stub())?;
                // A stub that has already failed says why when the command is started.
                stub.channel
                    .send(&EnterSpec { plan: Arc::clone(&plan), is_spare: false })
                    .or_log("send the plan");
                (stub, recipe.compile_filter()?)
            }
        };

        let mut env = invocation.env.clone();
        for (name, folder) in policy.variables() {
            if !invocation.secret_names.iter().any(|given| given == name) {
                env.insert(name.into(), RawString::new(folder));
            }
        }
        let spec = ExecSpec {
            ruleset: plan.ruleset(),
            filter: compiled,
            argv: invocation.argv.clone(),
            env,
            cwd: policy.relocated(&invocation.cwd, true).map_or_else(|| invocation.cwd.clone(), RawPath),
            umask: invocation.caller.umask,
            wiring: invocation.wiring.clone(),
        };
        stub.channel.send(&spec).or_log("send the command to the stub");
        let broker = self.confinement.broker(&policy, &plan, self.init.pid);
        if launch.policy.permissions.may_connect() {
            self.services.gateway.open()?;
        }
        let widener = Widener::new(launch, &policy, wall, Arc::clone(&self.init.link));
        let watch = Watch::new(launch, policy, filter, broker, Arc::clone(&self.services), widener);
        Ok(Arc::new(EngineCommand::new(
            launch,
            stub,
            Arc::clone(&self.init.link),
            Arc::clone(&self.services),
            watch,
        )))
    }

    fn prepare_ahead(&self) {
        let Ahead { last, spare } = &mut *self.ahead.lock();
        if let Some(recipe) = last.take().filter(|_| spare.is_none()) {
            *spare = Spare::new(&recipe, &*self.confinement, &self.init.link).or_log("build a spare wall");
        }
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
