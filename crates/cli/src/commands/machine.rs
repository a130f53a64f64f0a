//! `status`, `db init` and `doctor`.

use holdpen_manager::Manager;
use holdpen_manager::doctor::{Diagnosis, diagnose};
use holdpen_manager::space::Retention;
use holdpen_model::Result;
use holdpen_model::sandbox::Status;
use holdpen_model::text::{encode, show};
use holdpen_model::units::Unit;
use serde_json::{Value, json};

use crate::print::{Printer, table};

pub fn status(manager: &Manager, printer: Printer) -> Result<i32> {
    let (home, all) = (manager.home(), manager.all_sandboxes()?);
    let count = |status| all.iter().filter(|sandbox| !sandbox.one_off && sandbox.status == status).count();
    let mut summary = json!({
        "version": env!("CARGO_PKG_VERSION"),
        "home": encode(home.root()),
        "database": encode(home.database()),
        "schemaVersion": manager.schema_version()?,
        "active": count(Status::Active),
        "suspended": count(Status::Suspended),
        "destroyed": count(Status::Destroyed),
        "runs": all.iter().filter(|sandbox| sandbox.one_off).count(),
        "live": home.leased_ids().len(),
    });
    let (space, retention) = (json!(manager.space()), Retention::read(home)?);
    let rows = |table: &Value, text: &dyn Fn(&str, &Value) -> [String; 2]| {
        table.as_object().into_iter().flatten().map(|(key, value)| text(key, value)).collect::<Vec<_>>()
    };
    let counts = rows(&summary, &|key, value| {
        [key.into(), value.as_str().map_or_else(|| value.to_string(), str::to_owned)]
    });
    let sizes = rows(&space, &|key, bytes| {
        [
            if key == "total" { "space".into() } else { format!("  {key}") },
            Unit::Size(1).format(bytes.as_u64().unwrap_or(0)),
        ]
    });
    (summary["space"], summary["retention"]) = (space, json!(retention));
    let keeps = ["keeps".into(), super::space::describe(retention)];
    printer.result(&summary, || table(["", ""], counts.into_iter().chain(sizes).chain([keeps])))
}

pub fn init_database(manager: &Manager, printer: Printer) -> Result<i32> {
    let path = manager.home().database();
    let summary = json!({ "database": encode(&path), "schemaVersion": manager.schema_version()? });
    printer.result(&summary, || format!("The database is ready: {}", show(&path)))
}

pub fn apparmor_profile(printer: Printer) -> Result<i32> {
    let profile = holdpen_manager::doctor::apparmor_profile()?;
    printer.result(&json!({ "profile": profile }), || profile.trim_end().to_owned())
}

pub fn doctor(printer: Printer) -> Result<i32> {
    let found = diagnose();
    let Diagnosis { ok, isolation, backends, checks, quota_held_by: holders } = &found;
    printer.result(&found, || {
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
        let summary = summary.unwrap_or_else(|| "No command will start until the failures are fixed.".into());
        let quotas =
            holders.iter().map(|(kind, holder)| [String::new(), kind.flag().into(), holder.describe(*kind)]);
        let backends =
            backends.iter().map(|backend| backend.word()).chain(["none"]).collect::<Vec<_>>().join(", ");
        format!("{}\n\nBackends: {backends}\n{summary}", table(["", "", ""], rows.chain(quotas)))
    })?;
    Ok(i32::from(!ok))
}
