//! The Unix sockets that a sandbox's commands have bound inside grants. Any other socket there is the host's.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use holdpen_trap::View;
use parking_lot::Mutex;

const MOST: usize = 65_536;

#[derive(Default)]
pub struct OwnSockets(Mutex<HashSet<PathBuf>>);

impl OwnSockets {
    pub fn contains(&self, path: &Path) -> bool {
        self.0.lock().contains(path)
    }

    pub fn add(&self, socket: &Path) {
        let mut own = self.0.lock();
        if own.len() >= MOST {
            own.clear();
        }
        own.insert(socket.to_owned());
    }

    /// For a rename or a link. Servers often bind under one name, and then move the socket into place.
    pub fn follow(&self, view: &View, from: &Path, to: &Path) {
        if !self.contains(from) {
            // Otherwise a host's socket could take a name that one of the command's once had.
            self.0.lock().retain(|socket| !socket.starts_with(to));
        } else if view.kind(to).is_none() {
            self.add(to);
        }
    }
}
