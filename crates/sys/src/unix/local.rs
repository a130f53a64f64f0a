//! Sockets and pipes between the processes of this host.

use std::io::{self, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::io::retry_on_intr;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use rustix::process::{Signal, kill_process};

pub use std::io::{PipeReader, PipeWriter, pipe};
pub use std::os::unix::net::{UnixListener as Listener, UnixStream as Socket};

const MOST_DESCRIPTORS: usize = 8;
#[cfg(target_os = "linux")]
const FLAGS: (SendFlags, RecvFlags) = (SendFlags::NOSIGNAL, RecvFlags::CMSG_CLOEXEC);
#[cfg(not(target_os = "linux"))]
const FLAGS: (SendFlags, RecvFlags) = (SendFlags::empty(), RecvFlags::empty());

pub fn pair() -> io::Result<(Socket, Socket)> {
    Socket::pair()
}

pub fn listen(path: &Path) -> io::Result<Listener> {
    Listener::bind(path)
}

/// It does not wait for a listener whose queue is full.
pub fn connect(path: &Path) -> io::Result<Socket> {
    let socket = socket2::Socket::new(socket2::Domain::UNIX, socket2::Type::STREAM, None)?;
    socket.set_write_timeout(Some(std::time::Duration::from_secs(1)))?;
    socket.connect(&socket2::SockAddr::unix(path)?)?;
    socket.set_write_timeout(None).map(|()| OwnedFd::from(socket).into())
}

/// Kills the process that listens at the other end.
pub fn kill_peer(socket: &Socket) -> io::Result<()> {
    Ok(kill_process(crate::host::peer(socket)?, Signal::KILL)?)
}

pub(crate) fn send(socket: &Socket, frame: &[u8], descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !descriptors.is_empty() && !control.push(SendAncillaryMessage::ScmRights(descriptors)) {
        return Err(io::Error::other("too many descriptors for one message"));
    }
    let whole = [IoSlice::new(frame)];
    let mut sent = retry_on_intr(|| sendmsg(socket, &whole, &mut control, FLAGS.0))?;
    while sent < frame.len() {
        sent += retry_on_intr(|| rustix::net::send(socket, &frame[sent..], FLAGS.0))?;
    }
    Ok(())
}

/// Reads the start of a frame, and returns its descriptors. `None` once the other side has closed.
pub(crate) fn receive(mut socket: &Socket, header: &mut [u8]) -> io::Result<Option<Vec<OwnedFd>>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let got = retry_on_intr(|| recvmsg(socket, &mut [IoSliceMut::new(header)], &mut control, FLAGS.1));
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
    socket.read_exact(&mut header[got.bytes..])?;
    #[cfg(not(target_os = "linux"))]
    descriptors.iter().try_for_each(|one| rustix::io::fcntl_setfd(one, rustix::io::FdFlags::CLOEXEC))?;
    Ok(Some(descriptors))
}
