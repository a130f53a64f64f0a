//! Passes our signals on to the command, which is in a session of its own and gets none directly.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use holdpen_model::Result;
use holdpen_model::link::Control;
use holdpen_supervisor::CommandHandle;
use holdpen_sys::signals::{self, SignalReader};
use holdpen_sys::signals::{
    SIGALRM, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2, SIGWINCH,
};
use holdpen_sys::wait;
use rustix::fd::AsFd;

use super::terminal::Joined;

pub struct Signals(SignalReader, Vec<i32>);

#[derive(Default)]
pub struct Forwarder {
    has_ended: AtomicBool,
    /// We were asked to stop, and will once the command has.
    stop_is_pending: AtomicBool,
}

impl Signals {
    pub fn new() -> io::Result<Self> {
        // What our caller ignores, as `nohup` does, must not reach the command either.
        let mut wanted =
            vec![SIGINT, SIGQUIT, SIGHUP, SIGTSTP, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH, SIGCONT];
        wanted.retain(|signal| !signals::is_ignored(*signal));
        SignalReader::new(&wanted).map(|reader| Self(reader, wanted))
    }

    /// Lets them act on us again.
    pub fn release(&self) {
        signals::unblock_all();
    }

    pub fn retake(&self) {
        signals::block(&self.1);
    }

    pub fn forward(
        self,
        command: Arc<dyn CommandHandle>,
        terminal: Option<Arc<Joined>>,
    ) -> Result<Arc<Forwarder>> {
        let forwarder = Arc::<Forwarder>::default();
        let own = Arc::clone(&forwarder);
        super::spawn(move || {
            while wait::readable([self.0.as_fd()], None).is_ok() {
                self.0.take().into_iter().for_each(|signal| own.pass(signal, &*command, terminal.as_deref()));
            }
        })?;
        Ok(forwarder)
    }
}

impl Forwarder {
    fn pass(&self, signal: i32, command: &dyn CommandHandle, terminal: Option<&Joined>) {
        match signal {
            SIGWINCH => terminal.and_then(Joined::resize).into_iter().for_each(|size| command.control(size)),
            // We may be waiting for a slow reader, and must stay easy to end.
            _ if self.has_ended.load(Ordering::Acquire) => {
                terminal.iter().for_each(|terminal| terminal.restore());
                signals::obey(signal);
            }
            SIGTSTP => {
                self.stop_is_pending.store(true, Ordering::Release);
                command.control(Control::SignalGroup(signal));
            }
            SIGCONT if !self.take_stop() => {}
            SIGTERM | SIGUSR1 | SIGUSR2 | SIGALRM => command.control(Control::Signal(signal)),
            _ => command.control(Control::SignalGroup(signal)),
        }
    }

    pub fn take_stop(&self) -> bool {
        self.stop_is_pending.swap(false, Ordering::AcqRel)
    }

    /// Returns once we are continued. A typed Ctrl-Z is meant for the whole job, such as a pipeline.
    pub fn stop_ourselves(&self, whole_job: bool) {
        // The shell may see our job stopped, and continue it, before we have stopped ourselves.
        signals::obey_after(SIGTSTP, || {
            if whole_job {
                signals::stop_own_group();
            }
        });
    }

    pub fn stop_forwarding(&self) {
        self.has_ended.store(true, Ordering::Release);
    }
}
