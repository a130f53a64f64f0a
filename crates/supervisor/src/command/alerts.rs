//! The monitor's alerts and the warnings during one command, which are passed to its caller.

use holdpen_monitor::Alert;

use crate::handle::{Listener, Notice};

const MOST_KEPT: usize = 50;

#[derive(Default)]
pub struct Alerts {
    latest: Vec<Notice>,
    listener: Option<Listener>,
}

impl Alerts {
    pub fn push(&mut self, notice: Notice) {
        if let Some(listener) = &self.listener {
            listener(&notice);
        }
        self.latest.drain(..(self.latest.len() + 1).saturating_sub(MOST_KEPT));
        self.latest.push(notice);
    }

    /// The listener first gets those that it has missed.
    pub fn listen(&mut self, listener: Listener) {
        for notice in &self.latest {
            listener(notice);
        }
        self.listener = Some(listener);
    }

    pub fn messages(&self) -> Vec<String> {
        let message = |notice: &Notice| match notice {
            Notice::Alert(Alert { message, .. }) => Some(message.clone()),
            Notice::Warning(_) => None,
        };
        self.latest.iter().filter_map(message).collect()
    }
}
