//! Freezes a sandbox's commands with cgroup v2, also where the other controllers are v1. The v1 freezer is of no use:
//! not even SIGKILL ends a process that it holds.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use holdpen_model::OrLog;
use holdpen_sys::process_tree::ProcessTree;
use rustix::process::Pid;

use super::place;

/// A process may fork before it is moved. The next reading finds any that are left.
const MOST_ROUNDS: usize = 10;

pub struct CgroupFreezer {
    name: String,
    note: PathBuf,
    init: Pid,
    /// It is looked for at the first suspension, since joining a v2 cgroup would slow every start.
    folder: Option<Option<PathBuf>>,
}

impl CgroupFreezer {
    pub fn new(name: &str, note: &Path, init: Pid) -> Self {
        Self { name: name.into(), note: note.into(), init, folder: None }
    }

    /// Returns whether it holds every process.
    pub fn freeze(&mut self) -> bool {
        let Some(folder) = self.folder.get_or_insert_with(|| place::for_freezing(&self.name, &self.note))
        else {
            return false;
        };
        let freeze = || {
            // A cgroup takes ids as the host has them.
            let init = Some(self.init.as_raw_pid().cast_unsigned());
            let tree = ProcessTree { proc: File::open("/proc")?.into(), in_memory: None, init };
            fs::write(folder.join("cgroup.freeze"), "1")?;
            for _ in 0..MOST_ROUNDS {
                let inside = place::words(folder, "cgroup.procs");
                let pids = tree.census().members.into_iter().map(|member| member.pid.to_string());
                let outside: Vec<String> = pids.filter(|pid| !inside.contains(pid)).collect();
                for pid in &outside {
                    match fs::write(folder.join("cgroup.procs"), pid) {
                        Err(cause) if cause.raw_os_error() != Some(libc::ESRCH) => return Err(cause),
                        _ => {}
                    }
                }
                // A zombie is in the census, and in no cgroup's list.
                if outside.is_empty() || place::words(folder, "cgroup.procs").len() == inside.len() {
                    break;
                }
            }
            Ok(())
        };
        freeze().or_log("freeze the sandbox's cgroup").is_some()
    }

    pub fn thaw(&self) {
        if let Some(Some(folder)) = &self.folder {
            fs::write(folder.join("cgroup.freeze"), "0").or_log("thaw the sandbox's cgroup");
        }
    }
}
