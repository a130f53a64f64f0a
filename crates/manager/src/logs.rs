//! The kept output of detached commands.

use std::fs::File;
use std::io::{self, Read};

use std::path::PathBuf;

use holdpen_model::{Context, Result};

use crate::{Captured, Manager};

/// Standard output, with a terminal's, and standard error.
pub fn collect(manager: &Manager, id: &str, command: u64) -> Result<[Captured; 2]> {
    let mut both = [Captured::default(), Captured::default()];
    for (name, index) in [("out", 0), ("tty", 0), ("err", 1)] {
        let mut tail = Tail::new(manager.home().command_log(id, command, name));
        both[index].is_cut |= tail.is_cut();
        let keep = |bytes: &[u8]| {
            both[index].push(bytes);
            Ok(())
        };
        tail.advance(keep).cannot("read the command's output")?;
    }
    Ok(both)
}

/// Reads a log that is rotated as it grows.
pub struct Tail {
    path: PathBuf,
    open: Option<File>,
}

impl Tail {
    pub fn new(path: PathBuf) -> Self {
        Self { open: File::open(path.with_added_extension("1")).ok(), path }
    }

    pub fn is_cut(&self) -> bool {
        self.path.with_added_extension("cut").exists()
    }

    pub fn advance(&mut self, mut each: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        let inode = |file: &File| holdpen_sys::disk::inode_of(file).ok();
        loop {
            // Looked for first: once there is a newer part, the open one is complete.
            let newer =
                File::open(&self.path).ok().filter(|new| inode(new) != self.open.as_ref().and_then(inode));
            let mut bytes = Vec::new();
            self.open.as_mut().map(|file| file.read_to_end(&mut bytes)).transpose()?;
            each(&bytes)?;
            match newer {
                Some(newer) => self.open = Some(newer),
                None => return Ok(()),
            }
        }
    }
}

/// No less than what [`collect`] will take.
pub fn length(manager: &Manager, id: &str, command: u64) -> usize {
    let files = ["out", "tty", "err"].map(|name| manager.home().command_log(id, command, name));
    let files = files.into_iter().flat_map(|file| [file.with_added_extension("1"), file]);
    files.filter_map(|file| file.metadata().ok()).map(|facts| facts.len() as usize).sum()
}
