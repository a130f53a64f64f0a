//! Linux often leaves a new process on its parent's CPU. init is sent to another, so that it builds
//! the wall while its parent opens the store. Only speed depends on this.

use rustix::process::Pid;
use rustix::thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};

/// The CPUs that we may use.
#[derive(Clone, Copy)]
pub struct Cpus(Option<CpuSet>);

impl Cpus {
    pub fn ours() -> Self {
        Self(sched_getaffinity(None).ok().filter(|all| all.count() > 1))
    }

    pub fn send_away(self, child: Pid) {
    
        if let (Some(mut others), here @ ..CpuSet::MAX_CPU) = (self.0, sched_getcpu()) {
            others.unset(here);
            let _ = sched_setaffinity(Some(child), &others);
        }
    }

    /// Gives this process all of them again.
    pub fn take_back(self) {
        let _ = self.0.map(|all| sched_setaffinity(None, &all));
    }
}
