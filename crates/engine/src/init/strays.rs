//! Ends the processes of a command whose stub has died. They have become init's children.

use std::collections::HashMap;
use std::fs;

use rustix::process::{Pid, Signal, WaitOptions, kill_process, wait, waitpid};

use super::stage;
use crate::descendants;
use crate::proc_text::Stat;

/// A program that forks faster than we can look takes the whole sandbox with it.
const MOST_ROUNDS: usize = 100;

#[derive(PartialEq)]
pub enum Swept {
    Strays,
    Everything,
}

pub fn kill(stubs: &[Pid]) -> Swept {
    for _ in 0..if stubs.is_empty() { 0 } else { MOST_ROUNDS } {
        let Some(mut children) = children_by_parent() else { break };
        let mut strays = children.remove(&Pid::INIT).unwrap_or_default();
        strays.retain(|pid| !stubs.contains(pid));
        // Nothing is reaped during a look, so a stray that has just forked and left still shows.
        if strays.is_empty() {
            return Swept::Strays;
        }
        let mut waiting = strays.clone();
        while let Some(pid) = waiting.pop() {
            let _ = kill_process(pid, Signal::KILL);
            waiting.extend(children.remove(&pid).unwrap_or_default());
        }
        for pid in strays {
            let _ = waitpid(Some(pid), WaitOptions::empty());
        }
    }
    // Group 1 is `kill(-1)`: every process of the namespace but init, with no race against `fork`.
    let _ = holdpen_sys::signals::send(Pid::INIT, libc::SIGKILL, true);
    while wait(WaitOptions::empty()).is_ok() {}
    Swept::Everything
}

/// For a subreaper among the host's processes: ends every child but the spared ones, and all beneath.
pub fn kill_adopted(spared: &[Pid]) {
    let Ok(proc) = descendants::open_proc() else { return };
    let pid = |number: u32| Pid::from_raw(number.cast_signed());
    loop {
        let children = descendants::children(&proc, std::process::id());
        let strays: Vec<u32> = children
            .into_iter()
            .filter(|child| pid(*child).is_some_and(|child| !spared.contains(&child)))
            .collect();
        let all = descendants::with_all_beneath(&proc, strays.clone());
        let killed: Vec<bool> = all
            .iter()
            .map(|one| pid(*one).is_some_and(|one| kill_process(one, Signal::KILL).is_ok()))
            .collect();
        // Without a wall, a process may have become another user's.
        let dying: Vec<Pid> = strays
            .into_iter()
            .zip(killed)
            .filter_map(|(stray, is_killed)| pid(stray).filter(|_| is_killed))
            .collect();
        if dying.is_empty() {
            return;
        }
        dying.into_iter().for_each(|stray| _ = waitpid(Some(stray), WaitOptions::empty()));
    }
}

fn children_by_parent() -> Option<HashMap<Pid, Vec<Pid>>> {
    let mut children: HashMap<Pid, Vec<Pid>> = HashMap::new();
    for entry in fs::read_dir(stage::path("proc")).ok()?.flatten() {
        let pid = entry.file_name().to_str().and_then(|name| name.parse().ok()).and_then(Pid::from_raw);
        let stat = match pid.map(|_| fs::read(entry.path().join("stat"))) {
            Some(Ok(stat)) => stat,
            // One that cannot be read may be a stray.
            Some(Err(cause)) if !matches!(cause.raw_os_error(), Some(libc::ENOENT | libc::ESRCH)) => {
                return None;
            }
            _ => continue,
        };
        let parent = Stat::parse(&stat).and_then(|stat| Pid::from_raw(stat.parent.cast_signed()));
        if let (Some(pid), Some(parent)) = (pid, parent) {
            children.entry(parent).or_default().push(pid);
        }
    }
    Some(children)
}
