//! Keeps the streams of commands that nobody is attached to: their output within a bound, and their input open.

use std::io;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use holdpen_model::link::Streams;
use holdpen_model::{Context, Error, OrLog, Result};
use holdpen_store::StateHome;
use holdpen_sys::{local, wait};
use parking_lot::{Condvar, Mutex};
use rustix::event::PollFlags;
use rustix::fd::{AsFd, OwnedFd};
use rustix::io::Errno;

use crate::output_log::{Output, OutputLog};

/// The most that a pipe can hold.
const MOST_LEFT: usize = 1 << 20;
/// For how long a command may leave its input unread.
const INPUT_TIME: Duration = Duration::from_secs(30);
/// For how long output that would be dropped waits for a first reader, and for one that has come before.
const FIRST_READ_TIME: Duration = Duration::from_secs(1);
const READ_TIME: Duration = Duration::from_secs(10);
/// Ctrl-D, which is how a terminal's input ends.
const END_OF_INPUT: u8 = 4;

pub struct Keeper {
    threads: Vec<JoinHandle<()>>,
    /// Closing it tells the threads to take what is there, and finish.
    alive: local::PipeWriter,
    pub kept: Arc<Kept>,
}

/// What later callers reach of a running command.
pub struct Kept {
    /// With whether the command has ended. A reader holds it too, so that it sees no log in mid-rotation.
    logs: Mutex<([OutputLog; 2], bool)>,
    has_grown: Condvar,
    /// For each output, where its last reader stands, and until when that reader is waited for.
    readers: Mutex<[(u64, Instant); 2]>,
    input: Mutex<Option<OwnedFd>>,
    has_terminal: bool,
}

impl Keeper {
    pub fn start(home: &StateHome, sandbox_id: &str, command: u64, streams: Streams) -> io::Result<Self> {
        let (ended, alive) = local::pipe()?;
        let (ended, has_terminal) = (Arc::new(ended), streams.terminal.is_some());
        let input = streams.terminal.as_ref().map(OwnedFd::try_clone).transpose()?.or(streams.input);
        input.iter().try_for_each(|input| rustix::io::ioctl_fionbio(input, true))?;
        let logs = Mutex::new((OutputLog::both(home, sandbox_id, command), false));
        let readers = Mutex::new([(0, Instant::now() + FIRST_READ_TIME); 2]);
        let kept = Arc::new(Kept {
            logs,
            readers,
            has_grown: Condvar::new(),
            input: Mutex::new(input),
            has_terminal,
        });
        let mut threads = Vec::new();
        for (source, index) in [(streams.output, 0), (streams.terminal, 0), (streams.errors, 1)] {
            let (Some(source), ended, kept) = (source, Arc::clone(&ended), Arc::clone(&kept)) else {
                continue;
            };
            threads.push(std::thread::Builder::new().spawn(move || kept.keep(&source, index, &ended))?);
        }
        Ok(Self { threads, alive, kept })
    }

    pub fn finish(self) {
        drop(self.alive);
        self.threads.into_iter().for_each(|thread| drop(thread.join()));
        self.kept.logs.lock().1 = true;
        self.kept.has_grown.notify_all();
    }
}

impl Kept {
    fn keep(&self, source: &OwnedFd, index: usize, ended: &local::PipeReader) {
        let (mut buffer, mut left) = (vec![0; MOST_LEFT], MOST_LEFT);
        while let Ok([has_data, has_ended]) = wait::readable([source.as_fd(), ended.as_fd()], None) {
            if left == 0 || !(has_data || wait::has_more(source)) {
                return;
            }
            let length = match rustix::io::read(source, &mut buffer[..left]) {
                Ok(length @ 1..) => length,
                Err(Errno::AGAIN | Errno::INTR) if !has_ended => continue,
                _ => return,
            };
            if !has_ended {
                self.await_reader(index);
            }
            // On a full disk the output is lost, but the command is not left to block.
            self.logs.lock().0[index].write(&buffer[..length]).or_log("write a command's output to its log");
            self.has_grown.notify_all();
            left -= if has_ended { length } else { 0 };
        }
    }

    /// So a reader that keeps reading slows the command, and loses nothing.
    fn await_reader(&self, index: usize) {
        let kept_from = self.logs.lock().0[index].start_after_next_write();
        let is_behind = || matches!(self.readers.lock()[index], (offset, until) if offset < kept_from && Instant::now() < until);
        while is_behind() {
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    /// Waits until there is something after these offsets.
    pub fn read(&self, offsets: [u64; 2], patience: Duration) -> Result<Output> {
        let mut state = self.logs.lock();
        for ((reader, offset), log) in self.readers.lock().iter_mut().zip(offsets).zip(&state.0) {
            if offset <= log.length() {
                *reader = (offset, Instant::now() + READ_TIME);
            }
        }
        let is_read =
            |logs: &[OutputLog; 2]| logs.iter().zip(offsets).all(|(log, offset)| log.length() <= offset);
        self.has_grown.wait_while_for(&mut state, |(logs, has_ended)| !*has_ended && is_read(logs), patience);
        Output::read(&state.0, offsets, state.1)
    }

    pub fn feed(&self, bytes: &[u8], closes: bool) -> Result<()> {
        let mut input = self.input.lock();
        let pipe = input.as_ref().ok_or_else(closed_input)?;
        let all = [bytes, if closes && self.has_terminal { &[END_OF_INPUT] } else { &[] }].concat();
        let (mut rest, deadline) = (&all[..], Instant::now() + INPUT_TIME);
        while !rest.is_empty() {
            match rustix::io::write(pipe, rest) {
                Ok(written) => rest = &rest[written..],
                Err(Errno::AGAIN | Errno::INTR) if Instant::now() < deadline && !self.logs.lock().1 => {
                    wait::ready([(pipe.as_fd(), PollFlags::OUT)], Some(deadline))
                        .cannot("wait for the command")?;
                }
                Err(Errno::AGAIN) => {
                    return Err(Error::failed(format!(
                        "the command does not read its input, and has taken only {} of these bytes",
                        all.len() - rest.len()
                    )));
                }
                Err(_) => return Err(closed_input()),
            }
        }
        input.take_if(|_| closes && !self.has_terminal);
        Ok(())
    }
}

pub fn closed_input() -> Error {
    Error::failed(
        "the command has ended, or its input is closed; to write to one, spawn it with `stdin` or `terminal`",
    )
}
