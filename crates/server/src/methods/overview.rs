//! Sandboxes at a glance, the finished ones too.

use holdpen_manager::{Manager, Sandbox, Status, Summary, UsageHistory};
use holdpen_model::Result;

use super::call::{Call, Named};
use crate::macros::{params, results};
use crate::workspace::Workspace;

const MOST_LISTED: usize = 50;

params! {
    pub struct Overview {
        /// Only those whose name, id, folder or one of whose commands holds this text, in either case.
        search: Option<String>,
    }
}

results! {
    pub struct Summarised {
        #[serde(flatten)]
        workspace: Workspace,
        #[serde(flatten)]
        summary: Summary,
    }
    pub struct Found {
        /// At most 50: the suspended, then the others that last, then the rest, each newest first.
        sandboxes: Vec<Summarised>,
        /// How many fit.
        total: usize,
    }
}

fn summarise(manager: &Manager, sandbox: Sandbox) -> Result<Summarised> {
    Ok(Summarised { summary: manager.summary(&sandbox)?, workspace: Workspace::new(sandbox) })
}

fn measured(manager: &Manager, session_id: &str) -> Result<Sandbox> {
    manager.repair().and_then(|()| manager.measured(&manager.find(session_id)?.id))
}

pub fn summary(call: &Call<'_>, Named { session_id }: Named) -> Result<Summarised> {
    call.with_manager(|manager| summarise(manager, measured(manager, &session_id)?))
}

pub fn usage(call: &Call<'_>, Named { session_id }: Named) -> Result<UsageHistory> {
    call.with_manager(|manager| manager.usage_history(&manager.find(&session_id)?))
}

pub fn overview(call: &Call<'_>, Overview { search }: Overview) -> Result<Found> {
    call.with_manager(|manager| {
        let mut all = manager.repair().and_then(|()| manager.list_measured(true))?;
        if let Some(text) = search.filter(|text| !text.is_empty()) {
            let (ran, text) = (manager.sandboxes_that_ran(&text)?, text.to_lowercase());
            all.retain(|own| {
                ran.contains(&own.id)
                    || format!("{} {} {}", own.id, own.name, own.origin).to_lowercase().contains(&text)
            });
        }
        all.reverse();
        all.sort_by_key(|own| (own.status != Status::Suspended, own.status == Status::Destroyed));
        let total = all.len();
        Ok(Found {
            total,
            sandboxes: all
                .into_iter()
                .take(MOST_LISTED)
                .map(|own| summarise(manager, own))
                .collect::<Result<_>>()?,
        })
    })
}
