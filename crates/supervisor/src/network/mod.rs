//! The outer side of the gateway: it decides, dials, relays and counts.

mod connection;
mod dial;
mod inspect;
mod pace;
mod proxy;
mod publish;
mod relay;

pub use inspect::Inspector;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use holdpen_model::policy::Permissions;
use holdpen_model::rules::Cause;
use parking_lot::{Condvar, Mutex, RwLock};

use connection::Wire;
pub use pace::Pace;
pub use proxy::Proxy;
pub use publish::{Published, reserve_ports};

/// How long a finished command's last bytes may stand still on their way out.
const LAST_BYTES: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Gateway {
    /// As they are now, not as they were when a command started.
    pub rules: RwLock<Arc<Permissions>>,
    wires: Mutex<Vec<Arc<Wire>>>,
    wires_changed: Condvar,
    pub pace: Pace,
}

impl Gateway {
    /// Also cuts the connections that the new rules do not allow.
    pub fn set_rules(&self, permissions: &Permissions) {
        let mut current = self.rules.write();
        *current = Arc::new(permissions.clone());
        let is_revoked = |wire: &&Arc<Wire>| {
            let rules = permissions.reachable(&wire.approved);
            match rules.decide(&wire.host, Some(wire.port)).cause {
                Cause::HostRule(rule) => wire
                    .address
                    .get()
                    .is_some_and(|address| !dial::may_reach(&rules, &rule, &wire.host, *address).allowed),
                _ => true,
            }
        };
        self.wires.lock().iter().filter(is_revoked).for_each(|wire| wire.cut("its rule was revoked"));
    }

    /// Ends the connections of a command that has no process left, and waits until they are logged.
    /// If `delivers`, what it sent last goes out first.
    pub fn settle(&self, command_id: u64, delivers: bool) {
        let mut wires = self.wires.lock();
        let own: Vec<Arc<Wire>> =
            wires.iter().filter(|wire| wire.command_id == command_id).cloned().collect();
        let sent = || own.iter().map(|wire| wire.sent.load(Ordering::Relaxed)).sum::<u64>();
        let is_sending =
            |_: &mut _| delivers && own.iter().any(|wire| !wire.has_sent_all.load(Ordering::Acquire));
        loop {
            let before = sent();
            if !self.wires_changed.wait_while_for(&mut wires, is_sending, LAST_BYTES).timed_out()
                || sent() == before
            {
                break;
            }
        }
        own.iter().for_each(|wire| wire.close());
        let is_open = |wires: &mut Vec<Arc<Wire>>| {
            wires.iter().any(|wire| wire.command_id == command_id && wire.is_relaying())
        };
        self.wires_changed.wait_while_for(&mut wires, is_open, LAST_BYTES);
    }

    fn announce(&self) {
        let _wires = self.wires.lock();
        self.wires_changed.notify_all();
    }
}
