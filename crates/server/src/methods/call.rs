//! What every method is given, and the params and results that several of them share.

use std::sync::Arc;

use holdpen_manager::{Manager, Sandbox};
use holdpen_model::{Error, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::macros::params;
use crate::service::Service;
use crate::session::Session;

pub struct Call<'a> {
    pub service: &'a Arc<Service>,
    pub session: Option<&'a Arc<Session>>,
}

impl Call<'_> {
    /// For a sandbox that is not destroyed.
    pub fn on<T>(&self, session_id: &str, work: impl FnOnce(&Manager, Sandbox) -> Result<T>) -> Result<T> {
        self.service.with_manager(|manager| work(manager, manager.find_usable(session_id)?))
    }

    pub fn lasting_session(&self, purpose: &str) -> Result<&Arc<Session>> {
        self.session
            .ok_or_else(|| Error::invalid(format!("{purpose} needs a connection that lasts; use WebSocket")))
    }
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
