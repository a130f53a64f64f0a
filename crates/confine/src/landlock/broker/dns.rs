//! Serves a resolver that cannot use TCP, such as musl's. Its socket can send nothing, and the DNS stub's port is not
//! ours to take. So the watch reads the question from its `sendto`, the answer is sent from some other port, and
//! the broker makes the next receive, in which it gives the stub as the sender.

use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::os::fd::OwnedFd;

use holdpen_trap::{ReceiveBuffers, Reply, Trap, errno_of};
use parking_lot::Mutex;
use rustix::io::{Errno, Result};
use rustix::net::sockopt::Timeout;
use rustix::net::{self, AddressFamily, RecvFlags, SocketFlags, SocketType};

use super::kept_sockets::{self, KeptSockets};
use crate::addresses::DNS_STUB;

const LONGEST_PACKET: usize = 512;
const MOST_ASKERS: usize = 256;

/// The inodes of the sockets that have lately asked for a name.
#[derive(Default)]
pub struct DatagramAnswers(Mutex<VecDeque<u64>>);

impl DatagramAnswers {
    fn note_asker(&self, socket: &OwnedFd) -> Result<()> {
        let (inode, mut askers) = (rustix::fs::fstat(socket)?.st_ino, self.0.lock());
        askers.retain(|other| *other != inode);
        askers.truncate(MOST_ASKERS);
        askers.push_front(inode);
        Ok(())
    }

    /// For a resolver that connects first, and then sends with calls that are not trapped. Its socket is replaced by
    /// one end of a pair, which can reach nothing else. Returns its end and ours.
    pub fn replace(&self, trap: Trap<'_>, descriptor: i32, kept: &KeptSockets) -> Result<(OwnedFd, OwnedFd)> {
        let old = kept.get(trap, descriptor)?;
        let (theirs, ours) = trap.act(|| {
            net::socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)
        })?;
        rustix::fs::fcntl_setfl(&theirs, rustix::fs::fcntl_getfl(&old)?)?;
        net::sockopt::set_socket_timeout(
            &theirs,
            Timeout::Recv,
            net::sockopt::socket_timeout(&old, Timeout::Recv)?,
        )?;
        kept.forget(&old);
        kept.keep(trap, &theirs)?;
        self.note_asker(&theirs)?;
        trap.notification.put(&theirs, descriptor, true)?;
        Ok((theirs, ours))
    }

    pub fn deliver(&self, socket: &OwnedFd, answer: &[u8]) -> Result<()> {
        let own = holdpen_sys::net::bound_address(socket)?;
        self.note_asker(socket)?;
        // Bound to another address, it might share its port with a stranger, who would get the answer.
        if own.is_ipv4() && (own.ip().is_unspecified() || own.ip().is_loopback()) {
            let to = if own.ip().is_loopback() { own } else { (Ipv4Addr::LOCALHOST, own.port()).into() };
            UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))
                .and_then(|sender| sender.send_to(answer, to))
                .map_err(errno_of)?;
        }
        Ok(())
    }

    pub fn receive(
        &self,
        trap: Trap<'_>,
        descriptor: i32,
        buffers: ReceiveBuffers,
        socket: impl FnOnce() -> Result<OwnedFd>,
    ) -> Result<Reply> {
        let has_asked = |inode| self.0.lock().contains(&inode);
        if self.0.lock().is_empty() || !kept_sockets::inode(trap, descriptor).is_ok_and(has_asked) {
            return Ok(Reply::Proceed);
        }
        let mut answer = [0; LONGEST_PACKET];
        let received =
            socket().and_then(|socket| trap.act(|| net::recv(socket, &mut answer, RecvFlags::DONTWAIT)));
        let Ok((length, _)) = received else { return Ok(Reply::Proceed) };
        let word = |base: u64, index: u64| trap.thread.word(base.wrapping_add(8 * index));
        let (bytes, room, sender, sender_length) = match buffers {
            ReceiveBuffers::Plain { bytes, room, sender, sender_length } => {
                (bytes, room, sender, sender_length)
            }
            ReceiveBuffers::Header(header) => {
                // `msg_controllen` and `msg_flags`.
                trap.write_back(header.wrapping_add(40), &[0; 12])?;
                let vector = word(header, 2)?;
                (word(vector, 0)?, word(vector, 1)?, word(header, 0)?, header.wrapping_add(8))
            }
        };
        let length = length.min(room as usize);
        trap.write_back(bytes, &answer[..length])?;
        let mut space = [0; 4];
        if sender != 0
            && trap.thread.bytes(sender_length, &mut space).is_ok()
            && u32::from_ne_bytes(space) >= 16
        {
            let SocketAddr::V4(stub) = DNS_STUB else { return Err(Errno::AFNOSUPPORT) };
            let family = (libc::AF_INET as u16).to_ne_bytes();
            trap.write_back(
                sender,
                &[&family[..], &stub.port().to_be_bytes(), &stub.ip().octets(), &[0; 8]].concat(),
            )?;
            trap.write_back(sender_length, &16u32.to_ne_bytes())?;
        }
        Ok(Reply::Return(length))
    }
}
