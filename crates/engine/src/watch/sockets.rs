//! Judges and logs the calls that name a socket address.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use holdpen_confine::addresses::DNS_STUB;
use holdpen_model::audit::{Action, Event};
use holdpen_model::link::EventSink;
use holdpen_model::policy::Host;
use holdpen_model::rules::{Cause, Operation, Verdict};
use holdpen_model::text::encode;
use holdpen_trap::{Address, Located, Reply, Syscall};
use rustix::fs::{self, FileType};
use rustix::io::Errno;

use super::files::FileCalls;
use super::internet::InternetCalls;
use super::judgement::{Judgement, Stop};
use super::paths::{Intent, PathJudge};
use super::state::{Ports, SandboxServices};

pub struct SocketCalls<'a> {
    pub files: &'a FileCalls<'a>,
    pub services: &'a SandboxServices,
    pub unserved_ports: &'a Ports,
    pub sink: &'a Arc<dyn EventSink>,
}

impl SocketCalls<'_> {
    /// `localhost` is the sandbox's own, so a client of the host's server only hears that nobody listens.
    fn note_unserved(&self, port: u16) {
        let is_the_hosts = self.unserved_ports.0.lock().insert(port)
            && self.files.judge.policy.permissions().explain
            && !self.services.bound_ports.0.lock().contains(&port)
            && holdpen_sys::net::listening_ports().contains(&port);
        if let Some(host) = "localhost".parse::<Host>().ok().filter(|_| is_the_hosts) {
            let refusal = Verdict::deny(Cause::OwnLoopback)
                .refusal(Operation::Connect { host: &host, port: Some(port) });
            let event =
                Event::new(Action::Connect, host.with_port(Some(port)), self.files.log.details("connect"));
            self.sink.record(event.refused(refusal));
        }
    }

    /// `None` lets the call go on to the broker's `complete`.
    pub fn check(&self, call: &Syscall) -> Result<Option<Reply>, Stop> {
        let (FileCalls { judge, log, own_sockets, .. }, gateway, sink) =
            (*self.files, &self.services.gateway, self.sink);
        let internet = InternetCalls { judge, log, gateway, sink };
        let record_abstract = |name, operation| {
            log.record(Event::new(Action::Connect, format!("@{}", encode(name)), log.details(operation)))
        };
        match call {
            Syscall::Bind { address: Address::Path(at), .. } => {
                if judge.policy.zone(at.real()).is_granted() && !judge.trap.view.exists(at) {
                    own_sockets.add(at.real());
                }
                self.files.conclude(
                    at,
                    judge.judge(at, Intent::Make),
                    Action::FileWrite,
                    log.details("bind"),
                )?;
            }
            Syscall::Connect { socket, address: Address::Path(at) } => {
                return Ok(Some(judge.broker.connect_file(
                    judge.trap,
                    *socket,
                    self.reach_file(at, "connect")?,
                )?));
            }
            Syscall::Connect { socket, address: Address::Internet(address) } => {
                let reply = internet.connect(*socket, *address);
                let is_loopback =
                    address.ip().to_canonical().is_loopback() && address.port() != DNS_STUB.port();
                if is_loopback && matches!(reply, Ok(Reply::Proceed) | Err(Stop::Fail(Errno::CONNREFUSED))) {
                    self.note_unserved(address.port());
                }
                return reply.map(Some);
            }
            Syscall::Bind { address: Address::Internet(address), .. } => {
                _ = self.services.bound_ports.0.lock().insert(address.port())
            }
            Syscall::Connect { address: Address::Abstract(name), .. } => record_abstract(name, "connect")?,
            // One refused message fails the whole call.
            Syscall::Send { socket, addresses, payload } => {
                for address in addresses {
                    match address {
                        Address::Path(at) => drop(self.reach_file(at, "send")?),
                        Address::Abstract(name) => record_abstract(name, "send")?,
                        Address::Internet(address) => {
                            if let Some(reply) = internet.send(*socket, *address, *payload)? {
                                return Ok(Some(reply));
                            }
                        }
                        Address::Other { .. } => {}
                    }
                }
            }
            _ => {}
        }
        Ok(None)
    }

    /// Judges and logs a socket file. Returns a handle on it, or the error of a connection that finds none.
    fn reach_file(&self, at: &Located, call: &'static str) -> Result<rustix::io::Result<OwnedFd>, Stop> {
        let (PathJudge { policy, trap, broker, upheld, .. }, path) = (*self.files.judge, at.real());
        let operation = Operation::HostSocket { path };
        let verdict = policy.decide(operation);
        let handle = trap.view.open(path).ok().filter(|_| policy.shows(path));
        let mode = handle.as_ref().and_then(|handle| fs::fstat(handle).ok()).map(|metadata| metadata.st_mode);
        let is_own = mode.is_some_and(|mode| broker.may_have_bound(mode))
            && (!policy.zone(path).shows_host() || self.files.own_sockets.contains(path));
        let is_socket = |mode| FileType::from_raw_mode(mode) == FileType::Socket;
        let judgement = match mode {
            _ if verdict.allowed || is_own => Judgement::Allowed,
            _ if !fs::stat(path).is_ok_and(|on_host| is_socket(on_host.st_mode)) => Judgement::Missing,
            None => {
                // C libraries ask these services first, and do without them.
                let is_probe =
                    ["/run/nscd", "/run/systemd", "/dev/log"].iter().any(|known| path.starts_with(known));
                Judgement::Refused { refusal: verdict.refusal(operation), is_probe, errno: None }
            }
            Some(mode) => {
                // No cover is on it, since it was bound after the start.
                if is_socket(mode) && !policy.platform().walls_host_sockets() {
                    upheld.add("host sockets".into());
                }
                Judgement::forbidden(verdict.refusal(operation))
            }
        };
        let is_allowed = matches!(judgement, Judgement::Allowed);
        self.files.conclude(at, judgement, Action::Connect, self.files.log.details(call))?;
        Ok(handle
            .ok_or(Errno::NOENT)
            .and_then(|handle| is_allowed.then_some(handle).ok_or(Errno::CONNREFUSED)))
    }
}
