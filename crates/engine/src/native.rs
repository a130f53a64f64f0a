//! The engine on this machine: one init, in namespaces of its own.

use std::io;
use std::net::TcpStream;
use std::path::Path;
use std::sync::Arc;

use holdpen_model::command::SANDBOX_VARIABLE;
use holdpen_model::link::{Engine, Launch, Limits, Process, Reading};
use holdpen_model::policy::{Defaults, Holder, QuotaKind};
use holdpen_model::sandbox::{Isolation, Sandbox, Site};
use holdpen_model::{Context, Error, Result};
use holdpen_sys::channel::Channel;
use holdpen_sys::process::fork_into_namespaces;
use parking_lot::Mutex;
use rustix::process::{
    Pid, Resource, Rlimit, Signal, WaitOptions, getrlimit, kill_process, setrlimit, waitpid,
};

use crate::command::Command;
use crate::gateway::Gateway;
use crate::head_start::fork_and_step_aside;
use crate::identity::Identity;
use crate::init_link::InitLink;
use crate::meter::{Cgroup, Meter};
use crate::orders::{Blueprint, ToInit};
use crate::reach::Reach;
use crate::survey::Survey;
use crate::wall::{FilterRules, Plan, Points};
use crate::watch::{Shared, Watch};
use crate::{init, probe};

/// A sandbox's first process. It sets up the namespaces while its parent does other work.
pub struct Init {
    identity: Identity,
    link: InitLink,
    pid: Pid,
}

impl Init {
    /// Call it before this process has a second thread, and after any cgroup has been made.
    pub fn spawn(workspace: &Path) -> Result<Self> {
        if std::env::var_os(SANDBOX_VARIABLE).is_some() {
            return Err(Error::unavailable(
                "holdpen cannot start a sandbox inside another, because Linux allows a process one seccomp \
                 listener; run the command as it is, since it is already confined",
            ));
        }
        let identity = Identity::for_workspace(workspace)?;
        let (ours, theirs) = Channel::pair().cannot("open a channel to init")?;
        let pid = fork_and_step_aside(|| fork_into_namespaces(move || init::main(&theirs, identity)))
            .map_err(|cause| probe::no_namespaces("create a user namespace", &cause))?;
        identity.write_maps(pid).map_err(|cause| probe::no_namespaces("map the sandbox's users", &cause))?;
        let link = InitLink::new(ours);
        link.tell(&ToInit::Mapped, &[]).map(|()| Self { identity, link, pid })
    }
}

pub struct NativeEngine {
    site: Site,
    identity: Identity,
    init: Arc<InitLink>,
    /// `None` once reaped, when the number may be another's.
    init_pid: Mutex<Option<Pid>>,
    shared: Arc<Shared>,
}

impl NativeEngine {
    /// Making one would slow the start of a run that has only the default limits.
    pub fn wants_cgroup(sandbox: &Sandbox) -> bool {
        let kinds = [QuotaKind::Memory, QuotaKind::CpuTime, QuotaKind::CpuRate, QuotaKind::Processes];
        let is_chosen = |kind| {
            sandbox.policy.quota.get(kind).is_some_and(|limit| Some(limit) != Defaults::Run.quota().get(kind))
        };
        !sandbox.one_off || kinds.into_iter().any(is_chosen)
    }
    /// Call it before this process has a second thread. An `early` init is of no use with a cgroup.
    pub fn start(sandbox: &Sandbox, site: Site, early: Option<Result<Init>>) -> Result<Self> {
        let cgroup = Self::wants_cgroup(sandbox)
            .then(|| Cgroup::create(&format!("holdpen-{}", sandbox.id), &site.cgroup_note));
        let early = early.filter(|_| cgroup.is_none());
        let Init { identity, link, pid } = early.unwrap_or_else(|| Init::spawn(&site.workspace))?;
        let init = Arc::new(link);
        // Each connection takes two descriptors. Commands keep the limit that init was forked with.
        let most = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
        let gateway = Arc::new(Gateway::new(Arc::clone(&init)));
        let meter = Meter::new(Arc::clone(&init), identity, cgroup.flatten());
        Ok(Self {
            site,
            identity,
            init,
            init_pid: Mutex::new(Some(pid)),
            shared: Arc::new(Shared { gateway, meter, own_sockets: Mutex::default() }),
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
        self.init.tell(&ToInit::Fork { command: launch.command_id }, &[theirs.into()])?;

        let invocation = launch.invocation;
        let survey = Survey::for_command(launch.policy, &self.site, invocation)?;
        let filter = FilterRules::new(&survey, self.identity, &launch.policy.quota);
        let password = u64::from_ne_bytes(holdpen_sys::random().cannot("draw a random number")?);
        let plan = Plan::new(&survey, &self.site, self.identity, &invocation.caller);
        let points = Points::claim(&self.site, &plan).cannot("note the sandbox's mount points")?;
        let reach = plan.may_widen.then(|| Reach::new(launch, &self.site, &plan, Arc::clone(&self.init)));
        let blueprint = Blueprint {
            plan,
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
        if launch.policy.permissions.may_connect() {
            self.shared.gateway.open()?;
        }
        let watch = Watch::new(launch.command_id, survey, filter, Arc::clone(&self.shared), reach);
        *watch.points.lock() = Some(points);
        Ok(Arc::new(Command::new(launch, ours, Arc::clone(&self.init), watch)))
    }

    fn set_limits(&self, limits: Limits) -> Result<()> {
        self.shared.meter.set_limits(limits)
    }

    fn holder(&self, kind: QuotaKind) -> Holder {
        self.shared.meter.holder(kind)
    }

    fn await_reading(&self) {
        self.shared.meter.await_reading();
    }

    fn measure(&self, is_empty: bool) -> Reading {
        self.shared.meter.measure(is_empty)
    }

    fn set_frozen(&self, is_frozen: bool) {
        self.shared.meter.set_frozen(is_frozen);
    }

    fn reach(&self, port: u16) -> io::Result<TcpStream> {
        self.shared.gateway.reach(port)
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
