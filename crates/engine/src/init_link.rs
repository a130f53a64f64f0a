//! The engine's end of init's channel. It is also the lifeline: init ends every process when it closes.

use std::os::fd::OwnedFd;

use holdpen_model::{Error, Result};
use holdpen_sys::channel::Channel;
use parking_lot::Mutex;

use crate::orders::{Errand, ToInit};

pub struct InitLink {
    channel: Channel,
    /// How init's set-up went, once it has said. Whoever holds it may read the channel.
    ready: Mutex<Option<Result<()>>>,
}

impl InitLink {
    pub fn new(channel: Channel) -> Self {
        Self { channel, ready: Mutex::default() }
    }

    pub fn await_ready(&self) -> Result<()> {
        self.ready
            .lock()
            .get_or_insert_with(|| self.channel.receive().ok().flatten().unwrap_or_else(|| Err(gone())))
            .clone()
    }

    /// For a step of the set-up that failed on this side.
    pub fn give_up(&self, error: Error) {
        *self.ready.lock() = Some(Err(error));
        self.hang_up();
    }

    pub fn hang_up(&self) {
        self.channel.finish_sending();
    }

    pub fn tell(&self, order: &ToInit, descriptors: &[OwnedFd]) -> Result<()> {
        self.channel.send_with(order, descriptors).map_err(|_| gone())
    }

    pub fn fetch<const N: usize>(&self, errand: Errand) -> Result<[OwnedFd; N]> {
        self.await_ready()?;
        let _turn = self.ready.lock();
        self.tell(&ToInit::Fetch(errand), &[])?;
        let (outcome, descriptors) =
            self.channel.receive_with::<Result<()>>().ok().flatten().ok_or_else(gone)?;
        outcome.and_then(|()| descriptors.try_into().map_err(|_| gone()))
    }
}

pub fn gone() -> Error {
    Error::unavailable("the sandbox's init has ended; try again, or run `holdpen doctor`")
}
