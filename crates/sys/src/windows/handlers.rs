//! Turns the console's events into Linux's signals. Windows has no job control.

use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use windows_sys::Win32::System::Console::{CTRL_BREAK_EVENT, CTRL_C_EVENT, SetConsoleCtrlHandler};

use super::{SIGHUP, SIGINT, SIGQUIT, post};

static IS_CATCHING: AtomicBool = AtomicBool::new(false);

/// It runs on a thread of its own.
extern "system" fn hear(event: u32) -> i32 {
    if !IS_CATCHING.load(Ordering::Acquire) {
        return 0;
    }
    match event {
        CTRL_C_EVENT => post(SIGINT),
        CTRL_BREAK_EVENT => post(SIGQUIT),
        _ => {
            post(SIGHUP);
            // The console is closing, and ends us as soon as this returns.
            std::thread::sleep(Duration::from_secs(4));
        }
    }
    1
}

/// The console's events go to the reader, in place of ending us.
pub fn block(_signals: &[i32]) {
    static HANDLER: Once = Once::new();
    // SAFETY: the handler has the type asked for, and lasts as long as the process.
    HANDLER.call_once(|| _ = unsafe { SetConsoleCtrlHandler(Some(hear), 1) });
    IS_CATCHING.store(true, Ordering::Release);
}

pub fn unblock_all() {
    IS_CATCHING.store(false, Ordering::Release);
}

/// No handler hears a Ctrl-C that our caller ignores.
pub fn is_ignored(_signal: i32) -> bool {
    false
}

/// A stop returns at once, so that a stopped command goes on.
pub fn obey_after(signal: i32, first: impl FnOnce()) {
    first();
    if [SIGHUP, SIGINT, SIGQUIT].contains(&signal) {
        std::process::exit(128 + signal);
    }
}

pub fn stop_own_group() {}
