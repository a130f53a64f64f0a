//! A question to a person, and its answer.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::policy::Approval;
use crate::text::keywords;
use crate::time::Timestamp;

/// How long an operation is held unless `--ask-timeout` says otherwise, in milliseconds.
pub const ASK_TIMEOUT: u64 = 60_000;

keywords!(RequestStatus, "a request's status" {
    Pending = "pending",
    Approved = "approved",
    Denied = "denied",
});

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "PermissionRequest")]
#[non_exhaustive]
pub struct Request {
    pub id: String,
    /// The sandbox's name.
    pub session_id: String,
    pub sandbox_id: String,
    #[serde(flatten)]
    pub approval: Approval,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    pub requested_at: Timestamp,
    pub status: RequestStatus,
    /// It is approved for one command only.
    pub once: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answered_at: Option<Timestamp>,
    /// Why it was denied.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub answer: Option<String>,
}

impl Request {
    pub fn new(
        id: String,
        sandbox: &crate::sandbox::Sandbox,
        approval: Approval,
        reason: Option<String>,
    ) -> Self {
        Self {
            id,
            session_id: sandbox.name.clone(),
            sandbox_id: sandbox.id.clone(),
            approval,
            reason,
            requested_at: Timestamp::now(),
            status: RequestStatus::Pending,
            once: false,
            answered_at: None,
            answer: None,
        }
    }
}

/// A person's answer to a request.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Decision {
    /// For the sandbox's life.
    Approve,
    /// For the commands that wait for it, or else for the next one.
    ApproveOnce,
    /// With the reason.
    Deny(String),
}
