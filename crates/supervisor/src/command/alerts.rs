//! The monitor's alerts during one command, kept for its result and passed to its caller.

use holdpen_monitor::Alert;

use crate::handle::AlertListener;

const MOST_ALERTS: usize = 50;

#[derive(Default)]
pub struct Alerts {
    latest: Vec<Alert>,
    listener: Option<AlertListener>,
}

impl Alerts {
    pub fn push(&mut self, alert: &Alert) {
        self.latest.drain(..(self.latest.len() + 1).saturating_sub(MOST_ALERTS));
        self.latest.push(alert.clone());
        if let Some(listener) = &self.listener {
            listener(alert);
        }
    }

    /// The listener first gets the alerts that it has missed.
    pub fn listen(&mut self, listener: AlertListener) {
        for alert in &self.latest {
            listener(alert);
        }
        self.listener = Some(listener);
    }

    pub fn messages(&self) -> Vec<String> {
        self.latest.iter().map(|alert| alert.message.clone()).collect()
    }
}
