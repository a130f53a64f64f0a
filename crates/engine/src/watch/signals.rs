//! A signal interrupts a trapped call that the watch has not yet received. Without `SA_RESTART` the program then sees
//! `EINTR` from a call such as `open`, which never gives it otherwise, and dash's globs come back empty.
//!
//! So `SIGCHLD` always gets that flag. Other signals are left alone, since programs use them to break a `read`.

use std::sync::LazyLock;

use holdpen_model::OrLog;
use holdpen_trap::Trap;

static IS_NEEDED: LazyLock<bool> = LazyLock::new(|| !holdpen_sys::seccomp::restarts_unreceived_calls());

/// `action` is the place of the kernel's `struct sigaction`, which C libraries make on the stack: a handler, then flags.
pub fn restart_after_children(trap: Trap<'_>, action: u64) {
    const RESTART: u64 = libc::SA_RESTART as u64;
    let mut bytes = [0; 16];
    if *IS_NEEDED && trap.thread.bytes(action, &mut bytes).is_ok() {
        let [handler, flags] = [0, 1].map(|index| u64::from_ne_bytes(bytes.as_chunks().0[index]));
        if handler > libc::SIG_IGN as u64 && flags & RESTART == 0 {
            trap.write_back(action + 8, &(flags | RESTART).to_ne_bytes()).or_log("add SA_RESTART");
        }
    }
}
