//! Finds where a cgroup of our own may go: always beneath the one that we are in, so that every
//! limit on us holds for it too, and never where it would change a cgroup that others share.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use holdpen_sys::cgroup::OWN_LEAF;

use super::{Cgroup, scope};

const MOUNTS: &str = "/sys/fs/cgroup";
const WANTED: [&str; 3] = ["memory", "pids", "cpu"];

/// It is noted first, so that it can be removed after a kill.
fn make_noted(folder: PathBuf, note: &Path) -> Option<PathBuf> {
    rustix::fs::access(folder.parent()?, rustix::fs::Access::WRITE_OK).ok()?;
    let line = format!("{}\n", folder.to_str()?);
    File::options()
        .append(true)
        .create(true)
        .open(note)
        .and_then(|mut note| note.write_all(line.as_bytes()))
        .ok()?;
    (fs::create_dir(&folder).is_ok() || folder.is_dir()).then_some(folder)
}

/// The sandbox's v2 cgroup, or else a new one without controllers.
pub fn for_freezing(name: &str, note: &Path) -> Option<PathBuf> {
    let can_freeze = |folder: &PathBuf| folder.ends_with(name) && folder.join("cgroup.freeze").exists();
    let noted = fs::read_to_string(note).unwrap_or_default().lines().map(PathBuf::from).find(can_freeze);
    // Beside v1, systemd mounts v2 under this name.
    let parent = || own("").or_else(|| own_in("", "unified"));
    noted.or_else(|| make_noted(parent()?.join(name), note).filter(can_freeze))
}

pub fn create(name: &str, note: &Path) -> Option<Cgroup> {
    let make = |folder: PathBuf| make_noted(folder, note);
    if !Path::new(MOUNTS).join("cgroup.controllers").exists() {
        let [memory, pids, cpu, cpu_account] =
            ["memory", "pids", "cpu", "cpuacct"].map(|controller| make(own(controller)?.join(name)));
        let cpu = cpu.filter(|folder| folder.join("cpu.cfs_quota_us").exists());
        return (memory.is_some() || pids.is_some()).then_some(Cgroup {
            is_unified: false,
            memory,
            pids,
            cpu,
            cpu_account,
        });
    }
    let mut parent = own("")?;
    // Only the machine's root cgroup can both hold processes and hand controllers down.
    if words(&parent, "cgroup.subtree_control").iter().all(|controller| controller != "memory") {
        if !is_ours_alone(&parent) {
            scope::enter(name, &parent)?;
            parent = own("").filter(|scope| is_ours_alone(scope))?;
        }
        let leaf = make(parent.join(format!("{name}{OWN_LEAF}")))?;
        // One of them may have ended since.
        words(&parent, "cgroup.procs").iter().for_each(|pid| drop(fs::write(leaf.join("cgroup.procs"), pid)));
        WANTED.iter().for_each(|controller| {
            drop(fs::write(parent.join("cgroup.subtree_control"), format!("+{controller}")))
        });
    }
    let folder = make(parent.join(name))?;
    let controllers = words(&folder, "cgroup.controllers");
    let [memory, pids, cpu] =
        WANTED.map(|wanted| controllers.iter().any(|one| one == wanted).then(|| folder.clone()));
    let cpu = cpu.filter(|folder| folder.join("cpu.max").exists());
    Some(Cgroup { is_unified: true, memory, pids, cpu, cpu_account: Some(folder) })
}

/// Our cgroup for a v1 controller, or for `""` the v2 one.
pub fn own(controller: &str) -> Option<PathBuf> {
    own_in(controller, controller)
}

fn own_in(controller: &str, mount: &str) -> Option<PathBuf> {
    let listing = fs::read_to_string("/proc/self/cgroup").ok()?;
    let mut hierarchies = listing.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/"));
    let (_, path) =
        hierarchies.find(|(controllers, _)| controllers.split(',').any(|one| one == controller))?;
    // Where /sys/fs/cgroup shows another part of the tree, that folder would not list us.
    let folder = Path::new(MOUNTS).join(mount).canonicalize().ok()?.join(path);
    words(&folder, "cgroup.procs").contains(&std::process::id().to_string()).then_some(folder)
}

/// Whether we may write to it, and it holds nothing but us and the holdpen that waits for us.
fn is_ours_alone(cgroup: &Path) -> bool {
    let program = |pid: &str| fs::read_link(format!("/proc/{pid}/exe")).ok();
    let is_us = |pid: &String| program(pid) == program("self") || !Path::new("/proc").join(pid).exists();
    let has_children =
        fs::read_dir(cgroup).into_iter().flatten().flatten().any(|entry| entry.path().is_dir());
    let is_writable =
        rustix::fs::access(cgroup.join("cgroup.subtree_control"), rustix::fs::Access::WRITE_OK).is_ok();
    is_writable && !has_children && words(cgroup, "cgroup.procs").iter().all(is_us)
}

pub fn words(cgroup: &Path, file: &str) -> Vec<String> {
    fs::read_to_string(cgroup.join(file)).unwrap_or_default().split_whitespace().map(str::to_owned).collect()
}
