//! `pending`, `approve` and `deny`.

use holdpen_manager::{Decision, Manager, Request};
use holdpen_model::Result;
use holdpen_model::text::printable;
use serde_json::json;

use crate::print::{Printer, table};

pub fn pending(manager: &Manager, id: Option<&str>, printer: Printer) -> Result<i32> {
    let id = id.map(|id| manager.find(id).map(|sandbox| sandbox.id)).transpose()?;
    let requests = manager.pending(id.as_deref())?;
    printer.result(&requests, || {
        let row = |Request { id, session_id, approval, reason, .. }: Request| {
            [id, session_id, approval.kind.to_string(), approval.target, reason.unwrap_or_default()]
        };
        table(["REQUEST", "SANDBOX", "TYPE", "TARGET", "REASON"], requests.iter().cloned().map(row))
    })
}

pub fn answer(manager: &Manager, id: &str, decision: &Decision, printer: Printer) -> Result<i32> {
    let Request { status, approval, once, .. } = manager.answer(id, decision)?;
    printer.result(&json!({ "success": true }), || {
        format!(
            "{} {} is {status}{}",
            approval.kind,
            printable(&approval.target),
            if once { " once" } else { "" }
        )
    })
}
