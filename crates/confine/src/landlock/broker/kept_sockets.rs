//! The broker needs a copy of a socket to bind or connect it. Docker's filter refuses `pidfd_getfd`, which would lend
//! it one. There it keeps a copy of each socket that it has made, until that gets a peer or listens.

use std::collections::HashMap;
use std::os::fd::OwnedFd;

use holdpen_model::OrLog;
use holdpen_sys::descendants;
use holdpen_sys::identity::Identity;
use holdpen_sys::process_tree::ProcessTree;
use holdpen_trap::{Trap, errno_of};
use parking_lot::Mutex;
use rustix::fs::{self, FileType};
use rustix::io::{Errno, Result};

const MOST_KEPT: usize = 16_384;

pub struct KeptSockets {
    init: u32,
    identity: Identity,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    by_inode: HashMap<u64, OwnedFd>,
    count_after_sweep: usize,
    /// One of them may hold a port that the command has closed.
    may_hold_a_port: bool,
}

/// Of the socket behind one of the command's descriptors.
pub fn inode(trap: Trap<'_>, descriptor: i32) -> Result<u64> {
    let metadata = fs::fstat(trap.thread.handle(descriptor)?)?;
    (FileType::from_raw_mode(metadata.st_mode) == FileType::Socket)
        .then_some(metadata.st_ino)
        .ok_or(Errno::NOTSOCK)
}

impl KeptSockets {
    pub fn new(init: u32, identity: Identity) -> Self {
        Self { init, identity, state: Mutex::default() }
    }

    /// For a socket that the command is about to get.
    pub fn keep(&self, trap: Trap<'_>, socket: &OwnedFd) -> Result<()> {
        // Only a kernel that would lend us a descriptor looks for this one.
        if trap.thread.borrow(i32::MAX).err() == Some(Errno::BADF) {
            return Ok(());
        }
        let mut state = self.state.lock();
        if state.by_inode.len() > (state.count_after_sweep * 2 + 32).min(MOST_KEPT - 1) {
            self.sweep(&mut state);
        }
        if state.by_inode.len() >= MOST_KEPT {
            return Err(Errno::NOBUFS);
        }
        state.by_inode.insert(fs::fstat(socket)?.st_ino, socket.try_clone().map_err(errno_of)?);
        Ok(())
    }

    pub fn get(&self, trap: Trap<'_>, descriptor: i32) -> Result<OwnedFd> {
        match trap.thread.borrow(descriptor) {
            Err(Errno::PERM | Errno::NOSYS) => {
                let inode = inode(trap, descriptor)?;
                self.state.lock().by_inode.get(&inode).ok_or(Errno::ISCONN)?.try_clone().map_err(errno_of)
            }
            borrowed => borrowed,
        }
    }

    pub fn forget(&self, socket: &OwnedFd) {
        if let Ok(metadata) = fs::fstat(socket) {
            self.forget_inode(metadata.st_ino);
        }
    }

    pub fn forget_inode(&self, inode: u64) {
        self.state.lock().by_inode.remove(&inode);
    }

    /// For before a `bind`, which a copy of a closed socket could make fail.
    pub fn free_ports(&self) {
        let mut state = self.state.lock();
        if state.may_hold_a_port {
            self.sweep(&mut state);
        }
        state.may_hold_a_port = !state.by_inode.is_empty();
    }

    /// Drops the copies of the sockets that no process of the sandbox has open.
    fn sweep(&self, state: &mut State) {
        let Some(proc) = descendants::open_proc().or_log("open /proc") else { return };
        let open =
            ProcessTree { proc, in_memory: None, init: Some(self.init) }.open_files(self.identity).sockets;
        state.by_inode.retain(|inode, _| open.contains(inode));
        state.count_after_sweep = state.by_inode.len();
    }
}
