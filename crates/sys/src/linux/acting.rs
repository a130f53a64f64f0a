//! Acting as a command's user, for one call or for good.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::io::Errno;
use rustix::process::{DumpableBehavior, Gid, Pid, Uid, getegid, geteuid, set_dumpable_behavior};
use rustix::thread::{self, CapabilitySet, CapabilitySets, capabilities};

use crate::identity::Identity;

impl Identity {
    /// This process's own user. Root's commands run as the workspace's owner instead.
    pub fn for_workspace(workspace: &Path) -> io::Result<Self> {
        let started_by_root = geteuid().is_root();
        let needed = CapabilitySet::SETUID | CapabilitySet::SETGID;
        let switches =
            started_by_root && capabilities(None).is_ok_and(|sets| sets.effective.contains(needed));
        let folder = fs::metadata(workspace)?;
        let (user, group) =
            if switches { (folder.uid(), folder.gid()) } else { (geteuid().as_raw(), getegid().as_raw()) };
        Ok(Self { user, group, started_by_root, switches })
    }

    /// Does `work` with the command's rights, on this thread alone. A thread that `work` started would keep them.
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

    /// Root in a container may not look into another user's process. Then `look` is tried again as that user.
    pub fn peering<T>(self, look: impl Fn() -> rustix::io::Result<T>) -> rustix::io::Result<T> {
        match look() {
            Err(Errno::ACCESS | Errno::PERM) if self.switches && self.user != 0 => self.acting(look),
            seen => seen,
        }
    }

    /// Makes this process the command's user for good, without capabilities, and closes its memory to others.
    pub fn assume(self) -> rustix::io::Result<()> {
        if self.switches {
            let (user, group) = (Uid::from_raw(self.user), Gid::from_raw(self.group));
            // A container may have forbidden `setgroups`, and then there may be none to drop.
            if !rustix::process::getgroups()?.is_empty() {
                thread::set_thread_groups(&[])?;
            }
            thread::set_thread_res_gid(group, group, group)?;
            thread::set_thread_res_uid(user, user, user)?;
        }
        let none = CapabilitySet::empty();
        thread::set_capabilities(
            None,
            CapabilitySets { effective: none, permitted: none, inheritable: none },
        )?;
        // A change of user resets this flag to the host's default.
        set_dumpable_behavior(DumpableBehavior::NotDumpable)
    }

    /// Writes the maps of init's user namespace. Every id keeps its number, so files have the same owners inside as outside.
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
