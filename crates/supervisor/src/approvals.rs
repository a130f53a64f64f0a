//! Holds one operation of a command until a person has answered.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use holdpen_model::Result;
use holdpen_model::audit::{Action, Details, Event};

use holdpen_model::link::EventSink;
use holdpen_model::policy::Approval;
use holdpen_model::request::{ASK_TIMEOUT, Request, RequestStatus};
use holdpen_model::rules::Refusal;
use holdpen_model::text::encode;
use holdpen_store::{ANSWER_GLANCE, Question};

use crate::Command;

const MOST_REMEMBERED: usize = 10_000;

/// The answers that one command has had.
#[derive(Default)]
pub(crate) struct Answers {
    pub approved: Vec<Approval>,
    /// Those of `approved` that entered the policy, and so can be revoked.
    pub lasting: Vec<Approval>,
    /// A program that tries again is not worth a second question.
    pub denied: HashSet<Approval>,
}

impl Command {
    /// Gets what the command needs before it may start, and otherwise returns its refusal.
    pub(crate) fn clear_start(&self, is_wanted: &dyn Fn() -> bool) -> Option<Refusal> {
        let permissions = &self.policy.permissions;
        let argv: Vec<String> = self.invocation.argv.iter().map(encode).collect();
        // A person has just typed the command of a `run`.
        let itself = Some(Approval::of_command(&argv))
            .filter(|own| !self.supervisor.one_off && permissions.holds(own));
        let mut needed = itself.into_iter().chain(permissions.to_install(&argv));
        let mut refusal =
            needed.find(|wanted| !self.ask(wanted, "a command is about to start", is_wanted))?.refusal();
        let details = Details { operation: "exec".into(), command_id: self.id, ..Details::default() };
        self.record(Event::new(Action::Spawn, refusal.target.clone(), details).refused(refusal.clone()));
        self.supervisor.secrets.read().hide(&mut refusal.target);
        Some(refusal)
    }

    pub(crate) fn seek_approval(
        &self,
        wanted: &Approval,
        reason: &str,
        is_wanted: &dyn Fn() -> bool,
    ) -> bool {
        let permissions = self.supervisor.gateway.rules.read().clone();
        let answers = self.answers.lock();
        if permissions.approved.iter().chain(&answers.approved).any(|given| given.covers(wanted)) {
            drop(answers);
            self.keep(wanted, permissions.is_approved(wanted));
            return true;
        }
        if !permissions.ask.is_on()
            || answers.denied.contains(wanted)
            || answers.denied.len() >= MOST_REMEMBERED
        {
            return false;
        }
        drop(answers);
        // No answer means no, and so does a question that cannot be logged.
        match self.put_question(wanted, reason, is_wanted) {
            Ok(Some(request)) if request.status == RequestStatus::Approved => {
                self.keep(wanted, !request.once);
                true
            }
            Ok(None) => false,
            _ => {
                self.answers.lock().denied.insert(wanted.clone());
                false
            }
        }
    }

    fn keep(&self, given: &Approval, is_lasting: bool) {
        let mut answers = self.answers.lock();
        if !answers.approved.contains(given) && answers.approved.len() < MOST_REMEMBERED {
            answers.approved.push(given.clone());
            answers.lasting.extend(is_lasting.then(|| given.clone()));
        }
    }

    /// `None` if the asker has gone.
    fn put_question(
        &self,
        wanted: &Approval,
        reason: &str,
        is_wanted: &dyn Fn() -> bool,
    ) -> Result<Option<Request>> {
        let (supervisor, recorder) = (&self.supervisor, &self.supervisor.recorder);
        let (mut logged_as, mut reason) = (wanted.target.clone(), reason.to_owned());
        for text in [&mut logged_as, &mut reason] {
            supervisor.secrets.read().hide(text);
        }
        // A person must see which path or host they open, even where a variable holds its name.
        let opens_the_wall = wanted.kind.access().is_some() || wanted.kind.is_network();
        let shown = Approval {
            kind: wanted.kind,
            target: if opens_the_wall { &wanted.target } else { &logged_as }.clone(),
        };
        let question = Question {
            approval: &shown,
            logged_as: &logged_as,
            reason: Some(&reason),
            ticket: Some(&self.invocation.ticket),
        };
        let id = recorder.commit(|writer| writer.ask(&supervisor.id, &question))?.id;
        let (asked, patience) =
            (Instant::now(), Duration::from_millis(self.policy.settings.ask_timeout.unwrap_or(ASK_TIMEOUT)));
        let mut request = loop {
            std::thread::sleep(ANSWER_GLANCE);
            let request = recorder.store().request(&id)?;
            if request.status != RequestStatus::Pending {
                break request;
            } else if !is_wanted() || self.is_ending() {
                return recorder
                    .commit(|writer| writer.withdraw(&id, &self.invocation.ticket))
                    .map(|()| None);
            } else if asked.elapsed() > patience {
                self.note_trouble(format!(
                    "no answer came in time for {} {logged_as}; see --ask-timeout",
                    wanted.kind
                ));
                break recorder.commit(|writer| writer.give_up(&id, "no answer came in time"))?;
            }
        };
        request.once |= shown != *wanted;
        Ok(Some(request))
    }
}
