//! Typed messages, with descriptors, over a Unix socket. Each is a length and then JSON.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Mutex, PoisonError};

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, send, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

const MOST_DESCRIPTORS: usize = 8;
const MOST_BYTES: usize = 256 << 20;

/// Any thread may send. Only one at a time may receive.
#[derive(Debug)]
pub struct Channel {
    socket: UnixStream,
    sending: Mutex<()>,
}

impl Channel {
    pub fn new(socket: impl Into<UnixStream>) -> Self {
        Self { socket: socket.into(), sending: Mutex::new(()) }
    }

    pub fn pair() -> io::Result<(Self, Self)> {
        UnixStream::pair().map(|(one, other)| (Self::new(one), Self::new(other)))
    }

    pub fn socket(&self) -> &UnixStream {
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
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(&descriptors)) {
            return Err(io::Error::other("too many descriptors for one message"));
        }
        let _turn = self.sending.lock().unwrap_or_else(PoisonError::into_inner);
        let whole = [IoSlice::new(&frame)];
        let mut sent = retry_on_intr(|| sendmsg(&self.socket, &whole, &mut control, SendFlags::NOSIGNAL))?;
        while sent < frame.len() {
            sent += retry_on_intr(|| send(&self.socket, &frame[sent..], SendFlags::NOSIGNAL))?;
        }
        Ok(())
    }

    /// `None` once the other side has closed.
    pub fn receive<T: DeserializeOwned>(&self) -> io::Result<Option<T>> {
        Ok(self.receive_with()?.map(|(message, _)| message))
    }

    pub fn receive_with<T: DeserializeOwned>(&self) -> io::Result<Option<(T, Vec<OwnedFd>)>> {
        let mut header = [0; 4];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::CMSG_CLOEXEC;
        let got =
            retry_on_intr(|| recvmsg(&self.socket, &mut [IoSliceMut::new(&mut header)], &mut control, flags));
        let got = match got {
            Ok(got) if got.bytes > 0 => got,
            Ok(_) | Err(rustix::io::Errno::CONNRESET) => return Ok(None),
            Err(error) => return Err(error.into()),
        };
        let mut descriptors = Vec::new();
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(rights) = message {
                descriptors.extend(rights);
            }
        }
        if got.flags.contains(ReturnFlags::CTRUNC) {
            return Err(io::Error::other("too many open files; raise `ulimit -n`"));
        }
        (&self.socket).read_exact(&mut header[got.bytes..])?;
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

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
