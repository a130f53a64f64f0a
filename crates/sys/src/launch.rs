//! Starts a program under a seccomp filter.
//!
//! The child shares this process's memory and descriptors until its `execve`. So the filter's
//! listener lands here, and the child makes no filtered call but that `execve`.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use rustix::process::Pid;

use crate::checked;
use crate::seccomp::Instruction;

pub struct Program<'a> {
    pub path: &'a CStr,
    pub argv: &'a [CString],
    pub env: &'a [CString],
    /// An empty one is not applied.
    pub filter: &'a [Instruction],
    /// Sent as the unused sixth argument. The filter lets `execve` and `exit` pass with it.
    pub exec_cookie: u64,
    /// The terminal whose foreground it becomes.
    pub foreground_of: Option<BorrowedFd<'a>>,
    /// The member lists of the cgroups that it joins.
    pub cgroups: &'a [OwnedFd],
}

pub enum Failure {
    Cgroup(io::Error),
    Filter(io::Error),
    Program(io::Error),
}

struct ChildState<'a> {
    cgroups: &'a [OwnedFd],
    has_joined: bool,
    path: *const c_char,
    argv: *const *const c_char,
    shell_argv: *const *const c_char,
    env: *const *const c_char,
    filter: libc::sock_fprog,
    exec_cookie: u64,
    terminal: c_int,
    listener: c_int,
    waits_killably: bool,
    errno: c_int,
}

const SHELL: &CStr = c"/bin/sh";

pub struct Launched {
    /// It is also the id of the program's process group.
    pub pid: Pid,
    pub listener: Option<OwnedFd>,
    /// Otherwise any signal can interrupt a call that the listener is working on.
    pub waits_killably: bool,
}

pub fn launch(program: &Program<'_>) -> Result<Launched, Failure> {
    let pointers = |words: &[CString]| -> Vec<*const c_char> {
        words.iter().map(|word| word.as_ptr()).chain([std::ptr::null()]).collect()
    };
    let (argv, env) = (pointers(program.argv), pointers(program.env));
    let shell_argv: Vec<_> =
        [SHELL.as_ptr(), program.path.as_ptr()].into_iter().chain(argv.iter().copied().skip(1)).collect();
    let length =
        u16::try_from(program.filter.len()).map_err(|error| Failure::Filter(io::Error::other(error)))?;
    let mut shared = ChildState {
        path: program.path.as_ptr(),
        argv: argv.as_ptr(),
        shell_argv: shell_argv.as_ptr(),
        env: env.as_ptr(),
        filter: libc::sock_fprog { len: length, filter: program.filter.as_ptr().cast_mut().cast() },
        exec_cookie: program.exec_cookie,
        terminal: program.foreground_of.map_or(-1, |terminal| terminal.as_raw_fd()),
        cgroups: program.cgroups,
        has_joined: false,
        listener: -1,
        waits_killably: false,
        errno: 0,
    };
    let mut stack = Vec::<u128>::with_capacity(4096);
    let top = stack.spare_capacity_mut().as_mut_ptr_range().end;
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::CLONE_FILES | libc::SIGCHLD;
    // SAFETY: CLONE_VFORK holds this thread until the child has left our memory, so the stack and
    // all that `shared` points to outlive it. The stack is 16-byte aligned and grows down from `top`.
    let pid = checked(unsafe { libc::clone(child, top.cast(), flags, (&raw mut shared).cast()) });
    let pid = pid.map_err(Failure::Program)?;
    // SAFETY: the child made this descriptor in our table, and nothing else knows of it.
    let listener = (shared.listener >= 0).then(|| unsafe { OwnedFd::from_raw_fd(shared.listener) });
    let error = io::Error::from_raw_os_error(shared.errno);
    match (Pid::from_raw(pid), listener) {
        (Some(pid), listener) if shared.errno == 0 && (listener.is_some() || length == 0) => {
            Ok(Launched { pid, listener, waits_killably: shared.waits_killably })
        }
        (_, None) if length == 0 && shared.has_joined => Err(Failure::Program(error)),
        (_, Some(_)) => Err(Failure::Program(error)),
        (_, None) if shared.has_joined => Err(Failure::Filter(error)),
        (_, None) => Err(Failure::Cgroup(error)),
    }
}

extern "C" fn child(shared: *mut c_void) -> c_int {
    // SAFETY: `launch` passes its `ChildState`, and is suspended meanwhile. Every pointer in it is valid
    // and NUL- or null-terminated. Only system calls are made, so nothing is allocated or locked.
    unsafe {
        let shared = &mut *shared.cast::<ChildState<'_>>();
        if let Some(error) = shared.cgroups.iter().find_map(|members| rustix::io::write(members, b"0").err())
        {
            shared.errno = error.raw_os_error();
            return 127;
        }
        shared.has_joined = true;
        libc::setpgid(0, 0);
        if shared.terminal >= 0 {
            libc::tcsetpgrp(shared.terminal, libc::getpid());
        }
        let nothing: libc::sigset_t = std::mem::zeroed();
        libc::sigprocmask(libc::SIG_SETMASK, &raw const nothing, std::ptr::null_mut());

        if shared.filter.len > 0 {
            (shared.listener, shared.waits_killably) = crate::seccomp::install(&shared.filter);
        }
        if shared.listener >= 0 || shared.filter.len == 0 {
            libc::syscall(
                libc::SYS_execve,
                shared.path,
                shared.argv,
                shared.env,
                0usize,
                0usize,
                shared.exec_cookie,
            );
            // As in a shell, a file without a known format is a script.
            if *libc::__errno_location() == libc::ENOEXEC {
                let (argv, env) = (shared.shell_argv, shared.env);
                libc::syscall(
                    libc::SYS_execve,
                    SHELL.as_ptr(),
                    argv,
                    env,
                    0usize,
                    0usize,
                    shared.exec_cookie,
                );
            }
        }
        shared.errno = *libc::__errno_location();
        libc::syscall(libc::SYS_exit, 127usize, 0usize, 0usize, 0usize, 0usize, shared.exec_cookie) as c_int
    }
}
