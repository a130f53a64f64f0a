//! Linux often leaves a new process waiting behind its parent. init has the longer job, so it keeps
//! the warm CPU, and its parent moves to another to open the store. Only speed depends on this.

use std::io;

use holdpen_model::OrLog;
use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

pub fn fork_and_step_aside(fork: impl FnOnce() -> io::Result<Pid>) -> io::Result<Pid> {
    let here = sched_getcpu();
    let Some(all) = sched_getaffinity(None).ok().filter(|all| all.count() > 1 && here < CpuSet::MAX_CPU)
    else {
        return fork();
    };
    let (mut only_here, mut others) = (CpuSet::new(), all);
    only_here.set(here);
    others.unset(here);
    sched_setaffinity(None, &only_here).or_log("choose a CPU");
    let child = fork();
    sched_setaffinity(None, &others).or_log("choose a CPU");
    // Both get every CPU back before any command starts.
    for process in [None, child.as_ref().ok().copied()] {
        sched_setaffinity(process, &all).or_log("choose a CPU");
    }
    child
}
