//! Reads a system call that seccomp has trapped, and replies to it. Nothing here knows of any policy.
//!
//! A call's arguments are copied out of the command once, into a [`Syscall`]. The watch judges that copy and
//! the broker acts on it, so another thread of the command cannot change what either of them sees.
#![cfg(target_os = "linux")]

mod address;
mod arguments;
mod decode;
mod names;
mod notification;
mod read_only;
mod simple_paths;
mod syscall;
mod thread;
mod view;

use rustix::io::Result;

pub use address::Address;
pub use arguments::Arguments;
pub use decode::{decode, is_decoded};
pub use names::{allowable, name_of, number_of};
pub use notification::{Notification, Notifier, Reply};
pub use read_only::{ReadOnlyCall, Reading};
pub use simple_paths::{SimplePath, SimplePaths};
pub use syscall::{Change, Open, OpenHow, Query, ReceiveBuffers, Syscall};
pub use thread::{CallingThread, ThreadCache, read_link};
pub use view::{Ending, Follow, Located, View};

/// One trapped call: the kernel's notification, the thread that waits, and the files as that thread sees them.
#[derive(Clone, Copy)]
pub struct Trap<'a> {
    pub notification: &'a Notification,
    pub thread: &'a CallingThread,
    pub view: &'a View,
}

impl Trap<'_> {
    /// Does `work` in the command's place, with the command's rights. Call it after all reading from the thread:
    /// it first confirms that the thread still waits, and so that its id has not passed to another process.
    pub fn act<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.notification.commit()?;
        self.thread.identity().acting(work)
    }

    /// Writes a result into the command's memory.
    pub fn write_back(&self, address: u64, bytes: &[u8]) -> Result<()> {
        let memory = self.thread.open("mem", rustix::fs::OFlags::WRONLY)?;
        let is_written =
            self.notification.is_waiting() && rustix::io::pwrite(memory, bytes, address) == Ok(bytes.len());
        is_written.then_some(()).ok_or(rustix::io::Errno::FAULT)
    }
}

pub fn errno_of(cause: std::io::Error) -> rustix::io::Errno {
    rustix::io::Errno::from_io_error(&cause).unwrap_or(rustix::io::Errno::INVAL)
}
