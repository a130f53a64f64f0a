//! Tells a machine that does not allow namespaces from one that is short of them for a moment, and names the fix.

use std::fs;
use std::io;

use holdpen_model::Error;
use rustix::io::Errno;

use crate::confinement::SetUpError;

const KINDS: [&str; 7] = ["user", "pid", "mnt", "net", "ipc", "uts", "cgroup"];

/// For a step of the set-up that a machine may forbid.
pub fn failure(step: &str, cause: impl Into<io::Error>) -> SetUpError {
    let cause = cause.into();
    let is_lasting = match Errno::from_io_error(&cause) {
        // A filter, AppArmor, a kernel without the feature, or a root that is no mount of its own.
        Some(Errno::PERM | Errno::ACCESS | Errno::NOSYS | Errno::INVAL | Errno::ROFS | Errno::NODEV) => true,
        // A limit of 0 switches a kind of namespace off. Any other has only been used up.
        Some(Errno::NOSPC) => KINDS.iter().any(|kind| is_set(&format!("user/max_{kind}_namespaces"), "0")),
        _ => false,
    };
    let advice = match is_lasting {
        true => format!("give a new sandbox `--isolation auto`, or {}", fix()),
        false => "try again, or give a new sandbox `--isolation landlock`".into(),
    };
    SetUpError { error: Error::unavailable(format!("cannot {step}: {cause}; {advice}")), is_lasting }
}

/// Fails where each command's `pivot_root` would, so that `auto` learns it before it has chosen.
pub fn check_root_can_change() -> Result<(), SetUpError> {
    // Linux looks for the path before it tests anything but the capability, so any other error is a filter's.
    let refused = rustix::process::pivot_root("", "").err().filter(|errno| *errno != Errno::NOENT);
    // The initial RAM file system has no mount above it, and can never be left.
    let in_memory =
        rustix::fs::statfs("/").is_ok_and(|system| matches!(system.f_type as u32, 0x0102_1994 | 0x8584_58f6));
    let is_initial = |line: &str| line.split(' ').nth(4) == Some("/") && line.contains(" - rootfs ");
    let is_in_ram = in_memory
        && fs::read_to_string("/proc/self/mountinfo").is_ok_and(|mounts| mounts.lines().any(is_initial));
    refused
        .or(is_in_ram.then_some(Errno::INVAL))
        .map_or(Ok(()), |errno| Err(failure("change the root, as when / is the initial RAM disk", errno)))
}

/// How to get namespaces on a machine that refuses them.
pub fn fix() -> String {
    blocking_setting().unwrap_or_else(|| {
        "in a container, start it with `--security-opt seccomp=unconfined --security-opt apparmor=unconfined \
         --security-opt systempaths=unconfined`"
            .into()
    })
}

/// The fix for a setting of the kernel that blocks them, if one does.
pub fn blocking_setting() -> Option<String> {
    let is_root = rustix::process::geteuid().is_root();
    // Ubuntu's restriction spares a program that has an AppArmor profile of its own.
    let has_profile = || {
        fs::read_to_string("/proc/self/attr/apparmor/current").is_ok_and(|label| label.trim() != "unconfined")
    };
    if !is_root && is_set("kernel/apparmor_restrict_unprivileged_userns", "1") && !has_profile() {
        return Some("install the AppArmor profile: `holdpen doctor --apparmor-profile | sudo tee /etc/apparmor.d/holdpen`, \
                     then `sudo apparmor_parser -r /etc/apparmor.d/holdpen`".into());
    }
    let limits = KINDS.iter().map(|kind| (format!("user/max_{kind}_namespaces"), "15000"));
    let debians = (!is_root).then(|| ("kernel/unprivileged_userns_clone".to_owned(), "1"));
    let (name, wanted) = limits.chain(debians).find(|(name, _)| is_set(name, "0"))?;
    Some(format!("allow namespaces with `sudo sysctl {}={wanted}`", name.replace('/', ".")))
}

fn is_set(name: &str, value: &str) -> bool {
    fs::read_to_string(format!("/proc/sys/{name}")).is_ok_and(|found| found.trim() == value)
}
