//! Starts threads. Running out of them is an error, not a panic.

use holdpen_model::{Context, Result};

pub fn spawn(work: impl FnOnce() + Send + 'static) -> Result<()> {
    std::thread::Builder::new().spawn(work).map(drop).cannot("start a thread")
}
