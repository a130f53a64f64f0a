//! The calls that the watch looks into, and where each keeps its arguments.

use std::sync::OnceLock;

use holdpen_model::policy::Call;

use super::Duty;
use crate::wall::call_name;

type Known = (Option<Call>, Option<Shape>);

/// A call by its number. Its name is looked up only once.
pub fn known(number: i32) -> Known {
    static KNOWN: [OnceLock<Box<Known>>; 512] = [const { OnceLock::new() }; 512];
    let find = || {
        let call = call_name(number).and_then(Call::named);
        (call, call.and_then(|call| Shape::of(call.name)))
    };
    KNOWN.get(number as usize).map_or_else(find, |place| **place.get_or_init(|| Box::new(find())))
}

/// The indexes of a path's arguments. Without a folder it starts from the current one, and without
/// a name it is the folder's descriptor itself.
#[derive(Clone, Copy, Debug)]
pub struct PathAt {
    pub folder: Option<usize>,
    pub name: Option<usize>,
}

#[derive(Clone, Copy, Debug)]
pub enum Follow {
    Always,
    Never,
    /// Unless this argument has `AT_SYMLINK_NOFOLLOW`.
    ByFlags(usize),
}

#[derive(Clone, Copy, Debug)]
pub enum Shape {
    Open {
        path: PathAt,
        flags: usize,
    },
    /// `openat2`, whose flags lie in memory.
    OpenHow,
    Creat,
    Make {
        path: PathAt,
        operation: &'static str,
    },
    Change {
        path: PathAt,
        operation: &'static str,
        follow: Follow,
        mode: Option<usize>,
    },
    Delete {
        path: PathAt,
    },
    Rename {
        from: PathAt,
        to: PathAt,
        flags: Option<usize>,
    },
    Link {
        from: PathAt,
        to: PathAt,
        flags: Option<usize>,
    },
    Symlink {
        to: PathAt,
    },
    Start {
        path: PathAt,
        argv: usize,
    },
    Socket(SocketCall),
    Allocate,
    /// It is looked into only where the sandbox has no namespaces.
    Deputy(Duty),
    /// It only learns whether a path is there. `cp` and `ls` give up on that before they open.
    Look {
        path: PathAt,
        flags: Option<usize>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SocketCall {
    Connect,
    Bind,
    SendTo,
    /// Its address lies in a header. Of several, the first is looked at.
    SendMessage,
}

pub const fn plain(name: usize) -> PathAt {
    PathAt { folder: None, name: Some(name) }
}

pub const fn at(folder: usize) -> PathAt {
    PathAt { folder: Some(folder), name: Some(folder + 1) }
}

pub const DESCRIPTOR: PathAt = PathAt { folder: Some(0), name: None };

impl Shape {
    pub fn of(call: &str) -> Option<Self> {
        let chmod = |path, follow, mode| Self::Change { path, operation: "chmod", follow, mode: Some(mode) };
        let chown = |path, follow| Self::Change { path, operation: "chown", follow, mode: None };
        Some(match call {
            "open" => Self::Open { path: plain(0), flags: 1 },
            "openat" => Self::Open { path: at(0), flags: 2 },
            "openat2" => Self::OpenHow,
            "creat" => Self::Creat,
            "mkdir" => Self::Make { path: plain(0), operation: "mkdir" },
            "mkdirat" => Self::Make { path: at(0), operation: "mkdir" },
            "mknod" => Self::Make { path: plain(0), operation: "mknod" },
            "mknodat" => Self::Make { path: at(0), operation: "mknod" },
            "chmod" => chmod(plain(0), Follow::Always, 1),
            "fchmod" => chmod(DESCRIPTOR, Follow::Never, 1),
            "fchmodat" => chmod(at(0), Follow::Always, 2),
            "fchmodat2" => chmod(at(0), Follow::ByFlags(3), 2),
            "chown" => chown(plain(0), Follow::Always),
            "lchown" => chown(plain(0), Follow::Never),
            "fchown" => chown(DESCRIPTOR, Follow::Never),
            "fchownat" => chown(at(0), Follow::ByFlags(4)),
            "truncate" => {
                Self::Change { path: plain(0), operation: "truncate", follow: Follow::Always, mode: None }
            }
            "unlink" | "rmdir" => Self::Delete { path: plain(0) },
            "unlinkat" => Self::Delete { path: at(0) },
            "rename" => Self::Rename { from: plain(0), to: plain(1), flags: None },
            "renameat" => Self::Rename { from: at(0), to: at(2), flags: None },
            "renameat2" => Self::Rename { from: at(0), to: at(2), flags: Some(4) },
            "link" => Self::Link { from: plain(0), to: plain(1), flags: None },
            "linkat" => Self::Link { from: at(0), to: at(2), flags: Some(4) },
            "symlink" => Self::Symlink { to: plain(1) },
            "symlinkat" => Self::Symlink { to: at(1) },
            "execve" => Self::Start { path: plain(0), argv: 1 },
            "execveat" => Self::Start { path: at(0), argv: 2 },
            "stat" | "lstat" | "access" | "readlink" | "chdir" => Self::Look { path: plain(0), flags: None },
            "faccessat" | "faccessat2" | "readlinkat" => Self::Look { path: at(0), flags: None },
            "newfstatat" => Self::Look { path: at(0), flags: Some(3) },
            "statx" => Self::Look { path: at(0), flags: Some(2) },
            "fallocate" => Self::Allocate,
            "connect" => Self::Socket(SocketCall::Connect),
            "bind" => Self::Socket(SocketCall::Bind),
            "sendto" => Self::Socket(SocketCall::SendTo),
            "sendmsg" | "sendmmsg" => Self::Socket(SocketCall::SendMessage),
            _ => Self::Deputy(Duty::of(call)?),
        })
    }
}
