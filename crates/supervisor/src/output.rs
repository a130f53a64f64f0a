//! Keeps the output of commands that nobody is attached to, within a bound.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;

use holdpen_model::link::Streams;
use holdpen_store::StateHome;
use holdpen_sys::wait;

/// A log keeps between one and two times this much of its end.
const PART: u64 = 8 << 20;

pub struct Keeper {
    threads: Vec<JoinHandle<()>>,
    /// Closing it tells the threads to take what is there, and finish.
    alive: io::PipeWriter,
}

impl Keeper {
    pub fn start(home: &StateHome, sandbox_id: &str, command: u64, streams: Streams) -> io::Result<Self> {
        let (ended, alive) = io::pipe()?;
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

fn keep(source: OwnedFd, path: &Path, ended: &io::PipeReader) {
    let (mut source, mut log) = (File::from(source), Log { path: path.to_owned(), file: None, written: 0 });
    let mut buffer = vec![0; 1 << 20];
    while let Ok([true, is_last]) = wait::readable([source.as_fd(), ended.as_fd()], None) {
        let Ok(length @ 1..) = source.read(&mut buffer) else { return };
        // On a full disk the output is lost, but the command is not left to block.
        let _ = log.write(&buffer[..length]);
        if is_last {
            return;
        }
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
