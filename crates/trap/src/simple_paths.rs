//! Finds the path of a read-only call with as few system calls as can be. It gives up on a path that is long, has a
//! `..` in it, or leads through a link to nothing, and [`View`] then resolves that.

use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use rustix::buffer::spare_capacity;
use rustix::fs::{OFlags, ResolveFlags, readlinkat_raw};
use rustix::io::Errno;

use crate::arguments::LONGEST_PATH;
use crate::read_only::{ReadOnlyCall, Reading};
use crate::thread::{CallingThread, MEMORY_SPAN, PAGE};
use crate::view::View;

const LONGEST_NAME: usize = 256;
const MOST_LINKS: usize = 16;
const MOST_FOLDERS: usize = 32;

pub struct SimplePath<'a> {
    /// Absolute, but with its links.
    pub given: &'a Path,
    /// Without links, if it has any.
    pub resolved: Option<PathBuf>,
    pub is_known_missing: bool,
}

#[derive(Default)]
pub struct SimplePaths {
    path: Vec<u8>,
    /// Handles on links such as `/proc/PID/fd/3`, by thread and descriptor. Each tells where that number leads at the
    /// moment, and spares only the way through `/proc`.
    links: Vec<((u32, i32), OwnedFd)>,
    folders: Vec<Folder>,
}

/// The folder of a thread's last `lstat`, since git asks about each file of a folder in turn.
struct Folder {
    thread: u32,
    written: Vec<u8>,
    real: Vec<u8>,
    found_at: Instant,
}

impl SimplePaths {
    /// For when a call may have moved a folder, made a link, or changed the current folder.
    pub fn forget_folders(&mut self) {
        self.folders.clear();
    }

    pub fn find(
        &mut self,
        call: ReadOnlyCall,
        thread: &CallingThread,
        view: &View,
    ) -> Option<SimplePath<'_>> {
        let mut buffer = [0; LONGEST_NAME];
        let name =
            if call.reading == Reading::List { &[] } else { read_name(thread, call.name, &mut buffer)? };
        let (folder, last) =
            name.split_at(name.iter().rposition(|byte| *byte == b'/').map_or(0, |slash| slash + 1));
        let follows = call.follows || (!name.is_empty() && matches!(last, b"" | b"."));
        let (mut is_known_missing, mut resolved) = (false, None);
        // What is opened is logged, and may be denied, so nothing is remembered for that.
        if call.reading == Reading::Query && call.folder == libc::AT_FDCWD && !follows {
            self.enter_remembered(thread, view, folder)?;
            self.append(last)?;
        } else {
            self.start(thread, call.folder, name)?;
            // Linux gave the folder's path, so only the name could hold a link.
            match (follows || !folder.is_empty()).then(|| self.exists(view, follows)) {
                Some(Some(exists)) => is_known_missing = !exists,
                Some(None) => resolved = Some(view.resolve_at_once(self.as_path(), follows)?),
                None => {}
            }
        }
        Some(SimplePath { given: self.as_path(), resolved, is_known_missing })
    }

    fn as_path(&self) -> &Path {
        OsStr::from_bytes(if self.path.is_empty() { b"/" } else { &self.path }).as_ref()
    }

    fn enter_remembered(&mut self, thread: &CallingThread, view: &View, written: &[u8]) -> Option<()> {
        let is_same = |own: &&Folder| own.thread == thread.thread && own.written == written;
        if let Some(known) =
            self.folders.iter().find(is_same).filter(|own| own.found_at.elapsed() < MEMORY_SPAN)
        {
            self.path.clone_from(&known.real);
            return Some(());
        }
        self.start(thread, libc::AT_FDCWD, written)?;
        self.exists(view, true)?;
        self.folders.retain(|own| own.thread != thread.thread);
        self.folders.truncate(MOST_FOLDERS - 1);
        let (written, real) = (written.to_owned(), self.path.clone());
        self.folders.insert(0, Folder { thread: thread.thread, written, real, found_at: Instant::now() });
        Some(())
    }

    fn start(&mut self, thread: &CallingThread, folder: i32, name: &[u8]) -> Option<()> {
        self.path.clear();
        if !name.starts_with(b"/") {
            self.read_link(thread, folder)?;
            self.path.pop_if(|last| *last == b'/');
        }
        self.append(name)
    }

    fn append(&mut self, name: &[u8]) -> Option<()> {
        for part in name.split(|byte| *byte == b'/').filter(|part| !matches!(*part, b"" | b".")) {
            (part != b"..").then_some(())?;
            self.path.push(b'/');
            self.path.extend_from_slice(part);
        }
        Some(())
    }

    fn read_link(&mut self, thread: &CallingThread, descriptor: i32) -> Option<()> {
        let key = (thread.thread, descriptor);
        let place = self.links.iter().position(|(own, _)| *own == key).or_else(|| {
            let link = thread.open_link(descriptor, OFlags::PATH | OFlags::NOFOLLOW).ok()?;
            self.links.truncate(MOST_LINKS - 1);
            self.links.insert(0, (key, link));
            Some(0)
        })?;
        self.path.reserve(LONGEST_PATH);
        if readlinkat_raw(&self.links[place].1, c"", spare_capacity(&mut self.path)).is_err() {
            // Its thread may have ended, and another have got the id.
            self.links.remove(place);
        }
        self.path.starts_with(b"/").then_some(())
    }

    /// `None` if a link is on the way, or it cannot be told.
    fn exists(&self, view: &View, follows: bool) -> Option<bool> {
        match view.open_with(self.as_path(), follows, ResolveFlags::NO_SYMLINKS) {
            Ok(_) => Some(true),
            Err(errno) => (errno == Errno::NOENT).then_some(false),
        }
    }
}

/// By pages, since the next may not be mapped.
fn read_name<'a>(thread: &CallingThread, address: u64, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    let in_page = ((PAGE - address % PAGE) as usize).min(buffer.len());
    let end = |bytes: &[u8]| bytes.iter().position(|byte| *byte == 0);
    thread.bytes(address, &mut buffer[..in_page]).ok()?;
    let length = end(&buffer[..in_page]).or_else(|| {
        thread.bytes(address.wrapping_add(in_page as u64), &mut buffer[in_page..]).ok()?;
        end(buffer)
    });
    Some(&buffer[..length.filter(|length| *length > 0)?])
}
