//! One pair of pipes that carries calls both ways, and any number of streams of bytes. Whoever reads it
//! never writes to it, so two full pipes cannot hold each other up.

pub mod messages;
mod stream;

use std::collections::HashMap;
use std::io::{self, BufRead, Read, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use stream::WireStream;

const LARGEST_FRAME: usize = 64 << 20;
const GLANCE: Duration = Duration::from_millis(500);
/// After so many glances without a word, the other side counts as silent.
const MOST_SILENT: u32 = 10;

/// A frame is one of these, a number, a length, and so many bytes.
mod kind {
    /// Its number is 0 where no reply is wanted.
    pub const MESSAGE: u8 = b'm';
    pub const REPLY: u8 = b'r';
    pub const DATA: u8 = b'd';
    /// The stream has room for so many more bytes.
    pub const CREDIT: u8 = b'c';
    pub const END: u8 = b'e';
    pub const CUT: u8 = b'x';
}

/// Each side counts its own numbers, one odd and one even.
#[derive(Clone, Copy)]
pub enum Side {
    Supervisor = 1,
    Engine = 2,
}

pub struct Wire {
    writer: Mutex<Option<Box<dyn Write + Send>>>,
    /// `None` once the other side has gone.
    open: Mutex<Option<Open>>,
    next_number: AtomicU64,
    heard_at: Mutex<Instant>,
}

#[derive(Default)]
struct Open {
    callers: HashMap<u64, mpsc::Sender<Vec<u8>>>,
    streams: HashMap<u64, Arc<stream::StreamBuffer>>,
}

/// A call whose reply has not been read.
pub struct Pending {
    pub number: u64,
    reply: mpsc::Receiver<Vec<u8>>,
}

impl Pending {
    /// `None` if the other side has gone.
    pub fn wait<T: DeserializeOwned>(self) -> Option<T> {
        serde_json::from_slice(&self.reply.recv().ok()?).ok()
    }

    /// Gives up once it is no longer `is_wanted`.
    pub fn wait_while<T: DeserializeOwned>(&self, is_wanted: impl Fn() -> bool) -> Option<T> {
        loop {
            match self.reply.recv_timeout(Duration::from_millis(50)) {
                Err(mpsc::RecvTimeoutError::Timeout) if is_wanted() => {}
                reply => return serde_json::from_slice(&reply.ok()?).ok(),
            }
        }
    }
}

impl Wire {
    pub fn new(writer: impl Write + Send + 'static, side: Side) -> Arc<Self> {
        Arc::new(Self {
            writer: Mutex::new(Some(Box::new(writer))),
            open: Mutex::new(Some(Open::default())),
            next_number: AtomicU64::new(side as u64),
            heard_at: Mutex::new(Instant::now()),
        })
    }

    pub fn is_open(&self) -> bool {
        self.open.lock().is_some()
    }

    pub fn silence(&self) -> Duration {
        self.heard_at.lock().elapsed()
    }

    /// The other side reads the end of its input.
    pub fn hang_up(&self) {
        // A writer may be stuck on a full pipe, until the other side is killed.
        self.writer.try_lock_for(GLANCE).map(|mut writer| writer.take());
    }

    fn number(&self) -> u64 {
        self.next_number.fetch_add(2, Ordering::Relaxed)
    }

    /// A side that has gone is noticed by [`Wire::listen`].
    fn write(&self, kind: u8, number: u64, body: &[u8]) {
        let frame = [&[kind][..], &number.to_le_bytes(), &(body.len() as u32).to_le_bytes(), body].concat();
        self.writer.lock().take_if(|writer| writer.write_all(&frame).is_err());
    }

    fn write_json(&self, kind: u8, number: u64, body: &impl Serialize) {
        self.write(kind, number, &serde_json::to_vec(body).unwrap_or_default());
    }

    pub fn tell(&self, message: &impl Serialize) {
        self.write_json(kind::MESSAGE, 0, message);
    }

    pub fn begin(&self, message: &impl Serialize) -> Pending {
        let (number, (sender, reply)) = (self.number(), mpsc::channel());
        self.open.lock().as_mut().map(|open| open.callers.insert(number, sender));
        self.write_json(kind::MESSAGE, number, message);
        Pending { number, reply }
    }

    pub fn call<T: DeserializeOwned>(&self, message: &impl Serialize) -> Option<T> {
        self.begin(message).wait()
    }

    /// As [`Self::call`], but it waits only while the other side answers a `ping`, however long its work takes.
    pub fn ask<T: DeserializeOwned>(&self, message: &impl Serialize, ping: &impl Serialize) -> Option<T> {
        drop(self.writer.try_lock_for(GLANCE * MOST_SILENT)?);
        self.wait_while_heard(&self.begin(message), ping)
    }

    pub fn wait_while_heard<T: DeserializeOwned>(
        &self,
        pending: &Pending,
        ping: &impl Serialize,
    ) -> Option<T> {
        let mut silent = 0;
        while silent < MOST_SILENT {
            match pending.reply.recv_timeout(GLANCE) {
                Err(mpsc::RecvTimeoutError::Timeout) => {
                    silent = if self.silence() > GLANCE { silent + 1 } else { 0 }
                }
                reply => return serde_json::from_slice(&reply.ok()?).ok(),
            }
            if silent == 1 && !self.writer.is_locked() {
                self.begin(ping);
            }
        }
        None
    }

    pub fn reply(&self, number: u64, reply: &impl Serialize) {
        if number != 0 {
            self.write_json(kind::REPLY, number, reply);
        }
    }

    /// Open it before the other side hears its number, and join it there before any byte is sent to it.
    pub fn open_stream(self: &Arc<Self>) -> WireStream {
        self.join_stream(self.number())
    }

    pub fn join_stream(self: &Arc<Self>, number: u64) -> WireStream {
        let shared = Arc::<stream::StreamBuffer>::default();
        match self.open.lock().as_mut() {
            Some(open) => drop(open.streams.insert(number, Arc::clone(&shared))),
            None => shared.cut(),
        }
        WireStream::new(Arc::clone(self), number, shared)
    }

    /// Returns once the other side has gone or broken the protocol, or `hear` has failed. That also gets each message's
    /// length, and must not wait for anything.
    pub fn listen<M: DeserializeOwned>(
        &self,
        mut reader: impl BufRead,
        mut hear: impl FnMut(u64, M, usize) -> io::Result<()>,
    ) {
        while self.take_frame(&mut reader, &mut hear).is_ok() {
            *self.heard_at.lock() = Instant::now();
        }
        self.abandon();
    }

    /// Ends every call and stream.
    pub fn abandon(&self) {
        let open = self.open.lock().take();
        open.iter().flat_map(|open| open.streams.values()).for_each(|stream| stream.cut());
    }

    fn take_frame<M: DeserializeOwned>(
        &self,
        reader: &mut impl Read,
        hear: &mut impl FnMut(u64, M, usize) -> io::Result<()>,
    ) -> io::Result<()> {
        let (mut kind, mut number, mut length) = ([0; 1], [0; 8], [0; 4]);
        [&mut kind[..], &mut number, &mut length].into_iter().try_for_each(|part| reader.read_exact(part))?;
        let (number, length) = (u64::from_le_bytes(number), u32::from_le_bytes(length) as usize);
        let mut body =
            vec![0; (length <= LARGEST_FRAME).then_some(length).ok_or(io::ErrorKind::InvalidData)?];
        reader.read_exact(&mut body)?;
        match kind[0] {
            kind::MESSAGE => hear(number, serde_json::from_slice(&body)?, length)?,
            kind::REPLY => {
                let caller = self.open.lock().as_mut().and_then(|open| open.callers.remove(&number));
                caller.map(|caller| caller.send(body));
            }
            kind => {
                let stream = self.open.lock().as_ref().and_then(|open| open.streams.get(&number).cloned());
                stream.map(|stream| stream.take(kind, body)).transpose()?;
            }
        }
        Ok(())
    }
}

pub fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    std::thread::Builder::new().spawn(work).map(drop)
}
