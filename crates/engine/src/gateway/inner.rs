//! The gateway's end inside the sandbox: a listener on its loopback, to which outbound connections are led.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use holdpen_confine::Confinement;
use holdpen_confine::addresses::LOOPBACK_TIME;
use holdpen_model::audit::Details;
use holdpen_model::link::{EventSink, Upstream};
use holdpen_model::policy::Host;
use holdpen_model::{Context, Error, OrLog, Result};
use holdpen_sys::net::bound_address;
use holdpen_sys::wait;
use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::net;

use super::names::{NameService, Names};
use crate::init_link::InitLink;

pub struct Gateway {
    confinement: Arc<dyn Confinement>,
    init: Arc<InitLink>,
    /// It is opened when a command first needs it.
    listener: OnceLock<Result<Mutex<TcpListener>>>,
    names: Arc<Names>,
}

impl Gateway {
    pub fn new(confinement: Arc<dyn Confinement>, init: Arc<InitLink>) -> Self {
        Self { confinement, init, listener: OnceLock::new(), names: Arc::default() }
    }

    pub fn open(&self) -> Result<&Mutex<TcpListener>> {
        let start = || {
            let (stub, listener) =
                self.confinement.network().open_gateway(&|resource| self.init.fetch(resource))?;
            if let Some((stub, names)) = stub.zip(Some(Arc::clone(&self.names))) {
                std::thread::Builder::new().spawn(move || names.serve(&stub)).cannot("start the DNS stub")?;
            }
            Ok(Mutex::new(listener))
        };
        self.listener.get_or_init(start).as_ref().map_err(Error::clone)
    }

    /// Notes which command is about to send a question from this socket, since a datagram tells only its port.
    pub fn expect_question(
        &self,
        socket: &OwnedFd,
        sink: &Arc<dyn EventSink>,
        details: Details,
    ) -> rustix::io::Result<()> {
        self.open().map_err(|_| Errno::NETDOWN)?;
        let (port, asker) = (bound_address(socket)?.port(), (Arc::downgrade(sink), details));
        self.names.askers.lock().extend([(0, asker.clone()), (port, asker)]);
        Ok(())
    }

    pub fn answer_question(&self, packet: &[u8], sink: &dyn EventSink, details: Details) -> Option<Vec<u8>> {
        self.names.answer(packet, sink, details)
    }

    /// Answers the questions that arrive on our end of a pair, until the command closes its own or falls silent.
    pub fn serve_resolver(
        &self,
        socket: OwnedFd,
        sink: &Arc<dyn EventSink>,
        details: Details,
    ) -> rustix::io::Result<()> {
        const MOST_RESOLVERS: usize = 512;
        const SILENCE: Duration = Duration::from_secs(60);
        // Each thread holds one reference.
        if Arc::strong_count(&self.names) > MOST_RESOLVERS {
            return Err(Errno::NOBUFS);
        }
        net::sockopt::set_socket_timeout(&socket, net::sockopt::Timeout::Recv, Some(SILENCE))?;
        let (names, sink, mut packet) =
            (Arc::clone(&self.names), Arc::downgrade(sink), [0; super::dns::LONGEST_PACKET]);
        let serve = move || {
            while let (Ok((length @ 1.., _)), Some(sink)) =
                (net::recv(&socket, &mut packet, net::RecvFlags::empty()), sink.upgrade())
            {
                if let Some(answer) = names.answer(&packet[..length], &*sink, details.clone()) {
                    net::send(&socket, &answer, net::SendFlags::DONTWAIT | net::SendFlags::NOSIGNAL)
                        .or_log("answer a resolver");
                }
            }
        };
        std::thread::Builder::new().spawn(serve).map(drop).map_err(|_| Errno::AGAIN)
    }

    pub fn name_service(&self, sink: &Arc<dyn EventSink>, details: Details) -> Box<dyn Upstream> {
        Box::new(NameService { names: Arc::clone(&self.names), sink: Arc::clone(sink), details })
    }

    /// The name that an address stands in for, or else the address.
    pub fn host_at(&self, address: IpAddr) -> Host {
        self.names.stand_ins.lock().name_at(address).map_or(Host::Address(address), Host::Name)
    }

    /// Connects a command's socket to us, and returns our end.
    pub(super) fn take_over(&self, socket: &OwnedFd, destination: SocketAddr) -> io::Result<TcpStream> {
        let listener = self.open().map_err(|_| Errno::NETDOWN)?.lock();
        // The program may ask for its peer, and gets the address that it named where that is local.
        let near: IpAddr = match destination.ip() {
            named if self.confinement.network().is_local(named) => named,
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
        let (own, deadline) = (bound_address(socket)?, Instant::now() + LOOPBACK_TIME);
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
        let connect = |ip: IpAddr| {
            self.confinement
                .network()
                .connect(SocketAddr::new(ip, port), &|resource| self.init.fetch(resource))
        };
        connect(Ipv4Addr::LOCALHOST.into())
            .or_else(|first| connect(Ipv6Addr::LOCALHOST.into()).map_err(|_| first))
    }
}
