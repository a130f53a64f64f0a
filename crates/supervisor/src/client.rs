//! The caller's side of a supervisor's socket.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use holdpen_model::audit::Event;
use holdpen_model::bytes::Base64;
use holdpen_model::command::{Caller, Invocation};
use holdpen_model::link::{Control, Streams};
use holdpen_model::policy::{Holder, QuotaKind};
use holdpen_model::{Context, Error, OrLog, Result};
use holdpen_snapshot::{Running, Tracking};
use holdpen_store::{Secret, StateHome};
use holdpen_sys::channel::Channel;
use holdpen_sys::locks::culprit;
use holdpen_sys::others::Other;
use holdpen_sys::{local, wait};
use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use serde::de::DeserializeOwned;

use crate::handle::{CommandHandle, Listener, Notice, Update};
use crate::output_log::Output;
use crate::protocol::{CallerRequest, Greeting, Reply, VERSION};

const GLANCE: Duration = Duration::from_millis(250);
/// A supervisor greets at once, unless it is a `run` that Ctrl-Z has stopped.
const GREETING_TIME: Duration = Duration::from_secs(8);
/// For how long a supervisor may be stopped while it owes an answer.
const LONGEST_STOP: Duration = Duration::from_secs(4);
/// These two are longer than it waits for an engine.
const RELOAD_TIME: Duration = Duration::from_secs(9);
const USUAL_TIME: Duration = Duration::from_secs(60);

pub struct Client {
    channel: Channel,
}

/// A command that runs under a supervisor elsewhere.
pub struct Attached {
    pub command_id: u64,
    channel: Channel,
    warnings: Vec<String>,
    listener: OnceLock<Listener>,
}

impl Client {
    /// `None` if no supervisor is there, or it is leaving.
    pub fn connect(home: &StateHome, id: &str) -> Result<Option<Self>> {
        Self::connect_within(home, id, GREETING_TIME)
    }

    pub fn connect_within(home: &StateHome, id: &str, patience: Duration) -> Result<Option<Self>> {
        let Some(channel) = knock(home, id) else { return Ok(None) };
        let greeting = hear(&channel, Some(patience))?.map(|(greeting, _)| greeting);
        match greeting {
            Some(Greeting { is_refusal: true, .. }) => Err(Error::unavailable(
                "the sandbox's supervisor refuses the secret in the state folder; `holdpen stop` it first",
            )),
            Some(Greeting { protocol: VERSION, .. }) => Ok(Some(Self { channel })),
            Some(_) => Err(other_version()),
            None => Ok(None),
        }
    }

    /// Asks any version of supervisor to stop, without waiting. `by_force` kills it.
    pub fn stop(home: &StateHome, id: &str, by_force: bool) -> Option<Self> {
        let channel = knock(home, id)?;
        let asked = channel.send(&CallerRequest::Stop);
        if by_force {
            // The socket has just taken our connection, so the id is still its owner's.
            local::kill_peer(channel.socket()).or_log("kill the supervisor");
        }
        asked.or_log("ask the supervisor to stop")?;
        Some(Self { channel })
    }

    /// A connection to the engine, for one file operation. The supervisor stays while this client does.
    pub fn open_file_channel(&self) -> Result<local::Socket> {
        self.channel.send(&CallerRequest::OpenFileChannel).map_err(|_| died())?;
        match hear(&self.channel, None)? {
            Some((Reply::Failed(error), _)) => Err(error),
            reply => reply.and_then(|(_, mut ends)| ends.pop()).map(Into::into).ok_or_else(died),
        }
    }

    /// Returns each new grant that a running command cannot have, with the reason.
    pub fn reload(self) -> Result<Vec<String>> {
        match self.exchange(&CallerRequest::Reload, Some(RELOAD_TIME))? {
            Some(Reply::Reloaded(lacking)) => Ok(lacking),
            Some(Reply::Failed(error)) => Err(error),
            Some(_) => Ok(vec!["a new path, since an older holdpen has started it".into()]),
            None => Ok(Vec::new()),
        }
    }

    /// Has the present figures saved, and returns what holds each limit.
    pub fn measure(self, patience: Duration) -> Result<BTreeMap<QuotaKind, Holder>> {
        match self.exchange(&CallerRequest::Measure, Some(patience))? {
            Some(Reply::Holders(holders)) => Ok(holders),
            Some(Reply::Failed(error)) => Err(error),
            _ => Ok(BTreeMap::new()),
        }
    }

    /// Brings the write log up to date. `None` if no command runs.
    pub fn flush_writes(self, tracking: &Tracking) -> Result<Option<Running>> {
        match self.exchange(&CallerRequest::FlushWrites(tracking.clone()), Some(USUAL_TIME))? {
            Some(Reply::Flushed(running)) => Ok(running),
            Some(Reply::Failed(_)) => Err(other_version()),
            _ => Ok(None),
        }
    }

    /// Has the monitor score what a file method is about to do.
    pub fn score(self, event: Event, caller: Caller) -> Result<()> {
        let host_file = event.details.host_file;
        self.ask(&CallerRequest::Score { event: Box::new(event), host_file, caller: Box::new(caller) })
    }

    pub fn kill(self, command: u64, signal: Option<i32>) -> Result<()> {
        self.ask(&CallerRequest::Kill { command, signal })
    }

    /// Returns once the command's result is saved, or its supervisor has gone.
    pub fn wait(self, command: u64) -> Result<()> {
        self.ask(&CallerRequest::Wait { command })
    }

    /// `None` if the command has ended, so that its logs no longer change.
    pub fn read(self, command: u64, offsets: [u64; 2], patience: Duration) -> Result<Option<Output>> {
        match self
            .exchange(&CallerRequest::Read { command, offsets, patience }, Some(patience + USUAL_TIME))?
        {
            Some(Reply::Output(output)) => Ok(Some(output)),
            Some(Reply::Failed(error)) => Err(error),
            _ => Ok(None),
        }
    }

    pub fn feed(self, command: u64, bytes: &[u8], closes: bool) -> Result<()> {
        self.ask(&CallerRequest::Feed { command, bytes: Base64(bytes.into()), closes })
    }

    pub fn resize(self, command: u64, rows: u16, columns: u16) -> Result<()> {
        self.ask(&CallerRequest::Resize { command, rows, columns })
    }

    /// If `cancel` is set while the start waits for an approval, the command never starts.
    pub fn start(
        self,
        invocation: Invocation,
        detached: bool,
        cancel: Option<&AtomicBool>,
    ) -> Result<(Attached, Streams)> {
        self.channel
            .send(&CallerRequest::Start { invocation: Box::new(invocation), detached })
            .map_err(|_| died())?;
        match hear_unless(&self.channel, None, cancel)? {
            Some((Reply::Started { command, streams, warnings }, descriptors)) => {
                let streams = Streams::unpack(streams, &mut descriptors.into_iter());
                Ok((
                    Attached {
                        command_id: command,
                        channel: self.channel,
                        warnings,
                        listener: OnceLock::new(),
                    },
                    streams,
                ))
            }
            Some((Reply::Failed(error), _)) => Err(error),
            _ => Err(died()),
        }
    }

    /// A supervisor that has gone has no command left, which settles every one of these requests.
    fn ask(self, request: &CallerRequest) -> Result<()> {
        let patience = Some(USUAL_TIME).filter(|_| !matches!(request, CallerRequest::Wait { .. }));
        match self.exchange(request, patience)? {
            Some(Reply::Failed(error)) => Err(error),
            _ => Ok(()),
        }
    }

    /// `None` if the supervisor has gone.
    fn exchange(&self, request: &CallerRequest, patience: Option<Duration>) -> Result<Option<Reply>> {
        match self.channel.send(request).or_log("write to the supervisor") {
            Some(()) => Ok(hear(&self.channel, patience)?.map(|(reply, _)| reply)),
            None => Ok(None),
        }
    }
}

/// `None` if the supervisor has gone. Without `patience` it waits for as long as the supervisor runs, since that may be
/// waiting for a command, a person or an image.
fn hear<T: DeserializeOwned>(
    channel: &Channel,
    patience: Option<Duration>,
) -> Result<Option<(T, Vec<OwnedFd>)>> {
    hear_unless(channel, patience, None)
}

fn hear_unless<T: DeserializeOwned>(
    channel: &Channel,
    patience: Option<Duration>,
    cancel: Option<&AtomicBool>,
) -> Result<Option<(T, Vec<OwnedFd>)>> {
    let (mut waited, mut stopped) = (Duration::ZERO, Duration::ZERO);
    while !wait::readable([channel.socket().as_fd()], Some(Instant::now() + GLANCE))
        .cannot("wait for the supervisor")?[0]
    {
        if cancel.is_some_and(|flag| flag.load(Ordering::SeqCst)) {
            return Err(Error::failed("it was cancelled before it started"));
        }
        let supervisor = Other::listening_to(channel.socket());
        stopped = if supervisor.is_some_and(Other::is_stopped) { stopped + GLANCE } else { Duration::ZERO };
        waited += GLANCE;
        if stopped >= LONGEST_STOP || patience.is_some_and(|patience| waited >= patience) {
            return Err(Error::unavailable(format!(
                "the sandbox's supervisor does not answer. It is {}, or use `holdpen stop`",
                culprit(supervisor)
            )));
        }
    }
    Ok(channel.receive_with().or_log("hear from the supervisor").flatten())
}

/// Connects, and shows the secret. Without one it sends zeroes, so that it hears a refusal.
fn knock(home: &StateHome, id: &str) -> Option<Channel> {
    let socket = home.with_socket(id, local::connect).ok()?;
    let secret = home.secret(id).or_else(|_| Secret::read_from(std::io::repeat(0))).ok()?;
    (&socket).write_all(secret.bytes()).or_log("send the secret to the supervisor")?;
    Some(Channel::new(socket))
}

fn other_version() -> Error {
    Error::unavailable("another version of holdpen keeps this sandbox; `holdpen stop` it first")
}

fn died() -> Error {
    Error::failed(
        "the sandbox's supervisor died, and its commands with it; the next command starts a new one",
    )
}

impl Attached {
    fn tell(&self, notice: &Notice) -> Update {
        self.listener.get().into_iter().for_each(|hear| hear(notice));
        Update::Alerted
    }

    /// It is readable when there is an update.
    pub fn updates(&self) -> BorrowedFd<'_> {
        self.channel.socket().as_fd()
    }
}

impl CommandHandle for Attached {
    fn warnings(&self) -> Vec<String> {
        self.warnings.clone()
    }

    fn next(&self) -> Result<Update> {
        match self.channel.receive() {
            Ok(Some(Reply::Update(update))) => Ok(update),
            Ok(Some(Reply::Alert(alert))) => Ok(self.tell(&Notice::Alert(alert))),
            Ok(Some(Reply::Warning(text))) => Ok(self.tell(&Notice::Warning(text))),
            _ => Err(died()),
        }
    }

    fn on_notice(&self, listener: Listener) {
        self.listener.get_or_init(|| listener);
    }

    fn control(&self, control: Control) {
        self.channel.send(&CallerRequest::Control(control)).or_log("pass a signal to the supervisor");
    }

    fn hand_back(&self, streams: Streams) {
        let (streams, descriptors) = streams.pack();
        self.channel
            .send_with(&CallerRequest::HandBack { streams }, &descriptors)
            .or_log("hand the outputs back to the supervisor");
    }
}
