//! Reading files that a command may have replaced.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use rustix::fs::{Mode, OFlags};

/// Reads a regular file of at most `limit` bytes. It never waits, even on a FIFO.
pub fn read_regular(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    let facts = file.metadata()?;
    if !facts.is_file() || facts.len() > limit {
        return Err(io::Error::other(format!("it is not a plain file of at most {limit} bytes")));
    }
    let mut bytes = Vec::with_capacity(facts.len() as usize + 1);
    file.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// With those above it, for its user alone.
pub fn make_private_folder(folder: &Path) -> io::Result<()> {
    std::os::unix::fs::DirBuilderExt::mode(std::fs::DirBuilder::new().recursive(true), 0o700).create(folder)
}

/// The time that a file would get now. That clock lags the exact one by up to a tick.
pub fn file_clock() -> std::time::SystemTime {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::RealtimeCoarse);
    std::time::UNIX_EPOCH + now.try_into().unwrap_or_default()
}
