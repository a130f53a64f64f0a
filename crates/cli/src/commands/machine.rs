//! `status`, `db init` and `doctor`.

use std::fs;
use std::process::{Command, Stdio};

use holdpen_engine::probe::{Check, kernel_checks};
use holdpen_manager::Manager;
use holdpen_model::command::CommandResult;
use holdpen_model::policy::{Holder, QuotaKind};
use holdpen_model::sandbox::{Isolation, Status};
use holdpen_model::text::{encode, show};
use holdpen_model::{Context, Error, Result};
use serde_json::{Value, json};

use crate::print::{Printer, table};

const CGROUP_FIX: &str = "run in a systemd login with dbus-user-session, or alone in a delegated cgroup";

pub fn status(manager: &Manager, printer: Printer) -> Result<i32> {
    let (home, all) = (manager.home(), manager.store.sandboxes(true)?);
    let count = |status| all.iter().filter(|sandbox| !sandbox.one_off && sandbox.status == status).count();
    let facts = json!({
        "version": env!("CARGO_PKG_VERSION"),
        "home": encode(home.root()),
        "database": encode(home.database()),
        "schemaVersion": manager.store.schema_version()?,
        "active": count(Status::Active),
        "suspended": count(Status::Suspended),
        "destroyed": count(Status::Destroyed),
        "runs": all.iter().filter(|sandbox| sandbox.one_off).count(),
        "live": home.leased_ids().len(),
    });
    printer.result(&facts, || {
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        table(
            ["", ""],
            facts.as_object().into_iter().flatten().map(|(key, value)| [key.clone(), text(value)]),
        )
    })
}

pub fn init_database(manager: &Manager, printer: Printer) -> Result<i32> {
    let path = manager.home().database();
    let facts = json!({ "database": encode(&path), "schemaVersion": manager.store.schema_version()? });
    printer.result(&facts, || format!("The database is ready: {}", show(&path)))
}

pub fn doctor(printer: Printer) -> Result<i32> {
    let from = |name, outcome: Result<String>| match outcome {
        Ok(detail) => Check::new(name, true, true, detail, ""),
        Err(error) => Check::new(name, true, false, "it failed", &error.message),
    };
    let state = Manager::open().and_then(|manager| {
        manager.store.write(|_| Ok(()))?;
        Ok(show(manager.home().root()))
    });
    let mut checks = kernel_checks();
    let trial = trial_run();
    let holders = trial.as_ref().map(|result| result.quota_held_by.clone()).unwrap_or_default();
    checks.extend([
        from("state folder", state),
        from("trial run", trial.map(|_| "a shell ran behind the wall".into())),
    ]);
    let has_cgroup = matches!(holders.get(&QuotaKind::Memory), Some(Holder::CgroupV1 | Holder::CgroupV2));
    checks.push(Check::new(
        "cgroup",
        false,
        has_cgroup,
        "lets the kernel hold memory and CPU limits; otherwise they are sampled",
        CGROUP_FIX,
    ));
    let ok = checks.iter().all(|check| check.ok || !check.required);
    let isolation = ok.then_some(Isolation::Namespaces);
    printer.result(
        &json!({ "ok": ok, "isolation": isolation, "checks": checks, "quotaHeldBy": holders }),
        || {
            let rows = checks.iter().flat_map(|check| {
                let verdict = if check.ok {
                    "ok"
                } else if check.required {
                    "FAILED"
                } else {
                    "absent"
                };
                let fix = check.fix.as_ref().map(|fix| [String::new(), String::new(), format!("fix: {fix}")]);
                [[verdict.into(), check.name.into(), check.detail.clone()]].into_iter().chain(fix)
            });
            let summary = isolation.map(|isolation| format!("Commands will run in `{isolation}` isolation."));
            let summary =
                summary.unwrap_or_else(|| "No command will start until the failures are fixed.".into());
            let quotas = holders
                .iter()
                .map(|(kind, holder)| [String::new(), kind.flag().into(), holder.describe(*kind)]);
            format!("{}\n\n{summary}", table(["", "", ""], rows.chain(quotas)))
        },
    )?;
    Ok(i32::from(!ok))
}

/// Settings can mislead, so a real sandbox is started too, with a state folder of its own.
fn trial_run() -> Result<CommandResult> {
    let scratch = tempfile::tempdir().cannot("make a temporary folder; set TMPDIR")?;
    let project = scratch.path().join("project");
    fs::create_dir(&project).cannot("make a temporary folder")?;
    let trial = Command::new("/proc/self/exe")
        .args(["run", "--json", "--memory", "1g", "--", "/bin/sh", "-c", ":"])
        .env("HOLDPEN_HOME", scratch.path().join("state"))
        .current_dir(project)
        .stdin(Stdio::null())
        .output()
        .cannot("start holdpen")?;
    match serde_json::from_slice::<CommandResult>(&trial.stdout) {
        Ok(result) if result.exit_code == 0 => Ok(result),
        Ok(result) => {
            Err(Error::unavailable(result.error.unwrap_or_else(|| "/bin/sh failed in the sandbox".into())))
        }
        Err(_) => Err(Error::unavailable(
            String::from_utf8_lossy(&trial.stderr).trim().trim_start_matches("holdpen: "),
        )),
    }
}
