//! Turns one trapped call into events for the log.

use std::borrow::Cow;

use holdpen_confine::{Refused, ResolvedPolicy};
use holdpen_model::audit::{Action, Details, Event};
use holdpen_model::link::EventSink;
use holdpen_model::policy::AuditLevel;
use holdpen_model::rules::Operation;
use holdpen_model::text::{decode, encode};
use holdpen_trap::CallingThread;
use rustix::io::{Errno, Result};

use super::explanations::Explanations;

pub struct EventLog<'a> {
    pub policy: &'a ResolvedPolicy,
    pub sink: &'a dyn EventSink,
    pub command_id: u64,
    pub thread: &'a CallingThread,
    pub explanations: Option<&'a Explanations>,
}

impl EventLog<'_> {
    pub fn details(&self, operation: &'static str) -> Details {
        Details {
            operation: operation.into(),
            command_id: self.command_id,
            actor: Some(self.thread.actor.clone()),
            ..Details::default()
        }
    }

    /// Fails if the log takes no more events, and the call must then fail too.
    pub fn record(&self, mut event: Event) -> Result<()> {
        if self.policy.moves_home() {
            self.respell(&mut event);
        }
        self.record_as_spelt(event)
    }

    /// The same for an event whose paths lie in no private folder.
    pub fn record_as_spelt(&self, event: Event) -> Result<()> {
        if event.action == Action::FileRead && self.policy.permissions().audit != AuditLevel::Full {
            return Ok(());
        }
        if let Some((explanations, refusal)) = self.explanations.zip(event.details.refusal.as_deref())
            && !event.details.probe
        {
            explanations.note(self.thread);
            explanations.tell(self.thread.actor.pid, refusal);
        }
        self.sink.record(event).then_some(()).ok_or(Errno::IO)
    }

    /// Logs a call that the filter refuses, and returns its error.
    pub fn refused_call(&self, refused: &Refused, argv: Vec<String>) -> Errno {
        let operation = Operation::Call { name: refused.name, call: refused.call };
        let details = Details { probe: refused.is_probe, argv, ..self.details(refused.name) };
        let event = Event::new(Action::PermissionDenied, refused.name.into(), details);
        self.record(event.refused(self.policy.decide(operation).refusal(operation)))
            .err()
            .unwrap_or(refused.errno)
    }

    /// The same for a call whose arguments could not be read. It must fail, or it would go ahead unseen.
    pub fn unreadable_call(&self, name: &'static str, errno: Errno) -> Errno {
        // The kernel fails these in the same way, and they name nothing.
        if matches!(
            errno,
            Errno::FAULT
                | Errno::BADF
                | Errno::NOENT
                | Errno::NOTDIR
                | Errno::INVAL
                | Errno::TOOBIG
                | Errno::RANGE
                | Errno::SRCH
        ) {
            return errno;
        }
        let operation = Operation::Call { name, call: None };
        let mut refusal = self.policy.decide(operation).refusal(operation);
        refusal.reason = format!("the watch cannot read its arguments: {errno}");
        let event = Event::new(Action::PermissionDenied, name.into(), self.details(name));
        self.record(event.refused(refusal)).err().unwrap_or(errno)
    }

    /// So that the log and the monitor read the same wherever the private home folder lies.
    fn respell(&self, Event { target, details, .. }: &mut Event) {
        for text in details
            .resolved
            .iter_mut()
            .chain(&mut details.to)
            .chain(&mut details.resolved_to)
            .chain([&mut *target])
        {
            if let Cow::Owned(path) = self.policy.as_on_the_host(decode(text).as_ref()) {
                *text = encode(path);
            }
        }
        details.resolved.take_if(|resolved| resolved == target);
        details.resolved_to.take_if(|resolved| Some(&*resolved) == details.to.as_ref());
    }
}
