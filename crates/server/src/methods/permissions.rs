//! Checks, requests and answers.

use holdpen_manager::{Answer, Approval, Authority, Decision, PermissionType, Request, RequestStatus};
use holdpen_model::time::Timestamp;
use holdpen_model::{Context, Error, ErrorCode, Result};
use schemars::JsonSchema;
use serde::Serialize;

use super::call::{Call, SUCCESS, Success};
use crate::macros::{params, results};

params! {
    pub struct Why {
        session_id: String,
        /// A permission type, or `system:call`.
        #[serde(rename = "type")]
        kind: String,
        target: String,
    }
    pub struct Check {
        session_id: String,
        #[serde(rename = "type")]
        kind: PermissionType,
        target: String,
    }
    pub struct Ask {
        session_id: String,
        #[serde(rename = "type")]
        kind: PermissionType,
        target: String,
        reason: Option<String>,
        /// With `false`, a request that needs an answer is returned at once.
        wait: Option<bool>,
    }
    pub struct Pending {
        session_id: Option<String>,
    }
    pub struct Approve {
        request_id: String,
        /// Only for the command that waits for it, or else for the next one.
        once: Option<bool>,
    }
    pub struct Deny {
        request_id: String,
        reason: Option<String>,
    }
}

results! {
    pub struct Checked {
        #[serde(flatten)]
        answer: Answer,
        /// Where an approval could change the verdict.
        #[serde(skip_serializing_if = "Option::is_none")]
        request_id: Option<String>,
    }
    pub struct Permission {
        id: String,
        session_id: String,
        #[serde(flatten)]
        approval: Approval,
        approved_by: Authority,
        timestamp: Timestamp,
    }
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub enum Asked {
    Given(Permission),
    Open(Request),
}

pub fn why(call: &Call<'_>, Why { session_id, kind, target }: Why) -> Result<Answer> {
    call.with_manager(|manager| manager.why(&manager.find(&session_id)?, &kind, &target))
}

pub fn check(call: &Call<'_>, Check { session_id, kind, target }: Check) -> Result<Checked> {
    call.on(&session_id, |manager, sandbox| {
        let answer = manager.check(&sandbox, kind, &target)?;
        let request =
            answer.needs.as_ref().map(|wanted| manager.request(&sandbox, wanted, None)).transpose()?;
        Ok(Checked { answer, request_id: request.map(|request| request.id) })
    })
}

pub fn request(call: &Call<'_>, Ask { session_id, kind, target, reason, wait }: Ask) -> Result<Asked> {
    let refusal = |why: &str| {
        Error::new(ErrorCode::PermissionDenied, format!("Permission denied: {kind} {target} ({why})"))
    };
    call.on(&session_id, |manager, sandbox| {
        let answer = manager.check(&sandbox, kind, &target)?;
        let given = |id, approval, approved_by| {
            Ok(Asked::Given(Permission {
                id,
                session_id: sandbox.name.clone(),
                approval,
                approved_by,
                timestamp: Timestamp::now(),
            }))
        };
        if answer.allowed {
            let id = u64::from_ne_bytes(holdpen_sys::random().cannot("draw a random number")?);
            return given(format!("{id:016x}"), Approval { kind, target: target.clone() }, answer.authority);
        }
        let wanted = answer
            .needs
            .ok_or_else(|| refusal(&format!("{}, and no approval changes that", answer.reason)))?;
        let request = manager.request(&sandbox, &wanted, reason.as_deref())?;
        if wait == Some(false) {
            return Ok(Asked::Open(request));
        }
        match manager.await_answer(&request)? {
            request if request.status == RequestStatus::Approved => {
                given(request.id, request.approval, Authority::User)
            }
            request => Err(refusal(&request.answer.unwrap_or_default())),
        }
    })
}

pub fn pending(call: &Call<'_>, Pending { session_id }: Pending) -> Result<Vec<Request>> {
    call.with_manager(|manager| {
        manager.repair()?;
        let id = session_id.map(|word| manager.find(&word).map(|sandbox| sandbox.id)).transpose()?;
        manager.pending(id.as_deref())
    })
}

pub fn approve(call: &Call<'_>, Approve { request_id, once }: Approve) -> Result<Success> {
    let decision = if once == Some(true) { Decision::ApproveOnce } else { Decision::Approve };
    call.with_manager(|manager| manager.answer(&request_id, &decision)).map(|_| SUCCESS)
}

pub fn deny(call: &Call<'_>, Deny { request_id, reason }: Deny) -> Result<Success> {
    let decision = Decision::Deny(reason.unwrap_or_else(|| "a person denied it".into()));
    call.with_manager(|manager| manager.answer(&request_id, &decision)).map(|_| SUCCESS)
}
