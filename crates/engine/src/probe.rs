//! What this kernel offers, and the fix for what it lacks. Features are tried, since distributions backport them.

use holdpen_confine::choose;
use holdpen_model::backend::Isolation;
use holdpen_model::{Context, Error, Result};
use holdpen_sys::seccomp;

pub use crate::check::Check;

/// Whether a native sandbox can have this isolation, or without one any, as far as can be told without a trial.
pub fn require(isolation: Option<Isolation>) -> Result<()> {
    choose::check(isolation)
}

/// The checks that need no sandbox. `found` is the isolation that a trial has had, if one was made.
pub fn kernel_checks(found: Option<Isolation>) -> Vec<Check> {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let (landlock, features) = (seccomp::landlock_version().unwrap_or(0), seccomp::features());
    let has = |feature: fn(&seccomp::Features) -> bool| features.as_ref().is_ok_and(feature);
    let scope = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope")
        .map_or("0".into(), |text| text.trim().to_owned());
    let blocked = match found {
        Some(Isolation::Namespaces) => None,
        Some(_) => Some(choose::namespace_fix()),
        None => choose::blocking_setting(),
    };
    let of_namespaces = if blocked.is_none() {
        "nothing blocks them"
    } else {
        "they are blocked, so `auto` takes landlock isolation"
    };
    vec![
        Check::new("kernel", true, true, release, ""),
        Check::new("user namespaces", false, blocked.is_none(), of_namespaces, &blocked.unwrap_or_default()),
        Check::new("Landlock", true, landlock >= 2, format!("version {landlock}"), &choose::landlock_fix()),
        Check::new(
            "seccomp",
            true,
            features.is_ok(),
            features.as_ref().map_or_else(
                |cause| format!("no user notification: {cause}"),
                |_| "user notification, for the watch".into(),
            ),
            "use Linux 5.14 or later, built with CONFIG_SECCOMP_FILTER, outside gVisor and other sandboxes; on WSL, use NAT networking",
        ),
        Check::new(
            "process memory",
            true,
            scope != "3",
            format!("ptrace scope {scope}; the watch reads paths from it"),
            "set kernel.yama.ptrace_scope to 2 or less in /etc/sysctl.d, and restart the machine",
        ),
        Check::new(
            "uninterrupted calls",
            false,
            has(|features| features.waits_killably),
            "a signal cannot interrupt a call that the watch has begun; otherwise programs see EINTR more often",
            "use Linux 5.19 or later",
        ),
        Check::new(
            "fast wake-up",
            false,
            has(|features| features.wakes_in_step),
            "makes the watch faster",
            "use Linux 6.6 or later",
        ),
        Check::new(
            "late host sockets",
            false,
            landlock >= 9,
            "Landlock refuses a socket that the host binds in a grant during a run; otherwise a guardrail does",
            "use a kernel with Landlock version 9 or later",
        ),
    ]
}

/// Ubuntu's restriction spares a program whose profile has this rule.
pub fn apparmor_profile() -> Result<String> {
    let program = std::env::current_exe().cannot("find holdpen's own file")?;
    let is_plain = |path: &&str| !path.contains(['"', '\\', '*', '?', '[', ']', '{', '}', '^', '@', '\n']);
    let path = program.to_str().filter(is_plain).ok_or_else(|| {
        Error::invalid("AppArmor would read holdpen's path as a pattern; install it under a plain one")
    })?;
    Ok(include_str!("../../../packaging/apparmor/holdpen")
        .replace("/usr/{,local/}bin/holdpen", &format!("\"{path}\"")))
}
