//! Puts the record right after a supervisor has died.

use holdpen_model::audit::{Action, Draft};
use holdpen_model::command::CommandStatus;
use holdpen_model::{ErrorCode, Result};
use serde_json::json;

use crate::{GitConfigs, GitFinding, Lease, Store};

impl Store {
    pub fn repair_all(&self) -> Result<()> {
        for id in self.home.leased_ids() {
            if let Some(lease) = Lease::take(&self.home, &id)? {
                self.repair(&id, &lease)?;
                lease.release();
            }
        }
        Ok(())
    }

    /// The lease shows that no process of the sandbox is alive.
    pub fn repair(&self, id: &str, lease: &Lease) -> Result<()> {
        log::debug!("repairing the record of sandbox {id}, whose supervisor has died");
        lease.remove_cgroups();
        let of_git: Vec<Draft> =
            GitConfigs::check_after_a_kill(&self.home, id).iter().map(GitFinding::entry).collect();
        self.write(|writer| {
            let mut sandbox = match writer.sandbox(id) {
                // It died before its first commit.
                Err(error) if error.code == ErrorCode::WorkspaceNotFound => return writer.remove_unused_head(id),
                other => other?,
            };
            writer.append(id, &of_git)?;
            for command in writer.commands(id)? {
                let status = match command.status {
                    CommandStatus::Running => CommandStatus::Lost,
                    CommandStatus::Background => CommandStatus::Exited,
                    CommandStatus::Exited | CommandStatus::Lost => continue,
                };
                writer.set_command_status(id, command.command_id, status, None)?;
                let details = json!({
                    "phase": "cut",
                    "commandId": command.command_id,
                    "error": "holdpen was killed, and the command with it; the log was cut here, and may lack its last moment",
                });
                writer.append(id, &[Draft::new(Action::Execute, command.command, &details)])?;
            }
            writer.close_requests(id, sandbox.one_off)?;
            (sandbox.resource_usage.memory, sandbox.resource_usage.processes) = (0, 0);
            if sandbox.one_off {
                writer.mark_destroyed(&mut sandbox, "holdpen was killed")
            } else {
                writer.update(&sandbox)
            }
        })?;
        GitConfigs::forget(&self.home, id);
        Ok(())
    }
}
