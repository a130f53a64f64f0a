//! Sockets on macOS and Windows.

use std::io;
use std::net::TcpStream;
use std::time::Duration;

use rustix::fd::AsFd;
use socket2::{SockRef, Socket, Type};

/// Ends it with a reset, so that its peer cannot take a cut stream for a whole one.
pub fn reset(socket: &TcpStream) {
    let _ = SockRef::from(socket).set_linger(Some(Duration::ZERO));
    crate::host::abort(socket);
}

/// Wakes whoever waits for its connections. Only a connection does that here.
pub fn stop_listening(listener: impl AsFd) {
    let Ok(address) = SockRef::from(&listener.as_fd()).local_addr() else { return };
    let _ = Socket::new(address.domain(), Type::STREAM, None).and_then(|caller| caller.connect(&address));
}

/// Only Linux carries bytes between sockets without copying them.
pub enum Conduit {}

impl Conduit {
    pub fn new(_size: usize) -> Option<Self> {
        None
    }

    pub fn fill(&self, _from: &TcpStream, _most: usize) -> io::Result<usize> {
        match *self {}
    }

    pub fn drain(&self, _to: &TcpStream, _most: usize) -> io::Result<usize> {
        match *self {}
    }
}

/// The resolver is the system's own.
pub fn use_built_in_name_services() {}

/// Only Linux has a cheap way to ask.
pub fn listening_ports() -> Vec<u16> {
    Vec::new()
}
