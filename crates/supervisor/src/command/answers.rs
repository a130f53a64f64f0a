//! The answers that one command has had, so that a program that retries does not ask a person twice.

use std::collections::HashSet;

use holdpen_model::policy::Approval;

const MOST_REMEMBERED: usize = 10_000;

pub struct Answers {
    approved: Vec<Approval>,
    lasting: Vec<Approval>,
    denied: HashSet<Approval>,
}

impl Answers {
    pub fn new(approved: Vec<Approval>) -> Self {
        Self { approved, lasting: Vec::new(), denied: HashSet::new() }
    }

    pub fn approved(&self) -> &[Approval] {
        &self.approved
    }

    /// The approvals that also entered the sandbox's policy, and so can be revoked while the command runs.
    pub fn lasting(&self) -> &[Approval] {
        &self.lasting
    }

    pub fn is_denied(&self, wanted: &Approval) -> bool {
        self.denied.contains(wanted)
    }

    /// `false` after a denial of the same thing, or once no further denial could be remembered.
    pub fn may_ask(&self, wanted: &Approval) -> bool {
        !self.is_denied(wanted) && self.denied.len() < MOST_REMEMBERED
    }

    pub fn approve(&mut self, given: &Approval, is_lasting: bool) {
        if !self.approved.contains(given) && self.approved.len() < MOST_REMEMBERED {
            self.approved.push(given.clone());
            self.lasting.extend(is_lasting.then(|| given.clone()));
        }
    }

    pub fn deny(&mut self, wanted: &Approval) {
        self.denied.insert(wanted.clone());
    }
}
