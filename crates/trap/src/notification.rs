//! The kernel's notification of one trapped call, and the reply to it.
//!
//! Without `SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV`, any signal can interrupt a call while the broker is making
//! it. The reply is then lost, and the command repeats the call. A second `mkdir` would fail with `EEXIST`, so
//! the lost reply is kept, and the repeat gets that.

use std::collections::HashMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use holdpen_model::OrLog;
use holdpen_sys::proc_text;
use holdpen_sys::seccomp::{Listener, Response, Trapped};
use parking_lot::Mutex;
use rustix::io::{Errno, Result};

/// A repeat comes as soon as the signal's handler has returned. A later call is a new one.
const KEPT_FOR: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub enum Reply {
    /// The kernel makes the call. It reads the arguments afresh, so only the wall is sure to hold.
    Proceed,
    /// The call succeeds with this value, and the kernel does nothing.
    Return(usize),
    /// The call returns a copy of this descriptor.
    File {
        file: OwnedFd,
        closes_on_exec: bool,
    },
    Fail(Errno),
    /// Another thread will reply.
    Later,
}

impl Reply {
    pub const DONE: Self = Self::Return(0);
}

/// One command's seccomp listener.
pub struct Notifier {
    listener: Listener,
    /// By thread. `None` on a kernel that lets no signal interrupt a call that has been received.
    committed: Option<Mutex<HashMap<u32, Committed>>>,
}

/// A call that has had its effect, or is about to, and whose reply has not reached the command yet.
struct Committed {
    fingerprint: u64,
    /// The id of the latest repeat.
    id: u64,
    lost_reply: Option<(Reply, Instant)>,
}

#[derive(Clone)]
pub struct Notification {
    pub trapped: Trapped,
    fingerprint: u64,
    notifier: Arc<Notifier>,
}

impl Notifier {
    pub fn new(listener: OwnedFd, waits_killably: bool) -> Arc<Self> {
        Arc::new(Self {
            listener: Listener::new(listener),
            committed: (!waits_killably).then(Mutex::default),
        })
    }

    /// `None` once the command has no process left.
    pub fn receive(self: &Arc<Self>) -> io::Result<Option<Notification>> {
        let trapped = self.listener.receive()?;
        Ok(trapped.map(|trapped| Notification { trapped, fingerprint: 0, notifier: Arc::clone(self) }))
    }

    pub fn listener(&self) -> &Listener {
        &self.listener
    }

    /// Returns the reply if it was a success that did not reach the command.
    fn send(&self, id: u64, reply: Reply) -> Option<Reply> {
        let respond = |response| self.listener.respond(id, response).or_log("reply to a trapped call");
        let sent = match &reply {
            Reply::Later => return None,
            Reply::Proceed => respond(Response::Proceed).or(Some(())),
            Reply::Fail(errno) => respond(Response::Fail(*errno)).or(Some(())),
            Reply::Return(value) => respond(Response::Return(*value)),
            // Where the command has no room for a descriptor, it still waits, and gets that error.
            Reply::File { file, closes_on_exec } => {
                match self.listener.respond_with(id, file, *closes_on_exec) {
                    Ok(()) => Some(()),
                    Err(errno) => respond(Response::Fail(errno)),
                }
            }
        };
        sent.is_none().then_some(reply)
    }
}

impl Notification {
    /// Takes the hash of the decoded arguments. `true` means that the call repeats one that the broker has already
    /// made or is making, and that it gets the reply of that one.
    pub fn is_repeat(&mut self, fingerprint: impl FnOnce() -> u64) -> bool {
        let Some(all) = &self.notifier.committed else { return false };
        self.fingerprint = fingerprint();
        let mut all = all.lock();
        all.retain(|_, call| call.lost_reply.as_ref().is_none_or(|(_, since)| since.elapsed() < KEPT_FOR));
        let Some(earlier) = self.own(&mut all) else { return false };
        earlier.id = self.trapped.id;
        let lost = earlier.lost_reply.take();
        drop(all);
        if let Some((reply, _)) = lost {
            self.reply(reply);
        }
        true
    }

    /// Whether the thread still waits in this call.
    pub fn is_waiting(&self) -> bool {
        let latest = self.notifier.committed.as_ref().and_then(|all| Some(self.own(&mut all.lock())?.id));
        self.notifier.listener.is_waiting(latest.unwrap_or(self.trapped.id))
    }

    /// For a call that waits without end. Linux lets only a fatal signal interrupt it now, so we look for the others.
    pub fn check_for_signals(&self) -> Result<()> {
        // With this error, Linux runs the handler and then restarts the call or gives `EINTR`, as it would by itself.
        const RESTART: Errno = Errno::from_raw_os_error(512);
        let status =
            std::fs::read(format!("/proc/{}/status", self.trapped.thread)).map_err(|_| Errno::INTR)?;
        let mask = |key| {
            proc_text::value(&status, key).and_then(|bits| u64::from_str_radix(bits, 16).ok()).unwrap_or(0)
        };
        // Among several threads another may take a signal for the whole process, and that error would then show.
        let shared = if proc_text::value(&status, "Threads") == Some("1") { mask("ShdPnd") } else { 0 };
        match (mask("SigPnd") | shared) & !mask("SigBlk") {
            _ if !self.is_waiting() => Err(Errno::INTR),
            0 => Ok(()),
            _ => Err(RESTART),
        }
    }

    /// Must come before any effect. It fails if the thread no longer waits.
    pub fn commit(&self) -> Result<()> {
        let mut all = self.notifier.committed.as_ref().map(Mutex::lock);
        if all.as_mut().is_some_and(|all| self.own(all).is_some()) {
            return Ok(());
        }
        if !self.notifier.listener.is_waiting(self.trapped.id) {
            return Err(Errno::INTR);
        }
        if let Some(all) = &mut all {
            let call = Committed { fingerprint: self.fingerprint, id: self.trapped.id, lost_reply: None };
            all.insert(self.trapped.thread, call);
        }
        Ok(())
    }

    pub fn reply(&self, reply: Reply) {
        if matches!(reply, Reply::Later) {
            return;
        }
        let mut all = self.notifier.committed.as_ref().map(Mutex::lock);
        let Some(call) = all.as_mut().and_then(|all| self.own(all)) else {
            self.notifier.send(self.trapped.id, reply);
            return;
        };
        match self.notifier.send(call.id, reply) {
            Some(lost) => call.lost_reply = Some((lost, Instant::now())),
            None => drop(all.map(|mut all| all.remove(&self.trapped.thread))),
        }
    }

    /// Gives the command a copy of a descriptor before the reply, and returns its number there.
    pub fn give(&self, file: impl AsFd, closes_on_exec: bool) -> Result<i32> {
        self.notifier.listener.give(self.trapped.id, file, closes_on_exec)
    }

    /// The same, under this number. Whatever the command had there is closed.
    pub fn put(&self, file: impl AsFd, number: i32, closes_on_exec: bool) -> Result<i32> {
        self.notifier.listener.put(self.trapped.id, file, number, closes_on_exec)
    }

    /// Replies from a thread of its own, for work that may wait. The command's other calls go on meanwhile.
    pub fn reply_later(&self, work: impl FnOnce(&Self) -> Result<Reply> + Send + 'static) -> Result<Reply> {
        let own = self.clone();
        let spawned =
            std::thread::Builder::new().spawn(move || own.reply(work(&own).unwrap_or_else(Reply::Fail)));
        spawned.or_log("start a thread for a call").map(|_| Reply::Later).ok_or(Errno::AGAIN)
    }

    fn own<'a>(&self, all: &'a mut HashMap<u32, Committed>) -> Option<&'a mut Committed> {
        all.get_mut(&self.trapped.thread).filter(|call| call.fingerprint == self.fingerprint)
    }
}
