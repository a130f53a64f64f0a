//! Tells when anyone has finished writing a file in a folder, or has moved one there. It cannot tell who did.

pub use own::Notifier;

#[derive(Clone, Copy, PartialEq)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub enum Notice {
    Closed,
    Arrived,
}

#[cfg(target_os = "linux")]
mod own {
    use std::collections::HashMap;
    use std::io;
    use std::mem::MaybeUninit;
    use std::os::fd::{AsFd, OwnedFd};
    use std::os::unix::ffi::OsStrExt;
    use std::path::{Path, PathBuf};
    use std::sync::Arc;
    use std::time::Duration;

    use holdpen_model::OrLog;
    use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
    use rustix::io::Errno;

    use super::Notice;

    /// A build closes thousands of files a second, and need not wake us for each.
    const PAUSE: Duration = Duration::from_millis(2);

    pub struct Notifier {
        inotify: Arc<OwnedFd>,
        folders: HashMap<i32, PathBuf>,
        /// The thread ends when this closes.
        _life: io::PipeWriter,
    }

    impl Notifier {
        /// `wake` is called on a thread of its own whenever there are notices.
        pub fn start(wake: impl Fn() + Send + 'static) -> io::Result<Self> {
            let inotify = Arc::new(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?);
            let ((end, life), own) = (io::pipe()?, Arc::clone(&inotify));
            std::thread::Builder::new().name("notifier".into()).spawn(move || {
                while let Some([_, false]) =
                    holdpen_sys::wait::readable([own.as_fd(), end.as_fd()], None).or_log("wait for inotify")
                {
                    wake();
                    std::thread::sleep(PAUSE);
                }
            })?;
            Ok(Self { inotify, folders: HashMap::new(), _life: life })
        }

        /// `soon_at` is where the folder will lie, if it is about to be moved.
        pub fn watch(&mut self, folder: &Path, soon_at: &Path) -> io::Result<()> {
            let flags = WatchFlags::CLOSE_WRITE
                | WatchFlags::MOVED_TO
                | WatchFlags::ONLYDIR
                | WatchFlags::DONT_FOLLOW;
            match inotify::add_watch(&self.inotify, folder, flags) {
                Ok(number) if self.folders.get(&number).is_some_and(|known| known == soon_at) => {}
                Ok(number) => drop(self.folders.insert(number, soon_at.into())),
                Err(Errno::NOENT | Errno::NOTDIR | Errno::ACCESS | Errno::NAMETOOLONG) => {}
                Err(cause) => return Err(cause.into()),
            }
            Ok(())
        }

        /// `None` stands for notices that were lost.
        pub fn drain(&mut self) -> Vec<Option<(PathBuf, Notice)>> {
            let (mut buffer, mut notices) = ([MaybeUninit::uninit(); 8192], Vec::new());
            let mut reader = inotify::Reader::new(&self.inotify, &mut buffer);
            while let Ok(event) = reader.next() {
                let flags = event.events();
                if flags.contains(ReadFlags::QUEUE_OVERFLOW) {
                    notices.push(None);
                } else if flags.contains(ReadFlags::IGNORED) {
                    self.folders.remove(&event.wd());
                } else if let Some((folder, name)) = self.folders.get(&event.wd()).zip(event.file_name()) {
                    let notice =
                        if flags.contains(ReadFlags::MOVED_TO) { Notice::Arrived } else { Notice::Closed };
                    notices.push(Some((folder.join(std::ffi::OsStr::from_bytes(name.to_bytes())), notice)));
                }
            }
            notices
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod own {
    use std::io;
    use std::path::{Path, PathBuf};

    use super::Notice;

    pub enum Notifier {}

    impl Notifier {
        pub fn start(_wake: impl Fn() + Send + 'static) -> io::Result<Self> {
            Err(io::ErrorKind::Unsupported.into())
        }

        pub fn watch(&mut self, _folder: &Path, _soon_at: &Path) -> io::Result<()> {
            match *self {}
        }

        pub fn drain(&mut self) -> Vec<Option<(PathBuf, Notice)>> {
            match *self {}
        }
    }
}
