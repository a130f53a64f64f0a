//! What Linux does in a way of its own.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};
use std::time::{Instant, SystemTime, UNIX_EPOCH};

use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::{process, signals, wait};

/// Whether the running kernel is at least this release. Distributions backport features, so an older one may
/// still have what this release added.
pub(crate) fn kernel_at_least(major: u32, minor: u32) -> bool {
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|part| part.parse().unwrap_or(0));
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0)) >= (major, minor)
}

/// It changes when the machine restarts.
pub fn boot_id() -> String {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default().trim().to_owned()
}

/// This name still works when an upgrade has replaced the file.
pub fn own_program() -> io::Result<PathBuf> {
    Ok("/proc/self/exe".into())
}

/// The time that a file would get now. That clock lags the exact one by up to a tick.
pub fn file_clock() -> SystemTime {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::RealtimeCoarse);
    UNIX_EPOCH + now.try_into().unwrap_or_default()
}

/// Runs `serve` in another process, which outlives this one. That must first call [`leave_caller`].
pub fn in_background(serve: impl FnOnce() -> i32) -> io::Result<()> {
    process::fork(serve).map(drop)
}

/// Gives up the caller's descriptors, session and ways with signals.
pub fn leave_caller() -> io::Result<()> {
    process::close_other_descriptors(&[])?;
    rustix::process::setsid()?;
    signals::reset_all();
    signals::ignore(libc::SIGPIPE);
    Ok(())
}

/// Calls `reach` with another name for the file, which is short however deep its folder lies.
pub fn with_short_path<T>(path: &Path, reach: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<T> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let folder = std::fs::File::open(folder)?;
    reach(&Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name))
}

pub fn ends_by(child: &mut std::process::Child, deadline: Instant) -> io::Result<bool> {
    let process = pidfd_open(Pid::from_child(child), PidfdFlags::empty())?;
    wait::readable([process.as_fd()], Some(deadline)).map(|[has_ended]| has_ended)
}

pub(crate) fn peer(socket: impl AsFd) -> io::Result<Pid> {
    Ok(rustix::net::sockopt::socket_peercred(socket)?.pid)
}

pub(crate) fn terminal_name() -> io::Result<PathBuf> {
    Ok("/dev/tty".into())
}

/// This process's umask. Unlike umask(2), it changes nothing under other threads.
pub fn own_umask() -> Option<u32> {
    crate::proc_text::umask(&std::fs::read("/proc/self/status").ok()?)
}

/// Whether the folder lies on one of Linux's own file systems, and not on a share, FUSE or another system's.
pub fn is_native_folder(folder: &Path) -> bool {
    // ext4, XFS, btrfs, tmpfs, overlayfs and F2FS.
    const NATIVE: [u32; 6] = [0xef53, 0x5846_5342, 0x9123_683e, 0x0102_1994, 0x794c_7630, 0xf2f5_2010];
    rustix::fs::statfs(folder).is_ok_and(|system| NATIVE.contains(&(system.f_type as u32)))
}

/// For a folder that has no name to try in another case. `true` where that cannot be told.
pub fn may_ignore_case(folder: &Path) -> bool {
    const CASEFOLD: u32 = 0x4000_0000;
    let flags = std::fs::File::open(folder).and_then(|folder| Ok(rustix::fs::ioctl_getflags(folder)?));
    !is_native_folder(folder) || flags.is_ok_and(|flags| flags.bits() & CASEFOLD != 0)
}

/// For work that nobody waits for.
pub fn give_way() {
    crate::or_log(rustix::process::nice(5), "lower the priority");
}

/// glibc would otherwise come to keep blocks of up to 32 MiB after they are freed, for each thread that has had one.
pub fn return_large_blocks() {
    // SAFETY: it only sets a number of the allocator, under the allocator's own lock.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 512 << 10)
    };
}
