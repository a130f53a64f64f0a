//! Turns the filter's rules into a seccomp program. Each call is either allowed or trapped.
//!
//! A refused call is trapped too, so that the watch can log it. The watch fails it by its registers alone, which
//! no thread can change, and without a watch a trapped call fails. So these refusals belong to the wall.

use holdpen_model::policy::Call;
use holdpen_sys::seccomp::{Instruction, Trapped};
use holdpen_trap::{Open, allowable, name_of, number_of};
use libc::{SECCOMP_RET_ALLOW as ALLOW, SECCOMP_RET_USER_NOTIF as NOTIFY};
use rustix::io::Errno;
use syscalls::Sysno;

use super::arguments::Test::{self, AnyBit, Is, NoBit, NoneOf, OneOf};
use super::arguments::{FAST_OPEN, SET_ID_FILE, SUBVOLUMES, When};
use super::bpf::{self, Treatment};
use super::rules::SyscallFilter;

#[cfg(target_arch = "x86_64")]
pub(super) const ARCHITECTURE: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
pub(super) const ARCHITECTURE: u32 = 0xc000_00b7;

pub(super) const MISSING: u32 = libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32;
/// Programs expect that calls from this number on may be missing, and fall back to older ones.
const FIRST_RECENT: i32 = 424;
const WRITING: u32 = (libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC) as u32;
const NO_FOLLOW: u32 = libc::AT_SYMLINK_NOFOLLOW as u32;
const EMPTY_PATH: u32 = libc::AT_EMPTY_PATH as u32;

/// An `fstat` of this descriptor is trapped. The watch gives the number to a file whose end it must learn of.
pub const WATCHED_DESCRIPTOR: i32 = 1001;

/// Programs try these to learn what they may use, and do without them.
const PROBED: &str = "subvolumes pidfd_send_signal MSG_FASTOPEN io_uring_setup userfaultfd perf_event_open keyctl \
    statmount listmount move_pages getxattrat setxattrat listxattrat removexattrat file_getattr lsm_get_self_attr \
    lsm_list_modules";

/// The command's own start must pass even where `exec` is denied, and before anyone listens. So `execve` and `exit`
/// are allowed with `exec_cookie`, a random number, in their unused sixth argument. It is empty without a wall.
pub fn compile(filter: &SyscallFilter, exec_cookie: u64) -> Vec<Instruction> {
    if !filter.capabilities.has_wall {
        return Vec::new();
    }
    let mut by_number = vec![Treatment::always(MISSING); Sysno::last().id() as usize + 2];
    for known in (0..=Sysno::last().id()).filter(|number| name_of(*number).is_some()) {
        by_number[known as usize].otherwise = NOTIFY;
    }
    for call in Call::allowable().filter(|call| filter.allows(*call)) {
        if let Some(number) = number_of(call.name) {
            by_number[number] = treat(filter, call.name);
        }
    }
    // Its flags lie in memory, where a filter cannot test them. C libraries fall back to `clone`.
    by_number[Sysno::clone3.id() as usize] = Treatment::always(MISSING);
    for call in [Sysno::execve, Sysno::exit] {
        let treatment = &mut by_number[call.id() as usize];
        if treatment.otherwise != ALLOW {
            treatment.cases.push((vec![Is(5, exec_cookie)], ALLOW));
        }
    }
    bpf::compile(ARCHITECTURE, NOTIFY, &by_number)
}

fn treat(filter: &SyscallFilter, call: &'static str) -> Treatment {
    let mut cases: Vec<_> = filter.argument_rules(call).map(|rule| (rule.tests.to_vec(), NOTIFY)).collect();
    match (call, trapped_when(filter, call)) {
        (_, Some([])) => return Treatment::always(NOTIFY),
        // It has an address only where this pointer is not null.
        ("sendto", _) => {
            cases.push((vec![Is(4, 0)], ALLOW));
            return Treatment { cases, otherwise: NOTIFY };
        }
        ("newfstatat" | "statx", tests) => {
            cases.push((vec![OneOf(0, &[WATCHED_DESCRIPTOR as u32])], NOTIFY));
            let walks = vec![
                NoneOf(0, &[libc::AT_FDCWD as u32]),
                AnyBit(if call == "statx" { 2 } else { 3 }, NO_FOLLOW),
            ];
            cases.extend((tests.is_some() && !filter.traps_walks).then_some((walks, ALLOW)));
            cases.extend(tests.map(|tests| (tests.to_vec(), NOTIFY)));
        }
        // A null action only asks for the present one.
        ("rt_sigaction", Some(tests)) => cases.extend([(vec![Is(1, 0)], ALLOW), (tests.to_vec(), NOTIFY)]),
        // The broker cannot read a process that is not dumpable. So that request succeeds, and does nothing.
        ("prctl", _) if !filter.capabilities.has_mounts => {
            cases.push((vec![OneOf(0, &[libc::PR_SET_DUMPABLE as u32])], libc::SECCOMP_RET_ERRNO));
        }
        (_, tests) => cases.extend(tests.map(|tests| (tests.to_vec(), NOTIFY))),
    }
    Treatment { cases, otherwise: ALLOW }
}

/// The uses of an allowed call that the watch or the broker must see: those for which all the tests hold.
pub(super) fn trapped_when(filter: &SyscallFilter, call: &str) -> Option<&'static [Test]> {
    let without_mounts = !filter.capabilities.has_mounts;
    let only_if = |applies: bool, tests: &'static [Test]| applies.then_some(tests);
    match call {
        "open" if !filter.traps_reads => Some(&[AnyBit(1, WRITING)]),
        "openat" if !filter.traps_reads => Some(&[AnyBit(2, WRITING)]),
        "open" | "openat" | "openat2" | "creat" | "execve" | "execveat" | "mkdir" | "mkdirat" | "mknod"
        | "mknodat" | "unlink" | "unlinkat" | "rmdir" | "rename" | "renameat" | "renameat2" | "link"
        | "linkat" | "symlink" | "symlinkat" | "chmod" | "fchmod" | "fchmodat" | "fchmodat2" | "chown"
        | "lchown" | "fchown" | "fchownat" | "truncate" | "connect" | "bind" | "sendmsg" | "sendmmsg" => {
            Some(&[])
        }
        "rt_sigaction" => Some(&[OneOf(0, &[libc::SIGCHLD as u32])]),
        "shmget" | "shmat" | "shmctl" | "semget" | "semop" | "semtimedop" | "semctl" | "msgget"
        | "msgsnd" | "msgrcv" | "msgctl" | "getcwd" => {
            only_if(without_mounts && !filter.capabilities.owns_machine, &[])
        }
        "fallocate" => only_if(filter.traps_allocations, &[]),
        // C libraries make `fstat` with these two, and an empty path.
        "fstat" => Some(&[OneOf(0, &[WATCHED_DESCRIPTOR as u32])]),
        "newfstatat" => only_if(filter.traps_queries, &[NoBit(3, EMPTY_PATH)]),
        "statx" => only_if(filter.traps_queries, &[NoBit(2, EMPTY_PATH)]),
        "stat" | "lstat" | "access" | "faccessat" | "faccessat2" | "readlink" | "readlinkat" | "chdir"
        | "fchdir" => only_if(filter.traps_queries, &[]),
        // The rest is what namespaces would have kept inside, and Landlock does not.
        "utime" | "utimes" | "futimesat" | "utimensat" | "setxattr" | "lsetxattr" | "fsetxattr"
        | "removexattr" | "lremovexattr" | "fremovexattr" | "getxattr" | "lgetxattr" | "listxattr"
        | "llistxattr" | "inotify_add_watch" | "getdents" | "getdents64" | "socket" | "socketpair"
        | "listen" | "getsockname" | "getpeername" | "statfs" | "kill" | "setpriority" | "ioprio_set" => {
            only_if(without_mounts, &[])
        }
        // Process 0 is the caller itself.
        "tkill" | "tgkill" | "rt_sigqueueinfo" | "rt_tgsigqueueinfo" | "prlimit64" | "sched_setaffinity"
        | "sched_setparam" | "sched_setscheduler" | "sched_setattr" => {
            only_if(without_mounts, &[NoneOf(0, &[0])])
        }
        "fcntl" => only_if(without_mounts, &[OneOf(1, &[libc::F_SETOWN as u32])]),
        // Only in the forms in which musl's resolver awaits its answer.
        "recvmsg" => only_if(!filter.capabilities.has_datagrams, &[OneOf(2, &[0])]),
        "recvfrom" => only_if(!filter.capabilities.has_datagrams, &[OneOf(3, &[0]), NoneOf(4, &[0])]),
        _ => None,
    }
}

/// Why a trapped call must fail.
pub struct Refused {
    pub name: &'static str,
    /// What a policy would have to allow, if one can.
    pub call: Option<Call>,
    pub errno: Errno,
    /// Programs try it unasked, and do without it.
    pub is_probe: bool,
}

impl Refused {
    /// `None` for a call that was trapped only to be watched.
    pub fn of(filter: &SyscallFilter, trapped: &Trapped) -> Option<Self> {
        if trapped.architecture != ARCHITECTURE {
            return Some(Self { name: "foreign ABI", call: None, errno: Errno::NOSYS, is_probe: false });
        }
        let is_recent = trapped.number >= FIRST_RECENT;
        match allowable(trapped.number) {
            None => Some(Self::new(name_of(trapped.number).unwrap_or("unknown"), None, is_recent)),
            Some(call) if !filter.allows(call) => Some(Self::new(call.label(), Some(call), is_recent)),
            Some(call) => Self::by_arguments(filter, call.name, &trapped.arguments, is_recent),
        }
    }

    /// The same for a [`holdpen_trap::ReadOnlyCall`], which no rule refuses by its arguments.
    pub fn is_read_refused(filter: &SyscallFilter, trapped: &Trapped) -> bool {
        trapped.architecture != ARCHITECTURE
            || !allowable(trapped.number).is_some_and(|call| filter.allows(call))
    }

    /// For an `openat2`, whose flags and mode have now been copied out of memory.
    pub fn of_openat2(filter: &SyscallFilter, open: &Open) -> Option<Self> {
        Self::by_arguments(filter, "openat", &[0, 0, open.flags.bits().into(), open.mode.into(), 0, 0], false)
    }

    fn by_arguments(
        filter: &SyscallFilter,
        call: &'static str,
        arguments: &[u64; 6],
        is_recent: bool,
    ) -> Option<Self> {
        let rule =
            filter.argument_rules(call).find(|rule| rule.tests.iter().all(|test| test.holds(arguments)))?;
        let needed = if let When::Without(needed) = rule.when { Call::named(needed) } else { None };
        Some(Self::new(rule.name, needed, is_recent))
    }

    /// Each gets the error that makes programs fall back to something else.
    fn new(name: &'static str, call: Option<Call>, is_recent: bool) -> Self {
        let errno = match name {
            _ if call.is_some() => Errno::PERM,
            "socket" => Errno::AFNOSUPPORT,
            SET_ID_FILE => Errno::PERM,
            FAST_OPEN => Errno::OPNOTSUPP,
            SUBVOLUMES => Errno::NOTTY,
            _ if is_recent => Errno::NOSYS,
            _ => Errno::PERM,
        };
        let is_probe =
            errno == Errno::AFNOSUPPORT || (call.is_none() && PROBED.split(' ').any(|one| one == name));
        Self { name, call, errno, is_probe }
    }
}
