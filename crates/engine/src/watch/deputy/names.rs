//! Answers a resolver that cannot use TCP, such as musl's. Its socket can send nothing, and the stub's port is
//! not ours to take. So the question is read from its call, and the answer's sender is written into the next.

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::os::fd::OwnedFd;

use holdpen_model::audit::Details;
use holdpen_sys::seccomp::Answer;
use rustix::io::{Errno, Result};
use rustix::net::{self, RecvFlags};

use super::{Deputy, errno};
use crate::orders::DNS_STUB;
use crate::watch::Trap;

const LONGEST_PACKET: usize = 512;
const MOST_ASKERS: usize = 256;

fn own_address(socket: &OwnedFd) -> Result<SocketAddr> {
    net::getsockname(socket)?.try_into().map_err(|_| Errno::AFNOSUPPORT)
}

impl Trap<'_> {
    pub(in crate::watch) fn answer_question(&self, socket: &OwnedFd, details: Details) -> Result<Answer> {
        let deputy =
            self.watch.deputy.as_ref().filter(|_| self.call() == "sendto").ok_or(Errno::NETUNREACH)?;
        let mut question = vec![0; (self.argument(2) as usize).min(LONGEST_PACKET)];
        self.caller.bytes(self.argument(1), &mut question)?;
        if own_address(socket)?.port() == 0 {
            net::bind(socket, &own_address(socket)?)?;
        }
        let (inode, mut askers) = (rustix::fs::fstat(socket)?.st_ino, deputy.askers.lock());
        askers.retain(|other| *other != inode);
        askers.truncate(MOST_ASKERS);
        askers.push_front(inode);
        drop(askers);
        let own = own_address(socket)?;
        // Bound to another address, it might share its port with a stranger who would get the answer.
        let to = if own.ip().to_canonical().is_loopback() {
            own.ip().to_canonical()
        } else {
            Ipv4Addr::LOCALHOST.into()
        };
        let is_its_own = own.is_ipv4() && (own.ip().is_unspecified() || own.ip().is_loopback());
        if let Some(answer) =
            self.watch.shared.gateway.answer_question(&question, &**self.sink, details).filter(|_| is_its_own)
        {
            UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))
                .and_then(|sender| sender.send_to(&answer, (to, own.port())))
                .map_err(errno)?;
        }
        Ok(Answer::Return(self.argument(2) as usize))
    }

    pub(super) fn receive_answer(&self, deputy: &Deputy, has_header: bool) -> Result<Answer> {
        let has_asked = |inode| deputy.askers.lock().contains(&inode);
        let socket = (!deputy.askers.lock().is_empty() && self.socket_inode().is_ok_and(has_asked))
            .then(|| self.socket());
        let mut answer = [0; LONGEST_PACKET];
        let Some(Ok((length, _))) = socket.map(|socket| net::recv(socket?, &mut answer, RecvFlags::DONTWAIT))
        else {
            return Ok(Answer::Proceed);
        };
        let word = |base: u64, place: u64| self.caller.word(base.wrapping_add(8 * place));
        // Where the sender goes, its room's size, the bytes, and how many fit.
        let (sender, size, buffer, room) = match (has_header, self.argument(1)) {
            (true, header) => (
                word(header, 0)?,
                header.wrapping_add(8),
                word(word(header, 2)?, 0)?,
                word(word(header, 2)?, 1)?,
            ),
            (false, buffer) => (self.argument(4), self.argument(5), buffer, self.argument(2)),
        };
        let (length, SocketAddr::V4(stub)) = (length.min(room as usize), DNS_STUB) else {
            return Err(Errno::AFNOSUPPORT);
        };
        self.write_back(buffer, &answer[..length])?;
        let mut space = [0; 4];
        if sender != 0 && self.caller.bytes(size, &mut space).is_ok() && u32::from_ne_bytes(space) >= 16 {
            self.write_back(
                sender,
                &[
                    &(libc::AF_INET as u16).to_ne_bytes()[..],
                    &stub.port().to_be_bytes(),
                    &stub.ip().octets(),
                    &[0; 8],
                ]
                .concat(),
            )?;
            self.write_back(size, &16u32.to_ne_bytes())?;
        }
        if has_header {
            // It has no control data, and no flags.
            self.write_back(self.argument(1).wrapping_add(40), &[0; 12])?;
        }
        Ok(Answer::Return(length))
    }
}
