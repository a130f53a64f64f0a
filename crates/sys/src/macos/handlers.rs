//! Catches the signals of macOS, and gives them Linux's numbers.

use std::sync::atomic::{AtomicU32, Ordering};

/// Linux's number, and the host's.
const NUMBERS: [(i32, i32); 10] = [
    (super::SIGALRM, libc::SIGALRM),
    (super::SIGHUP, libc::SIGHUP),
    (super::SIGINT, libc::SIGINT),
    (super::SIGQUIT, libc::SIGQUIT),
    (super::SIGUSR1, libc::SIGUSR1),
    (super::SIGUSR2, libc::SIGUSR2),
    (super::SIGTERM, libc::SIGTERM),
    (super::SIGCONT, libc::SIGCONT),
    (super::SIGTSTP, libc::SIGTSTP),
    (super::SIGWINCH, libc::SIGWINCH),
];

/// A bit for each of Linux's numbers.
static CAUGHT: AtomicU32 = AtomicU32::new(0);

fn own_number(signal: i32) -> Option<i32> {
    NUMBERS.iter().find(|(linux, _)| *linux == signal).map(|(_, own)| *own)
}

extern "C" fn hear(signal: libc::c_int) {
    // SAFETY: this thread's `errno` is always there. The call that was interrupted may still need it.
    let before = unsafe { *libc::__error() };
    NUMBERS.iter().filter(|(_, own)| *own == signal).for_each(|(linux, _)| super::post(*linux));
    // SAFETY: as above.
    unsafe { *libc::__error() = before };
}

fn set_action(signal: i32, action: libc::sighandler_t) {
    // SAFETY: the only handler is `hear`, which makes one write.
    own_number(signal).map(|own| unsafe { libc::signal(own, action) });
}

/// They go to the reader, in place of acting on us.
pub fn block(signals: &[i32]) {
    for (signal, _) in NUMBERS.iter().filter(|(linux, _)| signals.contains(linux)) {
        CAUGHT.fetch_or(1 << signal, Ordering::AcqRel);
        set_action(*signal, hear as *const () as libc::sighandler_t);
    }
}

pub fn unblock_all() {
    let caught = CAUGHT.swap(0, Ordering::AcqRel);
    for (signal, _) in NUMBERS.iter().filter(|(linux, _)| caught & (1 << linux) != 0) {
        set_action(*signal, libc::SIG_DFL);
    }
}

pub fn is_ignored(signal: i32) -> bool {
    // SAFETY: `sigaction` is plain data, and with a null new action the call only fills it.
    own_number(signal).is_some_and(|own| unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(own, std::ptr::null(), &raw mut action);
        action.sa_sigaction == libc::SIG_IGN
    })
}

/// The signal is ignored during `first`, which may send it to our own group.
pub fn obey_after(signal: i32, first: impl FnOnce()) {
    set_action(signal, libc::SIG_IGN);
    first();
    set_action(signal, libc::SIG_DFL);
    // SAFETY: `raise` has no preconditions.
    own_number(signal).map(|own| unsafe { libc::raise(own) });
    block(&[signal]);
}

pub fn stop_own_group() {
    let _ = rustix::process::kill_current_process_group(rustix::process::Signal::TSTP);
}
