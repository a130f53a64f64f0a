//! Moves one connection's bytes both ways, on one thread. An idle one holds no buffer.

use std::io::{self, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use holdpen_intercept::{Fault, Inspector};
use holdpen_model::OrLog;
use holdpen_sys::net::Conduit;
use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

pub use holdpen_sys::net::reset;

use crate::pace::Pace;

const BUFFER: usize = 16 << 10;
const PIPE: usize = 1 << 20;
/// The kernel limits the pipe memory of each user, so a pipe that has been idle this long is closed.
const IDLE_PIPE: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };
/// How long a client may take over a TLS hello or an HTTP head.
const HEAD_TIME: Duration = Duration::from_secs(10);

pub struct Relay<'a> {
    /// The client's and the server's.
    pub sockets: &'a [TcpStream; 2],
    /// Checks the host names in what the client sends.
    pub inspector: Option<Inspector<'a>>,
    pub pace: &'a Pace,
    /// The bytes from the client, and those from the server.
    pub counts: [&'a AtomicU64; 2],
    /// Called once the client will send nothing more.
    pub on_sent_all: &'a dyn Fn(),
    /// Waits while the sandbox is suspended. `false` ends the connection.
    pub may_flow: &'a dyn Fn() -> bool,
}

/// The bytes from one socket to the other.
struct Direction<'a> {
    from: &'a TcpStream,
    to: &'a TcpStream,
    inspector: Option<Inspector<'a>>,
    count: &'a AtomicU64,
    buffer: Vec<u8>,
    /// For bulk transfers, which are spliced through it and never copied into this process.
    pipe: Option<Conduit>,
    in_pipe: usize,
    held_since: Option<Instant>,
    has_ended: bool,
}

impl Relay<'_> {
    pub fn run(self) -> Result<(), Fault> {
        let [client, server] = self.sockets;
        for socket in self.sockets {
            socket.set_nonblocking(true).and_then(|()| socket.set_nodelay(true))?;
        }
        let mut directions = [
            Direction::new(client, server, self.inspector, self.counts[0]),
            Direction::new(server, client, None, self.counts[1]),
        ];
        while directions.iter().any(|direction| !direction.has_ended) {
            let has_timer =
                directions.iter().any(|direction| direction.pipe.is_some() || direction.held_since.is_some());
            let mut waits: Vec<PollFd<'_>> = directions.iter().filter_map(Direction::awaited).collect();
            let is_idle = rustix::io::retry_on_intr(|| poll(&mut waits, has_timer.then_some(&IDLE_PIPE)))
                .map_err(io::Error::from)?
                == 0;
            if !(self.may_flow)() {
                return Err(io::Error::other("it ended while the sandbox was suspended").into());
            }
            let ready: Vec<bool> = waits.iter().map(|wait| !wait.revents().is_empty()).collect();
            let open = directions.iter_mut().enumerate().filter(|(_, direction)| !direction.has_ended);
            for ((index, direction), is_ready) in open.zip(ready) {
                if is_ready {
                    direction.advance(self.pace)?;
                }
                if index == 0 && direction.has_ended {
                    (self.on_sent_all)();
                }
                direction.pipe.take_if(|_| is_idle && direction.in_pipe == 0);
                if direction.held_since.is_some_and(|since| since.elapsed() > HEAD_TIME) {
                    return Err(Fault::Unreadable("its head took more than 10 s"));
                }
            }
        }
        Ok(())
    }
}

impl<'a> Direction<'a> {
    fn new(
        from: &'a TcpStream,
        to: &'a TcpStream,
        inspector: Option<Inspector<'a>>,
        count: &'a AtomicU64,
    ) -> Self {
        Self {
            from,
            to,
            inspector,
            count,
            buffer: Vec::new(),
            pipe: None,
            in_pipe: 0,
            held_since: None,
            has_ended: false,
        }
    }

    fn is_empty(&self) -> bool {
        self.buffer.is_empty() && self.in_pipe == 0
    }

    fn awaited(&self) -> Option<PollFd<'a>> {
        let (socket, event) =
            if self.is_empty() { (self.from, PollFlags::IN) } else { (self.to, PollFlags::OUT) };
        (!self.has_ended).then(|| PollFd::new(socket, event))
    }

    fn advance(&mut self, pace: &Pace) -> Result<(), Fault> {
        if self.is_empty() {
            match self.fill(pace.portion()) {
                Ok(0) => {
                    self.has_ended = true;
                    self.to.shutdown(Shutdown::Write).or_log("pass on the end of a connection");
                }
                Ok(length) => pace.pay(length),
                Err(Fault::Broken(cause)) if cause.kind() == io::ErrorKind::WouldBlock => {}
                Err(fault) => return Err(fault),
            }
        }
        match self.drain() {
            Ok(length) => _ = self.count.fetch_add(length as u64, Ordering::Relaxed),
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {}
            // A server may answer and close before it has read everything. Its answer still arrives.
            Err(_) => self.has_ended = true,
        }
        Ok(())
    }

    fn fill(&mut self, most: usize) -> Result<usize, Fault> {
        let unread =
            self.inspector.as_ref().map_or(u64::MAX, Inspector::may_skip).min(most.min(PIPE) as u64) as usize;
        if let Some(pipe) = self.pipe.as_ref().filter(|_| unread > 0) {
            self.in_pipe = pipe.fill(self.from, unread)?;
            self.inspector.iter_mut().for_each(|inspector| inspector.skip(self.in_pipe));
            return Ok(self.in_pipe);
        }
        let mut bytes = Vec::with_capacity(most.min(BUFFER));
        let length = rustix::io::read(self.from, spare_capacity(&mut bytes)).map_err(io::Error::from)?;
        if let Some(inspector) = &mut self.inspector {
            bytes = inspector.take(&bytes)?;
            let earlier = self.held_since.filter(|_| bytes.is_empty());
            self.held_since = inspector.is_holding().then(|| earlier.unwrap_or_else(Instant::now));
        }
        self.buffer = bytes;
        if length == BUFFER && self.pipe.is_none() {
            self.pipe = Conduit::new(PIPE);
        }
        Ok(length)
    }

    fn drain(&mut self) -> io::Result<usize> {
        let length = match &self.pipe {
            Some(pipe) if self.in_pipe > 0 => pipe.drain(self.to, self.in_pipe)?,
            _ if self.buffer.is_empty() => return Ok(0),
            _ => {
                let length = self.to.write(&self.buffer)?;
                self.buffer = self.buffer[length..].to_vec();
                return Ok(length);
            }
        };
        self.in_pipe -= length;
        Ok(length)
    }
}
