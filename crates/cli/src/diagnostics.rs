//! holdpen's own diagnostics, which `HOLDPEN_LOG=debug` turns on. No line may hold a variable's value, a token,
//! a proxy's password or a command line.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use env_logger::{Builder, Target};
use holdpen_manager::StateHome;
use holdpen_manager::daemon::LOG_VARIABLE;
use holdpen_model::text::printable;
use holdpen_model::time::Timestamp;
use log::LevelFilter;

use crate::print;

/// A supervisor keeps one file of about this size, and the one before it.
const LARGEST_FILE: u64 = 1 << 20;

pub fn to_standard_error() {
    if let Some(level) = level() {
        start(level, Target::Stderr);
    }
}

/// For the supervisor of a stored sandbox, which has no standard error.
pub fn to_supervisor_log(id: &str) {
    // Without a state folder the supervisor fails to start, and reports that itself.
    if let Some(level) = level()
        && let Ok(home) = StateHome::from_environment()
    {
        start(level, Target::Pipe(Box::new(BoundedFile(home.supervisor_log(id)))));
    }
}

fn level() -> Option<LevelFilter> {
    let value = std::env::var_os(LOG_VARIABLE).filter(|value| !value.is_empty())?;
    let level = value.to_str().and_then(|word| word.parse().ok());
    if level.is_none() {
        print::warn(&format!("{LOG_VARIABLE} is not a level; use off, error, warn, info, debug or trace"));
    }
    level
}

fn start(level: LevelFilter, target: Target) {
    let is_standard_error = matches!(target, Target::Stderr);
    let mut builder = Builder::new();
    // The name is a prefix, so it covers every crate of ours. Other crates would print the messages of
    // clients, with their tokens.
    builder.filter_module("holdpen", level).target(target).format(move |line, record| {
        // A terminal in raw mode does not return to the margin at a line feed.
        let end = if is_standard_error && holdpen_sys::tty::is_raw(io::stderr()) { "\r\n" } else { "\n" };
        let (process, message) = (std::process::id(), record.args().to_string());
        write!(
            line,
            "holdpen[{process}] {} {}: {}{end}",
            Timestamp::now(),
            record.level(),
            printable(&message)
        )
    });
    if builder.try_init().is_err() {
        print::warn("the diagnostics could not be started");
    }
}

/// The file is opened for each line, because a supervisor closes every descriptor when it leaves its caller.
struct BoundedFile(PathBuf);

impl Write for BoundedFile {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.0.metadata().is_ok_and(|metadata| metadata.len() >= LARGEST_FILE) {
            fs::rename(&self.0, self.0.with_added_extension("1"))?;
        }
        File::options().create(true).append(true).open(&self.0)?.write(line)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
