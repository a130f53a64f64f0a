//! The engine's end of init's channel. When it closes, even by the engine's death, init ends every process.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use holdpen_confine::{Resource, SetUpError};
use holdpen_model::{Context, Error, OrLog, Result};
use holdpen_sys::channel::Channel;
use holdpen_sys::wait;
use parking_lot::Mutex;
use rustix::event::PollFlags;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

use crate::messages::ToInit;

const GLANCE: Duration = Duration::from_millis(200);
/// In glances. A wall with many rules, on a busy machine, takes seconds.
const PATIENCE: u32 = 300;

pub struct InitLink {
    channel: Channel,
    init: Pid,
    stubs: AtomicU64,
    /// How init's set-up went, once it has said. Whoever holds this lock may read the channel.
    ready: Mutex<Option<Result<(), SetUpError>>>,
}

/// The engine's end of a stub's channel. A stub that has started no command ends when this is dropped.
pub struct Stub {
    pub id: u64,
    pub channel: Channel,
}

impl InitLink {
    pub fn new(channel: Channel, init: Pid) -> Self {
        Self { channel, init, stubs: AtomicU64::new(0), ready: Mutex::default() }
    }

    /// It does not wait for the fork.
    pub fn fork_stub(&self) -> Result<Stub> {
        let (channel, theirs) = Channel::pair().cannot("open a channel to the command")?;
        let id = self.stubs.fetch_add(1, Ordering::Relaxed);
        self.tell(&ToInit::Fork { stub: id }, &[theirs.into()]).map(|()| Stub { id, channel })
    }

    /// init keeps every timeout of its sandbox, so it must not stay stopped.
    pub fn wake(&self) {
        let options = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG;
        if matches!(waitid(WaitId::Pid(self.init), options), Ok(Some(_))) {
            kill_process(self.init, Signal::CONT).or_log("continue init");
        }
    }

    pub fn is_open(&self) -> bool {
        wait::ready([(self.channel.as_fd(), PollFlags::RDHUP)], Some(Instant::now()))
            .is_ok_and(|[has_gone]| !has_gone)
    }

    /// Waits until init, or a stub that it is to fork, has something to say on this channel.
    pub fn await_word(&self, channel: &Channel) -> Result<()> {
        for _ in 0..PATIENCE {
            if wait::readable([channel.as_fd()], Some(Instant::now() + GLANCE))
                .is_ok_and(|[has_word]| has_word)
            {
                return Ok(());
            }
            self.wake();
        }
        Err(Error::unavailable(format!(
            "the sandbox's init, process {}, does not answer; use `holdpen stop`",
            self.init
        )))
    }

    pub fn await_ready(&self) -> Result<(), SetUpError> {
        let hear = || {
            self.await_word(&self.channel)?;
            self.channel.receive().or_log("hear from init").flatten().unwrap_or_else(|| Err(gone().into()))
        };
        self.ready.lock().get_or_insert_with(hear).clone()
    }

    /// For a step of the set-up that failed on this side.
    pub fn give_up(&self, failure: SetUpError) {
        *self.ready.lock() = Some(Err(failure));
        self.hang_up();
    }

    pub fn hang_up(&self) {
        self.channel.finish_sending();
    }

    pub fn tell(&self, request: &ToInit, descriptors: &[OwnedFd]) -> Result<()> {
        self.channel.send_with(request, descriptors).or_log("write to init").ok_or_else(gone)
    }

    pub fn fetch(&self, resource: Resource) -> Result<Vec<OwnedFd>> {
        self.await_ready().map_err(|failure| failure.error)?;
        let _turn = self.ready.lock();
        self.tell(&ToInit::Fetch(resource), &[])?;
        // A late reply would be taken for that of the next request.
        self.await_word(&self.channel).inspect_err(|_| self.hang_up())?;
        let (outcome, descriptors) =
            self.channel.receive_with::<Result<()>>().or_log("hear from init").flatten().ok_or_else(gone)?;
        outcome.map(|()| descriptors)
    }
}

fn gone() -> Error {
    Error::unavailable("the sandbox's init has ended; try again, or run `holdpen doctor`")
}
