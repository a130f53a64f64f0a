//! Ends the processes of a command whose stub has been killed. They have become init's children.

use std::collections::HashMap;
use std::fs;

use holdpen_model::OrLog;
use holdpen_sys::proc_text::Stat;
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, wait, waitpid};

use super::stage;

/// A program that forks faster than we can look takes the whole sandbox with it.
const MOST_ROUNDS: usize = 100;

/// Returns whether the other stubs were spared.
pub fn kill(living_stubs: &[Pid]) -> bool {
    // Anywhere but in a namespace's init, what follows would reach the host's processes.
    if !getpid().is_init() {
        return false;
    }
    for _ in 0..if living_stubs.is_empty() { 0 } else { MOST_ROUNDS } {
        let Some(mut children) = children_by_parent() else { break };
        let mut orphans = children.remove(&Pid::INIT).unwrap_or_default();
        orphans.retain(|pid| !living_stubs.contains(pid));
        // Nothing is reaped during a look, so an orphan that has just forked and exited still shows.
        if orphans.is_empty() {
            return true;
        }
        let mut waiting = orphans.clone();
        while let Some(pid) = waiting.pop() {
            kill_process(pid, Signal::KILL).or_log("kill an orphan");
            waiting.extend(children.remove(&pid).unwrap_or_default());
        }
        for pid in orphans {
            waitpid(Some(pid), WaitOptions::empty()).or_log("reap an orphan");
        }
    }
    // Group 1 is `kill(-1)`: every process of the namespace but init, with no race against `fork`.
    holdpen_sys::signals::send(Pid::INIT, libc::SIGKILL, true).or_log("kill every process");
    while wait(WaitOptions::empty()).is_ok() {}
    false
}

/// `None` if a process cannot be read, since it may be an orphan.
fn children_by_parent() -> Option<HashMap<Pid, Vec<Pid>>> {
    let mut children: HashMap<Pid, Vec<Pid>> = HashMap::new();
    for entry in fs::read_dir(stage::path("proc")).ok()?.flatten() {
        let Some(pid) = entry.file_name().to_str().and_then(|name| name.parse().ok()).and_then(Pid::from_raw)
        else {
            continue;
        };
        let stat = match fs::read(entry.path().join("stat")) {
            Err(cause) if matches!(cause.raw_os_error(), Some(libc::ENOENT | libc::ESRCH)) => continue,
            read => read.or_log("read a process")?,
        };
        if let Some(parent) = Stat::parse(&stat).and_then(|stat| Pid::from_raw(stat.parent.cast_signed())) {
            children.entry(parent).or_default().push(pid);
        }
    }
    Some(children)
}
