//! Tells the user of the monitor's alerts, and asks whether a suspended sandbox may go on.

use std::fs::File;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::thread::JoinHandle;

use holdpen_manager::{Alert, Manager, Sandbox, Status};
use holdpen_model::link::Control;
use holdpen_model::text::printable;
use holdpen_model::{Context, Result};
use holdpen_supervisor::{CommandHandle, Notice};
use parking_lot::Mutex;

use super::question::{self, GLANCE};
use crate::print::say;

const MOST_REPEATED: usize = 10;

pub struct Alerts {
    sandbox_id: String,
    one_off: bool,
    command: Weak<dyn CommandHandle>,
    has_ended: AtomicBool,
    asking: Mutex<Option<JoinHandle<()>>>,
    /// Those that a full-screen program has drawn over.
    hidden: Mutex<Vec<String>>,
    /// The warnings that the user has been able to read.
    pub said: Mutex<Vec<String>>,
}

impl Alerts {
    pub fn follow(sandbox: &Sandbox, command: &Arc<dyn CommandHandle>) -> Arc<Self> {
        let (has_ended, asking, hidden, said) = Default::default();
        let alerts = Arc::new(Self {
            sandbox_id: sandbox.id.clone(),
            one_off: sandbox.one_off,
            command: Arc::downgrade(command),
            has_ended,
            asking,
            hidden,
            said,
        });
        let own = Arc::clone(&alerts);
        command.on_notice(Box::new(move |notice| match notice {
            Notice::Alert(alert) => own.hear(alert),
            Notice::Warning(text) => own.warn(text),
        }));
        alerts
    }

    /// Returns once no question has the terminal.
    pub fn finish(&self) {
        self.has_ended.store(true, Ordering::Release);
        self.asking.lock().take().map(JoinHandle::join);
    }

    /// For when the command has left the screen.
    pub fn repeat_hidden(&self) {
        self.hidden.lock().drain(..).for_each(|message| say(&format!("alert: {message}")));
    }

    fn warn(&self, text: &str) {
        crate::print::warn(text);
        self.said.lock().extend((!super::screen::is_drawn_on()).then(|| text.into()));
    }

    fn hear(self: &Arc<Self>, alert: &Alert) {
        let terminal = alert.suspended.then(question::find_terminal).flatten();
        if !terminal.as_ref().is_some_and(question::is_in_front) {
            say(&format!("alert: {}", alert.message));
            let mut hidden = self.hidden.lock();
            if super::screen::is_drawn_on() && hidden.len() < MOST_REPEATED {
                hidden.push(alert.message.clone());
            }
            if alert.suspended && (terminal.is_some() || !self.one_off) {
                say(&format!("the sandbox is suspended until `holdpen resume {:.8}`", self.sandbox_id));
            }
        }
        match terminal {
            Some(terminal) => {
                let (alerts, message, mut asking) =
                    (Arc::clone(self), alert.message.clone(), self.asking.lock());
                let earlier = asking.take();
                let ask = move || {
                    earlier.map(JoinHandle::join);
                    alerts.ask(&terminal, &message).unwrap_or_else(|error| alerts.give_up(&error.message));
                };
                *asking = super::spawn(ask).inspect_err(|error| self.give_up(&error.message)).ok();
            }
            None if alert.suspended && self.one_off => self.end_command(),
            None => {}
        }
    }

    fn ask(&self, terminal: &File, message: &str) -> Result<()> {
        let manager = Manager::open()?;
        let settled = || match manager.find(&self.sandbox_id).map(|sandbox| sandbox.status) {
            Ok(Status::Active) => Some("resumed".to_owned()),
            _ => self.has_ended.load(Ordering::Acquire).then(|| "ended".to_owned()),
        };
        while settled().is_none() && !question::is_in_front(terminal) {
            std::thread::sleep(GLANCE);
        }
        if settled().is_some() {
            return Ok(());
        }
        let text = format!("{}\n  It is suspended. Let it go on? [y]es, [N]o: ", printable(message));
        match question::ask(terminal, &text, &settled).cannot("ask at the terminal")?.as_deref() {
            Some("y" | "yes") if settled().is_none() => return manager.resume(&self.sandbox_id).map(drop),
            Some("y" | "yes") | None => {}
            Some(_) => self.end_command(),
        }
        Ok(())
    }

    fn give_up(&self, why: &str) {
        say(why);
        self.end_command();
    }

    fn end_command(&self) {
        self.command.upgrade().into_iter().for_each(|command| command.control(Control::Kill));
    }
}
