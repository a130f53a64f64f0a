//! Turns the signals that end a server into a message, so that it can remove its temporary sandboxes first.

use std::sync::mpsc;

use holdpen_model::{Context, OrLog, Result};
use holdpen_sys::signals::{SIGHUP, SIGINT, SIGTERM, SignalReader};
use rustix::fd::AsFd;

use crate::threads::spawn;

/// Call it before this process has a second thread.
pub fn on_signal(finish: mpsc::Sender<()>) -> Result<()> {
    let mut wanted = vec![SIGINT, SIGTERM, SIGHUP];
    wanted.retain(|signal| !holdpen_sys::signals::is_ignored(*signal));
    let signals = SignalReader::new(&wanted).cannot("take over the signals")?;
    spawn(move || {
        holdpen_sys::wait::readable([signals.as_fd()], None).or_log("wait for a signal");
        let _ = finish.send(());
    })
}
