//! One admitted connection: it is dialled from the host, relayed, and logged with its byte counts when dropped.

use std::io;
use std::net::TcpStream;
use std::sync::Arc;

use holdpen_confine::HostPolicy;
use holdpen_model::audit::{Action, Details, Event};
use holdpen_model::link::Upstream;
use holdpen_model::policy::{Host, HostRule};
use holdpen_model::rules::{Cause, Operation, Verdict};

use super::dial::{self, Failure, Route};
use super::gateway::Gateway;
use super::inspect::{Fault, Inspector};
use super::open::OpenConnection;
use super::relay::{self, Relay};
use crate::command::CommandState;
use crate::events::CommandEvents;
use crate::quotas::Quotas;
use crate::sandbox::SandboxState;

pub struct Connection {
    pub sandbox: Arc<SandboxState>,
    pub command: Arc<CommandState>,
    pub events: CommandEvents,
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
        let open = &self.open;
        let Some(Route { stream, forwarding, .. }) = self.route.take() else { return relay::reset(&inner) };
        let sockets = Arc::new([inner, stream]);
        if !open.attach(&sockets) {
            return relay::reset(&sockets[0]);
        }
        // Many sites share one address, so the name in the TLS hello or the `Host` header must be allowed too.
        let check = |named: &Host| match HostPolicy::resolve(&self.sandbox.permissions.read(), &open.approved)
            .decide(named, Some(open.port))
        {
            Verdict { cause: Cause::HostRule(_), .. } => Ok(()),
            Verdict { cause: Cause::OwnLoopback, .. } if open.host.is_loopback() => Ok(()),
            verdict => Err(Fault::Name(named.clone(), Verdict { allowed: false, ..verdict })),
        };
        let relay = Relay {
            sockets: &sockets,
            inspector: Some(Inspector::new(&check, forwarding)),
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
