//! Whether this machine can run sandboxes, and the fix for what it lacks.

use std::collections::BTreeMap;
use std::fs;
use std::process::{Command, Stdio};

pub use holdpen_engine::probe::apparmor_profile;
use holdpen_engine::probe::{Check, kernel_checks};
use holdpen_model::backend::{Backend, Isolation};
use holdpen_model::command::CommandResult;
use holdpen_model::policy::{Holder, QuotaKind};
use holdpen_model::text::show;
use holdpen_model::{Context, Error, Result};
use serde::Serialize;

use crate::Manager;

/// Elsewhere the kernel is the backend's, and only the trial run tells of it.
const IS_LINUX: bool = cfg!(target_os = "linux");
const CGROUP_FIX: &str = "run in a systemd login with dbus-user-session, or alone in a delegated cgroup";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Diagnosis {
    pub ok: bool,
    pub isolation: Option<Isolation>,
    /// Those whose program is installed.
    pub backends: Vec<Backend>,
    pub checks: Vec<Check>,
    pub quota_held_by: BTreeMap<QuotaKind, Holder>,
}

/// Without starting a sandbox.
pub fn looks_fit(backend: Backend) -> bool {
    match backend {
        Backend::Native => IS_LINUX && kernel_checks(None).iter().all(|check| check.ok || !check.required),
        Backend::None => IS_LINUX,
        other => holdpen_backends::available().contains(&other),
    }
}

pub fn diagnose() -> Diagnosis {
    let from = |name, outcome: Result<String>| match outcome {
        Ok(detail) => Check::new(name, true, true, detail, ""),
        Err(error) => Check::new(name, true, false, "it failed", &error.message),
    };
    let state = Manager::open().and_then(|manager| {
        manager.store.write(|_| Ok(()))?;
        Ok(show(manager.home().root()))
    });
    let trial = trial_run();
    let isolation = trial.as_ref().ok().map(|result| result.isolation);
    let mut checks = kernel_checks(isolation);
    let holders = trial.as_ref().map(|result| result.quota_held_by.clone()).unwrap_or_default();
    checks.extend([
        from("state folder", state),
        from("trial run", trial.map(|_| "a shell read and wrote a file behind the wall".into())),
    ]);
    let has_cgroup = matches!(holders.get(&QuotaKind::Memory), Some(Holder::CgroupV1 | Holder::CgroupV2));
    checks.extend(IS_LINUX.then(|| {
        Check::new(
            "cgroup",
            false,
            has_cgroup,
            "lets the kernel hold memory and CPU limits; otherwise they are sampled",
            CGROUP_FIX,
        )
    }));
    let ok = checks.iter().all(|check| check.ok || !check.required);
    Diagnosis {
        ok,
        isolation: isolation.filter(|_| ok),
        backends: holdpen_backends::available(),
        checks,
        quota_held_by: holders,
    }
}

/// Settings can mislead, so a real sandbox is started too, with a state folder of its own.
fn trial_run() -> Result<CommandResult> {
    let scratch = tempfile::tempdir().cannot("make a temporary folder; set TMPDIR")?;
    let project = scratch.path().join("project");
    fs::create_dir(&project).cannot("make a temporary folder")?;
    // On some file systems a Landlock rule is accepted and then grants nothing.
    fs::write(project.join("given"), "text\n").cannot("write a temporary file")?;
    let line = "read word < given && echo \"$word\" > made && read word < made && test \"$word\" = text";
    let trial = Command::new(crate::daemon::program()?)
        .args(["run", "--json", "--memory", "1g", "--", "/bin/sh", "-c", line])
        .env("HOLDPEN_HOME", scratch.path().join("state"))
        .current_dir(project)
        .stdin(Stdio::null())
        .output()
        .cannot("start holdpen")?;
    // A run that failed leaves its cgroup to the next call, and this state folder would never get one.
    Manager::open_at(&scratch.path().join("state"))?;
    match serde_json::from_slice::<CommandResult>(&trial.stdout) {
        Ok(result) if result.exit_code == 0 => Ok(result),
        Ok(result) => {
            Err(Error::unavailable(result.error.unwrap_or_else(|| {
                "a shell in the sandbox could not read and write a project's file".into()
            })))
        }
        Err(_) => Err(Error::unavailable(
            String::from_utf8_lossy(&trial.stderr).trim().trim_start_matches("holdpen: "),
        )),
    }
}
