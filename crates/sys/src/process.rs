//! Making, reading and reaping processes.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::time::Duration;

use rustix::process::Pid;
use rustix::thread::{CapabilitySet, UnshareFlags, remove_capability_from_bounding_set};

use crate::checked;

pub use crate::stdio::silence as silence_standard_streams;

/// Runs `child` in a copy of this process, which then exits with the status that it returns.
pub fn fork(child: impl FnOnce() -> i32) -> io::Result<Pid> {
    require_one_thread()?;
    // SAFETY: with one thread no lock is held, so the child may run any code.
    let pid = checked(unsafe { libc::fork() })?;
    Pid::from_raw(pid).ok_or(()).or_else(|()| exit_now(child()))
}

/// As [`fork`], where the child is the first process of new user and PID namespaces.
pub fn fork_into_namespaces(child: impl FnOnce() -> i32) -> io::Result<Pid> {
    require_one_thread()?;
    let flags = libc::CLONE_NEWUSER | libc::CLONE_NEWPID | libc::SIGCHLD;
    // SAFETY: without CLONE_VM or a stack this is a fork, and with one thread no lock is held.
    let pid = checked(unsafe {
        libc::syscall(libc::SYS_clone, flags as libc::c_ulong, 0usize, 0usize, 0usize, 0usize)
    })?;
    Pid::from_raw(pid as i32).ok_or(()).or_else(|()| exit_now(child()))
}

fn require_one_thread() -> io::Result<()> {
    // SAFETY: unshare(2) documents CLONE_VM as having no effect, and as EINVAL among other threads.
    match checked(unsafe { libc::unshare(libc::CLONE_VM) }) {
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {
            Err(io::Error::other("threads are running"))
        }
        // A container may refuse `unshare` whatever its flags.
        Err(_) if std::fs::read_dir("/proc/self/task")?.count() != 1 => {
            Err(io::Error::other("threads are running"))
        }
        _ => Ok(()),
    }
}

/// Exits without running destructors or exit handlers.
pub fn exit_now(status: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}

pub fn unshare_namespaces(namespaces: UnshareFlags) -> io::Result<()> {
    // SAFETY: only FILES can part a descriptor from its owner, and it is masked out.
    Ok(unsafe { rustix::thread::unshare_unsafe(namespaces - UnshareFlags::FILES) }?)
}

/// No program that is started from here on can gain a capability, even as root.
pub fn empty_the_bounding_set() -> rustix::io::Result<()> {
    let mut capabilities = (0..64).map(|number| CapabilitySet::from_bits_retain(1 << number));
    match capabilities.try_for_each(remove_capability_from_bounding_set) {
        // The first number past the last capability.
        Err(rustix::io::Errno::INVAL) => Ok(()),
        other => other,
    }
}

/// Closes all but the standard streams and `kept`, for the start of a child of [`fork`].
///
/// Values of the parent that own descriptors lie in frames to which the child never returns.
pub fn close_other_descriptors(kept: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut kept: Vec<u32> = kept.iter().map(|descriptor| descriptor.as_raw_fd().cast_unsigned()).collect();
    kept.sort_unstable();
    let mut first = 3;
    for next in kept.into_iter().chain([u32::MAX]) {
        if next > first {
            // SAFETY: the caller is a fresh process, in which nothing uses these descriptors again.
            checked(unsafe { libc::syscall(libc::SYS_close_range, first, next - 1, 0) })?;
        }
        first = first.max(next.saturating_add(1));
    }
    Ok(())
}

/// Overwrites what `/proc/PID/cmdline` shows, which any process may read.
pub fn replace_arguments(title: &str) {
    unsafe extern "C" {
        static program_invocation_name: *mut u8;
    }
    let length: usize = std::env::args_os().map(|argument| argument.len() + 1).sum();
    // SAFETY: the C library points this at the first argument. The kernel lays all of them end to
    // end in writable memory, `length` is their size, and `args_os` hands out only copies.
    let area = unsafe { std::slice::from_raw_parts_mut(program_invocation_name, length) };
    area.fill(0);
    let shown = title.len().min(length.saturating_sub(1));
    area[..shown].copy_from_slice(&title.as_bytes()[..shown]);
}

/// The CPU time of all reaped descendants, and the resident bytes of the largest.
pub fn children_usage() -> (Duration, u64) {
    // SAFETY: `rusage` is plain integers, and the kernel fills no more than one.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &raw mut usage);
        usage
    };
    let span = |time: libc::timeval| Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000);
    (span(usage.ru_utime) + span(usage.ru_stime), usage.ru_maxrss as u64 * 1024)
}

/// The id that a thread's process has within a PID namespace. Linux 6.11 added this.
pub fn process_id_within(namespace: BorrowedFd<'_>, thread: u32) -> io::Result<u32> {
    // SAFETY: this request takes the id by value.
    let id = unsafe {
        libc::ioctl(namespace.as_raw_fd(), libc::NS_GET_TGID_IN_PIDNS, libc::c_ulong::from(thread))
    };
    checked(id).map(i32::cast_unsigned)
}

/// Reads another process's memory, as far as it is mapped. Returns how many bytes came.
pub fn read_memory(pid: u32, address: u64, buffer: &mut [u8]) -> io::Result<usize> {
    let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let remote = libc::iovec { iov_base: address as *mut libc::c_void, iov_len: buffer.len() };
    // SAFETY: the kernel writes only within `buffer`, and checks the remote address itself.
    let read =
        unsafe { libc::process_vm_readv(pid.cast_signed(), &raw const local, 1, &raw const remote, 1, 0) };
    checked(read as i64).map(|read| read as usize)
}
