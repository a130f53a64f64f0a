//! What this kernel offers, and the fix for what it lacks.

use std::fmt::Display;
use std::fs;

use holdpen_model::backend::Isolation;
use holdpen_model::{Context, Error, Result};
use holdpen_sys::kernel_at_least;
use holdpen_sys::seccomp::landlock_version;

pub use crate::check::Check;

/// The Landlock version from which it can refuse a host's Unix socket.
const LANDLOCK_WITH_SOCKETS: u32 = 9;

/// The checks that need no sandbox. `found` is the isolation that a trial has had, if one was made.
pub fn kernel_checks(found: Option<Isolation>) -> Vec<Check> {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let landlock = landlock_version().unwrap_or(0);
    let actions = setting("kernel/seccomp/actions_avail").unwrap_or_default();
    let scope = setting("kernel/yama/ptrace_scope").unwrap_or_else(|| "0".into());
    let blocked = match found {
        Some(Isolation::Namespaces) => None,
        Some(_) => Some(namespace_fix()),
        None => namespace_block(),
    };
    vec![
        Check::new("kernel", true, kernel_at_least(5, 19), release, "use Linux 5.19 or later"),
        Check::new(
            "user namespaces",
            false,
            blocked.is_none(),
            if blocked.is_none() {
                "nothing blocks them"
            } else {
                "they are blocked, so `auto` takes landlock isolation"
            },
            &blocked.unwrap_or_default(),
        ),
        Check::new("Landlock", true, landlock >= 2, format!("version {landlock}"), LANDLOCK_FIX),
        Check::new(
            "seccomp",
            true,
            actions.contains("user_notif"),
            "user notification, for the watch",
            "use a kernel built with CONFIG_SECCOMP_FILTER; gVisor has no user notification",
        ),
        Check::new(
            "process memory",
            true,
            scope != "3",
            format!("ptrace scope {scope}; the watch reads paths from it"),
            "set kernel.yama.ptrace_scope to 2 or less in /etc/sysctl.d, and restart the machine",
        ),
        Check::new(
            "fast wake-up",
            false,
            kernel_at_least(6, 6),
            "makes the watch faster",
            "use Linux 6.6 or later",
        ),
        Check::new(
            "late host sockets",
            false,
            landlock >= LANDLOCK_WITH_SOCKETS,
            "Landlock refuses a socket that the host binds in a grant during a run; otherwise a guardrail does",
            "use a kernel with Landlock version 9 or later",
        ),
    ]
}

const LANDLOCK_FIX: &str = "use Linux 5.19 or later, and add `landlock` to the `lsm=` list of its boot line";

/// Whether a native sandbox can have this isolation, or without one any, as far as can be told without a trial.
pub fn require(isolation: Option<Isolation>) -> Result<()> {
    match (isolation, namespace_block()) {
        (Some(Isolation::None), _) => Ok(()),
        (Some(Isolation::Namespaces), Some(_)) => {
            Err(no_namespaces("have namespaces", &"a setting blocks them"))
        }
        _ => require_landlock(),
    }
}

pub(crate) fn require_landlock() -> Result<()> {
    match landlock_version() {
        Ok(2..) => Ok(()),
        _ => Err(Error::unavailable(format!(
            "this kernel lacks Landlock version 2; {LANDLOCK_FIX}. Of the backends with a wall, only docker works without it"
        ))),
    }
}

pub(crate) fn landlock_holds_signals() -> bool {
    landlock_version().is_ok_and(|version| version >= 6)
}

pub(crate) fn landlock_refuses_sockets() -> bool {
    landlock_version().is_ok_and(|version| version >= LANDLOCK_WITH_SOCKETS)
}

pub(crate) fn no_namespaces(step: &str, cause: &impl Display) -> Error {
    Error::unavailable(format!("cannot {step}: {cause}; use `--isolation auto`, or {}", namespace_fix()))
}

fn namespace_fix() -> String {
    namespace_block().unwrap_or_else(|| {
        "in a container, start it with `--security-opt seccomp=unconfined --security-opt apparmor=unconfined \
         --security-opt systempaths=unconfined`"
            .into()
    })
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

fn namespace_block() -> Option<String> {
    let is_root = rustix::process::geteuid().is_root();
    let blocks = [
        ("user/max_user_namespaces", "0", "15000", true),
        ("kernel/unprivileged_userns_clone", "0", "1", !is_root),
        ("kernel/apparmor_restrict_unprivileged_userns", "1", "0", !is_root && !has_apparmor_profile()),
    ];
    let is_set = |name: &str, value: &str| setting(name).is_some_and(|found| found == value);
    let (name, _, wanted, _) =
        blocks.into_iter().find(|(name, bad, _, applies)| *applies && is_set(name, bad))?;
    if name.contains("apparmor") {
        return Some("install the AppArmor profile: `holdpen doctor --apparmor-profile | sudo tee /etc/apparmor.d/holdpen`, \
                 then `sudo apparmor_parser -r /etc/apparmor.d/holdpen`".into());
    }
    Some(format!("allow user namespaces with `sudo sysctl {}={wanted}`", name.replace('/', ".")))
}

/// Ubuntu's restriction spares a program that has a profile of its own.
fn has_apparmor_profile() -> bool {
    fs::read_to_string("/proc/self/attr/apparmor/current").is_ok_and(|label| label.trim() != "unconfined")
}

fn setting(name: &str) -> Option<String> {
    fs::read_to_string(format!("/proc/sys/{name}")).ok().map(|text| text.trim().to_owned())
}
