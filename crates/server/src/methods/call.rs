//! What every method is given, and the params and results that several of them share.

use std::cell::{OnceCell, RefCell};
use std::sync::Arc;
use std::time::Duration;

use holdpen_manager::{Manager, Sandbox, Token};
use holdpen_model::{Error, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::budget::Room;
use crate::macros::params;
use crate::service::Service;
use crate::session::Session;
use crate::spool::MOST_IN_MEMORY;

/// For a result whose size is not known before it is built.
pub const A_LONG_LIST: usize = 32 << 20;

pub struct Call<'a> {
    pub service: &'a Arc<Service>,
    /// Without one, nothing can be sent but the reply.
    pub session: Option<&'a Arc<Session>>,
    /// The token of a caller that is not the server's own user.
    pub tenant: Option<&'a Token>,
    for_request: RefCell<Option<Room>>,
    for_reply: RefCell<Option<Room>>,
    /// Its place among its client's large replies. It is held until the reply is queued.
    turn: OnceCell<Room>,
}

impl<'a> Call<'a> {
    pub fn new(service: &'a Arc<Service>, session: Option<&'a Arc<Session>>) -> Self {
        let (for_request, for_reply, turn) = Default::default();
        let tenant = session.and_then(|session| session.tenant.as_ref());
        Self { service, session, tenant, for_request, for_reply, turn }
    }

    pub fn owner(&self) -> &str {
        self.tenant.map_or(&self.service.owner, |token| &token.owner)
    }

    pub fn with_manager<T>(&self, work: impl FnOnce(&Manager) -> Result<T>) -> Result<T> {
        self.service.with_manager_for(self.tenant, work)
    }

    /// In milliseconds. For an owner, the server's `--timeout` is the most.
    pub fn longest_command(&self) -> Option<u64> {
        self.tenant.and(self.service.policy.timeout.flatten())
    }

    pub fn hold_request(&self, room: Room) {
        self.for_request.replace(Some(room));
    }

    /// For a call that lasts, and needs no more than this of its request.
    pub fn keep_only(&self, bytes: usize) {
        self.for_request.borrow_mut().iter_mut().for_each(|room| room.shrink_to(bytes));
    }

    /// Call it before fetching a result that may be large. It waits while the client has several such unread.
    pub fn take_turn(&self) -> Result<()> {
        if let Some(session) = self.session.filter(|_| self.turn.get().is_none()) {
            let _ = self.turn.set(session.large_replies.take(1)?);
        }
        Ok(())
    }

    /// Call it before building a result that takes about so much memory.
    pub fn make_room(&self, bytes: usize) -> Result<()> {
        if bytes > MOST_IN_MEMORY {
            self.take_turn()?;
            self.for_reply.replace(Some(self.service.for_replies.take(bytes)?));
        }
        Ok(())
    }

    pub fn free_reply(&self) {
        self.for_reply.take();
    }

    /// For a sandbox that is not destroyed.
    pub fn on<T>(&self, session_id: &str, work: impl FnOnce(&Manager, Sandbox) -> Result<T>) -> Result<T> {
        self.with_manager(|manager| work(manager, manager.find_usable(session_id)?))
    }

    /// The same, or for a `run` that has finished, whose changes can still be looked at, kept or taken back.
    pub fn on_changes_of<T>(
        &self,
        session_id: &str,
        work: impl FnOnce(&Manager, Sandbox) -> Result<T>,
    ) -> Result<T> {
        self.with_manager(|manager| match manager.find(session_id)? {
            run if run.one_off => work(manager, run),
            other => other.check_not_destroyed().and_then(|()| work(manager, other)),
        })
    }

    pub fn lasting_session(&self, purpose: &str) -> Result<&Arc<Session>> {
        self.session
            .filter(|session| session.is_lasting)
            .ok_or_else(|| Error::invalid(format!("{purpose} needs a connection that lasts; use WebSocket")))
    }
}

/// For a call that waits for something to come.
pub fn patience(milliseconds: Option<u64>) -> Duration {
    Duration::from_millis(milliseconds.unwrap_or(10_000).min(60_000))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Nothing {}

params! {
    pub struct Named {
        /// A sandbox's name or id.
        pub session_id: String,
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Success {
    success: bool,
}

pub const SUCCESS: Success = Success { success: true };
