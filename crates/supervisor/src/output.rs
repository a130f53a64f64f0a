//! Keeps the output of commands that nobody is attached to, within a bound.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;

use holdpen_model::OrLog;
use holdpen_model::link::Streams;
use holdpen_store::StateHome;
use holdpen_sys::{local, wait};
use rustix::fd::{AsFd, OwnedFd};

/// A log keeps between one and two times this much of its end.
const PART: u64 = 8 << 20;
/// The most that a pipe can hold.
const MOST_LEFT: usize = 1 << 20;

pub struct Keeper {
    threads: Vec<JoinHandle<()>>,
    /// Closing it tells the threads to take what is there, and finish.
    alive: local::PipeWriter,
}

impl Keeper {
    pub fn start(home: &StateHome, sandbox_id: &str, command: u64, streams: Streams) -> io::Result<Self> {
        let (ended, alive) = local::pipe()?;
        let ended = Arc::new(ended);
        let mut threads = Vec::new();
        for (source, name) in [(streams.output, "out"), (streams.errors, "err"), (streams.terminal, "tty")] {
            let (Some(source), ended) = (source, Arc::clone(&ended)) else { continue };
            let path = home.command_log(sandbox_id, command, name);
            threads.push(std::thread::Builder::new().spawn(move || keep(source, &path, &ended))?);
        }
        Ok(Self { threads, alive })
    }

    pub fn finish(self) {
        drop(self.alive);
        self.threads.into_iter().for_each(|thread| drop(thread.join()));
    }
}

fn keep(source: OwnedFd, path: &Path, ended: &local::PipeReader) {
    let mut log = Log { path: path.to_owned(), file: None, written: 0 };
    let (mut buffer, mut left) = (vec![0; MOST_LEFT], MOST_LEFT);
    while let Ok([has_data, has_ended]) = wait::readable([source.as_fd(), ended.as_fd()], None) {
        if left == 0 || !(has_data || wait::has_more(&source)) {
            return;
        }
        let Ok(length @ 1..) = rustix::io::read(&source, &mut buffer[..left]) else { return };
        // On a full disk the output is lost, but the command is not left to block.
        log.write(&buffer[..length]).or_log("write a command's output to its log");
        left -= if has_ended { length } else { 0 };
    }
}

struct Log {
    path: PathBuf,
    file: Option<File>,
    written: u64,
}

impl Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.written >= PART {
            // Tells a reader that the start is gone.
            if self.path.with_added_extension("1").exists() {
                File::create(self.path.with_added_extension("cut"))?;
            }
            fs::rename(&self.path, self.path.with_added_extension("1"))?;
            (self.file, self.written) = (None, 0);
        }
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(File::create(&self.path)?),
        };
        self.written += bytes.len() as u64;
        file.write_all(bytes)
    }
}
