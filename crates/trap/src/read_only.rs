//! The calls that only read a file or look at it, as told by their registers alone. A search makes little else.

use libc::{AT_FDCWD, AT_SYMLINK_NOFOLLOW, W_OK};
use rustix::fs::OFlags;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reading {
    /// With whether it opens a folder to list it.
    Open { lists: bool },
    /// `stat` and its kin.
    Query,
    /// `getdents`, which has a descriptor and no path.
    List,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ReadOnlyCall {
    pub reading: Reading,
    pub(crate) folder: i32,
    /// The address of its path.
    pub(crate) name: u64,
    pub(crate) follows: bool,
}

impl ReadOnlyCall {
    /// `None` for any other call.
    pub fn of(name: &str, registers: &[u64; 6]) -> Option<Self> {
        let int = |index: usize| registers[index] as i32;
        let (plain, at) = ((AT_FDCWD, registers[0]), (int(0), registers[1]));
        let call = |reading, (folder, name), follows| Some(Self { reading, folder, name, follows });
        let open = |place, flags: i32| {
            let flags = OFlags::from_bits_retain(flags.cast_unsigned());
            // One of the two bits of `O_TMPFILE` is `O_DIRECTORY`.
            let writing = OFlags::WRONLY | OFlags::RDWR | OFlags::TRUNC | OFlags::CREATE | OFlags::TMPFILE;
            let lists = flags.contains(OFlags::DIRECTORY) && !flags.contains(OFlags::PATH);
            call(Reading::Open { lists }, place, !flags.contains(OFlags::NOFOLLOW))
                .filter(|_| !flags.intersects(writing - OFlags::DIRECTORY))
        };
        let query = |place, flags: i32| call(Reading::Query, place, flags & AT_SYMLINK_NOFOLLOW == 0);
        match name {
            "openat" => open(at, int(2)),
            "open" => open(plain, int(1)),
            "newfstatat" => query(at, int(3)),
            "statx" => query(at, int(2)),
            "stat" => query(plain, 0),
            "lstat" | "readlink" => query(plain, AT_SYMLINK_NOFOLLOW),
            "readlinkat" => query(at, AT_SYMLINK_NOFOLLOW),
            "access" if int(1) & W_OK == 0 => query(plain, 0),
            "faccessat" if int(2) & W_OK == 0 => query(at, 0),
            "faccessat2" if int(2) & W_OK == 0 => query(at, int(3)),
            "getdents" | "getdents64" => call(Reading::List, (int(0), 0), false),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use libc::*;

    use super::*;

    #[test]
    fn no_open_that_can_change_a_file_counts() {
        let reading =
            |flags: i32| ReadOnlyCall::of("openat", &[0, 0, flags as u64, 0, 0, 0]).map(|call| call.reading);
        for flags in [O_WRONLY, O_RDWR, O_ACCMODE, O_CREAT, O_TRUNC, O_TMPFILE, O_PATH | O_CREAT] {
            assert_eq!(reading(flags | O_CLOEXEC), None, "{flags:o}");
        }
        assert_eq!(reading(O_CLOEXEC), Some(Reading::Open { lists: false }));
        assert_eq!(reading(O_DIRECTORY), Some(Reading::Open { lists: true }));
    }
}
