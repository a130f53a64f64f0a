//! Typed messages, with descriptors, over a Unix socket. Each is a length and then JSON.

use std::io::{self, Read};
use std::net::Shutdown;
use std::sync::{Mutex, PoisonError};

use rustix::fd::{AsFd, BorrowedFd, OwnedFd};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::local::{self, Socket};

const MOST_BYTES: usize = 256 << 20;

/// Any thread may send. Only one at a time may receive.
#[derive(Debug)]
pub struct Channel {
    socket: Socket,
    sending: Mutex<()>,
}

impl Channel {
    pub fn new(socket: impl Into<Socket>) -> Self {
        Self { socket: socket.into(), sending: Mutex::new(()) }
    }

    pub fn pair() -> io::Result<(Self, Self)> {
        local::pair().map(|(one, other)| (Self::new(one), Self::new(other)))
    }

    pub fn socket(&self) -> &Socket {
        &self.socket
    }

    pub fn send(&self, message: &impl Serialize) -> io::Result<()> {
        self.send_with::<OwnedFd>(message, &[])
    }

    pub fn send_with<F: AsFd>(&self, message: &impl Serialize, descriptors: &[F]) -> io::Result<()> {
        let mut frame = vec![0; 4];
        serde_json::to_writer(&mut frame, message)?;
        let length = u32::try_from(frame.len() - 4).map_err(io::Error::other)?;
        frame[..4].copy_from_slice(&length.to_le_bytes());

        let descriptors: Vec<BorrowedFd<'_>> = descriptors.iter().map(AsFd::as_fd).collect();
        let _turn = self.sending.lock().unwrap_or_else(PoisonError::into_inner);
        local::send(&self.socket, &frame, &descriptors)
    }

    /// `None` once the other side has closed.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<Option<T>> {
        Ok(self.receive_with()?.map(|(message, _)| message))
    }

    pub fn receive_with<T: DeserializeOwned>(&self) -> io::Result<Option<(T, Vec<OwnedFd>)>> {
        let mut header = [0; 4];
        let Some(descriptors) = local::receive(&self.socket, &mut header)? else { return Ok(None) };
        let length = u32::from_le_bytes(header) as usize;
        if length > MOST_BYTES {
            return Err(io::Error::other("a message is larger than 256 MiB"));
        }
        let mut body = vec![0; length];
        (&self.socket).read_exact(&mut body)?;
        Ok(Some((serde_json::from_slice(&body)?, descriptors)))
    }

    /// Tells the other side that nothing more will come.
    pub fn finish_sending(&self) {
        let _ = self.socket.shutdown(Shutdown::Write);
    }
}

impl From<Channel> for OwnedFd {
    fn from(channel: Channel) -> Self {
        channel.socket.into()
    }
}

#[cfg(unix)]
impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
