//! Starts and ends a sandbox's init.

use std::sync::Arc;

use holdpen_confine::{Confinement, SetUpError};
use holdpen_model::{Context, OrLog, Result};
use holdpen_sys::channel::Channel;
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, WaitOptions, WaitStatus, kill_process, waitpid};

use crate::init;
use crate::init_link::InitLink;
use crate::messages::ToInit;

pub struct InitProcess {
    pub link: Arc<InitLink>,
    pub pid: Pid,
    /// Killing it ends everything. Otherwise it must be left to do that.
    pub can_be_killed: bool,
    /// After that, its id may be another process's.
    is_reaped: Mutex<bool>,
}

impl InitProcess {
    /// It sets itself up while this process does other work. It is forked, so call this before there is a second thread.
    pub fn start(confinement: &dyn Confinement, is_one_off: bool) -> Result<Self, SetUpError> {
        let ((ours, theirs), processes) =
            (Channel::pair().cannot("open a channel to init")?, confinement.processes());
        let pid = processes.fork_init(&|| init::main(&theirs, confinement, is_one_off))?;
        let link = Arc::new(InitLink::new(ours, pid));
        if let Err(failure) = processes.admit_init(pid) {
            link.give_up(failure);
        } else {
            // An init that has died is noticed when its report is awaited.
            link.tell(&ToInit::Admitted, &[]).or_log("admit init");
        }
        Ok(Self { link, pid, can_be_killed: processes.ends_with_init(), is_reaped: Mutex::new(false) })
    }

    /// Waits for init's report. After a failure, init is gone.
    pub fn await_ready(&self) -> Result<(), SetUpError> {
        self.link.await_ready().map_err(|failure| {
            match self.end(Signal::CONT).and_then(WaitStatus::terminating_signal) {
                None => failure,
                // A machine's own filter may refuse a step with SIGSYS. Any other signal says nothing about the machine.
                Some(signal) => SetUpError { is_lasting: signal == libc::SIGSYS, ..failure },
            }
        })
    }

    /// Returns once no process of the sandbox is left, since init is the last to end.
    /// `false` if it was killed by someone else, and so has not torn anything down.
    pub fn stop(&self) -> bool {
        let ended = self.end(if self.can_be_killed { Signal::KILL } else { Signal::CONT });
        self.can_be_killed || ended.is_none_or(WaitStatus::exited)
    }

    fn end(&self, signal: Signal) -> Option<WaitStatus> {
        let mut is_reaped = self.is_reaped.lock();
        if std::mem::replace(&mut is_reaped, true) {
            return None;
        }
        self.link.hang_up();
        kill_process(self.pid, signal).or_log("signal init");
        let ended = rustix::io::retry_on_intr(|| waitpid(Some(self.pid), WaitOptions::empty()));
        ended.or_log("wait for init")?.map(|(_, status)| status)
    }
}
