//! What the engine calls for one command. Each call goes to the type whose job it is.

use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use holdpen_model::audit::{Action, Details, Event};
use holdpen_model::link::{Admission, EventSink};
use holdpen_model::policy::{Approval, Host, HostName, PermissionType};
use holdpen_model::{OrLog, RawPath};

use crate::approvals::Approvals;
use crate::command::CommandState;
use crate::events::CommandEvents;
use crate::network::Egress;
use crate::services::Services;

pub struct CommandSink {
    events: CommandEvents,
    pub approvals: Approvals,
    egress: Egress,
}

impl CommandSink {
    pub fn new(services: &Services, command: &Arc<CommandState>) -> Self {
        let Services { sandbox, behaviour, quotas, gateway } = services.clone();
        let command = Arc::clone(command);
        let events =
            CommandEvents { sandbox: Arc::clone(&sandbox), command: Arc::clone(&command), behaviour };
        let approvals = Approvals {
            sandbox: Arc::clone(&sandbox),
            command: Arc::clone(&command),
            events: events.clone(),
        };
        let egress = Egress {
            sandbox,
            command,
            events: events.clone(),
            approvals: approvals.clone(),
            quotas,
            gateway,
        };
        Self { events, approvals, egress }
    }
}

impl EventSink for CommandSink {
    fn record(&self, event: Event) -> bool {
        self.events.record(event)
    }

    fn ask(&self, wanted: &Approval, reason: &str, is_wanted: &dyn Fn() -> bool) -> bool {
        let CommandEvents { sandbox, command, .. } = &self.events;
        let guard = sandbox.git_guard.as_ref().filter(|_| wanted.kind == PermissionType::FileWrite);
        // The approved folder may hold a repository.
        if !self.approvals.ask(wanted, reason, is_wanted) {
            return false;
        }
        if let Some(path) = wanted.path().filter(|_| wanted.kind != PermissionType::FileRead) {
            if sandbox.tracker.cover(&path).or_log("add a path to the snapshot") != Some(true) {
                command.tally.lock().warnings.push(format!("`undo` does not cover {}", RawPath(path)));
            }
            // The engine makes or deletes that name before it reports the call.
            let action = if wanted.kind == PermissionType::FileDelete {
                Action::FileDelete
            } else {
                Action::FileWrite
            };
            sandbox.tracker.observe(&Event::new(action, wanted.target.clone(), Details::default()));
        }
        guard.is_none_or(|guard| guard.cover(command).or_log("note git's settings").is_some())
    }

    fn times_of_commands(&self, folder: &Path) -> Option<Vec<(SystemTime, SystemTime)>> {
        self.events.sandbox.recorder.store().times_of_commands(folder).or_log("list the commands of a folder")
    }

    fn look_up(&self, name: &str, details: Details) -> Option<HostName> {
        self.egress.look_up(name, details)
    }

    fn admit(self: Arc<Self>, host: &Host, port: u16, details: Details) -> Admission {
        self.egress.admit(host, port, details)
    }
}
