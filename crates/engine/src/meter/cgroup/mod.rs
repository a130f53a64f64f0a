//! A cgroup for the sandbox's commands. init and the stubs stay outside, so no limit can hit them.

mod freezer;
mod place;
mod scope;

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use holdpen_model::link::Limits;
use holdpen_model::policy::{Holder, QuotaKind};
use holdpen_model::{Context, Result};

pub use freezer::CgroupFreezer;

const PERIOD: u64 = 100_000;
/// The most that `pids.max` takes.
const MOST_PROCESSES: u64 = 1 << 22;

/// Each controller's folder. Under v2 they are all one.
#[derive(Default)]
pub struct Cgroup {
    is_unified: bool,
    memory: Option<PathBuf>,
    pids: Option<PathBuf>,
    cpu: Option<PathBuf>,
    cpu_account: Option<PathBuf>,
}

impl Cgroup {
    /// `None` where we may have none of our own. Call it before init is forked.
    pub fn create(name: &str, note: &Path) -> Option<Self> {
        let made = place::create(name, note);
        if made.is_none() {
            holdpen_sys::cgroup::remove_noted(note);
        }
        made
    }

    pub fn holder(&self, kind: QuotaKind) -> Option<Holder> {
        let folder = match kind {
            QuotaKind::Memory => &self.memory,
            QuotaKind::Processes => &self.pids,
            QuotaKind::CpuRate => &self.cpu,
            QuotaKind::CpuTime => &self.cpu_account,
            _ => &None,
        };
        folder.as_ref().map(|_| if self.is_unified { Holder::CgroupV2 } else { Holder::CgroupV1 })
    }

    /// A process joins by writing `0` to each. Under v1, `tasks` spares a machine-wide lock.
    pub fn member_lists(&self) -> Result<Vec<OwnedFd>> {
        let mut folders: Vec<_> =
            [&self.memory, &self.pids, &self.cpu, &self.cpu_account].into_iter().flatten().collect();
        folders.sort();
        folders.dedup();
        let open = |folder: &PathBuf| {
            File::options().write(true).open(folder.join(self.either("tasks", "cgroup.procs")))
        };
        folders
            .into_iter()
            .map(|folder| open(folder).map(OwnedFd::from).cannot("open the sandbox's cgroup"))
            .collect()
    }

    pub fn set(&self, limits: &Limits) -> Result<()> {
        let word = |limit: Option<u64>, none: &str| limit.map_or(none.to_owned(), |limit| limit.to_string());
        if let Some(folder) = &self.pids {
            let limit = word(limits.processes.filter(|limit| *limit < MOST_PROCESSES), "max");
            fs::write(folder.join("pids.max"), limit).cannot("limit the processes")?;
        }
        if let Some(folder) = &self.cpu {
            let time = limits.cpu_rate.filter(|rate| *rate < 1 << 20).map(|rate| rate * PERIOD / 100);
            let set = match self.is_unified {
                true => fs::write(folder.join("cpu.max"), format!("{} {PERIOD}", word(time, "max"))),
                // v1 refuses a rate above its parent's, which then holds already.
                false => fs::write(folder.join("cpu.cfs_quota_us"), word(time, "-1"))
                    .or_else(|_| fs::write(folder.join("cpu.cfs_quota_us"), "-1")),
            };
            set.cannot("limit the CPU rate")?;
        }
        let Some(folder) = &self.memory else { return Ok(()) };
        let limit = word(limits.memory, self.either("-1", "max"));
        let write = |name: &str, value: &str| fs::write(folder.join(name), value);
        // Swap is counted only where the kernel accounts for it.
        let optional =
            |name: &str, value: &str| if folder.join(name).exists() { write(name, value) } else { Ok(()) };
        let set: io::Result<()> = match self.is_unified {
            true => optional("memory.swap.max", limits.memory.map_or("max", |_| "0"))
                .and_then(|()| write("memory.max", &limit)),
            false => optional("memory.memsw.limit_in_bytes", "-1")
                .and_then(|()| write("memory.limit_in_bytes", &limit))
                .and_then(|()| optional("memory.memsw.limit_in_bytes", &limit)),
        };
        match set {
            // More is in use already, which the next reading takes as a breach.
            Err(cause) if cause.kind() == ErrorKind::ResourceBusy => Ok(()),
            other => other.cannot("limit the memory"),
        }
    }

    pub fn cpu_time(&self) -> Option<u64> {
        match self.is_unified {
            true => sum(&self.cpu_account, "cpu.stat", &["usage_usec"]).map(|micros| micros / 1000),
            false => sum(&self.cpu_account, "cpuacct.usage", &[""]).map(|nanos| nanos / 1_000_000),
        }
    }

    /// Without the files that are only cached, which Linux drops before it refuses memory.
    pub fn memory(&self) -> Option<u64> {
        sum(
            &self.memory,
            "memory.stat",
            if self.is_unified { &["anon", "shmem"] } else { &["rss", "shmem", "swap"] },
        )
    }

    /// How many pages of files were dropped for room, and then read again.
    pub fn rereads(&self) -> Option<u64> {
        sum(&self.memory, "memory.stat", &["workingset_refault_file"])
    }

    pub fn processes(&self) -> Option<u64> {
        sum(&self.pids, "pids.current", &[""])
    }

    /// How often memory has run out, and how often a fork was refused.
    pub fn refusals(&self) -> (u64, u64) {
        let memory = sum(
            &self.memory,
            self.either("memory.oom_control", "memory.events"),
            &[self.either("oom_kill", "oom")],
        );
        (memory.unwrap_or(0), sum(&self.pids, "pids.events", &["max"]).unwrap_or(0))
    }

    fn either(&self, v1: &'static str, v2: &'static str) -> &'static str {
        if self.is_unified { v2 } else { v1 }
    }
}

/// Adds up the lines with these keys. A bare number has the empty key.
fn sum(folder: &Option<PathBuf>, file: &str, keys: &[&str]) -> Option<u64> {
    let text = fs::read_to_string(folder.as_ref()?.join(file)).ok()?;
    let pairs = text.lines().map(|line| line.split_once(' ').unwrap_or(("", line)));
    Some(pairs.filter(|(key, _)| keys.contains(key)).filter_map(|(_, value)| value.parse::<u64>().ok()).sum())
}
