//! Sockets between the processes of this host. They stand in for pipes too, which Windows cannot poll.

use std::io::{self, ErrorKind, Read, Write};
use std::os::windows::io::{AsRawHandle, AsRawSocket, FromRawHandle, FromRawSocket, OwnedHandle};
use std::path::Path;
use std::ptr::{null, null_mut};

use rustix::fd::{BorrowedFd, OwnedFd};
use socket2::{Domain, SockAddr, Type};
use windows_sys::Win32::Networking::WinSock::{
    FROM_PROTOCOL_INFO, INVALID_SOCKET, SIO_AF_UNIX_GETPEERPID, WSA_FLAG_NO_HANDLE_INHERIT,
    WSA_FLAG_OVERLAPPED, WSADuplicateSocketW, WSAIoctl, WSAPROTOCOL_INFOW, WSASocketW,
};
use windows_sys::Win32::System::Threading::{OpenProcess, PROCESS_TERMINATE, TerminateProcess};

use crate::checked;
use crate::host::succeeded;

pub use socket2::{Socket, Socket as Listener, Socket as PipeReader, Socket as PipeWriter};

/// Describes a socket that has been copied into another process.
type Ticket = [u8; size_of::<WSAPROTOCOL_INFOW>()];

pub fn pair() -> io::Result<(Socket, Socket)> {
    let (one, other) = crate::tcp::pair()?;
    one.set_nodelay(true).and_then(|()| other.set_nodelay(true))?;
    Ok((one.into(), other.into()))
}

pub fn pipe() -> io::Result<(PipeReader, PipeWriter)> {
    pair()
}

pub fn listen(path: &Path) -> io::Result<Listener> {
    let listener = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    listener.bind(&SockAddr::unix(path)?)?;
    listener.listen(128).map(|()| listener)
}

pub fn connect(path: &Path) -> io::Result<Socket> {
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.connect(&SockAddr::unix(path)?).map(|()| socket)
}

fn peer(socket: &Socket) -> io::Result<u32> {
    let (socket, mut pid, mut length) = (socket.as_raw_socket() as _, 0u32, 0);
    // SAFETY: the call writes four bytes to each place, and has ended when it returns.
    checked(unsafe {
        WSAIoctl(
            socket,
            SIO_AF_UNIX_GETPEERPID,
            null(),
            0,
            (&raw mut pid).cast(),
            4,
            &raw mut length,
            null_mut(),
            None,
        )
    })?;
    Ok(pid)
}

/// Kills the process that listens at the other end.
pub fn kill_peer(socket: &Socket) -> io::Result<()> {
    // SAFETY: the call touches no memory.
    let process = unsafe { OpenProcess(PROCESS_TERMINATE, 0, peer(socket)?) };
    succeeded((!process.is_null()).into())?;
    // SAFETY: the handle is new, so nothing else owns it.
    succeeded(unsafe { TerminateProcess(OwnedHandle::from_raw_handle(process).as_raw_handle(), 1) })
}

/// The number of tickets goes first, then they, and then the frame.
pub(crate) fn send(mut socket: &Socket, frame: &[u8], descriptors: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut bytes = vec![u8::try_from(descriptors.len()).map_err(io::Error::other)?];
    for descriptor in descriptors {
        let mut info = WSAPROTOCOL_INFOW::default();
        // SAFETY: the call fills one structure.
        checked(unsafe {
            WSADuplicateSocketW(descriptor.as_raw_socket() as _, peer(socket)?, &raw mut info)
        })?;
        // SAFETY: it is integers without padding.
        bytes.extend(unsafe { std::mem::transmute::<WSAPROTOCOL_INFOW, Ticket>(info) });
    }
    bytes.extend(frame);
    socket.write_all(&bytes)
}

/// Reads the start of a frame, and returns its descriptors. `None` once the other side has closed.
pub(crate) fn receive(mut socket: &Socket, header: &mut [u8]) -> io::Result<Option<Vec<OwnedFd>>> {
    use ErrorKind::{ConnectionAborted, ConnectionReset, UnexpectedEof};
    let mut count = [0];
    match socket.read_exact(&mut count) {
        Err(cause) if matches!(cause.kind(), UnexpectedEof | ConnectionReset | ConnectionAborted) => {
            return Ok(None);
        }
        other => other?,
    }
    let descriptors = (0..count[0]).map(|_| redeem(socket)).collect::<io::Result<_>>()?;
    socket.read_exact(header).map(|()| Some(descriptors))
}

fn redeem(mut socket: &Socket) -> io::Result<OwnedFd> {
    let mut ticket: Ticket = [0; _];
    socket.read_exact(&mut ticket)?;
    let (any, flags) = (FROM_PROTOCOL_INFO, WSA_FLAG_OVERLAPPED | WSA_FLAG_NO_HANDLE_INHERIT);
    // SAFETY: any bytes are a valid structure, which the call only reads.
    let made = unsafe {
        WSASocketW(any, any, any, &std::mem::transmute::<Ticket, WSAPROTOCOL_INFOW>(ticket), 0, flags)
    };
    succeeded((made != INVALID_SOCKET).into())?;
    // SAFETY: the socket is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_socket(made as _) })
}
