//! A `connect` that waits while the supervisor dials, so that it can fail as the real one did.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use holdpen_model::link::Upstream;
use holdpen_trap::{Notification, Reply};
use parking_lot::{Condvar, Mutex};
use rustix::fs::{OFlags, fcntl_getfl};
use rustix::io::Errno;

use super::inner::Gateway;

/// A non-blocking caller has other work. If the dial takes longer, it is told that it is connected,
/// and a failure reaches it as a reset.
const NON_BLOCKING_WAIT: Duration = Duration::from_millis(5);
const STACK: usize = 256 << 10;

struct Held {
    gateway: Arc<Gateway>,
    destination: SocketAddr,
    state: Mutex<State>,
    answered: Condvar,
}

struct State {
    /// A copy of the caller's socket, and the way to answer it.
    waiting: Option<(OwnedFd, Notification)>,
    inner: Option<TcpStream>,
}

pub fn hold(
    gateway: Arc<Gateway>,
    socket: OwnedFd,
    destination: SocketAddr,
    mut upstream: Box<dyn Upstream>,
    notification: Notification,
) {
    let is_non_blocking = fcntl_getfl(&socket).is_ok_and(|flags| flags.contains(OFlags::NONBLOCK));
    let state = Mutex::new(State { waiting: Some((socket, notification)), inner: None });
    let held = Arc::new(Held { gateway, destination, state, answered: Condvar::new() });
    let shared = Arc::clone(&held);
    let carrier = std::thread::Builder::new().stack_size(STACK).spawn(move || {
        shared.answer(upstream.dial());
        let inner = shared.state.lock().inner.take();
        if let Some(inner) = inner {
            upstream.relay(inner);
        }
    });
    if let Err(cause) = carrier {
        held.answer(Err(cause));
    } else if is_non_blocking {
        held.answered.wait_while_for(
            &mut held.state.lock(),
            |state| state.waiting.is_some(),
            NON_BLOCKING_WAIT,
        );
        held.answer(Ok(()));
    }
}

impl Held {
    /// Only the first call counts.
    fn answer(&self, dialled: io::Result<()>) {
        let mut state = self.state.lock();
        let Some((socket, notification)) = state.waiting.take() else { return };
        let joined = dialled.and_then(|()| self.gateway.take_over(&socket, self.destination));
        // A copy that outlived the caller's would hide its close.
        drop(socket);
        notification.reply(match &joined {
            Ok(_) => Reply::DONE,
            Err(cause) if cause.kind() == io::ErrorKind::TimedOut => Reply::Fail(Errno::TIMEDOUT),
            Err(cause) => Reply::Fail(Errno::from_io_error(cause).unwrap_or(Errno::HOSTUNREACH)),
        });
        state.inner = joined.ok();
        self.answered.notify_one();
    }
}
