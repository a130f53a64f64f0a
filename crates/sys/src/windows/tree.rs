//! Removes a folder that a hostile command has filled.

use std::io;
use std::path::Path;

pub use crate::files::size_beneath as size;

/// Returns the bytes that it held. Here the standard library follows no link, and minds no depth.
pub fn remove(path: &Path) -> io::Result<u64> {
    let held = size(path);
    match std::fs::remove_dir_all(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(0),
        outcome => outcome.map(|()| held),
    }
}
