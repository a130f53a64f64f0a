//! The interceptor's life: one thread takes connections from the supervisor, and another serves them all.

use std::io;
use std::sync::Arc;

use holdpen_sys::channel::Channel;
use tokio::runtime::{Builder, Handle};

use crate::messages::Opening;
use crate::{confine, connection, tls};

/// The hidden first argument that makes `holdpen` the interceptor.
pub const WORD: &str = "__intercept";

pub fn main() -> i32 {
    i32::from(serve().is_err())
}

fn serve() -> io::Result<()> {
    let channel = Channel::new(holdpen_sys::child::link_to_parent()?);
    let started = start();
    channel.send(&started.as_ref().map(drop).map_err(ToString::to_string))?;
    let (runtime, mut settings) = (started?, tls::client_settings("")?);
    while let Some((Opening { roots }, sockets)) = channel.receive_with()? {
        if let Some(roots) = roots {
            settings = tls::client_settings(&roots)?;
        }
        let sockets = sockets.try_into().map_err(|_| io::ErrorKind::InvalidData)?;
        runtime.spawn(connection::serve(sockets, Arc::clone(&settings)));
    }
    Ok(())
}

fn start() -> io::Result<Handle> {
    holdpen_sys::stdio::allow_many_descriptors();
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let (handle, (is_running, running)) = (runtime.handle().clone(), std::sync::mpsc::channel());
    std::thread::Builder::new().spawn(move || {
        runtime.block_on(async {
            let _ = is_running.send(());
            std::future::pending::<()>().await
        })
    })?;
    // A thread that is starting makes calls that the filter refuses.
    running.recv().map_err(io::Error::other)?;
    confine::enter().map(|()| handle)
}
