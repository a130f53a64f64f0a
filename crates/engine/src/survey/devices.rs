//! The devices that every sandbox has.

use std::path::Path;

pub const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
pub const DEVICE_LINKS: [(&str, &str); 5] = [
    ("ptmx", "pts/ptmx"),
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
];

pub fn provides(path: &Path) -> bool {
    let mut devices = DEVICES.into_iter().chain(DEVICE_LINKS.map(|(name, _)| name)).chain(["shm", "pts"]);
    path.starts_with("/proc")
        || path.strip_prefix("/dev").is_ok_and(|name| devices.any(|device| name == device))
}
