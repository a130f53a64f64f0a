//! The uses of allowed system calls that the filter refuses by their arguments.

use super::bpf::Test;

const NEW_NAMESPACE: u32 = (libc::CLONE_NEWNS
    | libc::CLONE_NEWUSER
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWCGROUP) as u32;
const NEW_TIME_NAMESPACE: u32 = 0x80;
const SET_ID: u32 = libc::S_ISUID | libc::S_ISGID;
const CREATING: u32 = (libc::O_CREAT | (libc::O_TMPFILE & !libc::O_DIRECTORY)) as u32;
pub const WRITING: u32 = (libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC) as u32;
const FAMILIES: &[u32] =
    &[libc::AF_UNIX as u32, libc::AF_INET as u32, libc::AF_INET6 as u32, libc::AF_NETLINK as u32];

#[derive(Clone, Copy, PartialEq)]
pub enum When {
    Always,
    StartedByRoot,
    /// The sandbox has no namespaces.
    Exposed,
    /// Nor has it a container of its own.
    AmongOthers,
    /// While the policy refuses this call, of which the use is another form.
    Without(&'static str),
}

/// A use of an allowed call that is refused: the call, when, its tests, and the name to report.
pub type Misuse = (&'static str, When, &'static [Test], &'static str);

pub const MISUSES: &[Misuse] = &[
    // A user namespace would bring back capabilities.
    ("clone", When::Always, &[Test::AnyBit(0, NEW_NAMESPACE)], "unshare"),
    ("unshare", When::Always, &[Test::AnyBit(0, NEW_NAMESPACE | NEW_TIME_NAMESPACE)], "unshare"),
    ("clone", When::Without("clone"), &[Test::NoBit(0, libc::CLONE_THREAD as u32)], "fork"),
    // With a listener of its own, a command could answer for itself once ours has closed.
    ("seccomp", When::Always, &[Test::AnyBit(1, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as u32)], "seccomp"),
    // Other families, such as vsock, are not held by a network namespace.
    ("socket", When::Always, &[Test::NoneOf(0, FAMILIES)], "socket"),
    ("socketpair", When::Always, &[Test::NoneOf(0, FAMILIES)], "socket"),
    ("ioctl", When::Always, &[Test::OneOf(1, &[libc::TIOCSTI as u32, libc::TIOCLINUX as u32])], "ioctl"),
    // A snapshot of btrfs or bcachefs passes neither Landlock nor a cover. FICLONE and its two kin share btrfs's type.
    (
        "ioctl",
        When::Always,
        &[Test::Masked(1, 0xff00, 0x9400), Test::NoneOf(1, &[0x4004_9409, 0x4020_940d, 0xc018_9436])],
        SUBVOLUMES,
    ),
    ("ioctl", When::Always, &[Test::Masked(1, 0xff00, 0xbc00)], SUBVOLUMES),
    // init needs its descriptors to end processes, and later commands would inherit its limits.
    ("prlimit64", When::Always, &[Test::OneOf(0, &[1])], "prlimit64"),
    // Naming a descriptor's owner sends it signals: F_SETOWN, F_SETOWN_EX, FIOSETOWN, SIOCSPGRP.
    ("fcntl", When::Without("kill"), &[Test::OneOf(1, &[8, 15])], "kill"),
    ("ioctl", When::Without("kill"), &[Test::OneOf(1, &[0x8901, 0x8902])], "kill"),
    // Such a file would hand its owner's rights to any user of the host.
    ("chmod", When::StartedByRoot, &[Test::AnyBit(1, SET_ID)], SET_ID_FILE),
    ("fchmod", When::StartedByRoot, &[Test::AnyBit(1, SET_ID)], SET_ID_FILE),
    ("fchmodat", When::StartedByRoot, &[Test::AnyBit(2, SET_ID)], SET_ID_FILE),
    ("fchmodat2", When::StartedByRoot, &[Test::AnyBit(2, SET_ID)], SET_ID_FILE),
    ("creat", When::StartedByRoot, &[Test::AnyBit(1, SET_ID)], SET_ID_FILE),
    ("mknod", When::StartedByRoot, &[Test::AnyBit(1, SET_ID)], SET_ID_FILE),
    ("mknodat", When::StartedByRoot, &[Test::AnyBit(2, SET_ID)], SET_ID_FILE),
    ("open", When::StartedByRoot, &[Test::AnyBit(1, CREATING), Test::AnyBit(2, SET_ID)], SET_ID_FILE),
    ("openat", When::StartedByRoot, &[Test::AnyBit(2, CREATING), Test::AnyBit(3, SET_ID)], SET_ID_FILE),
    // Its mode lies in memory, where a filter cannot look.
    ("openat2", When::StartedByRoot, &[], "openat2"),
    ("openat2", When::Exposed, &[], "openat2"),
    // Before its third version, Landlock lets a file be emptied that is opened for reading.
    (
        "open",
        When::Exposed,
        &[Test::AnyBit(1, TRUNCATING), Test::NoBit(1, FOR_WRITING)],
        READ_ONLY_TRUNCATION,
    ),
    (
        "openat",
        When::Exposed,
        &[Test::AnyBit(2, TRUNCATING), Test::NoBit(2, FOR_WRITING)],
        READ_ONLY_TRUNCATION,
    ),
    (
        "open",
        When::Exposed,
        &[Test::AnyBit(1, TRUNCATING), Test::AnyBit(1, 1), Test::AnyBit(1, 2)],
        READ_ONLY_TRUNCATION,
    ),
    (
        "openat",
        When::Exposed,
        &[Test::AnyBit(2, TRUNCATING), Test::AnyBit(2, 1), Test::AnyBit(2, 2)],
        READ_ONLY_TRUNCATION,
    ),
    // They change a file through a descriptor for reading: FS_IOC_SETFLAGS, FSSETXATTR, SETVERSION, ENABLE_VERITY
    // and SET_ENCRYPTION_POLICY, and ext4's own SETVERSION.
    (
        "ioctl",
        When::Exposed,
        &[Test::OneOf(1, &[0x4008_6602, 0x401c_5820, 0x4008_7602, 0x4080_6685, 0x800c_6613, 0x4008_6604])],
        "ioctl",
    ),
    // Whom these would signal lies in memory, or behind a descriptor.
    ("fcntl", When::Exposed, &[Test::OneOf(1, &[15])], "F_SETOWN_EX"),
    ("ioctl", When::Exposed, &[Test::OneOf(1, &[0x8901, 0x8902])], "FIOSETOWN"),
    ("pidfd_send_signal", When::Exposed, &[], "pidfd_send_signal"),
    // It would connect without the watch.
    ("sendto", When::Exposed, &[Test::AnyBit(3, libc::MSG_FASTOPEN as u32)], FAST_OPEN),
    ("sendmsg", When::Exposed, &[Test::AnyBit(2, libc::MSG_FASTOPEN as u32)], FAST_OPEN),
    ("sendmmsg", When::Exposed, &[Test::AnyBit(3, libc::MSG_FASTOPEN as u32)], FAST_OPEN),
    (
        "socket",
        When::Exposed,
        &[Test::OneOf(0, &[libc::AF_NETLINK as u32]), Test::NoneOf(2, &[libc::NETLINK_ROUTE as u32])],
        "socket",
    ),
    // Their objects have numbers that anyone can guess, and no path that Landlock could judge.
    ("shmget", When::AmongOthers, &[], SYSTEM_V),
    ("shmat", When::AmongOthers, &[], SYSTEM_V),
    ("shmctl", When::AmongOthers, &[], SYSTEM_V),
    ("semget", When::AmongOthers, &[], SYSTEM_V),
    ("semop", When::AmongOthers, &[], SYSTEM_V),
    ("semtimedop", When::AmongOthers, &[], SYSTEM_V),
    ("semctl", When::AmongOthers, &[], SYSTEM_V),
    ("msgget", When::AmongOthers, &[], SYSTEM_V),
    ("msgsnd", When::AmongOthers, &[], SYSTEM_V),
    ("msgrcv", When::AmongOthers, &[], SYSTEM_V),
    ("msgctl", When::AmongOthers, &[], SYSTEM_V),
    ("mq_open", When::AmongOthers, &[], "mq_open"),
    ("mq_unlink", When::AmongOthers, &[], "mq_unlink"),
];
const TRUNCATING: u32 = libc::O_TRUNC as u32;
const FOR_WRITING: u32 = (libc::O_WRONLY | libc::O_RDWR) as u32;
const READ_ONLY_TRUNCATION: &str = "O_TRUNC without writing";
pub const SUBVOLUMES: &str = "subvolumes";
pub const FAST_OPEN: &str = "MSG_FASTOPEN";
pub const SYSTEM_V: &str = "System V IPC";
pub const SET_ID_FILE: &str = "setuid or setgid mode";
