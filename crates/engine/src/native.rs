//! The engine on this machine: one init, and a wall for each command.

use std::io;
use std::net::TcpStream;
use std::sync::Arc;

use holdpen_model::backend::{Isolation, Machine};
use holdpen_model::link::{Engine, Launch, Limits, Process, Reading, Setup};
use holdpen_model::policy::{Holder, QuotaKind};
use holdpen_model::{Context, RawString, Result};
use holdpen_sys::channel::Channel;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::command::Command;
use crate::first_process::{Init, RunningInit};
use crate::gateway::{Gateway, Loopback};
use crate::init_link;
use crate::meter::{Cgroup, Meter};
use crate::orders::{Blueprint, ToInit};
use crate::reach::Reach;
use crate::survey::Survey;
use crate::wall::{Coverage, FilterRules, Plan, Points, Wall};
use crate::watch::{Deputy, Shared, Watch};

pub struct NativeEngine {
    setup: Setup,
    cgroup: Option<Arc<Cgroup>>,
    init: RunningInit,
    shared: Arc<Shared>,
}

impl NativeEngine {
    /// Call it before this process has a second thread. An `early` init is of no use with a cgroup.
    pub fn start(setup: Setup, early: Option<Result<Init>>) -> Result<Self> {
        let cgroup = setup
            .wants_cgroup
            .then(|| Cgroup::create(&format!("holdpen-{}", setup.id), &setup.paths.cgroup_note));
        let in_namespaces = || {
            early.filter(|_| cgroup.is_none()).unwrap_or_else(|| Init::in_namespaces(&setup.paths.workspace))
        };
        let init = match (setup.isolation, setup.machine) {
            (Some(Isolation::Namespaces), _) => in_namespaces()?,
            (None, Machine::Host | Machine::Guest) => {
                in_namespaces().or_else(|_| Init::on_the_host(&setup))?
            }
            _ => Init::on_the_host(&setup)?,
        };
        Self::round(init, setup, cgroup.flatten().map(Arc::new))
    }

    fn round(init: Init, setup: Setup, cgroup: Option<Arc<Cgroup>>) -> Result<Self> {
        // Each connection takes two descriptors. Commands keep the limit that init was forked with.
        let most = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
        let init = init.run();
        let loopback = (init.isolation != Isolation::Namespaces).then(|| {
            Loopback::new(&setup.id, init.shelter.as_ref().is_some_and(|shelter| shelter.has_datagrams))
        });
        let gateway = Arc::new(Gateway::new(Arc::clone(&init.link), loopback));
        let meter =
            Meter::new(Arc::clone(&init.link), init.identity, init.isolation, cgroup.clone(), init.tree()?);
        let shared =
            Arc::new(Shared { gateway, meter, identity: init.identity, own_sockets: Default::default() });
        Ok(Self { setup, cgroup, init, shared })
    }

    /// With the deputy and the mount points that it needs.
    fn wall(
        &self,
        survey: &Survey,
        launch: &Launch<'_>,
    ) -> io::Result<(Wall, Option<Deputy>, Option<Points>)> {
        let (paths, identity, caller) = (&self.setup.paths, self.init.identity, &launch.invocation.caller);
        Ok(match &survey.shelter {
            _ if self.init.isolation == Isolation::None => (Wall::None, None, None),
            Some(shelter) => {
                shelter.furnish(paths, identity);
                let (coverage, links) = (
                    Coverage::of(survey, shelter.has_landlock),
                    Points::link(paths, survey, identity, None)?,
                );
                (
                    Wall::Ruleset { identity, rules: coverage.rules() },
                    Some(Deputy::new(coverage, self.init.number, caller)),
                    links,
                )
            }
            None => {
                let plan = Plan::new(survey, paths, identity, caller);
                let points = Points::claim(paths, &plan)?;
                (Wall::Mounts(plan), None, Some(points))
            }
        })
    }
}

impl Engine for NativeEngine {
    fn confirm(&mut self) -> Result<bool> {
        match self.init.link.await_ready() {
            Err(_) if self.init.isolation == Isolation::Namespaces && !self.init.was_refused() => {
                Err(init_link::gone())
            }
            Err(_) if self.init.isolation == Isolation::Namespaces && self.setup.isolation.is_none() => {
                *self =
                    Self::round(Init::on_the_host(&self.setup)?, self.setup.clone(), self.cgroup.clone())?;
                self.init.link.await_ready().map(|()| false)
            }
            ready => ready.map(|()| true),
        }
    }

    fn isolation(&self) -> Isolation {
        self.init.isolation
    }

    fn prepare(&self, launch: &Launch<'_>) -> Result<Arc<dyn Process>> {
        let (ours, theirs) = Channel::pair().cannot("open a channel to the command")?;
        let (paths, init, invocation) = (&self.setup.paths, &self.init, launch.invocation);
        // The stub is forked while the files are surveyed.
        init.link.tell(&ToInit::Fork { command: launch.command_id }, &[theirs.into()])?;
        let has_wall = init.isolation != Isolation::None;
        let survey = if has_wall {
            Survey::for_command(launch.policy, paths, invocation, init.shelter.clone())?
        } else {
            Survey::of_no_wall()
        };
        let filter = FilterRules::new(&survey, init.identity, &launch.policy.quota);
        let password = u64::from_ne_bytes(holdpen_sys::random().cannot("draw a random number")?);
        let (wall, deputy, points) =
            self.wall(&survey, launch).cannot("prepare the sandbox's private folders")?;
        // A running container can gain no mount.
        let may_widen = survey.rules.permissions.may_widen() && self.setup.machine != Machine::Own;
        let reach = may_widen
            .then(|| Reach::new(launch, paths, &survey, &wall, init.identity, Arc::clone(&init.link)));
        let mut env = invocation.env.clone();
        let private = [
            ("HOME", survey.own_home().map(Into::into)),
            ("TMPDIR", init.shelter.as_ref().and_then(|shelter| shelter.short_tmp())),
        ];
        for (name, folder) in
            private.into_iter().filter(|(name, _)| !invocation.secret_names.iter().any(|given| given == name))
        {
            env.extend(folder.map(|folder| (name.into(), RawString::new(folder))));
        }
        let blueprint = Blueprint {
            wall,
            filter: has_wall.then(|| filter.compile(password)).into_iter().flatten().map(u64::from).collect(),
            password,
            argv: invocation.argv.clone(),
            env,
            cwd: invocation.cwd.clone(),
            umask: invocation.caller.umask,
            wiring: invocation.wiring.clone(),
        };
        // A stub that has already failed says why when the command is started.
        let _ = ours.send(&blueprint);
        if launch.policy.permissions.may_connect() {
            self.shared.gateway.open()?;
        }
        let watch = Watch::new(launch.command_id, survey, filter, Arc::clone(&self.shared), reach, deputy);
        *watch.points.lock() = points;
        Ok(Arc::new(Command::new(launch, ours, Arc::clone(&init.link), watch, has_wall)))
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
        self.init.stop();
    }
}
