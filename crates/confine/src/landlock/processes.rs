//! A sandbox's processes among the host's. init is a subreaper, so they all stay its descendants. Without a PID
//! namespace, init's exit does not kill them, so it kills them itself.

use std::path::{Path, PathBuf};

use holdpen_model::{Context, Error, OrLog, Result};
use holdpen_sys::process_tree::ProcessTree;
use holdpen_sys::{descendants, process, signals};
use rustix::fs::{Mode, OFlags};
use rustix::process::{DumpableBehavior, Pid, set_child_subreaper, set_dumpable_behavior};

use crate::confinement::{Fetch, Processes, SetUpError};
use crate::platform::{Capabilities, SHARED_MEMORY};
use crate::ruleset;

pub struct Subreaper {
    pub capabilities: Capabilities,
    pub scratch: Option<PathBuf>,
}

pub fn require_child_lists() -> Result<()> {
    Path::new("/proc/thread-self/children").exists().then_some(()).ok_or_else(|| {
        Error::unavailable(
            "this kernel cannot list a process's children; use one built with CONFIG_PROC_CHILDREN",
        )
    })
}

impl Processes for Subreaper {
    fn fork_init(&self, main: &dyn Fn() -> i32) -> Result<Pid, SetUpError> {
        Ok(process::fork(main).cannot("start the sandbox's first process")?)
    }

    fn set_up_init(&self, _await_admission: &dyn Fn() -> Result<()>) -> Result<(), SetUpError> {
        signals::block_all();
        set_child_subreaper(Some(Pid::INIT)).cannot("adopt orphans")?;
        set_dumpable_behavior(DumpableBehavior::NotDumpable).cannot("hide init's memory")?;
        // Only root may do this. For everyone, `no_new_privs` holds the same line.
        if self.capabilities.has_ruleset && rustix::process::geteuid().is_root() {
            process::empty_the_bounding_set().or_log("empty the bounding set");
        }
        if self.capabilities.walls_signals() {
            ruleset::keep_signals_in()?;
        }
        Ok(())
    }

    fn tree(&self, init: Pid, _fetch: Fetch<'_>) -> Result<ProcessTree> {
        let open = || {
            rustix::fs::open(SHARED_MEMORY, OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
                .or_log("open /dev/shm")
        };
        Ok(ProcessTree {
            proc: descendants::open_proc().cannot("open /proc")?,
            in_memory: self.capabilities.owns_machine.then(open).flatten(),
            init: Some(init.as_raw_pid().cast_unsigned()),
        })
    }

    fn kill_orphans(&self, living_stubs: &[Pid]) -> bool {
        descendants::kill_children(living_stubs);
        true
    }

    fn abandon_stub(&self) {
        descendants::kill_children(&[]);
    }

    fn tear_down_init(&self) {
        descendants::kill_children(&[]);
        self.remove_leftovers();
    }

    fn remove_leftovers(&self) {
        if let Some(scratch) = &self.scratch {
            super::tmp_links::remove_all(scratch);
            super::ipc::remove_all(scratch);
            holdpen_sys::tree::remove(scratch).or_log("remove the temporary folder");
        }
    }

    fn ends_with_init(&self) -> bool {
        false
    }
}
