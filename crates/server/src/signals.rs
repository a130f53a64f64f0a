//! Turns the signals that end a server into a message, so that it can remove its temporary sandboxes first.

use std::sync::mpsc;

use holdpen_model::{Context, Result};
use holdpen_sys::signals::{SIGHUP, SIGINT, SIGTERM, SignalReader};
use rustix::fd::AsFd;

use crate::threads::spawn;

/// Call it before this process has a second thread.
pub fn on_signal(finish: mpsc::Sender<()>) -> Result<()> {
    let mut wanted = vec![SIGINT, SIGTERM, SIGHUP];
    wanted.retain(|signal| !holdpen_sys::signals::is_ignored(*signal));
    let signals = SignalReader::new(&wanted).cannot("take over the signals")?;
    spawn(move || {
        let _ = holdpen_sys::wait::readable([signals.as_fd()], None);
        let _ = finish.send(());
    })
}
