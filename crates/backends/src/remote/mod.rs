//! An engine at the far end of a launcher. It is started by the first command, and again if it is lost.

mod link;
mod process;
mod queue;
mod reports;

use std::io;
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;

use holdpen_model::backend::Isolation;
use holdpen_model::command::Invocation;
use holdpen_model::link::{Engine, Launch, Limits, Process, Reading, Setup};
use holdpen_model::policy::{Holder, Policy, QuotaKind};
use holdpen_model::{Context, RawPath, RawString, Result};
use parking_lot::Mutex;
use rustix::fd::OwnedFd;

use crate::launcher::Launcher;
use crate::wire::messages::{EngineRequest, Hello};
use crate::wire::spawn;
use link::Link;
use process::RemoteProcess;

pub struct RemoteEngine {
    launcher: Arc<dyn Launcher>,
    setup: Setup,
    /// Held while a command is given its engine, which can take seconds.
    connecting: Mutex<()>,
    /// Held while limits are sent, so that they arrive in order.
    limiting: Mutex<()>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    link: Option<Arc<Link>>,
    hello: Option<Hello>,
    /// As the supervisor counts, over all of this value's life.
    limits: Limits,
    /// What the present engine has taken, as it counts.
    accepted: Option<Limits>,
    latest: Reading,
    /// What earlier engines had counted.
    before: Reading,
}

impl State {
    fn limits_for_link(&self) -> Limits {
        Limits {
            cpu_time: self.limits.cpu_time.map(|limit| limit.saturating_sub(self.before.cpu_time)),
            storage: self.limits.storage.map(|limit| limit - self.before.storage),
            ..self.limits
        }
    }
}

impl RemoteEngine {
    pub fn new(launcher: Box<dyn Launcher>, mut setup: Setup) -> Result<Self> {
        let paths = &mut setup.paths;
        for path in [&mut paths.workspace, &mut paths.state, &mut paths.home_store]
            .into_iter()
            .chain(&mut paths.tmp_store)
            .chain(&mut paths.copies)
        {
            path.0 = launcher.translate(path)?;
        }
        Ok(Self {
            launcher: launcher.into(),
            setup,
            connecting: Mutex::default(),
            limiting: Mutex::default(),
            state: Mutex::default(),
        })
    }

    fn link(&self) -> Option<Arc<Link>> {
        self.state.lock().link.clone().filter(|link| link.wire.is_open())
    }

    fn is_busy(&self) -> bool {
        self.link().is_some_and(|link| link.is_busy())
    }

    /// Has an engine prepare the command. The wall is built, and nothing runs.
    pub fn connect(&self, launch: &Launch<'_>) -> Result<Arc<dyn Process>> {
        let _turn = self.connecting.lock();
        let (mut policy, mut invocation) = (launch.policy.clone(), launch.invocation.clone());
        let suits = self.launcher.suits(&mut policy, &mut invocation, self.is_busy())?;
        self.translate(&mut policy, &mut invocation)?;
        let request = EngineRequest::Prepare {
            command: launch.command_id,
            policy: Box::new(policy),
            invocation: Box::new(invocation),
        };
        // An engine that was lost a moment ago may still look alive. Nothing has run, so another can try.
        if let Some(link) = self.link().filter(|_| suits)
            && let Some(prepared) = RemoteProcess::prepare(&link, &self.launcher, launch.command_id, &request)
        {
            return prepared;
        }
        let link = self.renew()?;
        RemoteProcess::prepare(&link, &self.launcher, launch.command_id, &request)
            .unwrap_or_else(|| Err(link.loss()))
    }

    /// The caller has its turn at connecting.
    fn renew(&self) -> Result<Arc<Link>> {
        // One that is only silent may come back, with its commands.
        if let Some(link) = self.link().filter(|link| link.is_busy()) {
            return Err(link.loss());
        }
        self.hang_up();
        // A later engine must have the isolation that the first one chose.
        let setup = Setup { isolation: self.setup.isolation.or(self.isolation()), ..self.setup.clone() };
        let (link, hello) = Link::open(self.launcher.command()?, self.launcher.backend(), &setup)?;
        let mut state = self.state.lock();
        (state.link, state.hello, state.before, state.accepted) =
            (Some(Arc::clone(&link)), Some(hello), state.latest.clone(), None);
        drop(state);
        self.send_limits().map(|()| link)
    }

    /// Unless the present engine has taken them already.
    fn send_limits(&self) -> Result<()> {
        let _turn = self.limiting.lock();
        let (limits, accepted) = {
            let state = self.state.lock();
            (state.limits_for_link(), state.accepted)
        };
        let Some(link) = self.link().filter(|_| accepted != Some(limits)) else { return Ok(()) };
        // Without a reply, it is not known which the engine has.
        self.state.lock().accepted = None;
        match link.ask::<Result<()>>(&EngineRequest::SetLimits(limits)) {
            Some(reply) => reply.map(|()| self.state.lock().accepted = Some(limits)),
            None if link.wire.is_open() => Err(link.loss()),
            None => Ok(()),
        }
    }

    fn hang_up(&self) {
        let link = self.state.lock().link.take();
        link.iter().for_each(|link| link.close());
    }

    fn translate(&self, policy: &mut Policy, invocation: &mut Invocation) -> Result<()> {
        policy.map_paths(&|path| self.launcher.translate(path))?;
        let Invocation { cwd, programs, caller, env, argv, .. } = invocation;
        for word in
            argv.iter_mut().filter(|word| programs.iter().any(|program| program.as_os_str() == &***word))
        {
            *word = RawString::new(self.launcher.translate(word.as_ref())?);
        }
        let lent = programs.iter_mut().chain(&mut caller.tool_paths).chain(&mut caller.logical_folder);
        let settings = caller.settings_files.iter_mut().map(|(path, _)| path);
        for path in [cwd, &mut caller.home].into_iter().chain(lent).chain(settings) {
            path.0 = self.launcher.translate(path)?;
        }
        for (_, value) in env.iter_mut().filter(|(name, _)| matches!(name.as_str(), "PWD" | "HOME")) {
            *value = RawString::new(self.launcher.translate(value.as_ref())?);
        }
        Ok(())
    }
}

impl Engine for RemoteEngine {
    fn isolation(&self) -> Option<Isolation> {
        self.state.lock().hello.as_ref().map(|hello| hello.isolation)
    }

    fn prepare(&self, launch: &Launch<'_>) -> Result<Arc<dyn Process>> {
        self.launcher.take_over(launch, self.is_busy())?.map_or_else(|| self.connect(launch), Ok)
    }

    fn set_limits(&self, limits: Limits) -> Result<()> {
        if std::mem::replace(&mut self.state.lock().limits, limits) != limits {
            self.launcher.set_limits(&limits);
        }
        self.send_limits()
    }

    fn holder(&self, kind: QuotaKind) -> Holder {
        let state = self.state.lock();
        let before_it_starts = match kind {
            QuotaKind::Bandwidth | QuotaKind::Connections => Holder::Gateway,
            QuotaKind::Audit => Holder::Log,
            _ => Holder::Sampled,
        };
        state.hello.as_ref().and_then(|hello| hello.holders.get(&kind).copied()).unwrap_or(before_it_starts)
    }

    fn await_reading(&self) {
        let waited = self.link().and_then(|link| link.ask(&EngineRequest::AwaitReading));
        waited.unwrap_or_else(|| std::thread::sleep(Duration::from_millis(100)));
    }

    fn measure(&self, is_empty: bool) -> Reading {
        let link = self.link();
        let reading: Option<Reading> =
            link.as_ref().and_then(|link| link.ask(&EngineRequest::Measure { is_empty }));
        let mut state = self.state.lock();
        let is_current = link.zip(state.link.as_ref()).is_some_and(|(asked, now)| Arc::ptr_eq(&asked, now));
        let (before, latest) = (&state.before, &state.latest);
        state.latest = match reading.filter(|_| is_current) {
            Some(own) => Reading {
                cpu_time: before.cpu_time.saturating_add(own.cpu_time),
                storage: before.storage.saturating_add(own.storage),
                ..own
            },
            None => Reading { cpu_time: latest.cpu_time, storage: latest.storage, ..Reading::default() },
        };
        state.latest.clone()
    }

    fn set_frozen(&self, is_frozen: bool) {
        self.link().and_then(|link| link.ask::<()>(&EngineRequest::SetFrozen(is_frozen)));
    }

    fn open_files(&self) -> Vec<RawPath> {
        self.link().and_then(|link| link.ask(&EngineRequest::OpenFiles)).unwrap_or_default()
    }

    fn reach(&self, port: u16) -> io::Result<TcpStream> {
        let link = self.link().ok_or(io::ErrorKind::ConnectionRefused)?;
        let stream = link.wire.open_stream();
        if link.ask(&EngineRequest::Reach { stream: stream.number, port }) != Some(true) {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        let (ours, theirs) = holdpen_sys::tcp::pair()?;
        spawn(move || stream.carry(&ours)).map(|()| theirs)
    }

    fn open_file_channel(&self) -> Result<OwnedFd> {
        let open = |link: &Link| {
            let stream = Arc::new(link.wire.open_stream());
            link.ask(&EngineRequest::OpenFileChannel { stream: stream.number })
                .filter(|is_open: &bool| *is_open)
                .map(|_| stream)
        };
        let _turn = self.connecting.lock();
        let stream = match self.link().and_then(|link| open(&link)) {
            Some(stream) => stream,
            None => self.renew().and_then(|link| open(&link).ok_or_else(|| link.loss()))?,
        };
        stream.into_socket().map(Into::into).cannot("reach the engine")
    }

    fn stop(&self) {
        self.hang_up();
        self.launcher.part();
    }
}

impl Drop for RemoteEngine {
    fn drop(&mut self) {
        self.stop();
    }
}
