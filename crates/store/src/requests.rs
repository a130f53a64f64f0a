//! The table `sandbox_requests`. Askers and answerers are different processes, and meet only here.

use std::time::Duration;

use holdpen_model::audit::{Action, Draft};
use holdpen_model::policy::Approval;
use holdpen_model::request::{Decision, Request, RequestStatus};
use holdpen_model::text::printable;
use holdpen_model::time::Timestamp;
use holdpen_model::{Context, Error, ErrorCode, Result};
use rusqlite::{Params, params};
use serde_json::json;

use crate::database::Fallible;
use crate::sandboxes::{json, to_json};
use crate::{Store, Writer};

/// How often an asker looks for its answer.
pub const ANSWER_GLANCE: Duration = Duration::from_millis(20);
const MOST_PENDING: usize = 256;
const LONGEST_TEXT: usize = 512 << 10;

pub struct Question<'a> {
    pub approval: &'a Approval,
    /// The target as the log may hold it.
    pub logged_as: &'a str,
    pub reason: Option<&'a str>,
    /// Names the command that waits for the answer, if one does.
    pub ticket: Option<&'a str>,
}

struct Stored {
    request: Request,
    logged_as: String,
    /// One for each asker. `None` is an asker that is no command.
    tickets: Vec<Option<String>>,
}

impl Store {
    fn stored_requests(&self, condition: &str, values: impl Params) -> Result<Vec<Stored>> {
        let query = format!("SELECT * FROM sandbox_requests WHERE {condition} ORDER BY rowid");
        let read = |row: &rusqlite::Row<'_>| {
            Ok(Stored {
                request: json(row, "request")?,
                logged_as: row.get("logged_as")?,
                tickets: json(row, "tickets")?,
            })
        };
        let mut query = self.connection.prepare_cached(&query).in_store(self)?;
        query.query_map(values, read).and_then(Iterator::collect).in_store(self)
    }

    fn stored_request(&self, id: &str) -> Result<Stored> {
        self.stored_requests("id = ?", [id])?.pop().ok_or_else(|| no_request(id))
    }

    fn stored_pending(&self, sandbox_id: Option<&str>) -> Result<Vec<Stored>> {
        self.stored_requests("status = 'pending' AND (?1 IS NULL OR sandbox_id = ?1)", [sandbox_id])
    }

    pub fn request(&self, id: &str) -> Result<Request> {
        Ok(self.stored_request(id)?.request)
    }

    /// Oldest first.
    pub fn pending(&self, sandbox_id: Option<&str>) -> Result<Vec<Request>> {
        Ok(self.stored_pending(sandbox_id)?.into_iter().map(|stored| stored.request).collect())
    }

    /// Those that one command waits for.
    pub fn pending_for(&self, ticket: &str) -> Result<Vec<Request>> {
        let all = self.stored_pending(None)?.into_iter();
        Ok(all
            .filter(|one| one.tickets.iter().flatten().any(|own| own == ticket))
            .map(|one| one.request)
            .collect())
    }
}

pub fn no_request(id: &str) -> Error {
    Error::invalid(format!("there is no request {}; `holdpen pending` lists the open ones", printable(id)))
}

impl Writer<'_> {
    /// Opens a request, or joins an equal one.
    pub fn ask(&mut self, sandbox_id: &str, question: &Question<'_>) -> Result<Request> {
        let Question { approval, logged_as, reason, ticket } = *question;
        let sandbox = self.sandbox(sandbox_id)?;
        sandbox.check_not_destroyed()?;
        if approval.target.len().max(reason.map_or(0, str::len)) > LONGEST_TEXT {
            return Err(Error::invalid("a request's target or reason is longer than 512 KiB; shorten it"));
        }
        let pending = self.stored_pending(Some(sandbox_id))?;
        let is_full = pending.len() >= MOST_PENDING;
        let is_equal =
            |one: &Stored| one.request.approval.covers(approval) && approval.covers(&one.request.approval);
        let mut stored = match pending.into_iter().find(is_equal) {
            Some(equal) => equal,
            None if is_full => {
                let message = format!("{MOST_PENDING} requests are pending already; answer some first");
                return Err(Error::new(ErrorCode::PermissionDenied, message));
            }
            None => {
                let id = hex::encode(holdpen_sys::random::<6>().cannot("draw a random number")?);
                let request = Request::new(id, &sandbox, approval.clone(), reason.map(str::to_owned));
                let stored = Stored { request, logged_as: logged_as.into(), tickets: Vec::new() };
                self.log_request(&stored)?;
                stored
            }
        };
        // A caller's own words tell a person more than ours.
        if let (Some(reason), None) = (reason, ticket) {
            stored.request.reason = Some(reason.into());
        }
        if ticket.is_some() || !stored.tickets.contains(&None) {
            stored.tickets.push(ticket.map(str::to_owned));
        }
        self.save_request(&stored).map(|()| stored.request)
    }

    /// Also adds an approval to the sandbox's policy.
    pub fn answer(&mut self, id: &str, decision: &Decision) -> Result<Request> {
        let mut stored = self.stored_request(id)?;
        let request = &mut stored.request;
        if request.status != RequestStatus::Pending {
            let why = request.answer.as_ref().map(|why| format!(" ({})", printable(why))).unwrap_or_default();
            return Err(Error::invalid(format!("the request {id} is already {}{why}", request.status)));
        }
        request.answered_at = Some(Timestamp::now());
        if let Decision::Deny(why) = decision {
            (request.status, request.answer) = (RequestStatus::Denied, Some(why.clone()));
        } else {
            // A target that holds a secret must not enter the policy, which is printed and logged.
            request.once = *decision != Decision::Approve || stored.logged_as != request.approval.target;
            request.status = RequestStatus::Approved;
            let mut sandbox = self.sandbox(&request.sandbox_id)?;
            if !request.once {
                sandbox.policy.permissions.approved.push(request.approval.clone());
            } else if stored.tickets.iter().all(Option::is_none) {
                sandbox.policy.settings.approved_once.push(request.approval.clone());
            }
            self.update(&sandbox)?;
        }
        request.approval.target.clone_from(&stored.logged_as);
        self.log_request(&stored)?;
        self.save_request(&stored).map(|()| stored.request)
    }

    /// Denies a request unless it has been answered meanwhile.
    pub fn give_up(&mut self, id: &str, why: &str) -> Result<Request> {
        match self.request(id)? {
            request if request.status != RequestStatus::Pending => Ok(request),
            _ => self.answer(id, &Decision::Deny(why.into())),
        }
    }

    /// For an asker that waits no longer. The last one closes the request.
    pub fn withdraw(&mut self, id: &str, ticket: &str) -> Result<()> {
        let mut stored = self.stored_request(id)?;
        if let Some(index) = stored.tickets.iter().position(|own| own.as_deref() == Some(ticket)) {
            stored.tickets.remove(index);
        }
        self.save_request(&stored)?;
        if stored.tickets.is_empty() { self.give_up(id, "its command has ended").map(drop) } else { Ok(()) }
    }

    /// For a command whose last process is gone, so that nobody approves anything for it afterwards.
    pub fn withdraw_all(&mut self, ticket: &str) -> Result<()> {
        while let Some(request) = self.pending_for(ticket)?.first() {
            self.withdraw(&request.id, ticket)?;
        }
        Ok(())
    }

    /// Withdraws every command of a sandbox that has none left, and with `all` the other askers too.
    pub fn close_requests(&mut self, sandbox_id: &str, all: bool) -> Result<()> {
        for mut stored in self.stored_pending(Some(sandbox_id))? {
            stored.tickets.retain(|ticket| ticket.is_none() && !all);
            self.save_request(&stored)?;
            if stored.tickets.is_empty() {
                self.give_up(&stored.request.id, "its sandbox has stopped")?;
            }
        }
        Ok(())
    }

    fn log_request(&mut self, Stored { request, logged_as, .. }: &Stored) -> Result<()> {
        let details = json!({
            "requestId": request.id,
            "type": request.approval.kind,
            "status": request.status,
            "once": request.once,
            "reason": request.answer.as_ref().or(request.reason.as_ref()),
        });
        self.append(&request.sandbox_id, &[Draft::new(Action::Approval, logged_as, &details)])
    }

    fn save_request(&self, Stored { request, logged_as, tickets }: &Stored) -> Result<()> {
        let save = "INSERT INTO sandbox_requests (id, sandbox_id, status, request, logged_as, tickets) \
            VALUES (?1,?2,?3,?4,?5,?6) ON CONFLICT (id) DO UPDATE SET status = ?3, request = ?4, tickets = ?6";
        let values = params![
            request.id,
            request.sandbox_id,
            request.status.word(),
            to_json(request),
            logged_as,
            to_json(tickets)
        ];
        self.connection.execute(save, values).map(drop).in_store(self)
    }
}
