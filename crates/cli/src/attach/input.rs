//! Feeds standard input to a command, and takes from it only what the command reads. So
//! `while read line; do holdpen run …; done <list` goes through the whole list.

use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use holdpen_model::OrLog;
use holdpen_sys::wait;
use rustix::event::PollFlags;
use rustix::fs::{self, FileType, OFlags};
use rustix::io::Errno;
use rustix::net::RecvFlags;
use rustix::pipe::{SpliceFlags, fcntl_setpipe_size, tee};
use rustix::stdio::stdin;

const PAGE: usize = 4096;
/// A command that has read this much is taken to want it all, and gets it at full speed.
const EXACT_BYTES: usize = 256 << 10;
const BULK: usize = 256 << 10;

pub fn may_have_data() -> bool {
    let is_null = |metadata: fs::Stat| metadata.st_rdev == fs::makedev(1, 3);
    !io::stdin().is_terminal() && !fs::fstat(stdin()).is_ok_and(is_null)
}

pub fn relay(pipe: OwnedFd, ended: BorrowedFd<'_>) {
    let feed = Feed { pipe, ended };
    // Any failure ends the command's input.
    fs::fcntl_setfl(&feed.pipe, OFlags::NONBLOCK)
        .map_err(io::Error::from)
        .and_then(|()| {
            let kind = FileType::from_raw_mode(fs::fstat(stdin())?.st_mode);
            let can_peek = matches!(kind, FileType::RegularFile | FileType::Fifo | FileType::Socket);
            if can_peek && !feed.exactly(kind)? { Ok(()) } else { feed.in_bulk() }
        })
        .or_log("pass standard input to the command");
}

struct Feed<'a> {
    pipe: OwnedFd,
    ended: BorrowedFd<'a>,
}

impl Feed<'_> {
    /// `false` once the command has ended.
    fn wait_for(&self, descriptor: BorrowedFd<'_>, event: PollFlags) -> io::Result<bool> {
        wait::ready([(descriptor, event), (self.ended, PollFlags::IN)], None).map(|[_, has_ended]| !has_ended)
    }

    /// Lends a page at a time. A pipe of one page is writable again only when it is empty.
    /// Returns whether there is more to feed.
    fn exactly(&self, kind: FileType) -> io::Result<bool> {
        fcntl_setpipe_size(&self.pipe, PAGE)?;
        let (mut page, mut fed) = ([0; PAGE], 0);
        while fed < EXACT_BYTES {
            if !self.wait_for(stdin(), PollFlags::IN)? {
                return Ok(false);
            }
            let lent = match self.lend(kind, &mut page) {
                Ok(0) => return Ok(false),
                Err(Errno::AGAIN | Errno::INTR) => continue,
                lent => lent?,
            };
            let goes_on = self.wait_for(self.pipe.as_fd(), PollFlags::OUT)?;
            let unread = rustix::io::ioctl_fionread(&self.pipe)? as usize;
            // Another reader of the same input may have taken them, and then we must not wait.
            let waiting = if kind == FileType::RegularFile {
                PAGE
            } else {
                rustix::io::ioctl_fionread(stdin())? as usize
            };
            rustix::io::read(stdin(), &mut page[..lent.saturating_sub(unread).min(waiting)])?;
            if !goes_on || unread > 0 {
                return Ok(false);
            }
            fed += lent;
        }
        fcntl_setpipe_size(&self.pipe, BULK).or_log("enlarge the input's pipe");
        Ok(true)
    }

    /// Copies the next bytes to the command, and leaves them in our input.
    fn lend(&self, kind: FileType, page: &mut [u8; PAGE]) -> rustix::io::Result<usize> {
        let length = match kind {
            FileType::Fifo => return tee(stdin(), &self.pipe, PAGE, SpliceFlags::NONBLOCK),
            FileType::Socket => {
                rustix::net::recv(stdin(), &mut *page, RecvFlags::PEEK | RecvFlags::DONTWAIT)?.0
            }
            _ => rustix::io::pread(stdin(), &mut *page, fs::tell(stdin())?)?,
        };
        rustix::io::write(&self.pipe, &page[..length])
    }

    fn in_bulk(&self) -> io::Result<()> {
        let mut buffer = vec![0; BULK];
        while self.wait_for(stdin(), PollFlags::IN)? {
            let mut rest = match rustix::io::read(stdin(), &mut buffer) {
                Ok(0) => break,
                Err(Errno::AGAIN | Errno::INTR) => continue,
                length => &buffer[..length?],
            };
            while !rest.is_empty() && self.wait_for(self.pipe.as_fd(), PollFlags::OUT)? {
                match rustix::io::write(&self.pipe, rest) {
                    Err(Errno::AGAIN | Errno::INTR) => {}
                    written => rest = &rest[written?..],
                }
            }
        }
        Ok(())
    }
}
