//! Parents and children among the host's processes, as `/proc` shows them.

use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;

use rustix::fs::{self, Dir, Mode, OFlags};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use crate::proc_text::Stat;

pub fn open_proc() -> rustix::io::Result<OwnedFd> {
    fs::open("/proc", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
}

/// The children of all of its threads. A process that has gone has none.
pub fn children(proc: &OwnedFd, pid: u32) -> Vec<u32> {
    let Ok(tasks) =
        fs::openat(proc, format!("{pid}/task"), OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
    else {
        return Vec::new();
    };
    let mut listed = String::new();
    for entry in Dir::read_from(&tasks).into_iter().flatten().map_while(Result::ok) {
        let thread = entry.file_name().to_string_lossy();
        if !thread.starts_with('.')
            && let Ok(list) = fs::openat(&tasks, format!("{thread}/children"), OFlags::CLOEXEC, Mode::empty())
        {
            crate::or_log(File::from(list).read_to_string(&mut listed), "list the children of a thread");
        }
    }
    listed.split_whitespace().filter_map(|child| child.parse().ok()).collect()
}

/// Parents come before their children.
pub fn with_all_beneath(proc: &OwnedFd, mut pids: Vec<u32>) -> Vec<u32> {
    let (mut seen, mut next): (std::collections::HashSet<u32>, _) = (pids.iter().copied().collect(), 0);
    while let Some(pid) = pids.get(next) {
        // An orphan may show under its old parent and under its new one.
        pids.extend(children(proc, *pid).into_iter().filter(|child| seen.insert(*child)));
        next += 1;
    }
    pids
}

/// Of a process or a thread.
pub fn stat(pid: u32) -> Option<Stat> {
    // It has about 50 numbers, and comes in one piece.
    let (mut line, mut file) = ([0; 2048], std::fs::File::open(format!("/proc/{pid}/stat")).ok()?);
    let length = std::io::Read::read(&mut file, &mut line).ok()?;
    Stat::parse(&line[..length])
}

pub fn is_beneath(ancestor: u32, pid: u32) -> bool {
    let parent = |child: &u32| stat(*child).map(|stat| stat.parent);
    std::iter::successors(parent(&pid), parent).any(|up| up == ancestor)
}

/// For a subreaper: kills and reaps every child but the spared ones, with all their descendants.
pub fn kill_children(spared: &[Pid]) {
    let Some(proc) = crate::or_log(open_proc(), "open /proc") else { return };
    let pid = |number: &u32| Pid::from_raw(number.cast_signed());
    loop {
        let mut doomed = children(&proc, std::process::id());
        doomed.retain(|child| pid(child).is_some_and(|child| !spared.contains(&child)));
        let all = with_all_beneath(&proc, doomed.clone());
        // Without a wall, a process may have become another user's. Waiting for that one would never end.
        let killed: Vec<Pid> =
            all.iter().filter_map(pid).filter(|one| kill_process(*one, Signal::KILL).is_ok()).collect();
        let dying: Vec<Pid> = doomed.iter().filter_map(pid).filter(|child| killed.contains(child)).collect();
        if dying.is_empty() {
            return;
        }
        for child in dying {
            crate::or_log(waitpid(Some(child), WaitOptions::empty()), "reap an orphan");
        }
    }
}
