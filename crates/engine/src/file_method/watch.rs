//! Tells of the changes in a folder. A rename is a removal and a creation.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{self, ErrorKind, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use holdpen_model::RawPath;
use holdpen_model::file_method::{FileChange, FileEvent};
use holdpen_sys::wait;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use walkdir::WalkDir;

/// Watches come out of one allowance for all of the user's programs.
const MOST_FOLDERS: usize = 8192;

struct Watcher<'a> {
    queue: &'a OwnedFd,
    top: &'a Path,
    recursive: bool,
    /// By their watches, and relative to `top`.
    folders: BTreeMap<i32, PathBuf>,
    events: Vec<FileEvent>,
}

pub fn follow(top: &Path, recursive: bool, output: &mut impl Write) -> io::Result<()> {
    top.read_dir()?;
    let queue = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
    let mut watcher = Watcher { queue: &queue, top, recursive, folders: BTreeMap::new(), events: Vec::new() };
    watcher.add("".as_ref())?;
    watcher.events.clear();
    output.write_all(b"\n").and_then(|()| output.flush())?;
    let mut buffer = vec![MaybeUninit::uninit(); 64 << 10];
    let mut reader = inotify::Reader::new(&queue, &mut buffer);
    while !watcher.folders.is_empty() && !wait::readable([io::stdin().as_fd(), queue.as_fd()], None)?[0] {
        loop {
            let event = reader.next()?;
            watcher.note(
                event.wd(),
                event.events(),
                OsStr::from_bytes(event.file_name().unwrap_or_default().to_bytes()),
            )?;
            if reader.is_buffer_empty() {
                break;
            }
        }
        watcher.events.dedup();
        for event in watcher.events.drain(..) {
            serde_json::to_writer(&mut *output, &event)?;
            output.write_all(b"\n")?;
        }
        output.flush()?;
    }
    Ok(())
}

impl Watcher<'_> {
    /// What a new folder holds already was made before it could be watched, so that is told too.
    fn add(&mut self, folder: &Path) -> io::Result<()> {
        let wanted = WatchFlags::CREATE
            | WatchFlags::MODIFY
            | WatchFlags::DELETE
            | WatchFlags::MOVE
            | WatchFlags::MOVE_SELF
            | WatchFlags::ONLYDIR;
        let walk = WalkDir::new(self.top.join(folder)).max_depth(if self.recursive { usize::MAX } else { 0 });
        for entry in walk.into_iter().flatten() {
            let (name, is_folder) = (
                entry.path().strip_prefix(self.top).unwrap_or(folder),
                entry.depth() == 0 || entry.file_type().is_dir(),
            );
            if entry.depth() > 0 {
                self.tell(FileChange::Created, name, is_folder);
            }
            match is_folder.then(|| inotify::add_watch(self.queue, entry.path(), wanted)) {
                Some(Ok(watch)) if self.folders.len() < MOST_FOLDERS => {
                    drop(self.folders.insert(watch, name.into()))
                }
                Some(Ok(_) | Err(Errno::NOSPC)) => {
                    return Err(io::Error::new(
                        ErrorKind::FileTooLarge,
                        "it has too many folders; watch a smaller one",
                    ));
                }
                None | Some(Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS)) => {}
                Some(Err(cause)) => return Err(cause.into()),
            }
        }
        Ok(())
    }

    fn note(&mut self, watch: i32, what: ReadFlags, name: &OsStr) -> io::Result<()> {
        if what.contains(ReadFlags::QUEUE_OVERFLOW) {
            self.tell(FileChange::Overflow, "".as_ref(), true);
        } else if what.intersects(ReadFlags::IGNORED | ReadFlags::MOVE_SELF)
            && self.folders.get(&watch).is_some_and(|folder| folder == "")
        {
            // That ends the watch, since what now has the name is another folder.
            self.tell(FileChange::Removed, "".as_ref(), true);
            self.folders.clear();
        } else if what.contains(ReadFlags::IGNORED) {
            self.folders.remove(&watch);
        }
        let Some(path) = self.folders.get(&watch).map(|folder| folder.join(name)) else { return Ok(()) };
        let is_folder = what.contains(ReadFlags::ISDIR);
        if what.intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO) {
            self.tell(FileChange::Created, &path, is_folder);
            // An upload and an editor save a file by renaming a draft over it.
            if what.contains(ReadFlags::MOVED_TO) && !is_folder {
                self.tell(FileChange::Modified, &path, false);
            }
            return if is_folder && self.recursive { self.add(&path) } else { Ok(()) };
        } else if what.intersects(ReadFlags::DELETE | ReadFlags::MOVED_FROM) {
            self.tell(FileChange::Removed, &path, is_folder);
            for (watch, _) in self.folders.extract_if(.., |_, folder| is_folder && folder.starts_with(&path))
            {
                // The kernel has already dropped that of a deleted folder.
                let _ = inotify::remove_watch(self.queue, watch);
            }
        } else if what.contains(ReadFlags::MODIFY) {
            self.tell(FileChange::Modified, &path, is_folder);
        }
        Ok(())
    }

    fn tell(&mut self, change: FileChange, path: &Path, is_directory: bool) {
        // An upload's draft is holdpen's own.
        if !path.file_name().unwrap_or_default().as_bytes().starts_with(b".holdpen-") {
            self.events.push(FileEvent { change, path: RawPath::new(path), is_directory });
        }
    }
}
