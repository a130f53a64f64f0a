//! The calls that name an Internet address. With namespaces, whatever the kernel goes on to do itself stays
//! within the sandbox's empty network. To leave it, the watch acts on the address that it read.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use holdpen_model::audit::{Action, Event};
use holdpen_model::link::{Admission, Upstream};
use holdpen_model::rules::{Cause, Operation, Verdict};
use holdpen_sys::seccomp::Answer;
use rustix::io::{Errno, Result};
use rustix::net::{self, ipproto, sockopt};

use super::Trap;
use crate::gateway;
use crate::orders::DNS_STUB;

impl Trap<'_> {
    pub(super) fn reach_internet(&self, address: SocketAddr, operation: &'static str) -> Result<Answer> {
        let (gateway, details) = (&self.watch.shared.gateway, self.details(operation));
        let (ip, port, connects) = (address.ip().to_canonical(), address.port(), operation == "connect");
        let socket = match self.socket() {
            // The address of a `sendto` means nothing on a connected stream.
            Err(Errno::ISCONN) if !connects => return Ok(Answer::Proceed),
            Err(Errno::ISCONN) => return Ok(Answer::Fail(Errno::ISCONN)),
            socket => socket?,
        };
        let is_tcp = connects && sockopt::socket_protocol(&socket) == Ok(Some(ipproto::TCP));
        let has_datagrams = gateway.loopback.as_ref().is_none_or(|loopback| loopback.has_datagrams);
        let inside = |answer, socket| match answer {
            Answer::Proceed if connects && gateway.loopback.is_some() => {
                self.connect_inside(socket, address, is_tcp)
            }
            answer => answer,
        };
        match SocketAddr::new(ip, port) == DNS_STUB {
            true if is_tcp => {
                return Ok(self.lead_out(socket, address, gateway.name_service(self.sink, details)));
            }
            true if has_datagrams => {
                return gateway
                    .expect_question(&socket, self.sink, details)
                    .map(|()| inside(Answer::Proceed, socket));
            }
            true if operation == "send" => {
                return Ok(self.answer_question(&socket, details).unwrap_or_else(Answer::Fail));
            }
            _ => {}
        }
        let host = gateway.host_at(ip);
        let event = |details| Event::new(Action::Connect, host.with_port(Some(port)), details);
        if !is_tcp {
            // C libraries connect a datagram socket, and send nothing, to sort a name's addresses.
            if (ip.is_loopback() || ip.is_unspecified())
                && (has_datagrams || (connects && port != DNS_STUB.port()))
            {
                return Ok(inside(self.record(event(details), Answer::Proceed), socket));
            }
            let refusal =
                Verdict::deny(Cause::NotTcp).refusal(Operation::Connect { host: &host, port: Some(port) });
            return Ok(self.record(event(details).refused(refusal), Answer::Fail(Errno::NETUNREACH)));
        }
        // Some programs connect again to learn how the first try went.
        if matches!(net::getpeername(&socket), Ok(Some(_))) {
            return Ok(Answer::Fail(Errno::ISCONN));
        }
        let admission = if ip.is_unspecified() {
            Admission::Inside
        } else {
            Arc::clone(self.sink).admit(&host, port, details.clone())
        };
        Ok(match admission {
            Admission::Inside => inside(self.record(event(details), Answer::Proceed), socket),
            Admission::Held(approval) => self.want_host(approval),
            Admission::Refused => Answer::Fail(Errno::NETUNREACH),
            Admission::Outside(upstream) => self.lead_out(socket, address, upstream),
        })
    }

    fn lead_out(&self, socket: OwnedFd, address: SocketAddr, upstream: Box<dyn Upstream>) -> Answer {
        let (listener, id) = (Arc::clone(self.listener), self.trapped.id);
        self.let_go(&socket);
        gateway::hold(
            Arc::clone(&self.watch.shared.gateway),
            socket,
            address,
            upstream,
            Box::new(move |answer| listener.answer(id, answer)),
        );
        Answer::Later
    }
}
