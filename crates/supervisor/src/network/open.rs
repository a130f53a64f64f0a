//! The part of a connection that other threads share: its destination, its counts, and a way to end it.

use std::net::{SocketAddr, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use holdpen_model::OrLog;
use holdpen_model::audit::Traffic;
use holdpen_model::policy::{Approval, Host};
use parking_lot::Mutex;

use super::relay;

pub struct OpenConnection {
    pub command_id: u64,
    pub host: Host,
    pub port: u16,
    /// What its command had been approved for when it was made.
    pub approved: Vec<Approval>,
    pub address: OnceLock<SocketAddr>,
    pub sent: AtomicU64,
    pub received: AtomicU64,
    pub has_sent_all: AtomicBool,
    ends: Mutex<Ends>,
}

#[derive(Default)]
struct Ends {
    /// The socket to the sandbox and the one to the server, while bytes are relayed.
    sockets: Option<Arc<[TcpStream; 2]>>,
    is_closed: bool,
    error: Option<String>,
}

impl OpenConnection {
    pub fn new(command_id: u64, host: Host, port: u16, approved: Vec<Approval>) -> Self {
        let (address, sent, received, has_sent_all, ends) = Default::default();
        Self { command_id, host, port, approved, address, sent, received, has_sent_all, ends }
    }

    /// Gives other threads the sockets to end. `false` if the connection was closed before it had any.
    pub fn attach(&self, sockets: &Arc<[TcpStream; 2]>) -> bool {
        let mut ends = self.ends.lock();
        if !ends.is_closed {
            ends.sockets = Some(Arc::clone(sockets));
        }
        !ends.is_closed
    }

    pub fn is_closed(&self) -> bool {
        self.ends.lock().is_closed
    }

    pub fn traffic(&self) -> Traffic {
        Traffic {
            host: self.host.to_string(),
            port: self.port,
            address: self.address.get().map(SocketAddr::ip),
            bytes_sent: self.sent.load(Ordering::Relaxed),
            bytes_received: self.received.load(Ordering::Relaxed),
            error: self.ends.lock().error.clone(),
        }
    }

    pub fn is_relaying(&self) -> bool {
        self.ends.lock().sockets.is_some()
    }

    /// Resets both sockets. The reason goes into the log.
    pub fn cut(&self, reason: &str) {
        let mut ends = self.ends.lock();
        ends.is_closed = true;
        ends.error.get_or_insert_with(|| reason.into());
        ends.sockets.iter().flat_map(|both| both.iter()).for_each(relay::reset);
    }

    /// Ends it without a reset towards the server, so bytes that the kernel has queued still arrive.
    pub fn close(&self) {
        let mut ends = self.ends.lock();
        ends.is_closed = true;
        if let Some([inner, outer]) = ends.sockets.as_deref() {
            relay::reset(inner);
            outer.shutdown(std::net::Shutdown::Both).or_log("shut down a connection");
        }
    }
}
