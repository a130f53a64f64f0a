//! The listener of a seccomp filter: it hears of each trapped call, and answers it.

use std::io;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};

use crate::checked;
use crate::host::kernel_at_least;

/// One classic BPF instruction, laid out as `struct sock_filter`.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instruction {
    pub code: u16,
    pub if_true: u8,
    pub if_false: u8,
    pub operand: u32,
}

impl From<Instruction> for u64 {
    fn from(Instruction { code, if_true, if_false, operand }: Instruction) -> Self {
        Self::from(operand) << 32 | Self::from(if_false) << 24 | Self::from(if_true) << 16 | Self::from(code)
    }
}

impl From<u64> for Instruction {
    fn from(bits: u64) -> Self {
        Self {
            code: bits as u16,
            if_true: (bits >> 16) as u8,
            if_false: (bits >> 24) as u8,
            operand: (bits >> 32) as u32,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Trapped {
    pub id: u64,
    /// The calling thread, as the listener's process sees it.
    pub thread: u32,
    pub number: i32,
    pub architecture: u32,
    pub arguments: [u64; 6],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Response {
    /// The kernel makes the call, and reads its arguments afresh.
    Proceed,
    Return(usize),
    Fail(Errno),
}

const IOCTL_SET_FLAGS: libc::c_ulong = 0x4008_2104;
const RESTART_BEFORE_RECV: libc::c_ulong = 1 << 6;
const SYNC_WAKE_UP: libc::c_ulong = 1;

#[derive(Debug)]
pub struct Listener {
    descriptor: OwnedFd,
    /// Before Linux 6.11, receiving blocks for ever once the last process is gone. Polling is right on any
    /// kernel, so the version decides only speed.
    polls_first: bool,
    wakes_in_step: bool,
}

impl Listener {
    pub fn new(descriptor: OwnedFd) -> Self {
        let mut listener = Self { descriptor, polls_first: !kernel_at_least(6, 11), wakes_in_step: false };
        listener.wakes_in_step = listener.set_sync_wake_up(true);
        listener
    }

    /// Whether a caller and the listener wake each other on one CPU. Before Linux 6.6 this fails, and only speed is lost.
    pub fn set_sync_wake_up(&self, is_on: bool) -> bool {
        // SAFETY: this request takes its flags by value.
        unsafe { libc::ioctl(self.raw(), IOCTL_SET_FLAGS as _, if is_on { SYNC_WAKE_UP } else { 0 }) == 0 }
    }

    /// Whether a call waits that nobody has received yet.
    pub fn has_queue(&self) -> bool {
        crate::wait::has_more(&self.descriptor)
    }

    /// On an older kernel, one that polls and then loses the last call to another would wait for ever.
    pub fn allows_several_receivers(&self) -> bool {
        !self.polls_first
    }

    /// `None` once no process uses the filter.
    pub fn receive(&self) -> io::Result<Option<Trapped>> {
        let mut polls = self.polls_first;
        loop {
            if polls {
                let mut polled = [PollFd::new(&self.descriptor, PollFlags::IN)];
                retry_on_intr(|| poll(&mut polled, None))?;
                if polled[0].revents().contains(PollFlags::HUP) {
                    return Ok(None);
                }
            }
            // SAFETY: `seccomp_notif` is plain integers, and the kernel wants it zeroed.
            let mut notice: libc::seccomp_notif = unsafe { std::mem::zeroed() };
            // SAFETY: this request fills one `seccomp_notif`.
            match checked(unsafe { libc::ioctl(self.raw(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut notice) })
            {
                Ok(_) => {
                    let libc::seccomp_data { nr: number, arch: architecture, args: arguments, .. } =
                        notice.data;
                    return Ok(Some(Trapped {
                        id: notice.id,
                        thread: notice.pid,
                        number,
                        architecture,
                        arguments,
                    }));
                }
                // The caller was interrupted or killed before we heard of it.
                Err(error) if matches!(error.raw_os_error(), Some(libc::ENOENT | libc::EINTR)) => {
                    polls = true
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Whether the caller still waits, so that its id cannot have passed to another process.
    pub fn is_waiting(&self, id: u64) -> bool {
        // SAFETY: this request reads one `u64`.
        unsafe { libc::ioctl(self.raw(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &raw const id) == 0 }
    }

    /// Fails with `ENOENT` if the caller has been killed or interrupted meanwhile.
    pub fn respond(&self, id: u64, response: Response) -> rustix::io::Result<()> {
        let (val, error, flags) = match response {
            Response::Proceed => (0, 0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Response::Return(count) => (count as i64, 0, 0),
            Response::Fail(errno) => (0, -errno.raw_os_error(), 0),
        };
        let response = libc::seccomp_notif_resp { id, val, error, flags };
        retry_on_intr(|| {
            // SAFETY: this request reads one `seccomp_notif_resp`.
            let sent =
                unsafe { libc::ioctl(self.raw(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const response) };
            checked(sent).map(drop).map_err(|cause| Errno::from_io_error(&cause).unwrap_or(Errno::IO))
        })
    }

    /// Answers an `open` with a copy of this descriptor.
    pub fn respond_with(&self, id: u64, file: impl AsFd, closes_on_exec: bool) -> rustix::io::Result<()> {
        self.add(id, file, closes_on_exec, libc::SECCOMP_ADDFD_FLAG_SEND as u32, 0).map(drop)
    }

    /// Gives the caller a copy of this descriptor, and returns its number there.
    pub fn give(&self, id: u64, file: impl AsFd, closes_on_exec: bool) -> rustix::io::Result<i32> {
        self.add(id, file, closes_on_exec, 0, 0)
    }

    /// The same, under this number.
    pub fn put(
        &self,
        id: u64,
        file: impl AsFd,
        number: i32,
        closes_on_exec: bool,
    ) -> rustix::io::Result<i32> {
        self.add(id, file, closes_on_exec, libc::SECCOMP_ADDFD_FLAG_SETFD as u32, number)
    }

    fn add(
        &self,
        id: u64,
        file: impl AsFd,
        closes_on_exec: bool,
        flags: u32,
        number: i32,
    ) -> rustix::io::Result<i32> {
        let addition = libc::seccomp_notif_addfd {
            id,
            flags,
            srcfd: file.as_fd().as_raw_fd().cast_unsigned(),
            newfd: number.cast_unsigned(),
            newfd_flags: if closes_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        // SAFETY: this request reads one `seccomp_notif_addfd`.
        let added =
            checked(unsafe { libc::ioctl(self.raw(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &raw const addition) });
        added.map_err(|cause| Errno::from_io_error(&cause).unwrap_or(Errno::IO))
    }

    fn raw(&self) -> libc::c_int {
        self.descriptor.as_fd().as_raw_fd()
    }
}

/// What this kernel's seccomp can do, as found by trying it.
#[derive(Clone, Copy, Debug)]
pub struct Features {
    /// A call that the listener has received can be ended only by a fatal signal (Linux 5.19).
    pub waits_killably: bool,
    /// The listener runs on the caller's CPU (Linux 6.6).
    pub wakes_in_step: bool,
}

/// Fails where a listener cannot be had, or cannot answer a call with a descriptor (Linux 5.14).
pub fn features() -> io::Result<Features> {
    let trial = || {
        rustix::thread::set_no_new_privs(true)?;
        let allow = Instruction {
            code: libc::BPF_RET as u16,
            if_true: 0,
            if_false: 0,
            operand: libc::SECCOMP_RET_ALLOW,
        };
        let program = libc::sock_fprog { len: 1, filter: (&raw const allow).cast_mut().cast() };
        // SAFETY: `program` points to one instruction, which outlives the call.
        let (descriptor, waits_killably) = unsafe { install(&program) };
        // SAFETY: the kernel has just made this descriptor, and nothing else knows of it.
        let listener = Listener::new(unsafe { OwnedFd::from_raw_fd(checked(descriptor)?) });
        // A kernel that knows the request looks for the call, and does not find one.
        match listener.respond_with(0, &listener.descriptor, true) {
            Err(Errno::NOENT) => Ok(Features { waits_killably, wakes_in_step: listener.wakes_in_step }),
            other => Err(other.err().unwrap_or(Errno::NOSYS).into()),
        }
    };
    // A filter stays with the thread that installs it, so that thread is thrown away.
    std::thread::Builder::new().spawn(trial)?.join().map_err(|_| io::Error::other("the trial panicked"))?
}

/// Installs the filter on this thread. Returns its listener or -1, and whether calls wait killably.
/// It makes only system calls, so a child that shares its parent's memory may call it.
///
/// # Safety
/// `program` must point to as many instructions as it says.
pub(crate) unsafe fn install(program: &libc::sock_fprog) -> (libc::c_int, bool) {
    let with = |flags: libc::c_ulong| {
        let flags = flags | libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        // SAFETY: the caller vouches for `program`, which the kernel only reads.
        unsafe {
            libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, program) as libc::c_int
        }
    };
    // Linux 7.3 rejects the second flag, and RHEL 9 the first too.
    for flags in [
        libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV | RESTART_BEFORE_RECV,
        libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV,
    ] {
        match with(flags) {
            -1 if io::Error::last_os_error().raw_os_error() == Some(libc::EINVAL) => {}
            listener => return (listener, true),
        }
    }
    (with(0), false)
}

/// Whether a call that a signal interrupts before the listener has it is restarted, whatever the handler's flags.
pub fn restarts_unreceived_calls() -> bool {
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | RESTART_BEFORE_RECV;
    // SAFETY: Linux tests the flags first, and then fails to read the null program.
    let tried =
        checked(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, 0usize) });
    tried.is_err_and(|cause| cause.raw_os_error() == Some(libc::EFAULT))
}

/// The Landlock ABI version of this kernel.
pub fn landlock_version() -> io::Result<u32> {
    // SAFETY: with the version flag, the kernel reads no memory.
    checked(unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, 1u32) })
        .map(|abi| abi as u32)
}
