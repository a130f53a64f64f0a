//! Puts a command's requests to the person at its terminal.

use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, TryRecvError};
use std::thread::JoinHandle;

use holdpen_manager::drafts::PolicyDraft;
use holdpen_manager::saved::ProjectFile;
use holdpen_manager::{Decision, Manager, Request, RequestStatus};
use holdpen_model::policy::Folders;
use holdpen_model::text::printable;
use holdpen_model::{Context, OrLog, Result};
use holdpen_sys::tty;

use super::question::{self, GLANCE};
use crate::print::say;

/// It stops when it is dropped.
pub struct Prompter {
    alive: Option<Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

struct Desk {
    manager: Manager,
    terminal: Option<File>,
    /// Where "always" is saved.
    project: Option<ProjectFile>,
    alive: Receiver<()>,
}

impl Prompter {
    pub fn ticket() -> Result<String> {
        Ok(format!("{:016x}", u64::from_ne_bytes(holdpen_sys::random().cannot("draw a random number")?)))
    }

    pub fn start(ticket: String, project: Option<ProjectFile>) -> Result<Self> {
        let terminal = question::find_terminal();
        let (alive, heard) = mpsc::channel();
        let desk = Desk { manager: Manager::open()?, terminal, project, alive: heard };
        let drawn = Self::ticket()?[..4].to_uppercase();
        let mark = question::MARK.get_or_init(|| drawn);
        if let Some(terminal) = &desk.terminal {
            tty::show(terminal, &format!("holdpen: real prompts carry the mark [{mark}]\n"))
                .or_log("show the prompts' mark");
        }
        Ok(Self { alive: Some(alive), thread: Some(super::spawn(move || desk.attend(&ticket))?) })
    }
}

impl Drop for Prompter {
    fn drop(&mut self) {
        self.alive.take();
        self.thread.take().map(JoinHandle::join);
    }
}

impl Desk {
    fn attend(&self, ticket: &str) {
        let mut told = HashSet::new();
        while self.alive.recv_timeout(GLANCE) == Err(RecvTimeoutError::Timeout) {
            let pending = self
                .manager
                .pending_for_ticket(ticket)
                .or_log("read the pending requests")
                .unwrap_or_default();
            let in_front = |terminal: &&File| question::is_in_front(terminal);
            if let Some((terminal, request)) = self.terminal.as_ref().filter(in_front).zip(pending.first()) {
                let decision = self
                    .prompt(terminal, request)
                    .unwrap_or_else(|_| Some(Decision::Deny("the terminal failed".into())));
                if let Some(Err(error)) = decision.map(|decision| self.manager.answer(&request.id, &decision))
                {
                    say(&error.message);
                }
                continue;
            }
            for Request { id, approval, .. } in
                pending.iter().filter(|request| told.insert(request.id.clone()))
            {
                say(&format!(
                    "{} {} waits for `holdpen approve {id}` or `holdpen deny {id}`",
                    approval.kind, approval.target
                ));
            }
        }
    }

    /// `None` if it was settled elsewhere meanwhile.
    fn prompt(&self, terminal: &File, request: &Request) -> io::Result<Option<Decision>> {
        let (Request { id, approval, reason, .. }, rule) = (request, self.rule_for(request));
        let kind = approval.kind;
        let (target, reason) =
            (printable(&approval.target), printable(reason.as_deref().unwrap_or_default()));
        let always = if rule.is_some() { "[a]lways for this project, " } else { "" };
        let text = format!(
            "{kind} {target}\n  {reason}\n  Allow it? [y]es, [o]nce for this command, {always}[N]o: "
        );
        let settled = || {
            let status = self
                .manager
                .request_by_id(id)
                .or_log("read a request")
                .map_or(RequestStatus::Denied, |request| request.status);
            (status != RequestStatus::Pending || self.alive.try_recv() == Err(TryRecvError::Disconnected))
                .then(|| status.to_string())
        };
        Ok(question::ask(terminal, &text, &settled)?.map(|line| match (line.as_str(), rule) {
            ("y" | "yes", _) => Decision::Approve,
            ("o" | "once", _) => Decision::ApproveOnce,
            ("a" | "always", Some((file, rule))) => {
                rule.add_to(file).unwrap_or_else(|error| say(&error.message));
                Decision::Approve
            }
            _ => Decision::Deny("a person denied it".into()),
        }))
    }

    /// `None` where no rule would spare the next run this question, or none can be saved.
    fn rule_for(
        &self,
        Request { sandbox_id, approval, .. }: &Request,
    ) -> Option<(&ProjectFile, PolicyDraft)> {
        let file = self.project.as_ref().filter(|file| file.trusted_text().is_ok())?;
        let is_always_held = self.manager.sandbox_by_id(sandbox_id).ok()?.policy.permissions.holds(approval);
        let folders = Folders { current: file.folder().into(), ..self.manager.host_env.folders.clone() };
        Some((file, PolicyDraft::of_approval(approval, &folders).filter(|_| !is_always_held)?))
    }
}
