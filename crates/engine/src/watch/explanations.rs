//! Under `--explain`, tells a refused program why, on its own standard error. An agent reads that with the program's
//! own message, which says no more than "No such file" or "Could not resolve host".

use std::collections::{HashMap, HashSet};
use std::os::fd::{AsFd, OwnedFd};

use holdpen_model::OrLog;
use holdpen_model::rules::Refusal;
use holdpen_model::text::printable;
use holdpen_sys::wait;
use holdpen_trap::CallingThread;
use parking_lot::Mutex;
use rustix::event::PollFlags;
use rustix::fs::{self, FileType, OFlags};
use rustix::io::{Errno, Result};
use rustix::net::SendFlags;
use rustix::process::{PidfdGetfdFlags, pidfd_getfd};
use rustix::termios::{self, LocalModes};

const MOST_PROCESSES: usize = 128;
const MOST_LINES_EACH: usize = 10;
/// A pipe takes this much in one piece.
const LONGEST_LINE: usize = 4000;

pub struct Explanations {
    /// The start of the sandbox's id.
    id: String,
    gains_paths: bool,
    /// By the id that the sandbox sees.
    processes: Mutex<HashMap<u32, Listener>>,
}

struct Listener {
    /// A pidfd. Its standard error is fetched for each line, since a pipe that we kept open would never end.
    process: OwnedFd,
    told: HashSet<String>,
}

impl Explanations {
    pub fn new(sandbox_id: &str, gains_paths: bool) -> Self {
        Self { id: format!("{sandbox_id:.8}"), gains_paths, processes: Mutex::default() }
    }

    /// For a call that may be refused, now or on another thread.
    pub fn note(&self, thread: &CallingThread) {
        let mut processes = self.processes.lock();
        if processes.get(&thread.actor.pid).is_some_and(|own| !wait::has_more(&own.process)) {
            return;
        }
        if processes.len() >= MOST_PROCESSES {
            processes.retain(|_, own| !wait::has_more(&own.process));
        }
        if let Some(process) = thread.process().ok().filter(|_| processes.len() < MOST_PROCESSES) {
            processes.insert(thread.actor.pid, Listener { process, told: HashSet::new() });
        }
    }

    pub fn tell(&self, pid: u32, refusal: &Refusal) {
        let mut processes = self.processes.lock();
        let Some(Listener { process, told }) = processes.get_mut(&pid) else { return };
        if told.len() < MOST_LINES_EACH && told.insert(refusal.hint.clone()) {
            let errors = pidfd_getfd(&*process, 2, PidfdGetfdFlags::empty());
            drop(processes);
            errors.and_then(|errors| write(&errors, &self.line(refusal))).or_log("explain a refusal");
        }
    }

    fn line(&self, refusal: &Refusal) -> String {
        let line = format!("holdpen: {}; {}", refusal.summary(), refusal.advice(&self.id, self.gains_paths));
        let line = printable(&line);
        format!("{}\n", &line[..line.floor_char_boundary(LONGEST_LINE)])
    }
}

/// It does not wait for a reader.
fn write(errors: &OwnedFd, line: &str) -> Result<()> {
    let is_fit = match FileType::from_raw_mode(fs::fstat(errors)?.st_mode) {
        FileType::Socket => {
            return rustix::net::send(errors, line.as_bytes(), SendFlags::DONTWAIT | SendFlags::NOSIGNAL)
                .map(drop);
        }
        // A full-screen program, and a shell at its prompt, read single keys. A line would spoil what they draw.
        FileType::CharacterDevice => termios::tcgetattr(errors)?.local_modes.contains(LocalModes::ICANON),
        // A program that has closed its standard error may have opened a database in its place.
        FileType::RegularFile => {
            fs::fcntl_getfl(errors)?.intersects(OFlags::WRONLY | OFlags::APPEND)
                || fs::tell(errors)? == fs::fstat(errors)?.st_size.cast_unsigned()
        }
        kind => kind == FileType::Fifo,
    };
    let has_room =
        wait::ready([(errors.as_fd(), PollFlags::OUT)], Some(std::time::Instant::now())).is_ok_and(|[is]| is);
    if is_fit && has_room { rustix::io::write(errors, line.as_bytes()).map(drop) } else { Err(Errno::AGAIN) }
}
