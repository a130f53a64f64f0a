//! Removes the cgroups that a sandbox noted before it made them, even if it was killed since.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;
use std::time::{Duration, Instant};

/// Ends the name of the cgroup into which holdpen moved itself, to leave its parent without processes.
pub const OWN_LEAF: &str = ".self";
/// Processes that have been killed take a moment to leave.
const PATIENCE: Duration = Duration::from_secs(2);

/// The note holds a path a line, and goes too. Returns whether nothing is left.
pub fn remove_noted(note: &Path) -> bool {
    let Ok(paths) = fs::read_to_string(note) else { return true };
    let deadline = Instant::now() + PATIENCE;
    let remove = |cgroup: &str| loop {
        if cgroup.ends_with(OWN_LEAF) {
            move_back(cgroup.as_ref());
        }
        match fs::remove_dir(cgroup) {
            Err(cause) if cause.kind() == ErrorKind::ResourceBusy && Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(2));
            }
            outcome => return outcome.is_ok() || !Path::new(cgroup).exists(),
        }
    };
    paths.lines().rev().all(remove) && fs::remove_file(note).is_ok()
}

fn move_back(leaf: &Path) {
    let Ok(members) = fs::read_to_string(leaf.join("cgroup.procs")) else { return };
    let control = leaf.with_file_name("cgroup.subtree_control");
    for controller in fs::read_to_string(&control).unwrap_or_default().split_whitespace() {
        let _ = fs::write(&control, format!("-{controller}"));
    }
    members.lines().for_each(|pid| drop(fs::write(leaf.with_file_name("cgroup.procs"), pid)));
}
