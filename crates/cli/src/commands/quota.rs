//! `quota`: use against limits, and changes to them.

use holdpen_manager::Manager;
use holdpen_model::Result;
use holdpen_model::policy::QuotaKind;
use serde_json::json;

use crate::args::QuotaCommand;
use crate::print::{Printer, table, warn};

pub fn quota(manager: &Manager, args: &QuotaCommand, printer: Printer) -> Result<i32> {
    let (id, changes) = (manager.find(&args.id)?.id, args.limits.layer());
    if args.reset || !changes.0.is_empty() {
        let before = manager.measured(&id)?.resource_usage;
        manager.set_quota(&id, &changes, args.reset)?;
        let lowered =
            changes.0.iter().filter_map(|(kind, limit)| Some((*kind, (*limit)?, before.of(*kind)?)));
        for (kind, _, used) in
            lowered.filter(|(kind, limit, used)| used > limit && !(args.reset && kind.is_lifetime()))
        {
            warn(&format!("{} is already at {}, so {}", kind.label(), kind.format(used), consequence(kind)));
        }
    }
    let (holders, sandbox) = (manager.quota_holders(&id)?, manager.measured(&id)?);
    let (quota, usage) = (sandbox.policy.quota, sandbox.resource_usage);
    let log_size = manager.log_size(&id)?;
    printer.result(
        &json!({ "id": id, "quota": quota, "resourceUsage": usage, "quotaHeldBy": holders }),
        || {
            let row = |kind: QuotaKind| {
                let shown = |value: Option<u64>, absent: &str| {
                    value.map_or(absent.into(), |value| kind.format(value))
                };
                let used = if kind == QuotaKind::Audit { log_size } else { usage.of(kind) };
                let holder = holders.get(&kind).map(|holder| holder.describe(kind)).unwrap_or_default();
                [
                    kind.flag().into(),
                    shown(used, "-"),
                    shown(usage.peak_of(kind), "-"),
                    shown(quota.get(kind), "none"),
                    holder,
                ]
            };
            table(["QUOTA", "USED", "PEAK", "LIMIT", "HELD BY"], QuotaKind::ALL.map(row))
        },
    )
}

fn consequence(kind: QuotaKind) -> &'static str {
    match kind {
        QuotaKind::CpuTime => "running commands end, and none starts until you raise it or use --reset",
        QuotaKind::Storage => "files can be deleted but not written, and a command that adds more ends",
        QuotaKind::Connections => "new connections are refused",
        QuotaKind::Processes => "no process can start, and without a cgroup the running commands end",
        _ => "the running commands end",
    }
}
