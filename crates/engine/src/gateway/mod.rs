//! The inner side of the gateway: it answers look-ups, and takes over connections that are bound
//! outside. The supervisor decides, dials and relays. Nothing here exists until it is needed.

pub mod dns;
mod held;
mod listeners;
mod loopback;
mod stand_ins;

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use holdpen_model::audit::Details;
use holdpen_model::link::{EventSink, Upstream};
use holdpen_model::policy::Host;
use holdpen_model::{Context, Error, Result};
use holdpen_sys::wait;
use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::net;

pub use held::hold;
pub use loopback::Loopback;
use stand_ins::StandIns;

use crate::init_link::InitLink;
use crate::orders::Errand;

/// Only a program that floods its own loopback makes a connection within it take longer.
const LOOPBACK_TIME: Duration = Duration::from_secs(5);

pub struct Gateway {
    init: Arc<InitLink>,
    listener: OnceLock<Result<Mutex<TcpListener>>>,
    names: Arc<Names>,
    /// `None` where the sandbox has a network of its own.
    pub loopback: Option<Loopback>,
}

type Asker = (Weak<dyn EventSink>, Details);

#[derive(Default)]
struct Names {
    stand_ins: Mutex<StandIns>,
    /// Who sends to the DNS stub from each port. Port 0 holds the latest.
    askers: Mutex<HashMap<u16, Asker>>,
}

impl Gateway {
    pub fn new(init: Arc<InitLink>, loopback: Option<Loopback>) -> Self {
        Self { init, loopback, listener: OnceLock::new(), names: Arc::default() }
    }

    pub fn open(&self) -> Result<&Mutex<TcpListener>> {
        let start = || {
            let (stub, listener) = match &self.loopback {
                Some(loopback) => loopback.open_gateway().cannot("open the gateway")?,
                None => self
                    .init
                    .fetch(Errand::Gateway)
                    .map(|[stub, listener]| (Some(stub.into()), listener.into()))?,
            };
            let names = Arc::clone(&self.names);
            stub.map(|stub| std::thread::Builder::new().spawn(move || names.serve(&stub)))
                .transpose()
                .cannot("start the DNS stub")?;
            Ok(Mutex::new(listener))
        };
        self.listener.get_or_init(start).as_ref().map_err(Error::clone)
    }

    /// Notes who is about to send a question from this socket.
    pub fn expect_question(
        &self,
        socket: &OwnedFd,
        sink: &Arc<dyn EventSink>,
        details: Details,
    ) -> rustix::io::Result<()> {
        self.open().map_err(|_| Errno::NETDOWN)?;
        let mut own = own_address(socket)?;
        if own.port() == 0 {
            net::bind(socket, &own)?;
            own = own_address(socket)?;
        }
        let asker = (Arc::downgrade(sink), details);
        self.names.askers.lock().extend([(0, asker.clone()), (own.port(), asker)]);
        Ok(())
    }

    pub fn answer_question(&self, packet: &[u8], sink: &dyn EventSink, details: Details) -> Option<Vec<u8>> {
        self.names.answer(packet, sink, details)
    }

    /// Answers the questions of one TCP connection, as if it led outside.
    pub fn name_service(&self, sink: &Arc<dyn EventSink>, details: Details) -> Box<dyn Upstream> {
        Box::new(NameService { names: Arc::clone(&self.names), sink: Arc::clone(sink), details })
    }

    /// The name that an address stands in for, or else the address.
    pub fn host_at(&self, address: IpAddr) -> Host {
        self.names.stand_ins.lock().name_at(address).map_or(Host::Address(address), Host::Name)
    }

    /// Connects a command's socket to us, and returns our end.
    fn take_over(&self, socket: &OwnedFd, destination: SocketAddr) -> io::Result<TcpStream> {
        let listener = self.open().map_err(|_| Errno::NETDOWN)?.lock();
        // The program may ask for its peer, and gets the address that it named where that is local.
        let is_local = destination.ip().to_canonical().is_loopback() || StandIns::covers(destination.ip());
        let near: IpAddr = match destination.ip() {
            named if is_local && (self.loopback.is_none() || named.to_canonical().is_loopback()) => named,
            IpAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(named) if named.to_ipv4_mapped().is_some() => {
                Ipv4Addr::LOCALHOST.to_ipv6_mapped().into()
            }
            IpAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
        };
        // A connection that a program has made to this port by itself leads nowhere.
        while listener.accept().is_ok() {}
        match net::connect(socket, &SocketAddr::new(near, listener.local_addr()?.port())) {
            Ok(()) | Err(Errno::INPROGRESS) => {}
            Err(error) => return Err(error.into()),
        }
        let (own, deadline) = (own_address(socket)?, Instant::now() + LOOPBACK_TIME);
        let is_own = |peer: SocketAddr| {
            (peer.ip().to_canonical(), peer.port()) == (own.ip().to_canonical(), own.port())
        };
        while Instant::now() < deadline {
            match listener.accept() {
                Ok((stream, peer)) if is_own(peer) => return Ok(stream),
                Ok(_) => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    _ = wait::readable([listener.as_fd()], Some(deadline))?
                }
                Err(error) => return Err(error),
            }
        }
        Err(Errno::TIMEDOUT.into())
    }

    /// Connects to a server inside, on either loopback address.
    pub fn reach(&self, port: u16) -> io::Result<TcpStream> {
        let connect = |address: IpAddr| {
            if let Some(loopback) = &self.loopback {
                let own = loopback.own_server(SocketAddr::new(address, port)).ok_or(Errno::CONNREFUSED)?;
                return TcpStream::connect_timeout(&own, LOOPBACK_TIME);
            }
            let [socket] =
                self.init.fetch(Errand::Socket { ipv6: address.is_ipv6() }).map_err(io::Error::other)?;
            net::sockopt::set_socket_timeout(&socket, net::sockopt::Timeout::Send, Some(LOOPBACK_TIME))?;
            net::connect(&socket, &SocketAddr::new(address, port))?;
            Ok(socket.into())
        };
        connect(Ipv4Addr::LOCALHOST.into())
            .or_else(|first: io::Error| connect(Ipv6Addr::LOCALHOST.into()).map_err(|_| first))
    }
}

impl Names {
    fn answer(&self, packet: &[u8], sink: &dyn EventSink, details: Details) -> Option<Vec<u8>> {
        let look_up =
            |name: &str| sink.look_up(name, details).map(|name| self.stand_ins.lock().address_of(name));
        dns::answer(&packet[..packet.len().min(dns::LONGEST_PACKET)], look_up)
    }
    fn serve(&self, stub: &UdpSocket) {
        let mut packet = [0; dns::LONGEST_PACKET];
        loop {
            let Ok((length, from)) = stub.recv_from(&mut packet) else { continue };
            let look_up = |name: &str| {
                let asker = {
                    let askers = self.askers.lock();
                    askers.get(&from.port()).or(askers.get(&0)).cloned()
                };
                let (sink, details) = asker?;
                sink.upgrade()?.look_up(name, details).map(|name| self.stand_ins.lock().address_of(name))
            };
            if let Some(reply) = dns::answer(&packet[..length], look_up) {
                let _ = stub.send_to(&reply, from);
            }
        }
    }
}

struct NameService {
    names: Arc<Names>,
    sink: Arc<dyn EventSink>,
    details: Details,
}

impl Upstream for NameService {
    fn dial(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn relay(&mut self, mut inner: TcpStream) {
        let _ = inner.set_nodelay(true);
        let mut answer_one = || {
            let mut length = [0; 2];
            inner.read_exact(&mut length).ok()?;
            let mut packet = vec![0; u16::from_be_bytes(length).into()];
            inner.read_exact(&mut packet).ok()?;
            let reply = self.names.answer(&packet, &*self.sink, self.details.clone())?;
            inner.write_all(&[&(reply.len() as u16).to_be_bytes()[..], &reply].concat()).ok()
        };
        while answer_one().is_some() {}
    }
}

fn own_address(socket: &OwnedFd) -> rustix::io::Result<SocketAddr> {
    net::getsockname(socket)?.try_into().map_err(|_| Errno::AFNOSUPPORT)
}
