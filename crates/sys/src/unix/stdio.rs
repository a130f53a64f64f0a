//! This process's standard streams.

use std::io;

use rustix::event::PollFlags;
use rustix::fs::{FileType, Mode, OFlags, fstat};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub use crate::wait::write_all;
pub use rustix::stdio::{stderr, stdin, stdout};

pub type Borrowed<'a> = std::os::fd::BorrowedFd<'a>;
pub type Stream = Borrowed<'static>;

pub fn is_folder(stream: Stream) -> bool {
    fstat(stream).is_ok_and(|facts| FileType::from_raw_mode(facts.st_mode) == FileType::Directory)
}

pub fn are_outputs_joined() -> bool {
    let identity = |stream| fstat(stream).ok().map(|facts| (facts.st_dev, facts.st_ino));
    identity(stdout()) == identity(stderr())
}

/// Returns once its reader has gone, where the host tells of that.
pub fn await_hang_up(output: impl std::os::fd::AsFd) {
    // With no event asked for, only a hang-up ends this wait.
    let _ = crate::wait::ready([(output.as_fd(), PollFlags::empty())], None);
}

/// `None` where there is no limit.
pub fn most_descriptors() -> Option<u64> {
    getrlimit(Resource::Nofile).current
}

pub fn allow_many_descriptors() {
    // macOS refuses more than its OPEN_MAX.
    let (limit, enough) =
        (getrlimit(Resource::Nofile), if cfg!(target_os = "macos") { 10_240 } else { 65_536 });
    let most = limit.maximum.unwrap_or(enough).min(enough);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(most).max(limit.current), ..limit });
}

/// Points the three standard streams at `/dev/null`.
pub fn silence() -> io::Result<()> {
    let null = rustix::fs::open("/dev/null", OFlags::RDWR | OFlags::CLOEXEC, Mode::empty())?;
    rustix::stdio::dup2_stdin(&null)?;
    rustix::stdio::dup2_stdout(&null)?;
    Ok(rustix::stdio::dup2_stderr(&null)?)
}
