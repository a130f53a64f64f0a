//! The engine's end of init's channel. When it closes, even by the engine's death, init ends every process.

use std::os::fd::OwnedFd;

use holdpen_confine::{Resource, SetUpError};
use holdpen_model::{Error, OrLog, Result};
use holdpen_sys::channel::Channel;
use parking_lot::Mutex;

use crate::messages::ToInit;

pub struct InitLink {
    channel: Channel,
    /// How init's set-up went, once it has said. Whoever holds this lock may read the channel.
    ready: Mutex<Option<Result<(), SetUpError>>>,
}

impl InitLink {
    pub fn new(channel: Channel) -> Self {
        Self { channel, ready: Mutex::default() }
    }

    pub fn await_ready(&self) -> Result<(), SetUpError> {
        let hear = || {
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
        let (outcome, descriptors) =
            self.channel.receive_with::<Result<()>>().or_log("hear from init").flatten().ok_or_else(gone)?;
        outcome.map(|()| descriptors)
    }
}

fn gone() -> Error {
    Error::unavailable("the sandbox's init has ended; try again, or run `holdpen doctor`")
}
