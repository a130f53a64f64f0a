//! The uses of allowed system calls that the filter refuses by their arguments, each with its reason.
//!
//! `why` reads this table on every host, so it spells Linux's constants out. They are the same on x86-64 and aarch64.

use Test::{AnyBit, Masked, NoBit, NoneOf, OneOf};
use When::{Always, AmongOthers, StartedByRoot, Without, WithoutMounts};

/// A test of one argument, by its index. All but `Is` read its low 32 bits, as the kernel does of an `int`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Test {
    AnyBit(usize, u32),
    NoBit(usize, u32),
    OneOf(usize, &'static [u32]),
    NoneOf(usize, &'static [u32]),
    /// The argument, a mask, and what the masked argument must be.
    Masked(usize, u32, u32),
    Is(usize, u64),
}

impl Test {
    pub fn holds(self, arguments: &[u64; 6]) -> bool {
        match self {
            AnyBit(index, mask) => arguments[index] as u32 & mask != 0,
            NoBit(index, mask) => arguments[index] as u32 & mask == 0,
            OneOf(index, values) => values.contains(&(arguments[index] as u32)),
            NoneOf(index, values) => !values.contains(&(arguments[index] as u32)),
            Masked(index, mask, value) => arguments[index] as u32 & mask == value,
            Self::Is(index, value) => arguments[index] == value,
        }
    }
}

#[derive(Clone, Copy)]
pub enum When {
    Always,
    StartedByRoot,
    WithoutMounts,
    /// Without mounts, and on a machine that also runs other things than this sandbox.
    AmongOthers,
    /// While the policy refuses this call, of which the use is another form.
    Without(&'static str),
}

pub struct ArgumentRule {
    pub calls: &'static [&'static str],
    pub when: When,
    /// The use is refused if all of them hold. Without any, every use is.
    pub tests: &'static [Test],
    /// What the log calls it.
    pub name: &'static str,
    /// What `why` calls it, after "except".
    pub exception: &'static str,
}

pub const SUBVOLUMES: &str = "subvolumes";
pub const FAST_OPEN: &str = "MSG_FASTOPEN";
pub const SET_ID_FILE: &str = "setuid or setgid mode";

/// `CLONE_NEWNS`, and `CLONE_NEWCGROUP` to `CLONE_NEWNET`.
pub const NEW_NAMESPACE: u32 = 0x7e02_0000;
const NEW_TIME_NAMESPACE: u32 = 0x80;
pub const CLONE_THREAD: u32 = 0x1_0000;
pub const NEW_LISTENER: u32 = 8;
pub const SET_ID: u32 = 0o6000;
/// `O_CREAT`, and the bit that only `O_TMPFILE` has.
pub const CREATING: u32 = 0o20_000_100;
pub const O_TRUNC: u32 = 0o1000;
pub const MSG_FASTOPEN: u32 = 0x2000_0000;
/// `AF_UNIX`, `AF_INET`, `AF_INET6` and `AF_NETLINK`.
pub const FAMILIES: &[u32] = &[1, 2, 10, 16];
/// `TIOCSTI` and `TIOCLINUX`.
pub const TYPING: &[u32] = &[0x5412, 0x541c];
/// `FICLONE`, `FICLONERANGE` and `FIDEDUPERANGE`, which share their type with btrfs's own requests.
const CLONING: &[u32] = &[0x4004_9409, 0x4020_940d, 0xc018_9436];
/// `FS_IOC_SETFLAGS`, `FSSETXATTR`, `SETVERSION`, `ENABLE_VERITY`, `SET_ENCRYPTION_POLICY`, and ext4's `SETVERSION`.
const SETTING_FLAGS: &[u32] = &[0x4008_6602, 0x401c_5820, 0x4008_7602, 0x4080_6685, 0x800c_6613, 0x4008_6604];
const F_SETOWN: u32 = 8;
const F_SETOWN_EX: u32 = 15;
/// `FIOSETOWN` and `SIOCSPGRP`.
const SETTING_OWNER: &[u32] = &[0x8901, 0x8902];

const fn rule(
    calls: &'static [&'static str],
    when: When,
    tests: &'static [Test],
    name: &'static str,
    exception: &'static str,
) -> ArgumentRule {
    ArgumentRule { calls, when, tests, name, exception }
}

const fn set_id(calls: &'static [&'static str], tests: &'static [Test]) -> ArgumentRule {
    rule(calls, StartedByRoot, tests, SET_ID_FILE, "to set the setuid or setgid bit")
}

const fn truncation(calls: &'static [&'static str], tests: &'static [Test]) -> ArgumentRule {
    rule(
        calls,
        WithoutMounts,
        tests,
        "O_TRUNC without writing",
        "to empty a file without opening it for writing",
    )
}

#[rustfmt::skip]
pub const ARGUMENT_RULES: &[ArgumentRule] = &[
    // A new user namespace would give the command capabilities.
    rule(&["clone"], Always, &[AnyBit(0, NEW_NAMESPACE)], "unshare", "to make a namespace"),
    rule(&["unshare"], Always, &[AnyBit(0, NEW_NAMESPACE | NEW_TIME_NAMESPACE)], "unshare", "to make a namespace"),
    rule(&["clone"], Without("clone"), &[NoBit(0, CLONE_THREAD)], "fork", "to make a process"),
    // With a listener of its own, a command could answer its own trapped calls once ours has closed.
    rule(&["seccomp"], Always, &[AnyBit(1, NEW_LISTENER)], "seccomp", "to make a listener"),
    // Other families, such as vsock, are not confined by a network namespace.
    rule(&["socket", "socketpair"], Always, &[NoneOf(0, FAMILIES)], "socket", "for a family other than Unix, IP or netlink"),
    // These put keys into a terminal, for whoever reads it next.
    rule(&["ioctl"], Always, &[OneOf(1, TYPING)], "ioctl", "to type into a terminal"),
    // A snapshot of btrfs or bcachefs copies files past both Landlock and a covering mount.
    rule(&["ioctl"], Always, &[Masked(1, 0xff00, 0x9400), NoneOf(1, CLONING)], SUBVOLUMES, "on subvolumes"),
    rule(&["ioctl"], Always, &[Masked(1, 0xff00, 0xbc00)], SUBVOLUMES, "on subvolumes"),
    // init needs its descriptors to end processes, and later commands would inherit its limits.
    rule(&["prlimit64"], Always, &[OneOf(0, &[1])], "prlimit64", "on process 1"),
    // A descriptor's owner gets signals from it, so naming one is a form of `kill`.
    rule(&["fcntl"], Without("kill"), &[OneOf(1, &[F_SETOWN, F_SETOWN_EX])], "kill", "to direct signals"),
    rule(&["ioctl"], Without("kill"), &[OneOf(1, SETTING_OWNER)], "kill", "to direct signals"),
    // Such a file would hand its owner's rights to any user of the host.
    set_id(&["chmod", "fchmod", "creat", "mknod"], &[AnyBit(1, SET_ID)]),
    set_id(&["fchmodat", "fchmodat2", "mknodat"], &[AnyBit(2, SET_ID)]),
    set_id(&["open"], &[AnyBit(1, CREATING), AnyBit(2, SET_ID)]),
    set_id(&["openat"], &[AnyBit(2, CREATING), AnyBit(3, SET_ID)]),
    // Before its third version, Landlock does not see that these empty the file. Access mode 3 is neither read nor write.
    truncation(&["open"], &[Masked(1, O_TRUNC | 3, O_TRUNC)]),
    truncation(&["open"], &[Masked(1, O_TRUNC | 3, O_TRUNC | 3)]),
    truncation(&["openat"], &[Masked(2, O_TRUNC | 3, O_TRUNC)]),
    truncation(&["openat"], &[Masked(2, O_TRUNC | 3, O_TRUNC | 3)]),
    // They change a file through a descriptor for reading, which a read-only mount refuses and Landlock does not.
    rule(&["ioctl"], WithoutMounts, &[OneOf(1, SETTING_FLAGS)], "ioctl", "to set a file's flags"),
    // The process that these would signal is named in memory or by a descriptor, where the broker cannot pin it down.
    rule(&["fcntl"], WithoutMounts, &[OneOf(1, &[F_SETOWN_EX])], "F_SETOWN_EX", "F_SETOWN_EX"),
    rule(&["ioctl"], WithoutMounts, &[OneOf(1, SETTING_OWNER)], "FIOSETOWN", "to direct signals"),
    rule(&["pidfd_send_signal"], WithoutMounts, &[], "pidfd_send_signal", ""),
    // TCP Fast Open connects without a `connect`, which the broker must make.
    rule(&["sendto", "sendmmsg"], WithoutMounts, &[AnyBit(3, MSG_FASTOPEN)], FAST_OPEN, "with MSG_FASTOPEN"),
    rule(&["sendmsg"], WithoutMounts, &[AnyBit(2, MSG_FASTOPEN)], FAST_OPEN, "with MSG_FASTOPEN"),
    // Programs need NETLINK_ROUTE, which is 0, to list addresses. The other protocols reach the host's processes.
    rule(&["socket"], WithoutMounts, &[OneOf(0, &[16]), NoneOf(2, &[0])], "socket", "for netlink other than routes"),
    // These queues have names, but no path that Landlock could judge.
    rule(&["mq_open"], AmongOthers, &[], "mq_open", ""),
    rule(&["mq_unlink"], AmongOthers, &[], "mq_unlink", ""),
];
