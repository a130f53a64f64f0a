//! Signals as something to read, in place of handlers.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, FromRawFd, OwnedFd};

use rustix::process::Pid;

use crate::checked;

pub use libc::{
    SIGALRM, SIGCONT, SIGHUP, SIGINT, SIGKILL, SIGPIPE, SIGQUIT, SIGSTOP, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2,
    SIGWINCH,
};

fn set_of(signals: &[i32]) -> libc::sigset_t {
    // SAFETY: zeroes are an empty set, and `sigaddset` refuses a number out of range.
    unsafe {
        let mut set: libc::sigset_t = std::mem::zeroed();
        for signal in signals {
            libc::sigaddset(&raw mut set, *signal);
        }
        set
    }
}

fn change_mask(how: libc::c_int, set: &libc::sigset_t) {
    // SAFETY: the set is valid, and the old mask is not asked for.
    unsafe { libc::pthread_sigmask(how, set, std::ptr::null_mut()) };
}

/// Blocks them in this thread, and in the threads that it starts.
pub fn block(signals: &[i32]) {
    change_mask(libc::SIG_BLOCK, &set_of(signals));
}

pub fn block_all() {
    block(&(1..=64).collect::<Vec<_>>());
}

/// Forgets the handlers, ignored signals and mask that this process inherited.
pub fn reset_all() {
    for signal in 1..=64 {
        // SAFETY: the default action runs no code of ours.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
    unblock_all();
}

pub fn unblock_all() {
    change_mask(libc::SIG_SETMASK, &set_of(&[]));
}

pub fn ignore(signal: i32) {
    // SAFETY: ignoring runs no code of ours.
    unsafe { libc::signal(signal, libc::SIG_IGN) };
}

pub fn is_ignored(signal: i32) -> bool {
    // SAFETY: `sigaction` is plain data, and with a null new action the call only fills it.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

/// Takes a blocked signal's default action now, as if it had not been blocked.
pub fn obey(signal: i32) {
    obey_after(signal, || {});
}

/// The signal is pending during `first`. So a SIGCONT that comes meanwhile calls a stop off.
pub fn obey_after(signal: i32, first: impl FnOnce()) {
    // SAFETY: `raise` has no preconditions.
    unsafe { libc::raise(signal) };
    first();
    change_mask(libc::SIG_UNBLOCK, &set_of(&[signal]));
    block(&[signal]);
}

pub fn stop_own_group() {
    let _ = rustix::process::kill_current_process_group(rustix::process::Signal::TSTP);
}

/// Sends any signal by number, to a process or to its group.
pub fn send(pid: Pid, signal: i32, to_group: bool) -> io::Result<()> {
    let target = pid.as_raw_nonzero().get();
    // SAFETY: `kill` touches no memory.
    checked(unsafe { libc::kill(if to_group { -target } else { target }, signal) }).map(drop)
}

#[derive(Debug)]
pub struct SignalReader(OwnedFd);

impl SignalReader {
    /// Blocks the signals. Make it before any thread, or another thread may take them.
    pub fn new(signals: &[i32]) -> io::Result<Self> {
        block(signals);
        // SAFETY: the set is valid for the call.
        let made =
            checked(unsafe { libc::signalfd(-1, &set_of(signals), libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) })?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(made) }))
    }

    /// A pending signal, without waiting.
    pub fn take(&self) -> Option<i32> {
        let mut info = [0; size_of::<libc::signalfd_siginfo>()];
        rustix::io::read(&self.0, &mut info).ok()?;
        let field = |at: usize| info[at..].first_chunk().map(|bytes| i32::from_ne_bytes(*bytes));
        let (signal, sender) = (field(0)?, field(std::mem::offset_of!(libc::signalfd_siginfo, ssi_pid))?);
        // What `stop_own_group` sends is for the others in the group.
        let is_own_stop = signal == libc::SIGTSTP && sender.cast_unsigned() == std::process::id();
        (!is_own_stop).then_some(signal)
    }
}

impl AsFd for SignalReader {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
