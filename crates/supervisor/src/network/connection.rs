//! One look-up or connection of a command, from its verdict to its entry in the log.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use holdpen_model::audit::{Action, Details, Event, Traffic};
use holdpen_model::link::{Admission, EventSink, Upstream};
use holdpen_model::policy::{Approval, Host, HostName, HostRule};
use holdpen_model::rules::{Cause, Operation, Verdict};
use parking_lot::Mutex;

use super::dial::{self, Failure, Route};
use super::inspect::{Fault, Inspector};
use super::relay::{self, Relay};
use crate::Command;

/// Each takes a thread.
const MOST_OPEN: usize = 4096;

/// What other threads may see and do of a connection.
pub struct Wire {
    pub command_id: u64,
    pub host: Host,
    pub port: u16,
    /// What its command had been approved for when it was made.
    pub approved: Vec<Approval>,
    pub address: OnceLock<SocketAddr>,
    pub sent: AtomicU64,
    received: AtomicU64,
    pub has_sent_all: AtomicBool,
    ends: Mutex<Ends>,
}

#[derive(Default)]
struct Ends {
    /// The inner and the outer one, while it is relayed.
    sockets: Option<Arc<[TcpStream; 2]>>,
    is_closed: bool,
    error: Option<String>,
}

impl Wire {
    pub fn is_relaying(&self) -> bool {
        self.ends.lock().sockets.is_some()
    }

    pub fn cut(&self, reason: &str) {
        let mut ends = self.ends.lock();
        ends.is_closed = true;
        ends.error.get_or_insert_with(|| reason.into());
        ends.sockets.iter().flat_map(|both| both.iter()).for_each(relay::reset);
    }

    /// What is already on its way out still arrives.
    pub fn close(&self) {
        let mut ends = self.ends.lock();
        ends.is_closed = true;
        if let Some([inner, outer]) = ends.sockets.as_deref() {
            relay::reset(inner);
            let _ = outer.shutdown(std::net::Shutdown::Both);
        }
    }
}

struct Connection {
    command: Arc<Command>,
    wire: Arc<Wire>,
    rule: HostRule,
    details: Details,
    route: Option<Route>,
}

impl Command {
    pub(crate) fn judge_name(&self, text: &str, details: Details) -> Option<HostName> {
        let (permissions, own) =
            (self.supervisor.gateway.rules.read().clone(), self.answers.lock().approved.clone());
        let mut verdict = permissions.reachable(&own).decide_name(text);
        let name = text.parse::<HostName>().ok();
        let target = name.as_ref().map_or(text.to_owned(), HostName::to_string);
        // Programs ask for the names of addresses, and do without them.
        let probe = target.ends_with(".arpa");
        // A stand-in gives nothing away, and lets the `connect` come that a person is asked about.
        let may_be_approved =
            |name: &HostName| permissions.to_connect(&Host::Name(name.clone()), None, &own).is_some();
        verdict.allowed |= permissions.ask.is_on() && !probe && name.as_ref().is_some_and(may_be_approved);
        let mut event =
            Event::new(Action::Dns, target, Details { operation: "lookup".into(), probe, ..details });
        if !verdict.allowed {
            let refusal = verdict.refusal(Operation::LookUp { name: &event.target });
            event = event.refused(refusal);
        }
        let is_recorded = self.record(event);
        name.filter(|_| is_recorded && verdict.allowed)
    }

    pub(crate) fn judge_connection(self: Arc<Self>, host: &Host, port: u16, details: Details) -> Admission {
        let gateway = &self.supervisor.gateway;
        // Held until the wire is listed, so that no revocation can miss it.
        let rules = gateway.rules.read();
        let answers = self.answers.lock();
        let approved: Vec<Approval> =
            answers.approved.iter().filter(|given| given.kind.is_network()).cloned().collect();
        let lacking = rules.to_connect(host, Some(port), &approved);
        if let Some(wanted) =
            lacking.as_ref().filter(|wanted| rules.ask.is_on() && !answers.denied.contains(wanted))
        {
            return Admission::Held(wanted.clone());
        }
        drop(answers);
        let verdict = rules.reachable(&approved).decide(host, Some(port));
        let rule = match if verdict.allowed && lacking.is_some() {
            Verdict::deny(Cause::NotApproved)
        } else {
            verdict
        } {
            Verdict { cause: Cause::OwnLoopback, .. } => return Admission::Inside,
            Verdict { cause: Cause::HostRule(rule), .. } => rule,
            verdict => {
                self.refuse(&verdict, host, port, details);
                return Admission::Refused;
            }
        };
        if gateway.wires.lock().len() >= MOST_OPEN {
            self.refuse(&Verdict::deny(Cause::TooManyOpen(MOST_OPEN)), host, port, details);
            return Admission::Refused;
        }
        let event = Event::new(
            Action::Connect,
            host.with_port(Some(port)),
            Details { outbound: true, ..details.clone() },
        );
        if !self.spend_connection() {
            return Admission::Refused;
        }
        let (address, sent, received, has_sent_all, ends) = Default::default();
        let wire = Arc::new(Wire {
            command_id: self.id,
            host: host.clone(),
            port,
            approved,
            address,
            sent,
            received,
            has_sent_all,
            ends,
        });
        gateway.wires.lock().push(Arc::clone(&wire));
        drop(rules);
        // It may wait for a `resume`. If its rule is revoked meanwhile, the dial finds it closed.
        if !self.record(event) {
            gateway.wires.lock().retain(|other| !Arc::ptr_eq(other, &wire));
            wire.has_sent_all.store(true, Ordering::Release);
            gateway.announce();
            return Admission::Refused;
        }
        Admission::Outside(Box::new(Connection { command: self, wire, rule, details, route: None }))
    }

    fn refuse(&self, verdict: &Verdict, host: &Host, port: u16, details: Details) {
        let event = Event::new(Action::Connect, host.with_port(Some(port)), details);
        self.record(event.refused(verdict.refusal(Operation::Connect { host, port: Some(port) })));
    }
}

impl Upstream for Connection {
    fn dial(&mut self) -> io::Result<()> {
        let Self { command, wire, rule, details, .. } = &*self;
        if wire.ends.lock().is_closed {
            return Err(rustix::io::Errno::NETUNREACH.into());
        }
        let rules = command.supervisor.gateway.rules.read().clone();
        match dial::dial(
            &rules.reachable(&wire.approved),
            rule,
            &wire.host,
            wire.port,
            &command.invocation.caller.proxies,
        ) {
            Ok(route) => {
                route.address.map(|address| wire.address.set(address));
                self.route = Some(route);
                Ok(())
            }
            Err(Failure::Refused(verdict)) => {
                command.refuse(&verdict, &wire.host, wire.port, details.clone());
                wire.cut("its address is not allowed");
                Err(rustix::io::Errno::NETUNREACH.into())
            }
            Err(Failure::Unreachable(cause)) => {
                command
                    .note_trouble(format!("cannot reach {}: {cause}", wire.host.with_port(Some(wire.port))));
                wire.cut(&cause.to_string());
                Err(cause)
            }
        }
    }

    fn relay(&mut self, inner: TcpStream) {
        let (wire, gateway) = (&self.wire, &self.command.supervisor.gateway);
        let Some(Route { stream, forwarding, .. }) = self.route.take() else { return relay::reset(&inner) };
        let sockets = Arc::new([inner, stream]);
        match &mut *wire.ends.lock() {
            Ends { is_closed: true, .. } => return relay::reset(&sockets[0]),
            ends => ends.sockets = Some(Arc::clone(&sockets)),
        }
        // Many sites share an address, so the name that the client asks of it must be allowed too.
        let check = |named: &Host| match gateway
            .rules
            .read()
            .reachable(&wire.approved)
            .decide(named, Some(wire.port))
        {
            Verdict { cause: Cause::HostRule(_), .. } => Ok(()),
            Verdict { cause: Cause::OwnLoopback, .. } if wire.host.is_loopback() => Ok(()),
            verdict => Err(Fault::Name(named.clone(), Verdict { allowed: false, ..verdict })),
        };
        let relay = Relay {
            sockets: &sockets,
            inspector: Some(Inspector::new(&check, forwarding)),
            pace: &gateway.pace,
            counts: [&wire.sent, &wire.received],
            may_flow: &|| self.command.await_resumption(),
            on_sent_all: &|| {
                wire.has_sent_all.store(true, Ordering::Release);
                gateway.announce();
            },
        };
        let (host, verdict) = match relay.run() {
            Ok(()) => return,
            Err(Fault::Broken(_)) if wire.ends.lock().is_closed => return,
            Err(Fault::Broken(cause)) => return wire.cut(&cause.to_string()),
            Err(Fault::Name(named, verdict)) => (named, verdict),
            Err(Fault::Unreadable(what)) => (wire.host.clone(), Verdict::deny(Cause::Unreadable(what))),
        };
        self.command.refuse(
            &verdict,
            &host,
            wire.port,
            Details { operation: "request".into(), ..self.details.clone() },
        );
        wire.cut("what the client asked for was refused");
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let (wire, gateway) = (&self.wire, &self.command.supervisor.gateway);
        let traffic = Traffic {
            host: wire.host.to_string(),
            port: wire.port,
            address: wire.address.get().map(SocketAddr::ip),
            bytes_sent: wire.sent.load(Ordering::Relaxed),
            bytes_received: wire.received.load(Ordering::Relaxed),
            error: wire.ends.lock().error.clone(),
        };
        self.command.spend_bytes(&traffic);
        let details =
            Details { operation: "close".into(), traffic: Some(Box::new(traffic)), ..self.details.clone() };
        self.command.record(Event::new(Action::Connect, wire.host.with_port(Some(wire.port)), details));
        wire.has_sent_all.store(true, Ordering::Release);
        gateway.wires.lock().retain(|other| !Arc::ptr_eq(other, wire));
        gateway.wires_changed.notify_all();
    }
}
