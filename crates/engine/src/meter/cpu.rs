//! CPU time and CPU rate without a cgroup.

use std::time::Instant;

use rustix::process::Signal;

use holdpen_sys::process_tree::{Census, ProcessTree};

/// How far a sandbox may run ahead of its rate, and save up, in milliseconds at that rate.
const SLACK: f64 = 50.0;

/// Linux forgets the time of a child whose parent ignores SIGCHLD. What we have seen stays counted.
#[derive(Default)]
pub struct Clock {
    total: u64,
    forgotten: u64,
    fell_last_time: bool,
}

impl Clock {
    pub fn read(&mut self, census: &Census) -> u64 {
        let fall = self.total.saturating_sub(census.cpu_time + self.forgotten);
        // A child that was reaped during the census is missing from that one alone.
        if std::mem::replace(&mut self.fell_last_time, fall > 0) {
            self.forgotten += fall;
        }
        self.total = self.total.max(census.cpu_time + self.forgotten);
        self.total
    }
}

/// Stops every process while the sandbox is ahead of its rate.
#[derive(Default)]
pub struct Throttle {
    last: Option<(Instant, u64)>,
    /// CPU milliseconds beyond the rate.
    debt: f64,
    stopped: Vec<u32>,
}

impl Throttle {
    pub fn apply(&mut self, rate: Option<u64>, cpu_time: u64, census: &Census, tree: &ProcessTree) {
        let (then, before) =
            self.last.replace((Instant::now(), cpu_time)).unwrap_or((Instant::now(), cpu_time));
        let share = rate.map(|rate| rate as f64 / 100.0);
        self.debt = share.map_or(0.0, |share| {
            let earned = then.elapsed().as_secs_f64() * 1000.0 * share;
            (self.debt + (cpu_time - before) as f64 - earned).max(-SLACK * share)
        });
        let allowance = if self.stopped.is_empty() { SLACK * share.unwrap_or(0.0) } else { 0.0 };
        // Parents stop first and go on last, so a shell never sees its job stopped.
        if self.debt > allowance {
            for member in census.members.iter().filter(|member| !member.is_stopped) {
                tree.signal(member.pid, Signal::STOP);
                self.stopped.extend((!self.stopped.contains(&member.pid)).then_some(member.pid));
            }
        } else {
            self.stopped.drain(..).rev().for_each(|pid| tree.signal(pid, Signal::CONT));
        }
    }

    pub fn is_holding(&self) -> bool {
        !self.stopped.is_empty()
    }
}
