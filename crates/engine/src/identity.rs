//! Who a command runs as, and the maps that make it so.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use holdpen_model::text::show;
use holdpen_model::{Context, Result};
use rustix::io::Errno;
use rustix::process::{Gid, Pid, Uid, getegid, geteuid};
use rustix::thread::{self, CapabilitySet, CapabilitySets, capabilities};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Identity {
    pub user: u32,
    pub group: u32,
    pub started_by_root: bool,
    /// Every id is mapped, so the stub can become the user.
    pub switches: bool,
}

impl Identity {
    /// Ourselves; or, for root, the workspace's owner.
    pub fn for_workspace(workspace: &Path) -> Result<Self> {
        let started_by_root = geteuid().is_root();
        let needed = CapabilitySet::SETUID | CapabilitySet::SETGID;
        let switches =
            started_by_root && capabilities(None).is_ok_and(|sets| sets.effective.contains(needed));
        let folder =
            fs::metadata(workspace).cannot(format_args!("open the workspace {}", show(workspace)))?;
        let (user, group) =
            if switches { (folder.uid(), folder.gid()) } else { (geteuid().as_raw(), getegid().as_raw()) };
        Ok(Self { user, group, started_by_root, switches })
    }

    /// Does this with the command's rights in place of ours, on this thread alone. It must start no thread.
    pub fn acting<T>(self, work: impl FnOnce() -> rustix::io::Result<T>) -> rustix::io::Result<T> {
        let held = capabilities(None)?;
        if held.effective.is_empty() {
            return work();
        }
        let (own_user, own_group) = (geteuid(), getegid());
        let step_down = || {
            if self.switches {
                if !rustix::process::getgroups()?.is_empty() {
                    thread::set_thread_groups(&[])?;
                }
                thread::set_thread_res_gid(None, Gid::from_raw(self.group), None)?;
                thread::set_thread_res_uid(None, Uid::from_raw(self.user), None)?;
            }
            thread::set_capabilities(None, CapabilitySets { effective: CapabilitySet::empty(), ..held })
        };
        let outcome = step_down().and_then(|()| work());
        thread::set_thread_res_uid(None, own_user, None)?;
        thread::set_capabilities(None, held)?;
        thread::set_thread_res_gid(None, own_group, None).and(outcome)
    }

    /// Root in a container may not look into another user's process, but that user may.
    pub fn peering<T>(self, look: impl Fn() -> rustix::io::Result<T>) -> rustix::io::Result<T> {
        match look() {
            Err(Errno::ACCESS | Errno::PERM) if self.switches && self.user != 0 => self.acting(look),
            seen => seen,
        }
    }

    /// Every id keeps its number, so files have the same owners inside as outside.
    pub fn write_maps(self, init: Pid) -> io::Result<()> {
        let write = |name: &str, text: &str| fs::write(format!("/proc/{init}/{name}"), text);
        if self.switches {
            write("uid_map", &identical(&fs::read_to_string("/proc/self/uid_map")?))?;
            return write("gid_map", &identical(&fs::read_to_string("/proc/self/gid_map")?));
        }
        write("setgroups", "deny")?;
        write("uid_map", &format!("{0} {0} 1", self.user))?;
        write("gid_map", &format!("{0} {0} 1", self.group))
    }
}

/// Maps each range that we have to itself. In a container that may be less than every id.
fn identical(own_map: &str) -> String {
    let ranges = own_map.lines().filter_map(|line| {
        let mut fields = line.split_whitespace();
        Some((fields.next()?, fields.nth(1)?))
    });
    ranges.map(|(first, count)| format!("{first} {first} {count}\n")).collect()
}
