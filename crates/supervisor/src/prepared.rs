//! A command whose wall the engine is building, and which is not yet in the database.

use std::sync::Arc;

use holdpen_model::Result;
use holdpen_model::command::Invocation;
use holdpen_model::link::{Engine, Launch, Process};
use holdpen_model::policy::{Approval, Policy};
use holdpen_model::secrets::Interception;

pub struct Prepared {
    pub(crate) id: u64,
    pub(crate) policy: Policy,
    pub(crate) invocation: Invocation,
    pub(crate) interception: Option<Arc<Interception>>,
    /// The approvals that were given for this command only.
    pub(crate) approved: Vec<Approval>,
    pub(crate) process: Arc<dyn Process>,
}

impl Prepared {
    /// The first command of a one-off sandbox. Its wall is built while the store is opened.
    pub fn first(engine: &dyn Engine, policy: &Policy, invocation: Invocation) -> Result<Self> {
        Self::new(engine, crate::command::FIRST, policy.clone(), invocation)
    }

    pub(crate) fn new(
        engine: &dyn Engine,
        id: u64,
        mut policy: Policy,
        mut invocation: Invocation,
    ) -> Result<Self> {
        let interception = invocation.interception.take();
        let approved = std::mem::take(&mut policy.settings.approved_once);
        // They are kept for the next real command.
        let approved = if invocation.is_file_method { Vec::new() } else { approved };
        let lasting = policy.permissions.approved.len();
        policy.permissions.approved.extend(approved.iter().cloned());
        let process = engine.prepare(&Launch { command_id: id, policy: &policy, invocation: &invocation })?;
        policy.permissions.approved.truncate(lasting);
        Ok(Self { id, policy, invocation, interception, approved, process })
    }
}
