//! The uses of a refused call that touch only the caller's own program. They are judged by their registers, which no
//! other thread can change.

use std::path::Path;

use holdpen_confine::SyscallFilter;
use holdpen_sys::{no_links, proc_text};
use holdpen_trap::{CallingThread, View};

const ATTACH: u64 = 16;
/// `PTRACE_CONT`, `GETREGS`, `DETACH` and `GETREGSET`, which work only on a thread that is attached.
const WHILE_ATTACHED: [u64; 4] = [7, 12, 17, 0x4204];

pub fn is_only_target(
    filter: &SyscallFilter,
    call: &str,
    arguments: &[u64; 6],
    thread: &CallingThread,
    view: &View,
) -> bool {
    let pid = thread.actor.pid;
    match (call, arguments[0]) {
        // `raise`, `abort` and Go's scheduler signal their own process, which is no `kill`.
        ("kill" | "tgkill" | "rt_tgsigqueueinfo", target) => pid != 0 && target as u32 == pid,
        // LeakSanitizer forks a child, which stops its parent's threads and reads their registers.
        ("ptrace", request) if filter.lets_programs_stop_themselves() => {
            WHILE_ATTACHED.contains(&request)
                || (request == ATTACH && is_of_the_parent(view, pid, arguments[1] as u32))
        }
        _ => false,
    }
}

/// The ids are as the command sees them.
fn is_of_the_parent(view: &View, pid: u32, thread: u32) -> bool {
    let status = view
        .open(Path::new(&format!("/proc/{pid}/status")))
        .ok()
        .and_then(|file| std::fs::read(no_links::path_to(&file)).ok());
    let parent = status.as_ref().and_then(|status| proc_text::value(status, "PPid"));
    parent.is_some_and(|parent| view.kind(Path::new(&format!("/proc/{parent}/task/{thread}"))).is_some())
}
