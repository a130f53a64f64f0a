//! Lets a call go on at once if it only reads, and the policy plainly allows that. Every other call, and so every one
//! that can be refused or held, goes through [`super::dispatch`].

use std::sync::Arc;

use holdpen_confine::Refused;
use holdpen_model::audit::{Action, Details, Event};
use holdpen_model::text::encode;
use holdpen_sys::seccomp::Trapped;
use holdpen_trap::{CallingThread, ReadOnlyCall, Reading, Reply, SimplePath, SimplePaths};

use super::events::EventLog;
use super::state::{Attached, Watch};

pub fn answer(
    watch: &Watch,
    Attached { view, sink }: &Attached,
    (trapped, call): (&Trapped, ReadOnlyCall),
    thread: &CallingThread,
    paths: &mut SimplePaths,
) -> Option<Reply> {
    let policy = &*Arc::clone(&watch.policy.read());
    if Refused::is_read_refused(&watch.filter, trapped) || !policy.permissions().ask.types().is_empty() {
        return None;
    }
    let SimplePath { given, resolved, is_known_missing } = paths.find(call, thread, view)?;
    let real = resolved.as_deref().unwrap_or(given);
    if !policy.is_plainly_readable(real) || (resolved.is_some() && policy.relocated(given, true).is_some()) {
        return None;
    }
    let Reading::Open { lists } = call.reading else { return Some(Reply::Proceed) };
    watch.broker.leaves_read_to_kernel(real).then(|| {
        let log =
            EventLog { policy, sink: &**sink, command_id: watch.command_id, thread, explanations: None };
        let (operation, resolved) = (if lists { "list" } else { "open" }, resolved.as_ref().map(encode));
        let details = Details { missing: is_known_missing, resolved, ..log.details(operation) };
        let event = Event::new(Action::FileRead, encode(given), details);
        // Only a link can lie in a private folder.
        let recorded =
            if event.details.resolved.is_some() { log.record(event) } else { log.record_as_spelt(event) };
        recorded.map_or_else(Reply::Fail, |()| Reply::Proceed)
    })
}
