//! One admitted connection: it is dialled from the host, relayed, and logged with its byte counts when dropped.

use std::io;
use std::net::TcpStream;
use std::sync::Arc;

use holdpen_confine::HostPolicy;
use holdpen_intercept::{Fault, Forwarding, Inspector};
use holdpen_model::audit::{Action, Details, Event};
use holdpen_model::link::Upstream;
use holdpen_model::policy::{Host, HostRule};
use holdpen_model::rules::{Cause, Operation, Verdict};

use super::dial::{self, Failure, Route};
use super::gateway::Gateway;
use super::intercepted;
use super::open::OpenConnection;
use super::relay::{self, Relay};
use super::rulings::Rulings;
use crate::approvals::Approvals;
use crate::command::CommandState;
use crate::events::CommandEvents;
use crate::quotas::Quotas;
use crate::sandbox::SandboxState;

pub struct Connection {
    pub sandbox: Arc<SandboxState>,
    pub command: Arc<CommandState>,
    pub events: CommandEvents,
    pub approvals: Approvals,
    pub quotas: Arc<Quotas>,
    pub gateway: Arc<Gateway>,
    pub open: Arc<OpenConnection>,
    /// The rule that allowed its host. The addresses that the host resolves to are checked against it.
    pub rule: HostRule,
    pub details: Details,
    /// Set by a successful dial.
    pub route: Option<Route>,
}

/// The event for a connection that is refused.
pub fn refused(verdict: &Verdict, host: &Host, port: u16, details: Details) -> Event {
    Event::new(Action::Connect, host.with_port(Some(port)), details)
        .refused(verdict.refusal(Operation::Connect { host, port: Some(port) }))
}

impl Upstream for Connection {
    fn dial(&mut self) -> io::Result<()> {
        let Self { sandbox, command, events, open, rule, details, .. } = &*self;
        if open.is_closed() {
            return Err(rustix::io::Errno::NETUNREACH.into());
        }
        let rules = sandbox.current_permissions();
        match dial::dial(
            &HostPolicy::resolve(&rules, &open.approved),
            rule,
            &open.host,
            open.port,
            &command.invocation.caller.proxies,
        ) {
            Ok(route) => {
                route.address.map(|address| open.address.set(address));
                self.route = Some(route);
                Ok(())
            }
            Err(Failure::Refused(verdict)) => {
                events.record(refused(&verdict, &open.host, open.port, details.clone()));
                open.cut("its address is not allowed");
                Err(rustix::io::Errno::NETUNREACH.into())
            }
            Err(Failure::Unreachable(cause)) => {
                command.tally.lock().warn_on_failure(format!(
                    "cannot reach {}: {cause}",
                    open.host.with_port(Some(open.port))
                ));
                open.cut(&cause.to_string());
                Err(cause)
            }
        }
    }

    fn relay(&mut self, inner: TcpStream) {
        let Some(Route { stream, forwarding, .. }) = self.route.take() else { return relay::reset(&inner) };
        let OpenConnection { host, port, .. } = &*self.open;
        if !self.is_intercepted(host) {
            return self.carry(inner, stream, forwarding, false);
        }
        let interception = self.command.interception.as_deref();
        let Some(interception) =
            interception.filter(|own| own.hosts.iter().any(|rule| rule.closeness(host).is_some()))
        else {
            let late =
                Cause::Unreadable("the command started before this host had an HTTP rule; start it again");
            self.events.record(refused(&Verdict::deny(late), host, *port, self.details.clone()));
            self.open.cut("what the client asked for was refused");
            return relay::reset(&inner);
        };
        let rulings = Rulings::new(&self.approvals, &self.gateway, &self.open, interception, &self.details);
        if let Err(cause) =
            intercepted::serve(rulings, inner, |middle| self.carry(middle, stream, forwarding, true))
        {
            self.command.warn(&format!("cannot read the requests to {host}, so none is sent: {cause}"));
            self.open.cut(&cause.to_string());
        }
    }
}

impl Connection {
    fn is_intercepted(&self, host: &Host) -> bool {
        self.sandbox.current_permissions().network.has_http_rules(host, self.open.port)
            || self.command.interception.as_ref().is_some_and(|own| own.has_secret_for(host, self.open.port))
    }

    /// Where the requests `are_read`, `inner` leads to the interceptor.
    fn carry(&self, inner: TcpStream, stream: TcpStream, forwarding: Option<Forwarding>, are_read: bool) {
        let open = &self.open;
        let sockets = Arc::new([inner, stream]);
        if !open.attach(&sockets) {
            return relay::reset(&sockets[0]);
        }
        // Many sites share one address, so the name in the TLS hello or the `Host` header must be allowed too.
        let check =
            |named: &Host| match HostPolicy::resolve(&self.sandbox.current_permissions(), &open.approved)
                .decide(named, Some(open.port))
            {
                _ if !are_read && self.is_intercepted(named) => Err(Fault::Name(
                    named.clone(),
                    Verdict::deny(Cause::Unreadable(
                        "it has a secret or an HTTP rule, and was dialled by another name",
                    )),
                )),
                Verdict { cause: Cause::HostRule(_), .. } => Ok(()),
                Verdict { cause: Cause::OwnLoopback, .. } if open.host.is_loopback() => Ok(()),
                verdict => Err(Fault::Name(named.clone(), Verdict { allowed: false, ..verdict })),
            };
        let look_for_placeholders = |head: &[u8]| {
            let interception = self.command.interception.as_ref().filter(|_| !are_read);
            let found =
                interception.map(|own| own.misplaced(&String::from_utf8_lossy(head), &open.host, open.port));
            self.events.record_placeholders(
                Action::Request,
                &open.host.with_port(Some(open.port)),
                found.unwrap_or_default(),
                &self.details,
            );
        };
        let mut inspector = Inspector::new(&check, forwarding);
        inspector.on_head = &look_for_placeholders;
        let relay = Relay {
            sockets: &sockets,
            inspector: Some(inspector),
            pace: &self.quotas.pace,
            counts: [&open.sent, &open.received],
            may_flow: &|| self.sandbox.await_resumption(&self.command),
            on_sent_all: &|| self.gateway.mark_sent_all(open),
        };
        let (host, verdict) = match relay.run() {
            Ok(()) => return,
            Err(Fault::Broken(_)) if open.is_closed() => return,
            Err(Fault::Broken(cause)) => return open.cut(&cause.to_string()),
            Err(Fault::Name(named, verdict)) => (named, verdict),
            Err(Fault::Unreadable(what)) => (open.host.clone(), Verdict::deny(Cause::Unreadable(what))),
        };
        self.events.record(refused(
            &verdict,
            &host,
            open.port,
            Details { operation: "request".into(), ..self.details.clone() },
        ));
        open.cut("what the client asked for was refused");
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let traffic = self.open.traffic();
        self.quotas.spend_bytes(&traffic);
        self.command.tally.lock().usage.add_traffic(&traffic);
        let details =
            Details { operation: "close".into(), traffic: Some(Box::new(traffic)), ..self.details.clone() };
        self.events.record(Event::new(
            Action::Connect,
            self.open.host.with_port(Some(self.open.port)),
            details,
        ));
        self.gateway.remove(&self.open);
    }
}
