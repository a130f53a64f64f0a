//! The addresses that `getsockname` and `getpeername` give for a socket that is not where the command put it. So a
//! server prints the port that it asked for, even if the host had that one.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;

use holdpen_trap::{Reply, Trap};
use parking_lot::Mutex;
use rustix::io::Result;
use rustix::net::SocketAddrAny;

const MOST_REMEMBERED: usize = 4096;

struct Shown {
    inode: u64,
    own: SocketAddrAny,
    peer: Option<SocketAddrAny>,
}

#[derive(Default)]
pub struct ShownAddresses(Mutex<VecDeque<Shown>>);

impl ShownAddresses {
    pub fn note(&self, socket: &OwnedFd, own: SocketAddrAny, peer: Option<SocketAddrAny>) -> Result<()> {
        let (inode, mut all) = (rustix::fs::fstat(socket)?.st_ino, self.0.lock());
        all.truncate(MOST_REMEMBERED);
        all.push_front(Shown { inode, own, peer });
        Ok(())
    }

    /// `buffer` and `length` are places in the command's memory.
    pub fn answer(
        &self,
        trap: Trap<'_>,
        socket: i32,
        is_peer: bool,
        buffer: u64,
        length: u64,
    ) -> Result<Reply> {
        let all = self.0.lock();
        let inode =
            (!all.is_empty()).then(|| trap.thread.handle(socket).and_then(rustix::fs::fstat).ok()).flatten();
        let inode =
            inode.filter(|found| found.st_mode & libc::S_IFMT == libc::S_IFSOCK).map(|found| found.st_ino);
        let shown = all.iter().find(|shown| Some(shown.inode) == inode);
        let Some(address) =
            shown.and_then(|shown| if is_peer { shown.peer.as_ref() } else { Some(&shown.own) })
        else {
            return Ok(Reply::Proceed);
        };
        let (bytes, mut room) = (holdpen_sys::net::bytes_of(address), [0; 4]);
        trap.thread.bytes(length, &mut room)?;
        trap.write_back(buffer, &bytes[..bytes.len().min(u32::from_ne_bytes(room) as usize)])?;
        trap.write_back(length, &(bytes.len() as u32).to_ne_bytes()).map(|()| Reply::DONE)
    }
}
