//! Who a command runs as, and the maps that make it so.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use holdpen_model::text::show;
use holdpen_model::{Context, Result};
use rustix::process::{Pid, getegid, geteuid};
use rustix::thread::{CapabilitySet, capabilities};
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
