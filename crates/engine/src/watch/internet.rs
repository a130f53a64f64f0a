//! The calls that name an Internet address. Whatever the kernel goes on to do itself stays within
//! the sandbox's empty network. To leave it, the watch acts on the address that it read.

use std::net::SocketAddr;
use std::sync::Arc;

use holdpen_model::audit::{Action, Event};
use holdpen_model::link::Admission;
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
        let (ip, port) = (address.ip().to_canonical(), address.port());
        let socket = self.caller.borrow(self.argument(0) as i32)?;
        if SocketAddr::new(ip, port) == DNS_STUB {
            return gateway.expect_question(&socket, self.witness, details).map(|()| Answer::Proceed);
        }
        let host = gateway.host_at(ip);
        let event = |details| Event::new(Action::Connect, host.with_port(Some(port)), details);
        if operation != "connect" || sockopt::socket_protocol(&socket) != Ok(Some(ipproto::TCP)) {
            if ip.is_loopback() || ip.is_unspecified() {
                return Ok(self.record(event(details), Answer::Proceed));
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
            Arc::clone(self.witness).admit(&host, port, details.clone())
        };
        Ok(match admission {
            Admission::Inside => self.record(event(details), Answer::Proceed),
            Admission::Held(approval) => self.want_host(approval),
            Admission::Refused => Answer::Fail(Errno::NETUNREACH),
            Admission::Outside(passage) => {
                let (listener, id) = (Arc::clone(self.listener), self.trapped.id);
                let reply = Box::new(move |answer| listener.answer(id, answer));
                gateway::hold(Arc::clone(gateway), socket, address, passage, reply);
                Answer::Later
            }
        })
    }
}
