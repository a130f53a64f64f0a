//! What macOS and Windows do alike.

use std::io;
use std::path::Path;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

const IN_BACKGROUND: &str = "HOLDPEN_IN_BACKGROUND";

/// Runs `serve` in another process, which outlives this one. That must first call `leave_caller`.
///
/// The program starts again, since Windows has no fork, and the resolver of macOS may crash after one.
pub fn in_background(serve: impl FnOnce() -> i32) -> io::Result<()> {
    if std::env::var_os(IN_BACKGROUND).is_some() {
        std::process::exit(serve());
    }
    let mut again = Command::new(std::env::current_exe()?);
    super::keep_apart(again.args(std::env::args_os().skip(1)).env(IN_BACKGROUND, "1")).spawn().map(drop)
}

/// A file has no shorter name here.
pub fn with_short_path<T>(path: &Path, reach: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    reach(path)
}

pub fn ends_by(child: &mut Child, deadline: Instant) -> io::Result<bool> {
    while child.try_wait()?.is_none() {
        if Instant::now() >= deadline {
            return Ok(false);
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(true)
}

pub fn give_way() {}

pub fn return_large_blocks() {}
