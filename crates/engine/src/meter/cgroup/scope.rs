//! Asks systemd for a delegated scope that holds this process alone. systemd removes it when we end.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use super::place::{own, words};

const PATIENCE: Duration = Duration::from_secs(5);
const LIMITS: [&str; 6] =
    ["memory.max", "memory.high", "memory.swap.max", "cpu.max", "io.max", "cpuset.cpus"];

/// Only from a login's cgroup. Out of a service's or a container's, we would escape its manager.
pub fn enter(name: &str, present: &Path) -> Option<()> {
    let user = rustix::process::geteuid().as_raw();
    let slice = present.ancestors().find(|up| up.ends_with(format!("user-{user}.slice")))?;
    let is_limited = |cgroup: &Path| {
        LIMITS.iter().any(|file| words(cgroup, file).first().is_some_and(|value| value != "max"))
    };
    // These would stay behind. systemd gives every unit a `pids.max`, and our scope gets one too.
    if present.ancestors().take_while(|up| *up != slice).any(is_limited) {
        return None;
    }
    let unit = format!("{name}.scope");
    let asked = Command::new("busctl")
        .args(["--user", "--timeout=5", "call", "org.freedesktop.systemd1", "/org/freedesktop/systemd1"])
        .args([
            "org.freedesktop.systemd1.Manager",
            "StartTransientUnit",
            "ssa(sv)a(sa(sv))",
            &unit,
            "fail",
            "3",
        ])
        .args(["PIDs", "au", "1", &std::process::id().to_string(), "Delegate", "b", "true"])
        .args(["CollectMode", "s", "inactive-or-failed", "0"])
        .env_clear()
        .env("XDG_RUNTIME_DIR", format!("/run/user/{user}"))
        .stdin(Stdio::null())
        .output();
    asked.ok().filter(|output| output.status.success())?;
    let deadline = Instant::now() + PATIENCE;
    while !own("").is_some_and(|cgroup| cgroup.ends_with(&unit)) {
        (Instant::now() < deadline).then(|| std::thread::sleep(Duration::from_millis(1)))?;
    }
    Some(())
}
