//! One command's wall as plain data. The engine compiles it, and the command's parent puts it in place.

use std::collections::BTreeSet;

use holdpen_model::RawPath;
use holdpen_sys::identity::Identity;
use serde::{Deserialize, Serialize};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Plan {
    /// The new root comes first, and each folder before what lies in it. Empty without a mount namespace.
    pub(crate) mounts: Vec<Mount>,
    /// Landlock refuses whatever no rule allows. Empty where a container is the wall, or there is none.
    /// A stub gets them apart, as a [`Ruleset`], since it may have made its mounts long before.
    #[serde(skip)]
    pub(crate) rules: Vec<Rule>,
    /// Without mounts: the paths that the broker must not let a command move, remove or replace.
    #[serde(skip)]
    pub(crate) pins: Vec<RawPath>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Ruleset {
    pub(crate) rules: Vec<Rule>,
    /// The broker binds and connects, so the command is given no right to.
    pub(crate) closes_tcp: bool,
}

impl Plan {
    pub fn ruleset(&self) -> Ruleset {
        Ruleset { rules: self.rules.clone(), closes_tcp: self.mounts.is_empty() }
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Mount {
    pub path: RawPath,
    pub is_folder: bool,
    pub source: Source,
    /// What the mount is put onto.
    pub base: Base,
    /// Paths beneath it that can be neither renamed nor removed, with whether each is a folder.
    pub pins: BTreeSet<(RawPath, bool)>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Source {
    /// An empty tmpfs for other mounts to fill, which is read-only afterwards.
    Empty {
        listable: bool,
    },
    /// The host's file or folder of the same path.
    Host {
        writable: bool,
    },
    Device,
    /// A private folder that lasts, at this path in the state folder.
    Stored(RawPath),
    /// A private folder that init keeps in memory, by its name.
    Staged(String),
    /// An empty, read-only file or folder of mode 000. It hides what is denied.
    Cover,
    /// No mount, but a symbolic link with this target.
    Link(RawPath),
    Text(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Base {
    /// A tmpfs of ours, in which mount points are made as they are needed.
    Empty,
    /// A private folder. Mount points are made there too, but a command may have put anything in their way.
    Private,
    /// The host's files. Nothing is ever created there.
    Host { writable: bool },
}

/// A Landlock rule. It gives a right to a file, or to all that is and ever will be beneath a folder.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Rule {
    pub path: RawPath,
    pub right: Right,
    /// A rule stays with its inode. This is set where a command or the host may put another at the path, so that the
    /// broker can tell when the rule no longer applies there.
    pub inode: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Right {
    /// Read, list and execute.
    Read,
    /// Also write, create, move and delete.
    Write,
    /// Also `ioctl` on devices.
    Device,
    /// Only `bind` a Unix socket.
    Bind,
    /// Only connect to a Unix socket that another process has bound.
    Connect,
}

impl Right {
    pub fn includes(self, other: Self) -> bool {
        match self {
            Self::Device => other != Self::Connect,
            Self::Write => matches!(other, Self::Read | Self::Write | Self::Bind),
            _ => self == other,
        }
    }
}

/// What an approval changes in the mounts of a running command.
#[derive(Debug, Serialize, Deserialize)]
pub struct MountUpdate {
    /// The whole of the wider wall.
    pub(crate) plan: Plan,
    pub(crate) identity: Identity,
    /// The indexes of its mounts that the command lacks.
    pub(crate) added: Vec<usize>,
    /// A mounted path that the host has lost, with the device and inode that it had.
    pub(crate) gone: Option<(RawPath, (u64, u64))>,
    /// Likewise, the writable files that a new folder takes in. Linux renames no mount point, even a covered one.
    pub(crate) absorbed: Vec<(RawPath, (u64, u64))>,
}
