//! What is quick to say of a sandbox, however long its log is.

use std::collections::BTreeSet;

use holdpen_model::Result;
use holdpen_model::command::CommandRecord;
use holdpen_model::time::Timestamp;
use holdpen_store::{Filter, Notice, Sample};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{Manager, Sandbox};

const LONGEST_COMMAND: usize = 4096;

/// What has happened in a sandbox, in one line of a list.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    /// For a `run`, its own. Else the newest that runs, or the newest of all. Its line is cut at 4 KiB.
    command: Option<CommandRecord>,
    /// Why holdpen ended that command.
    ended_by: Option<String>,
    /// Any of its processes lives.
    is_busy: bool,
    /// How many different things it was refused.
    refusals: u64,
    /// The quotas that it has run into.
    quotas_hit: BTreeSet<String>,
    /// It is a fork whose copy is still there.
    has_copy: bool,
    /// It has an `undo` to take back.
    can_redo: bool,
}

/// What a sandbox has used over its life, with its breaches and alerts.
#[derive(Debug, Serialize, JsonSchema)]
pub struct UsageHistory {
    /// Oldest first. The last has the present figures.
    samples: Vec<Sample>,
    notices: Vec<Notice>,
}

impl Manager {
    #[doc(hidden)]
    pub fn summary(&self, sandbox: &Sandbox) -> Result<Summary> {
        let mut command = self.store.foremost_command(&sandbox.id, sandbox.one_off)?;
        command
            .iter_mut()
            .for_each(|own| own.command.truncate(own.command.floor_char_boundary(LONGEST_COMMAND)));
        let result = command.as_mut().and_then(|own| own.result.take());
        let breaches =
            self.store.notices(&sandbox.id)?.into_iter().filter(|own| own.action == "quota-exceeded");
        Ok(Summary {
            command,
            ended_by: result.and_then(|own| own.error.or(own.timed_out.then(|| "it timed out".into()))),
            is_busy: self.is_busy(&sandbox.id)?,
            refusals: self.store.count_refusals(&sandbox.id)?,
            quotas_hit: breaches.map(|own| own.target).collect(),
            has_copy: self.has_copy(sandbox),
            can_redo: holdpen_snapshot::History::last_undo(self.home().root(), &sandbox.id).is_some(),
        })
    }

    #[doc(hidden)]
    pub fn usage_history(&self, sandbox: &Sandbox) -> Result<UsageHistory> {
        let mut samples = self.store.samples(&sandbox.id)?;
        let end =
            if sandbox.check_not_destroyed().is_ok() { Timestamp::now() } else { sandbox.last_accessed_at };
        samples.push(Sample::new(
            samples.last().map_or(end, |last| last.timestamp.max(end)),
            &sandbox.resource_usage,
        ));
        Ok(UsageHistory { samples, notices: self.store.notices(&sandbox.id)? })
    }

    #[doc(hidden)]
    pub fn sandboxes_that_ran(&self, text: &str) -> Result<BTreeSet<String>> {
        self.store.sandboxes_that_ran(text)
    }

    #[doc(hidden)]
    pub fn count_log(&self, filter: &Filter) -> Result<u64> {
        self.store.count_entries(filter)
    }
}
