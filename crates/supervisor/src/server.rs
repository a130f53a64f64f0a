//! Answers callers on the sandbox's socket, each on a thread of its own.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use holdpen_model::command::Invocation;
use holdpen_model::link::{Control, Streams};
use holdpen_model::{Context, Error, ErrorCode, OrLog, Result};
use holdpen_store::{Secret, StateHome};
use holdpen_sys::channel::Channel;
use holdpen_sys::{local, wait};
use parking_lot::Mutex;
use rustix::fd::AsFd;

use crate::handle::{CommandHandle, Notice, Update};
use crate::idleness::Use;
use crate::lifecycle::{SupervisedCommand, send_control};
use crate::output::{Keeper, Kept, closed_input};
use crate::protocol::{CallerRequest, Greeting, Reply, VERSION};
use crate::services::Services;
use crate::supervisor::Supervisor;

/// How long a supervisor stays without a caller or a process.
const IDLE: Duration = Duration::from_secs(30);

/// How often it looks whether its sandbox is still wanted.
const GLANCE: Duration = Duration::from_secs(2);

pub struct SocketServer {
    listener: local::Listener,
    secret: Secret,
    is_stopping: AtomicBool,
    callers: Mutex<(usize, Instant)>,
    /// The streams of the detached commands.
    kept: Mutex<BTreeMap<u64, Arc<Kept>>>,
}

impl SocketServer {
    /// The caller holds the sandbox's lease.
    pub fn bind(home: &StateHome, id: &str) -> Result<Arc<Self>> {
        let bind = |path: &Path| {
            local::listen(path).or_else(|_| std::fs::remove_file(path).and_then(|()| local::listen(path)))
        };
        let secret = home.renew_secret(id).map_err(|cause| home.write_error(cause))?;
        let listener = home.with_socket(id, bind).map_err(|cause| home.write_error(cause))?;
        Ok(Arc::new(Self {
            listener,
            secret,
            is_stopping: AtomicBool::new(false),
            callers: Mutex::new((0, Instant::now())),
            kept: Mutex::default(),
        }))
    }

    /// Returns once the sandbox has been stopped or has long been idle, with no process left.
    pub fn serve(self: &Arc<Self>, supervisor: &Arc<Supervisor>) {
        let server = Arc::clone(self);
        supervisor.services.quotas.on_retire(Box::new(move || server.stop()));
        for task in [Supervisor::keep_log, Supervisor::keep_up, Supervisor::keep_meter] {
            let supervisor = Arc::clone(supervisor);
            if thread::Builder::new().spawn(move || task(&supervisor)).or_log("start a thread").is_none() {
                self.stop();
            }
        }
        let mut next_look = Instant::now() + GLANCE;
        while !self.is_stopping.load(Ordering::Acquire) {
            if Instant::now() >= next_look {
                next_look = Instant::now() + GLANCE;
                if supervisor.is_unwanted() {
                    self.stop();
                    break;
                }
            }
            match wait::readable([self.listener.as_fd()], Some(next_look)) {
                Ok([true]) if !self.is_stopping.load(Ordering::Acquire) => self.accept(supervisor),
                _ if supervisor.sandbox().one_off => {}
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
        supervisor.sandbox().recorder.store().tidy();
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
                channel.send(&Reply::Failed(error)).or_log("send an error to a caller");
            }
            server.part();
        };
        if thread::Builder::new().spawn(answer).or_log("start a thread for a caller").is_none() {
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
        // Without a greeting, the caller starts another supervisor.
        if !is_refusal && !supervisor.sandbox().one_off && supervisor.sandbox().engine.has_died() {
            self.stop();
            return Ok(());
        }
        channel.send(&Greeting { protocol: VERSION, is_refusal }).cannot("greet")?;
        if is_refusal {
            return Ok(());
        }
        let Services { sandbox, quotas, behaviour, .. } = &supervisor.services;
        let request = channel.receive().cannot("read the request")?;
        let usage = (!matches!(request, Some(CallerRequest::Measure))).then(|| sandbox.idleness.begin_use());
        let kept = |command| self.kept.lock().get(&command).cloned();
        match request {
            Some(CallerRequest::Read { command, offsets, patience }) => {
                if let Some(kept) = kept(command) {
                    return channel.send(&Reply::Output(kept.read(offsets, patience)?)).cannot("reply");
                }
            }
            Some(CallerRequest::Feed { command, bytes, closes }) => {
                kept(command).ok_or_else(closed_input)?.feed(&bytes.0, closes)?
            }
            Some(CallerRequest::Resize { command, rows, columns }) => {
                let command =
                    sandbox.commands.get(command).filter(|own| own.invocation.wiring.terminal.is_some());
                let command =
                    command.ok_or_else(|| Error::failed("the command has ended, or has no terminal"))?;
                command.process.control(Control::Resize { rows, columns });
            }
            Some(CallerRequest::Start { invocation, detached }) => {
                return self.start(supervisor, channel, *invocation, detached, usage);
            }
            Some(CallerRequest::Stop) => self.stop(),
            Some(CallerRequest::OpenFileChannel) => {
                channel.send_with(&Reply::Done, &[sandbox.engine.open_file_channel()?]).cannot("reply")?;
                // The caller stays until its file operation is over, which keeps this supervisor from going idle.
                return channel.receive::<CallerRequest>().map(drop).or(Ok(()));
            }
            Some(CallerRequest::Measure) => {
                quotas.take_reading(None);
                quotas.save()?;
                return channel.send(&Reply::Holders(quotas.holders())).cannot("reply");
            }
            Some(CallerRequest::FlushWrites(tracking)) => {
                return channel.send(&Reply::Flushed(sandbox.flush_writes(&tracking))).cannot("reply");
            }
            Some(CallerRequest::Score { mut event, host_file, caller }) => {
                event.details.host_file = host_file;
                behaviour.observe_file_method(&caller, *event)?;
            }
            Some(CallerRequest::Reload) => {
                return channel.send(&Reply::Reloaded(supervisor.reload()?)).cannot("reply");
            }
            Some(CallerRequest::Kill { command, signal }) => {
                if let Some(command) = sandbox.commands.get(command) {
                    send_control(sandbox, &command, signal.map_or(Control::Kill, Control::SignalGroup));
                }
                if signal.is_none() {
                    sandbox.commands.await_removed(command);
                }
            }
            Some(CallerRequest::Wait { command }) => sandbox.commands.await_finished(command),
            Some(CallerRequest::Control(_) | CallerRequest::HandBack { .. }) | None => {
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
        mut usage: Option<Use<'_>>,
    ) -> Result<()> {
        let sandbox = supervisor.sandbox();
        let is_wanted = || {
            wait::readable([channel.socket().as_fd()], Some(Instant::now())).is_ok_and(|[has_gone]| !has_gone)
        };
        let started = supervisor.enrol(invocation, detached).and_then(|command| {
            command.await_approvals(&is_wanted)?;
            command.start().map(|streams| (command, streams))
        });
        let (command, mut streams) = started.inspect_err(|error| {
            // The engine may be dead. The next caller gets a fresh one.
            if error.code == ErrorCode::SandboxUnavailable && sandbox.commands.is_empty() {
                self.stop();
            }
        })?;
        let keep = |streams| {
            Keeper::start(&sandbox.home, &sandbox.id, command.state.id, streams)
                .or_log("keep a command's output")
        };
        streams.input.take_if(|_| detached && !command.state.invocation.wiring.keeps_input);
        let (keeper, outer) = if detached { (keep(streams), Streams::default()) } else { (None, streams) };
        self.kept.lock().extend(keeper.iter().map(|keeper| (command.state.id, Arc::clone(&keeper.kept))));
        usage.take_if(|_| detached);
        let (streams, descriptors) = outer.pack();
        // A caller that has gone is noticed below.
        channel
            .send_with(
                &Reply::Started { command: command.state.id, streams, warnings: command.warnings() },
                &descriptors,
            )
            .or_log("tell a caller that its command has started");
        drop(descriptors);
        if !detached {
            let caller = Arc::downgrade(channel);
            command.on_notice(Box::new(move |notice| {
                let reply = match notice.clone() {
                    Notice::Alert(alert) => Reply::Alert(alert),
                    Notice::Warning(text) => Reply::Warning(text),
                };
                if let Some(caller) = caller.upgrade() {
                    caller.send(&reply).or_log("send a notice to a caller");
                }
            }));
        }

        thread::scope(|scope| {
            let listen = || listen(channel, &command).and_then(keep);
            let listener = (!detached).then(|| thread::Builder::new().spawn_scoped(scope, listen));
            if matches!(listener, Some(Err(_))) {
                command.state.end("holdpen could not start a thread");
            }
            while let Ok(update) = command.next() {
                if !detached {
                    channel.send(&Reply::Update(update.clone())).or_log("send an update to a caller");
                }
                if let Update::Finished { leaves_processes, .. } = update {
                    if leaves_processes {
                        usage.take();
                        command.await_background();
                    }
                    break;
                }
            }
            if !sandbox.one_off && sandbox.commands.is_empty() && !self.is_stopping.load(Ordering::Acquire) {
                sandbox.engine.prepare_ahead();
            }
            let handed_back = listener.and_then(|listener| listener.ok()?.join().ok()?);
            keeper.into_iter().chain(handed_back).for_each(Keeper::finish);
        });
        self.kept.lock().remove(&command.state.id);
        Ok(())
    }
}

/// Passes on an attached caller's signals. Returns the streams that it hands back.
fn listen(channel: &Channel, command: &SupervisedCommand) -> Option<Streams> {
    loop {
        match channel.receive_with() {
            Ok(Some((CallerRequest::Control(control), _))) => command.control(control),
            Ok(Some((CallerRequest::HandBack { streams }, descriptors))) => {
                return Some(Streams::unpack(streams, &mut descriptors.into_iter()));
            }
            _ => {
                if !command.state.is_finished() {
                    command.state.end("its caller went away");
                }
                return None;
            }
        }
    }
}
