//! A stub that has entered a wall like the last command's, while the sandbox had nothing else to do.

use std::sync::Arc;

use holdpen_confine::{Confinement, Plan, ResolvedPolicy, SpareWall, SyscallFilter, compile_filter};
use holdpen_model::{Context, OrLog, Result};
use holdpen_sys::wait;

use crate::init_link::{InitLink, Stub};
use crate::messages::{CompiledFilter, EnterSpec, FromStub};

/// What one command's wall was made from.
pub struct Recipe {
    pub policy: Arc<ResolvedPolicy>,
    pub plan: Arc<Plan>,
    pub filter: SyscallFilter,
}

impl Recipe {
    pub fn compile_filter(&self) -> Result<CompiledFilter> {
        let exec_cookie = u64::from_ne_bytes(holdpen_sys::random().cannot("draw a random number")?);
        let program = compile_filter(&self.filter, exec_cookie).into_iter().map(u64::from).collect();
        Ok(CompiledFilter { program, exec_cookie })
    }
}

pub struct Spare {
    pub stub: Stub,
    pub compiled: CompiledFilter,
    filter: SyscallFilter,
    wall: Option<Box<dyn SpareWall>>,
}

impl Spare {
    pub fn new(recipe: &Recipe, confinement: &dyn Confinement, init: &InitLink) -> Result<Self> {
        let wall = confinement.claim_ahead(&recipe.policy, &recipe.plan).cannot("claim its mounts")?;
        let stub = init.fork_stub()?;
        stub.channel
            .send(&EnterSpec { plan: Arc::clone(&recipe.plan), is_spare: true })
            .cannot("send the plan")?;
        Ok(Self { stub, compiled: recipe.compile_filter()?, filter: recipe.filter.clone(), wall })
    }

    /// Whether it is just what `wanted` would give now. It waits until the stub has made its mounts, so that one which
    /// is thrown away makes no mount point afterwards. Ask it once.
    pub fn is_current(&self, wanted: &Recipe, init: &InitLink) -> bool {
        let channel = &self.stub.channel;
        let report = init
            .await_word(channel)
            .ok()
            .and_then(|()| channel.receive_with().or_log("hear from the spare")?);
        let Some((FromStub::Entered, root)) = report else { return false };
        let has_ended = wait::has_more(channel);
        !has_ended
            && self.filter == wanted.filter
            && self
                .wall
                .iter()
                .all(|wall| root.first().is_some_and(|root| wall.is_current(&wanted.plan, root)))
    }
}
