//! Answers callers on the sandbox's socket, each on a thread of its own.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use holdpen_model::command::Invocation;
use holdpen_model::link::{Control, Streams};
use holdpen_model::{Context, Error, ErrorCode, Result};
use holdpen_store::{Secret, StateHome};
use holdpen_sys::channel::Channel;
use holdpen_sys::{local, wait};
use parking_lot::Mutex;
use rustix::fd::AsFd;

use crate::output::Keeper;
use crate::protocol::{Greeting, Reply, Request, VERSION};
use crate::{Command, Running, Supervisor, Update};

/// How long a supervisor stays without a caller or a process.
const IDLE: Duration = Duration::from_secs(30);

pub struct Server {
    listener: local::Listener,
    secret: Secret,
    is_stopping: AtomicBool,
    callers: Mutex<(usize, Instant)>,
}

impl Server {
    /// The caller holds the sandbox's lease.
    pub fn bind(home: &StateHome, id: &str) -> Result<Arc<Self>> {
        let bind = |path: &Path| {
            local::listen(path).or_else(|_| std::fs::remove_file(path).and_then(|()| local::listen(path)))
        };
        let secret = home.renew_secret(id).map_err(|cause| home.trouble(cause))?;
        let listener = home.with_socket(id, bind).map_err(|cause| home.trouble(cause))?;
        Ok(Arc::new(Self {
            listener,
            secret,
            is_stopping: AtomicBool::new(false),
            callers: Mutex::new((0, Instant::now())),
        }))
    }

    /// Returns once the sandbox has been stopped or has long been idle, with no process left.
    pub fn serve(self: &Arc<Self>, supervisor: &Arc<Supervisor>) {
        let server = Arc::clone(self);
        let _ = supervisor.on_retire.set(Box::new(move || server.stop()));
        for duty in [Supervisor::keep_log, Supervisor::keep_meter] {
            let supervisor = Arc::clone(supervisor);
            if thread::Builder::new().spawn(move || duty(&supervisor)).is_err() {
                self.stop();
            }
        }
        while !self.is_stopping.load(Ordering::Acquire) {
            match wait::readable([self.listener.as_fd()], Some(Instant::now() + IDLE / 3)) {
                Ok([true]) if !self.is_stopping.load(Ordering::Acquire) => self.accept(supervisor),
                _ if supervisor.one_off => {}
                _ if matches!(*self.callers.lock(), (0, since) if since.elapsed() >= IDLE) => break,
                _ => {}
            }
        }
        supervisor.stop();
        // Callers get their last replies.
        let deadline = Instant::now() + Duration::from_secs(1);
        while self.callers.lock().0 > 0 && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(1));
        }
        supervisor.recorder.store().tidy();
    }

    fn accept(self: &Arc<Self>, supervisor: &Arc<Supervisor>) {
        let Ok((socket, _)) = self.listener.accept() else {
            // Out of descriptors, or stopping.
            return thread::sleep(Duration::from_millis(
                u64::from(!self.is_stopping.load(Ordering::Acquire)) * 10,
            ));
        };
        let (server, supervisor) = (Arc::clone(self), Arc::clone(supervisor));
        self.callers.lock().0 += 1;
        let answer = move || {
            let channel = Arc::new(Channel::new(socket));
            if let Err(error) = server.answer(&supervisor, &channel) {
                let _ = channel.send(&Reply::Failed(error));
            }
            server.part();
        };
        if thread::Builder::new().spawn(answer).is_err() {
            self.part();
        }
    }

    fn part(&self) {
        let mut callers = self.callers.lock();
        *callers = (callers.0 - 1, Instant::now());
    }

    fn stop(&self) {
        self.is_stopping.store(true, Ordering::Release);
        holdpen_sys::net::stop_listening(&self.listener);
    }

    fn answer(&self, supervisor: &Arc<Supervisor>, channel: &Arc<Channel>) -> Result<()> {
        let is_refusal = !Secret::read_from(channel.socket()).is_ok_and(|shown| shown.matches(&self.secret));
        channel.send(&Greeting { protocol: VERSION, is_refusal }).cannot("greet")?;
        if is_refusal {
            return Ok(());
        }
        let running = |id: u64| supervisor.commands.lock().get(&id).cloned();
        match channel.receive().cannot("read the request")? {
            Some(Request::Start { invocation, detached }) => {
                return self.start(supervisor, channel, *invocation, detached);
            }
            Some(Request::Stop) => self.stop(),
            Some(Request::Errand) => {
                channel.send_with(&Reply::Done, &[supervisor.engine.open_file_channel()?]).cannot("reply")?;
                // The caller stays until its errand is over, so that this supervisor does.
                return channel.receive::<Request>().map(drop).or(Ok(()));
            }
            Some(Request::Measure) => {
                supervisor.take_reading(None);
                supervisor.save_account()?;
                return channel.send(&Reply::Holders(supervisor.holders())).cannot("reply");
            }
            Some(Request::Reload) => supervisor.reload()?,
            Some(Request::Kill { command, signal }) => {
                running(command)
                    .iter()
                    .for_each(|command| command.control(signal.map_or(Control::Kill, Control::SignalGroup)));
                if signal.is_none() {
                    supervisor
                        .commands_changed
                        .wait_while(&mut supervisor.commands.lock(), |all| all.contains_key(&command));
                }
            }
            Some(Request::Wait { command }) => {
                let is_running = |all: &mut std::collections::BTreeMap<u64, Arc<Command>>| {
                    all.get(&command).is_some_and(|one| !one.is_finished())
                };
                supervisor.commands_changed.wait_while(&mut supervisor.commands.lock(), is_running);
            }
            Some(Request::Control(_) | Request::HandBack { .. }) | None => {
                return Err(Error::invalid("no command is attached"));
            }
        }
        channel.send(&Reply::Done).cannot("reply")
    }

    fn start(
        &self,
        supervisor: &Arc<Supervisor>,
        channel: &Arc<Channel>,
        invocation: Invocation,
        detached: bool,
    ) -> Result<()> {
        let is_wanted = || {
            wait::readable([channel.socket().as_fd()], Some(Instant::now())).is_ok_and(|[has_gone]| !has_gone)
        };
        let started = supervisor.enrol(invocation, detached).and_then(|command| {
            command.await_approvals(&is_wanted)?;
            command.start().map(|streams| (command, streams))
        });
        let (command, streams) = started.inspect_err(|error| {
            // The engine may be dead. The next caller gets a fresh one.
            if error.code == ErrorCode::SandboxUnavailable && supervisor.commands.lock().is_empty() {
                self.stop();
            }
        })?;
        let keep = |streams| Keeper::start(&supervisor.home, &supervisor.id, command.id, streams).ok();
        let (keeper, outer) = if detached { (keep(streams), Streams::default()) } else { (None, streams) };
        let (streams, descriptors) = outer.pack();
        // A caller that has gone is noticed below.
        let _ = channel.send_with(
            &Reply::Started { command: command.id, streams, warnings: command.warnings() },
            &descriptors,
        );
        drop(descriptors);
        if !detached {
            let caller = Arc::downgrade(channel);
            command.on_alert(Box::new(move |alert| {
                drop(caller.upgrade().map(|caller| caller.send(&Reply::Alert(alert.clone()))))
            }));
        }

        thread::scope(|scope| {
            let listen = || listen(channel, &command).and_then(keep);
            let listener = (!detached).then(|| thread::Builder::new().spawn_scoped(scope, listen));
            if matches!(listener, Some(Err(_))) {
                command.end("holdpen could not start a thread");
            }
            while let Ok(update) = command.next() {
                if !detached {
                    let _ = channel.send(&Reply::Update(update.clone()));
                }
                if let Update::Finished { leaves_processes, .. } = update {
                    if leaves_processes {
                        command.outlast();
                    }
                    break;
                }
            }
            let handed_back = listener.and_then(|listener| listener.ok()?.join().ok()?);
            keeper.into_iter().chain(handed_back).for_each(Keeper::finish);
        });
        Ok(())
    }
}

/// Passes on an attached caller's signals. Returns the streams that it hands back.
fn listen(channel: &Channel, command: &Command) -> Option<Streams> {
    loop {
        match channel.receive_with() {
            Ok(Some((Request::Control(control), _))) => command.control(control),
            Ok(Some((Request::HandBack { streams }, descriptors))) => {
                return Some(Streams::unpack(streams, &mut descriptors.into_iter()));
            }
            _ => {
                if !command.is_finished() {
                    command.end("its caller went away");
                }
                return None;
            }
        }
    }
}
