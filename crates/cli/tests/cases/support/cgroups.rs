//! Which cgroups a case's user can have.

use std::fs;
use std::path::{Path, PathBuf};

use super::World;

const TOP: &str = "/sys/fs/cgroup";

/// Set by `scripts/test-kernels`, whose machine is thrown away: the tests sit in the root cgroup of
/// v2, and may hand its controllers down. In the cases of quotas, each holdpen then starts alone in a
/// delegated cgroup.
pub fn delegates() -> bool {
    let is_of_quotas = std::thread::current().name().is_some_and(|case| case.starts_with("quota"));
    is_of_quotas && std::env::var_os("HOLDPEN_TEST_DELEGATE").is_some()
}

/// Puts a wrapper in place of `bin/holdpen`, which does for each call what a systemd scope would.
/// A user can move a process only within their own part of the tree, so scripts start in `shell`.
pub fn delegate(bin: &Path, user: u32) -> PathBuf {
    let own = Path::new(TOP).join(bin.parent().unwrap().file_name().unwrap());
    fs::create_dir_all(own.join("shell")).unwrap();
    for cgroup in [Path::new(TOP), &own] {
        fs::write(cgroup.join("cgroup.subtree_control"), "+memory +pids +cpu").unwrap();
    }
    for path in [own.clone(), own.join("cgroup.procs")] {
        std::os::unix::fs::chown(path, Some(user), None).unwrap();
    }
    fs::rename(bin.join("holdpen"), bin.join("real")).unwrap();
    let (own_text, bin_text) = (own.display(), bin.display());
    let wrapper = format!(
        "#!/bin/sh\nmkdir {own_text}/$$ && echo $$ >{own_text}/$$/cgroup.procs && exec {bin_text}/real \"$@\"\n"
    );
    fs::write(bin.join("holdpen"), wrapper).unwrap();
    fs::set_permissions(bin.join("holdpen"), std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    own.join("shell/cgroup.procs")
}

impl World {
    /// Stated apart from holdpen, so that a quiet fall back to sampling fails the tests.
    pub fn expected_holder(&self) -> &'static str {
        let has_v1 = rustix::fs::access(format!("{TOP}/memory"), rustix::fs::Access::WRITE_OK).is_ok();
        match () {
            () if self.cgroup.is_some() => "cgroup-v2",
            () if has_v1 && self.user == 0 => "cgroup-v1",
            () => "sampled",
        }
    }
}
