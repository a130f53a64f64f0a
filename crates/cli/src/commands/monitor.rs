//! `monitor`: the risk score, and the findings behind it.

use std::io::IsTerminal;
use std::time::Duration;

use holdpen_manager::{Manager, Report, Sandbox, Status};
use holdpen_model::policy::MonitorMode;
use holdpen_model::text::{printable, printable_json};
use holdpen_model::{Context, Result};

use crate::print::Printer;

const GLANCE: Duration = Duration::from_millis(500);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[J";

pub fn monitor(manager: &Manager, id: &str, follow: bool, printer: Printer) -> Result<i32> {
    let mut sandbox = manager.find(id)?;
    if !follow {
        let report = manager.monitor(&sandbox)?;
        return printer.result(&report, || describe(&sandbox, &report));
    }
    let (redraws, mut shown) = (!printer.json && std::io::stdout().is_terminal(), String::new());
    loop {
        let has_ended = sandbox.status == Status::Destroyed && !manager.is_busy(&sandbox.id)?;
        let report = manager.monitor(&sandbox)?;
        let text = match printer.json {
            true => printable_json(serde_json::to_string(&report).cannot("write JSON")?),
            false => describe(&sandbox, &report) + "\n",
        };
        if text != std::mem::replace(&mut shown, text.clone()) {
            Printer { json: false }
                .result(&(), || format!("{}{text}", if redraws { CLEAR_SCREEN } else { "" }))?;
        }
        if has_ended {
            return Ok(0);
        }
        std::thread::sleep(GLANCE);
        manager.repair()?;
        sandbox = manager.find(&sandbox.id)?;
    }
}

fn describe(sandbox: &Sandbox, report: &Report) -> String {
    let Report { risk_score, risk_level, peak_score, total_events, patterns, .. } = report;
    let mut lines = vec![format!(
        "Risk score {risk_score} of 100 ({risk_level}), at most {peak_score}, over {total_events} events"
    )];
    if sandbox.status == Status::Suspended {
        lines.push(format!("The sandbox is suspended; `holdpen resume {:.8}` lets it go on", sandbox.id));
    }
    if sandbox.policy.permissions.monitor == MonitorMode::Off {
        lines.push("The monitor is off for this sandbox".into());
    } else if patterns.is_empty() {
        lines.push("No pattern was found".into());
    }
    for found in patterns {
        lines.push(String::new());
        lines.push(format!(
            "{} ({}, {} points now): it {}, {} times",
            found.pattern, found.severity, found.score, found.summary, found.count
        ));
        for evidence in &found.evidence {
            let entry = evidence.entry_id.map(|id| format!("  (entry {id})")).unwrap_or_default();
            lines.push(format!(
                "  {}  {:17}  {}{entry}",
                evidence.timestamp, evidence.action, evidence.target
            ));
        }
    }
    lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
}
