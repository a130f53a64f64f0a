//! Puts a command's requests to the person at its terminal. The command has a terminal of its own, and
//! nothing is relayed to or from it while a prompt is open.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, TryRecvError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use holdpen_manager::{Decision, Manager, Request, RequestStatus};
use holdpen_model::text::printable;
use holdpen_model::{Context, Result};
use holdpen_sys::wait;
use rustix::termios::{self, InputModes, LocalModes, OptionalActions, OutputModes, SpecialCodeIndex};

use crate::print::say;

const GLANCE: Duration = Duration::from_millis(40);
/// Keys that were meant for the command, and the terminal's replies to it, arrive within this time.
const QUIET: Duration = Duration::from_millis(300);
/// Ends any escape sequence that the command left open, and undoes what could hide or disguise our text:
/// colours, character sets, a frozen screen, and lines that do not wrap.
const PLAIN: &str = "\x18\x1b\\\x1b[0m\x0f\x1b(B\x1b[?2026l\x1b[?7h\x1b[?25h\r\n\x1b[J";

/// It stops when it is dropped.
pub struct Prompter {
    alive: Option<Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

struct Desk {
    manager: Manager,
    terminal: Option<File>,
    /// Every real prompt shows it. The command cannot read the screen, so it cannot copy it.
    mark: String,
    alive: Receiver<()>,
}

impl Prompter {
    pub fn ticket() -> Result<String> {
        Ok(format!("{:016x}", u64::from_ne_bytes(holdpen_sys::random().cannot("draw a random number")?)))
    }

    pub fn start(ticket: String) -> Result<Self> {
        let is_attended = io::stdin().is_terminal() || io::stderr().is_terminal();
        let terminal =
            is_attended.then(|| File::options().read(true).write(true).open("/dev/tty").ok()).flatten();
        let (alive, heard) = mpsc::channel();
        let desk = Desk {
            manager: Manager::open()?,
            terminal,
            mark: Self::ticket()?[..4].to_uppercase(),
            alive: heard,
        };
        if let Some(terminal) = &desk.terminal {
            let _ = wait::write_all(
                terminal,
                format!("holdpen: real prompts carry the mark [{}]\n", desk.mark).as_bytes(),
            );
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
            let pending = self.manager.store.pending_for(ticket).unwrap_or_default();
            let in_front = |terminal: &&File| termios::tcgetpgrp(terminal) == Ok(rustix::process::getpgrp());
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
        let _turn = super::TERMINAL.lock();
        let before = termios::tcgetattr(terminal)?;
        let mut modes = before.clone();
        modes.local_modes = (modes.local_modes | LocalModes::ICANON | LocalModes::ECHO | LocalModes::ECHOE)
            - LocalModes::ISIG;
        modes.input_modes |= InputModes::ICRNL;
        modes.output_modes |= OutputModes::OPOST | OutputModes::ONLCR;
        // So Ctrl-C ends the line, and means no.
        modes.special_codes[SpecialCodeIndex::VEOL] = modes.special_codes[SpecialCodeIndex::VINTR];
        termios::tcdrain(terminal)?;
        std::thread::sleep(QUIET);
        termios::tcsetattr(terminal, OptionalActions::Flush, &modes)?;
        let decision = self.converse(terminal, request);
        termios::tcsetattr(terminal, OptionalActions::Flush, &before)?;
        decision
    }

    fn converse(
        &self,
        terminal: &File,
        Request { id, approval, reason, .. }: &Request,
    ) -> io::Result<Option<Decision>> {
        let (mark, kind) = (&self.mark, approval.kind);
        let (target, reason) =
            (printable(&approval.target), printable(reason.as_deref().unwrap_or_default()));
        let text = format!(
            "{PLAIN}holdpen [{mark}]: {kind} {target}\n  {reason}\n  Allow it? [y]es, [o]nce for this command, [N]o: "
        );
        wait::write_all(terminal, text.as_bytes())?;
        while wait::readable([terminal.as_fd()], Some(Instant::now() + GLANCE))? == [false] {
            let status =
                self.manager.store.request(id).map_or(RequestStatus::Denied, |request| request.status);
            if status != RequestStatus::Pending || self.alive.try_recv() == Err(TryRecvError::Disconnected) {
                return wait::write_all(terminal, format!("({status})\n").as_bytes()).map(|()| None);
            }
        }
        let mut line = [0; 4096];
        let length = rustix::io::read(terminal, &mut line)?;
        // Only a whole line counts, which no reply of a terminal is.
        Ok(Some(match &*line[..length].trim_ascii().to_ascii_lowercase() {
            b"y" | b"yes" => Decision::Approve,
            b"o" | b"once" => Decision::ApproveOnce,
            _ => Decision::Deny("a person denied it".into()),
        }))
    }
}
