//! A trapped call with its arguments copied out. Calls that differ only in how they pass them are one variant.

use std::ffi::OsString;

use holdpen_sys::ipc::Kind;
use rustix::fs::{OFlags, ResolveFlags, Timestamps};

use crate::address::Address;
use crate::view::Located;

pub enum Syscall {
    Open(Open),
    /// `mkdir`, or `mknod`, whose `mode` also holds the file's type.
    Make {
        at: Located,
        is_folder: bool,
        mode: u32,
    },
    Change {
        at: Located,
        change: Change,
    },
    Delete {
        at: Located,
        is_folder: bool,
    },
    Rename {
        from: Located,
        to: Located,
        flags: u32,
    },
    Link {
        from: Located,
        to: Located,
    },
    Symlink {
        target: OsString,
        at: Located,
    },
    Exec {
        at: Located,
        argv: Vec<String>,
    },
    /// `stat` and its kin, which learn whether a path is there without opening it.
    Stat {
        at: Located,
        query: Query,
    },
    /// `getdents64`, with the place and the size of its buffer, or the obsolete `getdents`.
    List {
        descriptor: i32,
        buffer: Option<(u64, u32)>,
    },
    /// `fallocate`.
    Allocate {
        descriptor: i32,
        mode: i32,
        start: u64,
        length: u64,
    },
    Socket {
        family: u16,
        kind: u32,
        protocol: i32,
    },
    /// `descriptors` is where the two numbers go.
    SocketPair {
        family: u16,
        kind: u32,
        descriptors: u64,
    },
    Bind {
        socket: i32,
        address: Address,
    },
    Listen {
        socket: i32,
    },
    Connect {
        socket: i32,
        address: Address,
    },
    /// `sendmmsg` has an address for each message. `payload` is the place and length of `sendto`'s bytes.
    Send {
        socket: i32,
        addresses: Vec<Address>,
        payload: Option<(u64, usize)>,
    },
    Receive {
        socket: i32,
        buffers: ReceiveBuffers,
    },
    /// A signal, a limit or a priority for other processes. As with `kill`, 0 is the caller's own, a negative
    /// number is a process group, and -1 is everyone.
    OnProcess {
        target: i32,
    },
    /// `getsockname` or `getpeername`, with the places of the address and of its length.
    AddressOf {
        socket: i32,
        is_peer: bool,
        buffer: u64,
        length: u64,
    },
    /// `rt_sigaction` for `SIGCHLD`, with the place of the new action.
    HandleChildren {
        action: u64,
    },
    /// `getcwd`.
    CurrentFolder {
        buffer: u64,
        room: u32,
    },
    /// `shmget` and its kin. `size` is in bytes or in semaphores.
    IpcGet {
        kind: Kind,
        key: i32,
        size: u64,
        flags: i32,
    },
    /// Any other call on such an object. `command` is that of `shmctl` and its kin.
    IpcUse {
        kind: Kind,
        id: i32,
        command: Option<i32>,
    },
    /// It only looks at a path that could not be read. The kernel fails it, or the wall decides.
    Unread,
}

impl Syscall {
    /// The file that it acts on. For a move or a link, that is the old name.
    pub fn subject(&self) -> Option<&Located> {
        match self {
            Self::Open(Open { at, .. })
            | Self::Make { at, .. }
            | Self::Change { at, .. }
            | Self::Delete { at, .. }
            | Self::Rename { from: at, .. }
            | Self::Link { from: at, .. }
            | Self::Symlink { at, .. }
            | Self::Exec { at, .. }
            | Self::Stat { at, .. } => Some(at),
            _ => None,
        }
    }
}

pub struct Open {
    pub at: Located,
    pub flags: OFlags,
    pub mode: u32,
    /// `None` for all but `openat2`.
    pub how: Option<OpenHow>,
}

impl Open {
    /// Whether it may make or change the file. `O_PATH` makes Linux ignore the other flags.
    pub fn writes(&self) -> bool {
        let writing = OFlags::WRONLY | OFlags::RDWR | OFlags::TRUNC | OFlags::CREATE;
        self.flags.intersects(writing) && !self.flags.contains(OFlags::PATH)
    }
}

/// `openat2`'s limits on how its path may be resolved, and the path as it was given.
pub struct OpenHow {
    pub resolve: ResolveFlags,
    pub folder: i32,
    pub name: OsString,
}

pub enum Change {
    Mode(u32),
    /// `u32::MAX` leaves an id as it is.
    Owner {
        user: u32,
        group: u32,
    },
    Size(u64),
    Times(Timestamps),
    SetAttribute {
        name: OsString,
        value: Vec<u8>,
        flags: u32,
    },
    RemoveAttribute {
        name: OsString,
    },
}

#[derive(Clone, Copy)]
pub enum Query {
    Stat {
        buffer: u64,
    },
    Statx {
        buffer: u64,
        mask: u32,
    },
    Access {
        mode: i32,
    },
    ReadLink {
        buffer: u64,
        room: u32,
    },
    ChangeFolder,
    /// Extended attributes, `statfs` and `inotify`.
    Other,
}

/// Where a received datagram and its sender go. Nothing is read through these unless the broker has a datagram.
#[derive(Clone, Copy)]
pub enum ReceiveBuffers {
    /// The `msghdr` of `recvmsg`.
    Header(u64),
    /// The arguments of `recvfrom`.
    Plain { bytes: u64, room: u64, sender: u64, sender_length: u64 },
}
