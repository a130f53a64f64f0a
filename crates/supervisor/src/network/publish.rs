//! `--publish`: listens on a port of the host's loopback, and relays each connection to a server in the sandbox.

use std::net::{Ipv4Addr, Ipv6Addr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::thread;

use holdpen_model::audit::{Action, Details, Event, Traffic};
use holdpen_model::policy::{AuditLevel, PortMapping};
use holdpen_model::sandbox::{Port, Sandbox};
use holdpen_model::{Context, Error, OrLog, Result};
use parking_lot::Mutex;

use super::relay::{self, Relay};
use crate::quotas::Quotas;
use crate::sandbox::SandboxState;

/// Dropping it closes the port, and cuts the connections that came through it.
pub struct Published {
    pub port: Port,
    listeners: Vec<Arc<TcpListener>>,
    visits: Arc<Visits>,
    is_closed: Arc<AtomicBool>,
}

type Visits = Mutex<Vec<Weak<[TcpStream; 2]>>>;

/// Gives each of the sandbox's new mappings a port of the host that is free now.
pub fn reserve_ports(sandbox: &mut Sandbox) -> Result<()> {
    let choose = |mapping: &PortMapping| match sandbox.ports.iter().find(|port| port.mapping == *mapping) {
        Some(port) => Ok((port.clone(), None)),
        None => bind(*mapping, mapping.host_port).map(|(port, listener)| (port, Some(listener))),
    };
    let chosen: Vec<_> =
        sandbox.policy.permissions.network.publish.iter().map(choose).collect::<Result<_>>()?;
    sandbox.ports = chosen.into_iter().map(|(port, _)| port).collect();
    Ok(())
}

fn bind(mapping: PortMapping, host_port: u16) -> Result<(Port, TcpListener)> {
    let on = |port: u16| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    let bound = on(host_port).or_else(|cause| if mapping.host_port == 0 { on(0) } else { Err(cause) });
    bound.and_then(|listener| Ok((Port::new(mapping, listener.local_addr()?.port()), listener))).map_err(|cause| {
        let port = mapping.port;
        Error::invalid(format!(
            "cannot publish on the host's port {host_port}: {cause}; free it, or let `--publish 0:{port}` pick one"
        ))
    })
}

impl Published {
    pub fn open(sandbox: &Arc<SandboxState>, quotas: &Arc<Quotas>, reserved: &Port) -> Result<Self> {
        let (port, ipv4) = bind(reserved.mapping, reserved.host_port)?;
        let ipv6 = TcpListener::bind((Ipv6Addr::LOCALHOST, port.host_port)).or_log("publish a port on IPv6");
        let listeners = [ipv4].into_iter().chain(ipv6).map(Arc::new).collect();
        let published = Self { port, listeners, visits: Arc::default(), is_closed: Arc::default() };
        for listener in &published.listeners {
            let (listener, sandbox, quotas) = (Arc::clone(listener), Arc::clone(sandbox), Arc::clone(quotas));
            let (port, visits) = (published.port.port, Arc::clone(&published.visits));
            let is_closed = Arc::clone(&published.is_closed);
            thread::Builder::new()
                .spawn(move || accept(&listener, &sandbox, &quotas, port, &visits, &is_closed))
                .cannot("start a thread")?;
        }
        Ok(published)
    }
}

impl Drop for Published {
    fn drop(&mut self) {
        self.is_closed.store(true, Ordering::Release);
        for listener in &self.listeners {
            holdpen_sys::net::stop_listening(&**listener);
        }
        self.visits
            .lock()
            .iter()
            .filter_map(Weak::upgrade)
            .for_each(|both| both.iter().for_each(relay::reset));
    }
}

fn accept(
    listener: &TcpListener,
    sandbox: &Arc<SandboxState>,
    quotas: &Arc<Quotas>,
    port: u16,
    visits: &Arc<Visits>,
    is_closed: &AtomicBool,
) {
    for visitor in listener.incoming().take_while(|_| !is_closed.load(Ordering::Acquire)) {
        let (sandbox, quotas, visits) = (Arc::clone(sandbox), Arc::clone(quotas), Arc::clone(visits));
        match visitor {
            Ok(visitor) => {
                thread::Builder::new()
                    .spawn(move || visit(visitor, &sandbox, &quotas, port, &visits))
                    .or_log("start a thread for a published port");
            }
            Err(_) => thread::sleep(std::time::Duration::from_millis(10)),
        }
    }
}

fn visit(visitor: TcpStream, sandbox: &SandboxState, quotas: &Quotas, port: u16, visits: &Visits) {
    let _use = sandbox.idleness.begin_use();
    let Some(server) = sandbox.engine.reach(port).or_log("reach a published port inside") else {
        return relay::reset(&visitor);
    };
    let sockets = Arc::new([visitor, server]);
    {
        let mut visits = visits.lock();
        visits.retain(|visit| visit.strong_count() > 0);
        visits.push(Arc::downgrade(&sockets));
    }
    let (received, sent) = (AtomicU64::new(0), AtomicU64::new(0));
    let pace = &quotas.pace;
    if (Relay {
        sockets: &sockets,
        inspector: None,
        pace,
        counts: [&received, &sent],
        on_sent_all: &|| {},
        may_flow: &|| sandbox.suspension.await_resumption(|| false),
    })
    .run()
    .is_err()
    {
        sockets.iter().for_each(relay::reset);
    }
    let [bytes_sent, bytes_received] = [sent, received].map(|count| count.load(Ordering::Relaxed));
    let traffic =
        Traffic { host: "localhost".into(), port, bytes_sent, bytes_received, ..Traffic::default() };
    quotas.spend_bytes(&traffic);
    let details =
        Details { operation: "accept".into(), traffic: Some(Box::new(traffic)), ..Details::default() };
    if sandbox.current_permissions().audit != AuditLevel::Off {
        sandbox.recorder.push(Event::new(Action::Connect, format!("localhost:{port}"), details));
    }
}
