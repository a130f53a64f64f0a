//! Holds one operation of a command until a person has answered. The request goes into the database, where
//! any other holdpen process can answer it, and is polled there.

use std::sync::Arc;
use std::time::{Duration, Instant};

use holdpen_model::audit::{Action, Details, Event};
use holdpen_model::backend::Backend;
use holdpen_model::link::Control;
use holdpen_model::policy::Approval;
use holdpen_model::request::{ASK_TIMEOUT, Request, RequestStatus};
use holdpen_model::rules::Refusal;
use holdpen_model::text::encode;
use holdpen_model::{OrLog, Result};
use holdpen_store::{ANSWER_GLANCE, Question};

use crate::command::{CommandState, FIRST};
use crate::events::CommandEvents;
use crate::sandbox::SandboxState;

/// What marks a command's requests. One with a terminal brings its own.
fn ticket(sandbox: &SandboxState, command: &CommandState) -> String {
    match command.invocation.ticket.as_str() {
        "" => format!("{}/{}", sandbox.id, command.id),
        own => own.into(),
    }
}

/// For a command whose last process is gone. The threads that wait would notice only at their next glance.
pub fn close_requests(sandbox: &SandboxState, command: &CommandState) {
    if sandbox.current_permissions().ask.is_on() {
        let closed = sandbox.recorder.commit(|writer| writer.withdraw_all(&ticket(sandbox, command)));
        closed.or_log("close an ended command's requests");
    }
}

#[derive(Clone)]
pub struct Approvals {
    pub sandbox: Arc<SandboxState>,
    pub command: Arc<CommandState>,
    pub events: CommandEvents,
}

impl Approvals {
    /// Asks for each approval that the command needs to start. The first that is not given is logged and returned.
    pub fn ask_to_start(&self, is_wanted: &dyn Fn() -> bool) -> Option<Refusal> {
        let Self { sandbox, command, events } = self;
        if command.invocation.is_file_method {
            return None;
        }
        let permissions = &command.policy.permissions;
        let argv: Vec<String> = command.invocation.argv.iter().map(encode).collect();
        // The command of a `run` needs no approval itself, since a person has just typed it.
        let itself = Some(Approval::of_command(&argv))
            .filter(|own| !(sandbox.one_off && command.id == FIRST) && permissions.holds(own));
        let mut needed = itself.into_iter().chain(permissions.to_install(&argv));
        let mut refusal = needed
            .find(|wanted| !self.ask(wanted, "a command is about to start", is_wanted))?
            .refusal(command.policy.settings.placement.backend == Backend::Docker);
        let details = Details { operation: "exec".into(), command_id: command.id, ..Details::default() };
        events.record(Event::new(Action::Spawn, refusal.target.clone(), details).refused(refusal.clone()));
        sandbox.secrets.read().hide(&mut refusal.target);
        Some(refusal)
    }

    /// Whether it is approved, by an earlier answer or by a new one. It waits only while `is_wanted` holds.
    pub fn ask(&self, wanted: &Approval, reason: &str, is_wanted: &dyn Fn() -> bool) -> bool {
        let permissions = self.sandbox.current_permissions();
        let mut answers = self.command.answers.lock();
        if permissions.approved.iter().chain(answers.approved()).any(|given| given.covers(wanted)) {
            answers.approve(wanted, permissions.is_approved(wanted));
            return true;
        }
        if !permissions.ask.is_on() || !answers.may_ask(wanted) {
            return false;
        }
        drop(answers);
        self.command.process.control(Control::PauseTimeout);
        let asked = self.ask_person(wanted, reason, is_wanted);
        self.command.process.control(Control::ResumeTimeout);
        // A timeout counts as a denial, and so does a request that cannot be stored.
        match asked.or_log("ask for an approval") {
            Some(Some(request)) if request.status == RequestStatus::Approved => {
                self.command.answers.lock().approve(wanted, !request.once);
                true
            }
            Some(None) => false,
            _ => {
                self.command.answers.lock().deny(wanted);
                false
            }
        }
    }

    /// Returns the answered request, or `None` if the call that waited for it has gone.
    fn ask_person(
        &self,
        wanted: &Approval,
        reason: &str,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<Option<Request>> {
        let Self { sandbox, command, .. } = self;
        let (recorder, ticket) = (&sandbox.recorder, &ticket(sandbox, command));
        let (mut logged_as, mut reason) = (wanted.target.clone(), reason.to_owned());
        for text in [&mut logged_as, &mut reason] {
            sandbox.secrets.read().hide(text);
        }
        // A person must see the real path or host that they open, even if it holds a value from `--env`.
        let opens_the_wall = wanted.kind.access().is_some() || wanted.kind.is_network();
        let shown = Approval {
            kind: wanted.kind,
            target: if opens_the_wall { &wanted.target } else { &logged_as }.clone(),
        };
        let question =
            Question { approval: &shown, logged_as: &logged_as, reason: Some(&reason), ticket: Some(ticket) };
        let id = recorder.commit(|writer| writer.ask(&sandbox.id, &question))?.id;
        let timeout = Duration::from_millis(command.policy.settings.ask_timeout.unwrap_or(ASK_TIMEOUT));
        let asked = Instant::now();
        let mut request = loop {
            std::thread::sleep(ANSWER_GLANCE);
            let request = recorder.store().request(&id)?;
            if request.status != RequestStatus::Pending {
                break request;
            } else if !is_wanted() || command.is_ending() {
                return recorder.commit(|writer| writer.withdraw(&id, ticket)).map(|()| None);
            } else if asked.elapsed() > timeout {
                command.tally.lock().warn_on_failure(format!(
                    "no answer came in time for {} {logged_as}; see --ask-timeout",
                    wanted.kind
                ));
                break recorder.commit(|writer| writer.give_up(&id, "no answer came in time"))?;
            }
        };
        // What entered the policy is the text with its secret hidden, so the real target is not approved there.
        request.once |= shown != *wanted;
        Ok(Some(request))
    }
}
