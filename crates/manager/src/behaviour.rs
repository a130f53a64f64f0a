//! What the monitor has found, and lifting a suspension.

use holdpen_model::audit::{Action, Draft};
use holdpen_model::risk::Pattern;
use holdpen_model::sandbox::{Sandbox, Status};
use holdpen_model::text::printable;
use holdpen_model::time::Timestamp;
use holdpen_model::{Error, Result};
use holdpen_monitor::{Monitor, Report};
use holdpen_supervisor::client::Client;
use serde_json::json;

use crate::Manager;

fn is_untouched(target: &str, since: Timestamp) -> bool {
    let metadata = std::path::PathBuf::from(holdpen_model::text::decode(target)).symlink_metadata();
    // One that `undo` has brought back is newer.
    metadata.and_then(|own| own.created()).is_ok_and(|born| Timestamp::from(born) < since)
}

impl Manager {
    /// The risk score, and the findings behind it. A destroyed sandbox still has them.
    pub fn monitor(&self, sandbox: &Sandbox) -> Result<Report> {
        let mut report = self.store.report(sandbox)?;
        // The call that a suspension holds is scored before it is made, and a `stop` keeps it from ever being made.
        for finding in report
            .patterns
            .iter_mut()
            .filter(|own| own.pattern == Pattern::MassDeletion && own.evidence.len() > 1)
        {
            if let Some(held) = finding.evidence.pop_if(|last| {
                last.action == Action::FileDelete && is_untouched(&last.target, last.timestamp)
            }) {
                finding.count = finding.count.saturating_sub(1);
                report.anomalies.retain(|own| own.evidence.target != held.target);
            }
        }
        Ok(report)
    }

    /// Lets a suspended sandbox go on from where it stands, with a score of zero.
    pub fn resume(&self, id: &str) -> Result<Sandbox> {
        let sandbox = self.store.write(|writer| {
            let mut sandbox = writer.sandbox(id)?;
            sandbox.check_not_destroyed()?;
            if std::mem::replace(&mut sandbox.status, Status::Active) != Status::Suspended {
                return Err(Error::invalid(format!(
                    "{} is not suspended; after `stop`, the next `exec` starts it",
                    printable(&sandbox.name)
                )));
            }
            let mut monitor = Monitor::new(sandbox.policy.permissions.thresholds.clone(), writer.trails(id)?);
            monitor.forgive(Timestamp::now());
            writer.save_trails(id, monitor.trails)?;
            writer.append(
                id,
                &[Draft::new(
                    Action::Approval,
                    &sandbox.name,
                    &json!({ "type": "resume", "message": "resumed" }),
                )],
            )?;
            writer.update(&sandbox).map(|()| sandbox)
        })?;
        Client::connect(self.home(), id)?.map(Client::reload).transpose()?;
        Ok(sandbox)
    }
}
