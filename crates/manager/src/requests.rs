//! Asks for approvals, and gives them.

use std::time::{Duration, Instant};

use holdpen_model::Result;
use holdpen_model::policy::Approval;
use holdpen_model::request::{ASK_TIMEOUT, Decision, Request, RequestStatus};
use holdpen_model::sandbox::Sandbox;
use holdpen_store::{ANSWER_GLANCE, Question, no_request};
use holdpen_supervisor::client::Client;

use crate::Manager;

impl Manager {
    /// The requests that wait for an answer, oldest first: of one sandbox, by its id, or of all.
    pub fn pending(&self, id: Option<&str>) -> Result<Vec<Request>> {
        let mut requests = self.store.pending(id)?;
        requests.retain(|request| self.sees_request(request));
        Ok(requests)
    }

    fn sees_request(&self, request: &Request) -> bool {
        self.store.sandbox(&request.sandbox_id).is_ok_and(|sandbox| self.sees(&sandbox))
    }

    /// Opens a request for what [`Manager::why`] says is needed, or joins an equal one.
    pub fn request(&self, sandbox: &Sandbox, approval: &Approval, reason: Option<&str>) -> Result<Request> {
        let question = Question { approval, logged_as: &approval.target, reason, ticket: None };
        self.store.write(|writer| writer.ask(&sandbox.id, &question))
    }

    /// Waits for the sandbox's ask timeout at most, after which the request is denied.
    pub fn await_answer(&self, request: &Request) -> Result<Request> {
        let patience =
            self.store.sandbox(&request.sandbox_id)?.policy.settings.ask_timeout.unwrap_or(ASK_TIMEOUT);
        let asked = Instant::now();
        while self.store.request(&request.id)?.status == RequestStatus::Pending
            && asked.elapsed() < Duration::from_millis(patience)
        {
            std::thread::sleep(ANSWER_GLANCE);
        }
        self.store.write(|writer| writer.give_up(&request.id, "no answer came in time"))
    }

    /// Answers a request, by its id. An operation that waits for it goes on.
    pub fn answer(&self, id: &str, decision: &Decision) -> Result<Request> {
        let asked = self.store.request(id)?;
        if !self.sees_request(&asked) {
            return Err(no_request(id));
        } else if !matches!(decision, Decision::Deny(_)) {
            self.check_approval(&self.store.sandbox(&asked.sandbox_id)?, &asked.approval)?;
        }
        let request = self.store.write(|writer| writer.answer(id, decision))?;
        // A host is open at once, even to a command that did not ask for it.
        if request.status == RequestStatus::Approved && request.approval.kind.is_network() {
            Client::connect(self.home(), &request.sandbox_id)?.map(Client::reload).transpose()?;
        }
        Ok(request)
    }
}
