//! Leaves the interceptor only its memory, and the sockets that it is given.

use std::io;

#[cfg(target_os = "linux")]
pub fn enter() -> io::Result<()> {
    use libc::*;
    use rustix::process::{self, DumpableBehavior, Resource, Rlimit};
    use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

    /// Past this it dies, and the next connection starts another.
    const MOST_MEMORY: u64 = 1 << 30;
    #[rustfmt::skip]
    const ALLOWED: &[c_long] = &[
        SYS_read, SYS_write, SYS_readv, SYS_writev, SYS_recvfrom, SYS_sendto, SYS_recvmsg, SYS_sendmsg, SYS_shutdown, SYS_close,
        SYS_fcntl, SYS_ioctl, SYS_setsockopt, SYS_epoll_ctl, SYS_epoll_pwait, SYS_epoll_pwait2,
        #[cfg(target_arch = "x86_64")] SYS_epoll_wait,
        SYS_brk, SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_futex, SYS_sched_yield, SYS_getrandom,
        SYS_clock_gettime, SYS_sigaltstack, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_restart_syscall, SYS_exit, SYS_exit_group,
    ];

    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let most =
        Some(process::getrlimit(Resource::Data).current.map_or(MOST_MEMORY, |own| own.min(MOST_MEMORY)));
    process::setrlimit(Resource::Data, Rlimit { current: most, maximum: most })?;
    let rules = ALLOWED.iter().map(|call| (*call, Vec::new())).collect();
    let machine = std::env::consts::ARCH.try_into().map_err(io::Error::other)?;
    let filter =
        SeccompFilter::new(rules, SeccompAction::Errno(EPERM.cast_unsigned()), SeccompAction::Allow, machine);
    let program = filter.and_then(BpfProgram::try_from).map_err(io::Error::other)?;
    seccompiler::apply_filter_all_threads(&program).map_err(io::Error::other)
}

/// Here it is only a process of its own.
#[cfg(not(target_os = "linux"))]
pub fn enter() -> io::Result<()> {
    Ok(())
}
