//! What `stat` and `statx` say of a file, as the bytes that their caller would get.

use std::io;
use std::os::fd::{AsFd, AsRawFd};

use crate::checked;

/// Both structures fit, with the alignment of their widest field.
type Room = [u64; 32];

fn bytes(room: &Room, length: usize) -> Vec<u8> {
    room.iter().flat_map(|word| word.to_ne_bytes()).take(length).collect()
}

pub fn stat(file: impl AsFd) -> io::Result<Vec<u8>> {
    const { assert!(size_of::<libc::stat>() <= size_of::<Room>()) };
    let mut room = Room::default();
    // SAFETY: the kernel fills one `stat`, for which there is room.
    checked(unsafe { libc::fstat(file.as_fd().as_raw_fd(), room.as_mut_ptr().cast()) })?;
    Ok(bytes(&room, size_of::<libc::stat>()))
}

pub fn statx(file: impl AsFd, mask: u32) -> io::Result<Vec<u8>> {
    let (file, mut room) = (file.as_fd().as_raw_fd(), Room::default());
    // SAFETY: the name is NUL-terminated, and statx(2) fixes the structure at 256 bytes.
    checked(unsafe {
        libc::syscall(libc::SYS_statx, file, c"".as_ptr(), libc::AT_EMPTY_PATH, mask, room.as_mut_ptr())
    })?;
    Ok(bytes(&room, size_of::<Room>()))
}
