//! Reading files that a command may have replaced.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::disk;

/// Reads a regular file of at most `limit` bytes. It never waits, even on a FIFO.
pub fn read_regular(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    read(disk::open_without_waiting(path, true)?, limit)
}

fn read(file: File, limit: u64) -> io::Result<Vec<u8>> {
    let facts = file.metadata()?;
    if !facts.is_file() || facts.len() > limit {
        return Err(io::Error::other(format!("it is not a plain file of at most {limit} bytes")));
    }
    let mut bytes = Vec::with_capacity(facts.len() as usize + 1);
    file.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// A plain file's bytes, where a link in its place is an error.
pub fn read_unlinked(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    read(disk::open_without_waiting(path, false)?, limit)
}

/// The same where a link anywhere in its absolute path is an error.
pub fn read_through_no_link(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    read(crate::handles::open_folder(folder)?.open_with(name, &crate::handles::reading())?.into_std(), limit)
}

/// Tells whether a path, with its links followed, lies in one of these.
pub fn lies_in(folders: impl Iterator<Item = std::path::PathBuf>) -> impl Fn(&Path) -> bool {
    let folders: Vec<_> = folders.filter_map(|folder| folder.canonicalize().ok()).collect();
    move |path| path.canonicalize().is_ok_and(|real| folders.iter().any(|folder| real.starts_with(folder)))
}

/// Makes a missing file for its user alone.
pub fn private() -> std::fs::OpenOptions {
    disk::with_mode(0o600)
}

/// The bytes of the files beneath it that can be seen.
pub fn size_beneath(path: &Path) -> u64 {
    let (mut waiting, mut bytes) = (vec![path.to_owned()], 0);
    while let Some(folder) = waiting.pop() {
        for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
            match entry.metadata() {
                Ok(facts) if facts.is_dir() => waiting.push(entry.path()),
                facts => bytes += facts.as_ref().map_or(0, disk::bytes_taken),
            }
        }
    }
    bytes
}

/// The time that a file would get now. That clock lags the exact one by up to a tick.
pub fn file_clock() -> std::time::SystemTime {
    #[cfg(target_os = "linux")]
    return std::time::UNIX_EPOCH
        + rustix::time::clock_gettime(rustix::time::ClockId::RealtimeCoarse).try_into().unwrap_or_default();
    // The longest tick of the other hosts is 16 ms.
    #[cfg(not(target_os = "linux"))]
    return std::time::SystemTime::now() - std::time::Duration::from_millis(16);
}
