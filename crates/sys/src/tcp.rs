//! TCP within this host.

use std::io;
use std::net::{Ipv4Addr, TcpListener, TcpStream};

/// Unlike a pair of Unix sockets, it can pass on a reset.
pub fn pair() -> io::Result<(TcpStream, TcpStream)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let one = TcpStream::connect(listener.local_addr()?)?;
    loop {
        // Any process of the host may have got in first.
        let (other, peer) = listener.accept()?;
        if peer == one.local_addr()? {
            return Ok((one, other));
        }
    }
}
