//! The calls that name an Internet address. Whatever the kernel does by itself stays inside the sandbox. A connection
//! leaves it only through the gateway, which dials the copy of the address that was judged.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use holdpen_confine::addresses::DNS_STUB;
use holdpen_model::audit::{Action, Event};
use holdpen_model::link::{Admission, EventSink, Upstream};
use holdpen_model::rules::{Cause, Operation, Verdict};
use holdpen_trap::Reply;
use rustix::io::Errno;
use rustix::net::{self, ipproto, sockopt};

use super::events::EventLog;
use super::judgement::Stop;
use super::paths::PathJudge;
use crate::gateway::{self, Gateway, dns};

pub struct InternetCalls<'a> {
    pub judge: &'a PathJudge<'a>,
    pub log: &'a EventLog<'a>,
    pub gateway: &'a Arc<Gateway>,
    pub sink: &'a Arc<dyn EventSink>,
}

fn is_the_dns_stub(address: SocketAddr) -> bool {
    SocketAddr::new(address.ip().to_canonical(), address.port()) == DNS_STUB
}

impl InternetCalls<'_> {
    pub fn connect(&self, descriptor: i32, address: SocketAddr) -> Result<Reply, Stop> {
        let PathJudge { trap, broker, approvals, .. } = *self.judge;
        let (socket, details) = (self.socket(descriptor, "connect")?, self.log.details("connect"));
        if sockopt::socket_protocol(&socket) != Ok(Some(ipproto::TCP)) {
            if is_the_dns_stub(address) && !self.judge.policy.capabilities().has_datagrams {
                self.gateway.serve_resolver(
                    broker.connect_resolver(trap, descriptor)?,
                    self.sink,
                    details,
                )?;
                return Ok(Reply::DONE);
            }
            self.check_datagram(&socket, address, "connect")?;
            return Ok(broker.connect_inside(trap, socket, address)?);
        }
        if is_the_dns_stub(address) {
            return self.lead_out(socket, address, self.gateway.name_service(self.sink, details));
        }
        // Some programs connect again to learn how the first try went.
        if matches!(net::getpeername(&socket), Ok(Some(_))) {
            return Err(Errno::ISCONN.into());
        }
        let (ip, port) = (address.ip().to_canonical(), address.port());
        let host = self.gateway.host_at(ip);
        trap.notification.commit()?;
        match if ip.is_unspecified() {
            Admission::Inside
        } else {
            Arc::clone(self.sink).admit(&host, port, details.clone())
        } {
            Admission::Inside => {
                self.log.record(Event::new(Action::Connect, host.with_port(Some(port)), details))?;
                Ok(broker.connect_inside(trap, socket, address)?)
            }
            Admission::Held(approval) => {
                Err(approvals.to_connect(approval).map_or(Errno::NETUNREACH.into(), Stop::Hold))
            }
            Admission::Refused => Err(Errno::NETUNREACH.into()),
            Admission::Outside(upstream) => self.lead_out(socket, address, upstream),
        }
    }

    /// `payload` is where the bytes lie, if the call has them in one piece. `None` lets the call go on.
    pub fn send(
        &self,
        descriptor: i32,
        address: SocketAddr,
        payload: Option<(u64, usize)>,
    ) -> Result<Option<Reply>, Stop> {
        let PathJudge { policy, trap, broker, .. } = *self.judge;
        let socket = match self.socket(descriptor, "send") {
            // The address means nothing on a connected stream.
            Err(Errno::ISCONN) => return Ok(None),
            socket => socket?,
        };
        if !is_the_dns_stub(address) || policy.capabilities().has_datagrams {
            return self.check_datagram(&socket, address, "send").map(|()| None);
        }
        // The question cannot be sent, so it is read from the call, and answered here.
        let (place, length) = payload.ok_or(Errno::NETUNREACH)?;
        let mut question = vec![0; length.min(dns::LONGEST_PACKET)];
        trap.thread.bytes(place, &mut question)?;
        trap.notification.commit()?;
        if let Some(answer) = self.gateway.answer_question(&question, &**self.sink, self.log.details("send"))
        {
            broker.deliver_answer(&socket, &answer)?;
        }
        Ok(Some(Reply::Return(length)))
    }

    fn socket(&self, descriptor: i32, operation: &'static str) -> rustix::io::Result<OwnedFd> {
        self.judge.broker.socket(self.judge.trap, descriptor).map_err(|errno| match errno {
            Errno::ISCONN | Errno::NOTSOCK => errno,
            _ => self.log.unreadable_call(operation, errno),
        })
    }

    /// No datagram leaves the sandbox. One may go to its own loopback, where it has that to itself.
    fn check_datagram(
        &self,
        socket: &OwnedFd,
        address: SocketAddr,
        operation: &'static str,
    ) -> Result<(), Stop> {
        let (has_datagrams, details) =
            (self.judge.policy.capabilities().has_datagrams, self.log.details(operation));
        if is_the_dns_stub(address) && has_datagrams {
            self.judge.trap.notification.commit()?;
            return Ok(self.gateway.expect_question(socket, self.sink, details)?);
        }
        let (ip, port) = (address.ip().to_canonical(), address.port());
        let host = self.gateway.host_at(ip);
        let event = Event::new(Action::Connect, host.with_port(Some(port)), details);
        // C libraries connect a datagram socket, and send nothing, to sort a name's addresses.
        let sends_nothing = operation == "connect" && port != DNS_STUB.port();
        if (ip.is_loopback() || ip.is_unspecified()) && (has_datagrams || sends_nothing) {
            return Ok(self.log.record(event)?);
        }
        self.log.record(event.refused(
            Verdict::deny(Cause::NotTcp).refusal(Operation::Connect { host: &host, port: Some(port) }),
        ))?;
        Err(Errno::NETUNREACH.into())
    }

    fn lead_out(
        &self,
        socket: OwnedFd,
        address: SocketAddr,
        upstream: Box<dyn Upstream>,
    ) -> Result<Reply, Stop> {
        let notification = self.judge.trap.notification;
        notification.commit()?;
        self.judge.broker.forget_socket(&socket);
        gateway::hold(Arc::clone(self.gateway), socket, address, upstream, notification.clone());
        Ok(Reply::Later)
    }
}
