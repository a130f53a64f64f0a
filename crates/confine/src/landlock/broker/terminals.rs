//! `/dev/pts` holds the user's other terminals too, so it has no rule. A command gets only those that it has made.

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::path::Path;

use holdpen_sys::no_links;
use holdpen_trap::Trap;
use parking_lot::Mutex;
use rustix::fs::{self, Mode, OFlags};
use rustix::io::Result;

/// Handles on their inner ends, by path. A handle stays with its terminal even if the number is given out again.
#[derive(Default)]
pub struct Terminals(Mutex<HashMap<String, OwnedFd>>);

impl Terminals {
    /// `None` if the path is neither `ptmx` nor one of the command's terminals.
    pub fn open(&self, trap: Trap<'_>, path: &Path, flags: OFlags) -> Option<Result<OwnedFd>> {
        let flags = flags & (OFlags::RWMODE | OFlags::NONBLOCK) | OFlags::NOCTTY | OFlags::CLOEXEC;
        let make = || {
            let outer = fs::open("/dev/ptmx", flags, Mode::empty())?;
            let name = rustix::pty::ptsname(&outer, Vec::new())?;
            let handle = fs::open(&name, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
            self.0.lock().insert(name.to_string_lossy().into_owned(), handle);
            Ok(outer)
        };
        match Some(path).filter(|path| path.starts_with("/dev"))?.to_str()? {
            "/dev/ptmx" | "/dev/pts/ptmx" => Some(trap.act(make)),
            name => self
                .0
                .lock()
                .get(name)
                .map(|handle| trap.act(|| fs::open(no_links::path_to(handle), flags, Mode::empty()))),
        }
    }
}
