//! Stops every process of a suspended sandbox, so that open files and connections get no more bytes.
//!
//! The cgroup freezer does that where there is one. Otherwise each process gets SIGSTOP, which a timer can undo until
//! the next reading.

use std::collections::HashSet;
use std::path::Path;
use std::time::{Duration, Instant};

use holdpen_sys::process_tree::ProcessTree;
use rustix::process::{Pid, Signal};

use super::cgroup::CgroupFreezer;

/// A process may fork between the census and its signal. The next reading finds any that are left.
const MOST_ROUNDS: usize = 10;
/// How long the report of a stop may take to come from the stub.
const ECHO: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Freezer {
    cgroup: Option<CgroupFreezer>,
    stopped: Option<Vec<u32>>,
    thawed_at: Option<Instant>,
}

impl Freezer {
    /// `name` and `note` are those of the sandbox's cgroup.
    pub fn new(name: &str, note: &Path, init: Pid) -> Self {
        Self { cgroup: Some(CgroupFreezer::new(name, note, init)), ..Self::default() }
    }

    pub fn is_frozen(&self) -> bool {
        self.stopped.is_some()
    }

    pub fn is_recent(&self) -> bool {
        self.is_frozen() || self.thawed_at.is_some_and(|time| time.elapsed() < ECHO)
    }

    /// Parents stop first and go on last, so a shell never sees its job stopped.
    pub fn freeze(&mut self, tree: Option<&ProcessTree>) {
        let stopped = self.stopped.get_or_insert_default();
        if self.cgroup.as_mut().is_some_and(CgroupFreezer::freeze) {
            return;
        }
        // The next reading tries again.
        let Some(tree) = tree else { return };
        let mut known: HashSet<u32> = stopped.iter().copied().collect();
        for _ in 0..MOST_ROUNDS {
            let before = stopped.len();
            for member in tree.census().members.iter().filter(|member| !member.is_stopped) {
                tree.signal(member.pid, Signal::STOP);
                stopped.extend(known.insert(member.pid).then_some(member.pid));
            }
            if stopped.len() == before {
                break;
            }
        }
    }

    pub fn thaw(&mut self, tree: Option<&ProcessTree>) {
        self.cgroup.iter().for_each(CgroupFreezer::thaw);
        if let Some((stopped, tree)) = self.stopped.take().zip(tree) {
            for pid in stopped.into_iter().rev() {
                tree.signal(pid, Signal::CONT);
            }
        }
        self.thawed_at = Some(Instant::now());
    }
}
