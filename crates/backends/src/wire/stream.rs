//! A two-way byte stream, one of many that share a wire. A sender waits for credit, so one slow reader holds up no other stream.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use holdpen_model::OrLog;
use holdpen_sys::local::{self, Socket};
use parking_lot::{Condvar, Mutex};

use super::{Wire, kind, spawn};

const WINDOW: usize = 512 << 10;
const CHUNK: usize = 64 << 10;

#[derive(Default)]
pub struct StreamBuffer {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Vec<u8>>,
    /// The bytes that have arrived and are not yet passed on.
    held: usize,
    /// The bytes that were sent, and that the other side has not yet confirmed passing on.
    owed: usize,
    has_heard_all: bool,
    has_sent_all: bool,
    is_cut: bool,
    /// It was cut on this side, so nobody waits for what it holds.
    is_abandoned: bool,
}

impl StreamBuffer {
    pub(super) fn cut(&self) {
        self.state.lock().is_cut = true;
        self.changed.notify_all();
    }

    pub(super) fn take(&self, kind: u8, body: Vec<u8>) -> io::Result<()> {
        let mut state = self.state.lock();
        match (kind, body.first_chunk()) {
            (kind::DATA, _) if !body.is_empty() && state.held + body.len() <= WINDOW => {
                state.held += body.len();
                state.queue.push_back(body);
            }
            (kind::CREDIT, Some(room)) => {
                state.owed = state.owed.saturating_sub(u32::from_le_bytes(*room) as usize)
            }
            (kind::END, _) => state.has_heard_all = true,
            (kind::CUT, _) => state.is_cut = true,
            _ => return Err(io::ErrorKind::InvalidData.into()),
        }
        self.changed.notify_all();
        Ok(())
    }
}

/// Dropping it cuts it, unless both ways have ended.
pub struct WireStream {
    pub number: u64,
    wire: Arc<Wire>,
    shared: Arc<StreamBuffer>,
}

impl WireStream {
    pub(super) fn new(wire: Arc<Wire>, number: u64, shared: Arc<StreamBuffer>) -> Self {
        Self { number, wire, shared }
    }

    pub fn send(&self, bytes: &[u8]) -> io::Result<()> {
        for chunk in bytes.chunks(CHUNK) {
            let mut state = self.shared.state.lock();
            self.shared
                .changed
                .wait_while(&mut state, |state| state.owed + chunk.len() > WINDOW && !state.is_cut);
            if state.is_cut {
                return Err(io::ErrorKind::BrokenPipe.into());
            }
            state.owed += chunk.len();
            drop(state);
            self.wire.write(kind::DATA, self.number, chunk);
        }
        Ok(())
    }

    pub fn end(&self) {
        self.shared.state.lock().has_sent_all = true;
        self.wire.write(kind::END, self.number, &[]);
    }

    pub fn cut(&self) {
        if !std::mem::replace(&mut self.shared.state.lock().is_abandoned, true) {
            self.shared.cut();
            self.wire.write(kind::CUT, self.number, &[]);
        }
    }

    /// Passes on what one `send` gave, or `None` at the end. What came before a cut still arrives.
    pub fn receive<T>(&self, pass_on: impl FnOnce(&[u8]) -> io::Result<T>) -> io::Result<Option<T>> {
        let mut state = self.shared.state.lock();
        self.shared
            .changed
            .wait_while(&mut state, |state| state.queue.is_empty() && !state.has_heard_all && !state.is_cut);
        let Some(bytes) = state.queue.pop_front() else {
            return if state.has_heard_all { Ok(None) } else { Err(io::ErrorKind::ConnectionReset.into()) };
        };
        drop(state);
        let passed = pass_on(&bytes);
        self.shared.state.lock().held -= bytes.len();
        self.shared.changed.notify_all();
        self.wire.write(kind::CREDIT, self.number, &(bytes.len() as u32).to_le_bytes());
        passed.map(Some)
    }

    /// Whether all that has come is passed on, or never will be, within this time.
    pub fn drains_within(&self, time: Duration) -> bool {
        let is_behind = |state: &mut State| state.held > 0 && !state.is_abandoned;
        !self.shared.changed.wait_while_for(&mut self.shared.state.lock(), is_behind, time).timed_out()
    }

    /// Until the source ends. A failure on either side cuts the stream.
    pub fn fill_from(&self, mut source: impl Read) -> io::Result<()> {
        let mut buffer = vec![0; CHUNK];
        let mut copy = || loop {
            match source.read(&mut buffer)? {
                0 => return Ok(()),
                length => self.send(&buffer[..length])?,
            }
        };
        copy().inspect(|()| self.end()).inspect_err(|_| self.cut())
    }

    pub fn drain_into(&self, mut sink: impl Write) -> io::Result<()> {
        while self.receive(|bytes| sink.write_all(bytes)).inspect_err(|_| self.cut())?.is_some() {}
        Ok(())
    }

    /// A socket that leads to the stream's other end.
    pub fn into_socket(self: Arc<Self>) -> io::Result<Socket> {
        let (inward, theirs) = local::pair()?;
        let (outward, own) = (inward.try_clone()?, Arc::clone(&self));
        spawn(move || _ = own.fill_from(outward).or_log("send from a socket to the wire"))?;
        let deliver = move || {
            let has_ended = self.drain_into(&inward).is_ok();
            inward
                .shutdown(if has_ended { Shutdown::Write } else { Shutdown::Both })
                .or_log("shut down a socket");
        };
        spawn(deliver).map(|()| theirs)
    }

    /// Returns once both ways have ended. A cut becomes a reset, and a reset a cut.
    pub fn carry(&self, socket: &TcpStream) {
        socket.set_nodelay(true).or_log("set TCP_NODELAY");
        let or_reset = |carried: io::Result<()>| carried.unwrap_or_else(|_| holdpen_sys::net::reset(socket));
        std::thread::scope(|scope| {
            let inward = || {
                or_reset(
                    self.drain_into(socket)
                        .map(|()| _ = socket.shutdown(Shutdown::Write).or_log("shut down a socket")),
                )
            };
            // What is still on its way in is delivered before any reset.
            let outward = |_| _ = self.fill_from(socket).or_log("send from a connection to the wire");
            or_reset(std::thread::Builder::new().spawn_scoped(scope, inward).map(outward));
        });
    }
}

impl Drop for WireStream {
    fn drop(&mut self) {
        let is_whole =
            matches!(*self.shared.state.lock(), State { has_heard_all: true, has_sent_all: true, .. });
        if !is_whole {
            self.cut();
        }
        self.wire.open.lock().as_mut().map(|open| open.streams.remove(&self.number));
    }
}
