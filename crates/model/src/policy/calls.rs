//! Which system calls a policy can name, and what each name stands for.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use syscalls::{aarch64, x86_64};

use crate::error::did_you_mean;
use crate::text::serde_as_text;
use crate::{Error, Result};

/// On only while `allowed` names them. The default list does, apart from `ptrace`.
const SWITCHED: [(&str, &str); 4] = [
    ("exec", "execve execveat"),
    // The filter lets `clone` through where it makes a thread.
    ("fork", "fork vfork clone"),
    ("kill", "kill tkill tgkill pidfd_send_signal rt_sigqueueinfo rt_tgsigqueueinfo"),
    ("ptrace", "ptrace process_vm_readv process_vm_writev pidfd_getfd kcmp process_madvise"),
];

/// On unless denied. A name such as `mkdir` covers its newer forms, or denying it would stop nothing.
const ORDINARY: [(&str, &str); 19] = [
    ("read", "read readv pread64 preadv preadv2"),
    ("write", "write writev pwrite64 pwritev pwritev2"),
    ("open", "open openat openat2 creat"),
    ("close", "close close_range"),
    ("stat", "stat lstat fstat newfstatat statx"),
    ("access", "access faccessat faccessat2"),
    ("readlink", "readlink readlinkat"),
    ("mkdir", "mkdir mkdirat"),
    ("mknod", "mknod mknodat"),
    ("unlink", "unlink unlinkat"),
    ("rename", "rename renameat renameat2"),
    ("link", "link linkat"),
    ("symlink", "symlink symlinkat"),
    ("chmod", "chmod fchmod fchmodat fchmodat2"),
    ("chown", "chown fchown lchown fchownat"),
    (
        "sockets",
        "socket socketpair bind listen accept accept4 connect shutdown getsockname getpeername getsockopt \
         setsockopt sendto sendmsg sendmmsg recvfrom recvmsg recvmmsg",
    ),
    (
        "memory",
        "brk mmap munmap mremap mprotect madvise msync mincore mlock mlock2 munlock mlockall munlockall \
         memfd_create membarrier mseal pkey_alloc pkey_free pkey_mprotect remap_file_pages map_shadow_stack \
         mbind get_mempolicy set_mempolicy set_mempolicy_home_node",
    ),
    (
        "threads",
        "futex futex_waitv futex_wake futex_wait futex_requeue set_tid_address set_robust_list \
         get_robust_list rseq gettid sched_yield",
    ),
    (
        "time",
        "time gettimeofday clock_gettime clock_getres clock_nanosleep nanosleep times alarm getitimer \
         setitimer timer_create timer_delete timer_settime timer_gettime timer_getoverrun timerfd_create \
         timerfd_settime timerfd_gettime",
    ),
];

/// On unless denied by their own names. Each acts on the caller, on what it has open, or within the
/// sandbox's namespaces, and the kernel refuses the privileged uses to a process without capabilities.
const UNGROUPED: &str = "\
    lseek dup dup2 dup3 fcntl flock ioctl pipe pipe2 sendfile splice tee vmsplice copy_file_range \
    fsync fdatasync sync syncfs sync_file_range fadvise64 readahead fallocate truncate ftruncate cachestat \
    getdents getdents64 getcwd chdir fchdir rmdir umask statfs fstatfs utime utimes utimensat futimesat \
    getxattr lgetxattr fgetxattr listxattr llistxattr flistxattr setxattr lsetxattr fsetxattr \
    removexattr lremovexattr fremovexattr name_to_handle_at \
    poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait epoll_pwait2 \
    eventfd eventfd2 signalfd signalfd4 inotify_init inotify_init1 inotify_add_watch inotify_rm_watch \
    io_setup io_destroy io_submit io_cancel io_getevents io_pgetevents \
    rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigtimedwait rt_sigsuspend sigaltstack pause \
    restart_syscall exit exit_group wait4 waitid pidfd_open \
    getpid getppid getpgid getpgrp setpgid getsid setsid \
    getuid geteuid getgid getegid getresuid getresgid getgroups setuid setgid setreuid setregid setresuid \
    setresgid setfsuid setfsgid setgroups capget capset \
    getrlimit setrlimit prlimit64 getrusage getpriority setpriority ioprio_get ioprio_set getcpu \
    sched_getaffinity sched_setaffinity sched_getparam sched_setparam sched_getscheduler sched_setscheduler \
    sched_getattr sched_setattr sched_get_priority_max sched_get_priority_min sched_rr_get_interval \
    shmget shmat shmdt shmctl semget semop semtimedop semctl msgget msgsnd msgrcv msgctl \
    mq_open mq_unlink mq_timedsend mq_timedreceive mq_notify mq_getsetattr \
    uname sysinfo getrandom arch_prctl prctl personality set_thread_area get_thread_area unshare \
    seccomp landlock_create_ruleset landlock_add_rule landlock_restrict_self";

/// A system call, by its x86-64 name on every architecture.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    pub name: &'static str,
    pub group: Option<&'static str>,
}

impl Call {
    /// Every call that a policy can allow. The rest would open the wall, or are unknown to us.
    pub fn allowable() -> impl Iterator<Item = Self> {
        let groups = SWITCHED.iter().chain(&ORDINARY).map(|(group, names)| (Some(*group), *names));
        let groups = groups.chain([(None, UNGROUPED)]);
        groups.flat_map(|(group, names)| names.split(' ').map(move |name| Self { name, group }))
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::allowable().find(|call| call.name == name)
    }

    /// Whether the call is off unless `allowed` names it.
    pub fn is_switched(self) -> bool {
        SWITCHED.iter().any(|(group, _)| Some(*group) == self.group)
    }

    /// The word that a user would write for it.
    pub fn label(self) -> &'static str {
        self.group.filter(|_| self.is_switched()).unwrap_or(self.name)
    }
}

fn group_names() -> impl Iterator<Item = &'static str> {
    SWITCHED.iter().chain(&ORDINARY).map(|(group, _)| *group)
}

/// A group or a Linux name in a policy. A word that is both means the group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CallName {
    Group(&'static str),
    Single(&'static str),
}

impl CallName {
    /// Whether it is on while no rule names it.
    pub fn is_on_by_default(self) -> bool {
        matches!(self, Self::Group(group) if ORDINARY.iter().any(|(own, _)| *own == group))
    }

    pub fn can_be_allowed(self) -> bool {
        match self {
            Self::Group(_) => true,
            Self::Single(name) => Call::named(name).is_some(),
        }
    }
}

impl FromStr for CallName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let word = match text.trim() {
            "execve" => "exec",
            "fstatat" => "newfstatat",
            word => word,
        };
        let single = || {
            let x86 = word.parse::<x86_64::Sysno>().map(|call| call.name());
            x86.or_else(|()| word.parse::<aarch64::Sysno>().map(|call| call.name())).ok()
        };
        let group = group_names().find(|group| *group == word);
        group.map(Self::Group).or_else(|| single().map(Self::Single)).ok_or_else(|| {
            let near = did_you_mean(word, Call::allowable().map(|call| call.name).chain(group_names()));
            Error::invalid(format!(
                "`{text}` is not a system call{near}; write a Linux name or a group such as exec, fork, \
                 kill or ptrace"
            ))
        })
    }
}

impl fmt::Display for CallName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Group(word) | Self::Single(word)) = self;
        f.write_str(word)
    }
}

serde_as_text!(CallName);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SystemCalls {
    pub allowed: Vec<CallName>,
    pub denied: Vec<CallName>,
}

impl Default for SystemCalls {
    fn default() -> Self {
        Self { allowed: ["exec", "fork", "kill"].map(CallName::Group).to_vec(), denied: Vec::new() }
    }
}

impl SystemCalls {
    /// Whoever lists `read` under `allowed` expects that the groups they left out are off. They are not.
    pub fn misleading_allowance(&self) -> Option<String> {
        let group_of = |name: &CallName| match *name {
            CallName::Group(group) => Some(group),
            CallName::Single(name) => Call::named(name)?.group,
        };
        let is_listed = |list: &[CallName], group: &'static str| list.contains(&CallName::Group(group));
        // One that lifts a denial of its group, or ties with one, is there for a reason.
        let is_idle = |name: &&CallName| {
            !group_of(name).is_some_and(|group| {
                SWITCHED.iter().any(|(own, _)| *own == group) || is_listed(&self.denied, group)
            }) && !self.denied.contains(name)
        };
        let idle = self.allowed.iter().find(is_idle)?;
        let left_on = ORDINARY.iter().map(|(group, _)| *group);
        let left_on: Vec<&str> = left_on
            .filter(|group| !is_listed(&self.allowed, group) && !is_listed(&self.denied, group))
            .collect();
        (!left_on.is_empty()).then(|| {
            format!(
                "systemCalls.allowed lists {idle}, which is on anyway: that list only switches exec, fork, kill and ptrace. \
                 These groups stay on too, unless systemCalls.denied names them: {}",
                left_on.join(", ")
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_allowable_call_exists_and_stands_once() {
        let mut seen = std::collections::HashSet::new();
        for call in Call::allowable() {
            assert!(call.name.parse::<x86_64::Sysno>().is_ok(), "{}", call.name);
            assert!(seen.insert(call.name), "{}", call.name);
        }
    }

    #[test]
    fn calls_that_open_the_wall_cannot_be_allowed() {
        for name in ["mount", "bpf", "io_uring_setup", "setns", "open_by_handle_at", "keyctl", "clone3"] {
            assert!(!name.parse::<CallName>().unwrap().can_be_allowed(), "{name}");
        }
    }
}
