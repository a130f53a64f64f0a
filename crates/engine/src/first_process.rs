//! Starts and ends a sandbox's init, with namespaces or without.

use std::path::Path;
use std::sync::Arc;

use holdpen_model::backend::{Isolation, Machine};
use holdpen_model::command::SANDBOX_VARIABLE;
use holdpen_model::link::Setup;
use holdpen_model::{Context, Error, Result};
use holdpen_sys::channel::Channel;
use holdpen_sys::process::{fork, fork_into_namespaces};
use parking_lot::Mutex;
use rustix::fs::{Mode, OFlags};
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus, kill_process, waitpid};

use crate::head_start::fork_and_step_aside;
use crate::identity::Identity;
use crate::init_link::InitLink;
use crate::meter::Tree;
use crate::orders::ToInit;
use crate::shelter::{SHARED_MEMORY, Shelter};
use crate::{descendants, init, probe};

/// It sets itself up while its parent does other work. Make it before this process has a second thread, and
/// after any cgroup.
pub struct Init(RunningInit);

pub struct RunningInit {
    pub identity: Identity,
    pub isolation: Isolation,
    pub link: Arc<InitLink>,
    pub shelter: Option<Arc<Shelter>>,
    pub number: u32,
    /// `None` once reaped, when the number may be another's.
    pid: Mutex<Option<Pid>>,
}

fn refuse_nesting() -> Result<()> {
    std::env::var_os(SANDBOX_VARIABLE).map_or(Ok(()), |_| {
        Err(Error::unavailable(
            "holdpen cannot start a sandbox inside another, because Linux allows a process one seccomp \
             listener; run the command as it is, since it is already confined",
        ))
    })
}

impl Init {
    fn new(
        identity: Identity,
        isolation: Isolation,
        shelter: Option<Shelter>,
        channel: Channel,
        pid: Pid,
    ) -> Self {
        let (link, number) = (Arc::new(InitLink::new(channel)), pid.as_raw_pid().cast_unsigned());
        Self(RunningInit {
            identity,
            isolation,
            link,
            shelter: shelter.map(Arc::new),
            number,
            pid: Mutex::new(Some(pid)),
        })
    }

    pub fn in_namespaces(workspace: &Path) -> Result<Self> {
        refuse_nesting()?;
        let identity = Identity::for_workspace(workspace)?;
        let (ours, theirs) = Channel::pair().cannot("open a channel to init")?;
        let pid =
            fork_and_step_aside(|| fork_into_namespaces(move || init::in_namespaces(&theirs, identity)));
        let pid = pid.map_err(|cause| probe::no_namespaces("create a user namespace", &cause))?;
        let init = Self::new(identity, Isolation::Namespaces, None, ours, pid);
        let mapped =
            identity.write_maps(pid).map_err(|cause| probe::no_namespaces("map the sandbox's users", &cause));
        if let Err(error) = mapped.and_then(|()| init.0.link.tell(&ToInit::Mapped, &[])) {
            init.0.link.give_up(error);
        }
        Ok(init)
    }

    pub(crate) fn on_the_host(setup: &Setup) -> Result<Self> {
        let isolation = match (setup.isolation, probe::require_landlock()) {
            (Some(Isolation::None), _) => Isolation::None,
            (None, Err(_)) if setup.machine == Machine::Own => Isolation::Container,
            (_, landlock) => refuse_nesting().and(landlock).map(|()| Isolation::Landlock)?,
        };
        if !Path::new("/proc/thread-self/children").exists() {
            return Err(Error::unavailable(
                "this kernel cannot list a process's children; use one built with CONFIG_PROC_CHILDREN",
            ));
        }
        let identity = Identity::for_workspace(&setup.paths.workspace)?;
        let shelter = (isolation != Isolation::None)
            .then(|| Shelter::make(&setup.paths, setup.machine, identity, isolation == Isolation::Landlock));
        let shelter = shelter.transpose().cannot("make the sandbox's temporary folder")?;
        let (ours, theirs) = Channel::pair().cannot("open a channel to init")?;
        let scratch = shelter.as_ref().and_then(|shelter| shelter.scratch.as_deref());
        let pid = fork(|| init::on_the_host(&theirs, isolation, scratch))
            .cannot("start the sandbox's first process")?;
        Ok(Self::new(identity, isolation, shelter, ours, pid))
    }

    pub(crate) fn run(self) -> RunningInit {
        self.0
    }
}

impl RunningInit {
    /// `None` with namespaces, where the sandbox has a `/proc` of its own.
    pub fn tree(&self) -> Result<Option<Tree>> {
        if self.isolation == Isolation::Namespaces {
            return Ok(None);
        }
        let owns_machine = self.shelter.as_ref().is_some_and(|shelter| shelter.owns_machine);
        let in_memory = owns_machine.then(|| {
            rustix::fs::open(SHARED_MEMORY, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()).ok()
        });
        Ok(Some(Tree {
            proc: descendants::open_proc().cannot("open /proc")?,
            in_memory: in_memory.flatten(),
            init: Some(self.number),
        }))
    }

    /// Linux ends a PID namespace with its init, and reports init's end only after all the others. Without one,
    /// init sees to that itself.
    pub fn stop(&self) {
        self.end(if self.isolation == Isolation::Namespaces { Signal::KILL } else { Signal::CONT });
    }

    /// Lets one whose set-up failed leave. Returns whether the machine refused it a step, which a filter may do
    /// with SIGSYS. Any other signal says nothing about the machine.
    pub fn was_refused(&self) -> bool {
        self.end(Signal::CONT)
            .and_then(WaitStatus::terminating_signal)
            .is_none_or(|signal| signal == libc::SIGSYS)
    }

    fn end(&self, signal: Signal) -> Option<WaitStatus> {
        let mut unreaped = self.pid.lock();
        let pid = unreaped.take()?;
        self.link.hang_up();
        let _ = kill_process(pid, signal);
        rustix::io::retry_on_intr(|| waitpid(Some(pid), WaitOptions::empty())).ok()?.map(|(_, status)| status)
    }
}
