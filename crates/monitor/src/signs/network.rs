//! Sweeps of hosts and ports, and data in names.

use std::net::SocketAddr;

use holdpen_model::audit::Action;
use holdpen_model::risk::Pattern;

use super::{Seen, Sensor, Sign};

/// Few real labels are this long and also mix letters with digits.
const LONG_LABEL: usize = 24;
const LONG_NAME: usize = 100;

impl Seen<'_> {
    /// Whether it is a connection that leaves the sandbox, or a refused try at one.
    pub(super) fn reaches_out(&self) -> bool {
        let (details, target) = (&self.event.details, &self.event.target);
        details.outbound
            || (self.refused == Some("network:access") && !details.probe && !target.starts_with('/'))
    }
}

fn carries_data(name: &str) -> bool {
    let is_encoded = |label: &str| {
        label.len() >= LONG_LABEL
            && label.bytes().filter(u8::is_ascii_digit).count() >= 2
            && label.matches('-').count() < 3
    };
    name.len() > LONG_NAME || name.split('.').any(is_encoded)
}

impl Sensor {
    pub(super) fn sweep(&mut self, seen: &Seen<'_>) -> Option<Sign> {
        let (event, target) = (seen.event, &seen.event.target);
        let is_look_up = event.details.operation == "lookup" && !event.details.probe;
        // A crawler with `*` reaches many names on the web's ports.
        let is_web =
            || (target.ends_with(":80") || target.ends_with(":443")) && target.parse::<SocketAddr>().is_err();
        let weight = match () {
            () if is_look_up && carries_data(target) => 3.0,
            () if !seen.reaches_out() => return None,
            () if event.action == Action::PermissionDenied => 1.0,
            () if is_web() => return None,
            () => 0.5,
        };
        self.once(seen, Pattern::NetworkAnomaly, weight, target)
    }
}
