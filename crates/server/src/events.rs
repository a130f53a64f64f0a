//! Turns new entries of the log into notifications. So they also tell of what other processes have done.

use std::sync::Arc;
use std::time::Duration;

use holdpen_manager::{Manager, RequestStatus, Sandbox};
use holdpen_model::audit::Entry;
use holdpen_model::{OrLog, Result};
use serde_json::{Value, json};

use crate::service::Service;
use crate::workspace::Workspace;

const POLL_INTERVAL: Duration = Duration::from_millis(25);

pub const EVENTS: [&str; 10] = [
    "workspace:created",
    "workspace:destroyed",
    "permission:requested",
    "permission:approved",
    "permission:denied",
    "execute:start",
    "execute:output",
    "execute:complete",
    "cleanup:complete",
    "monitor:alert",
];

/// Follows the log from now on, unless it does already.
pub fn follow_log(service: &Arc<Service>) -> Result<()> {
    let mut seen = service.seen.lock();
    if seen.is_none() {
        *seen = Some(service.with_manager(|manager| manager.newest_entry_id())?);
        let service = Arc::clone(service);
        crate::threads::spawn(move || {
            loop {
                std::thread::sleep(POLL_INTERVAL);
                announce_new(&service);
            }
        })?;
    }
    Ok(())
}

/// Notifies subscribers of the entries since the last call.
pub fn announce_new(service: &Service) {
    let Some(seen) = &mut *service.seen.lock() else { return };
    // After a failure, the same entries are read next time.
    service
        .with_manager(|manager| {
            for entry in manager.events_since(seen)? {
                let Some(sandbox) =
                    manager.sandbox_by_id(&entry.sandbox_id).or_log("read an entry's sandbox")
                else {
                    continue;
                };
                let owner = sandbox.owner.clone();
                if let Some((event, params)) = translate(manager, sandbox, &entry) {
                    service.announce(&owner, event, &params, None);
                }
            }
            Ok(())
        })
        .or_log("read the log for notifications");
}

fn translate(manager: &Manager, sandbox: Sandbox, entry: &Entry) -> Option<(&'static str, Value)> {
    let mut details: Value = serde_json::from_str(entry.details.get()).ok()?;
    Some(match entry.action.as_str() {
        "create" => ("workspace:created", json!(Workspace::new(sandbox))),
        "destroy" => ("workspace:destroyed", json!(Workspace::new(sandbox))),
        "approval" => {
            let mut request =
                manager.request_by_id(details["requestId"].as_str()?).or_log("read an entry's request")?;
            request.status = details["status"].as_str()?.parse().ok()?;
            let event = match request.status {
                RequestStatus::Pending => "permission:requested",
                RequestStatus::Approved => "permission:approved",
                RequestStatus::Denied => "permission:denied",
            };
            (event, json!(request))
        }
        _ => {
            let own = [
                ("sessionId", &sandbox.name),
                ("sandboxId", &sandbox.id),
                ("target", &entry.target),
                ("timestamp", &entry.timestamp),
            ];
            details.as_object_mut()?.extend(own.map(|(key, value)| (key.to_owned(), json!(value))));
            ("monitor:alert", details)
        }
    })
}
