//! The formats of proc(5). A process chooses its own name and those of its sockets, so nothing here
//! searches the whole text, or needs it to be UTF-8.

use std::net::{IpAddr, SocketAddr};

/// The fields of `/proc/PID/stat` that we use. Times are in ticks.
#[derive(Debug, PartialEq)]
pub struct Stat {
    pub state: char,
    pub parent: u32,
    pub group: u32,
    pub flags: u64,
    pub own_time: u64,
    pub time_of_reaped: u64,
    pub threads: u64,
    pub started_at: u64,
}

impl Stat {
    pub fn parse(text: &[u8]) -> Option<Self> {
        let after_name = str::from_utf8(text.rsplit(|byte| *byte == b')').next()?).ok()?;
        let fields: Vec<&str> = after_name.split_ascii_whitespace().take(20).collect();
        // Numbered as in proc(5). A dying process has -1 for its group.
        let field = |number: usize| Some(fields.get(number - 3)?.parse::<u64>().unwrap_or(0));
        Some(Self {
            state: fields.first()?.chars().next()?,
            parent: field(4)?.try_into().ok()?,
            group: field(5)?.try_into().ok()?,
            flags: field(9)?,
            own_time: field(14)?.saturating_add(field(15)?),
            time_of_reaped: field(16)?.saturating_add(field(17)?),
            threads: field(20)?,
            started_at: field(22)?,
        })
    }
}

/// What follows `KEY:` in `status` or `smaps_rollup`. Linux escapes a newline in a name there.
pub fn value<'a>(text: &'a [u8], key: &str) -> Option<&'a str> {
    let mut lines = text.split(|byte| *byte == b'\n');
    let rest = lines.find_map(|line| line.strip_prefix(key.as_bytes())?.strip_prefix(b":"))?;
    str::from_utf8(rest.trim_ascii()).ok()
}

/// The `Umask` of a `status` file.
pub fn umask(status: &[u8]) -> Option<u32> {
    u32::from_str_radix(value(status, "Umask")?, 8).ok()
}

/// A value in `kB`, as bytes.
pub fn size(text: &[u8], key: &str) -> Option<u64> {
    value(text, key)?.strip_suffix(" kB")?.parse::<u64>().ok()?.checked_mul(1024)
}

/// The eighth field of a line of `/proc/net/unix`, which may hold spaces. An `@` starts an abstract name.
pub fn socket_path(line: &[u8]) -> Option<&[u8]> {
    let mut rest = line;
    for _ in 0..7 {
        rest = rest.trim_ascii_start();
        rest = &rest[rest.iter().position(|byte| *byte == b' ')?..];
    }
    rest.get(1..).filter(|name| !name.starts_with(b"@"))
}

/// The address and the inode in a line of `/proc/net/tcp` or `tcp6`, if that socket listens.
pub fn listener(line: &str) -> Option<(SocketAddr, u64)> {
    let fields: Vec<&str> = line.split_whitespace().collect();
    let (digits, port) = fields.get(1).filter(|_| fields.get(3) == Some(&"0A"))?.split_once(':')?;
    // Each four bytes are printed as one number of this machine.
    let word =
        |start: usize| Some(u32::from_str_radix(digits.get(start..start + 8)?, 16).ok()?.to_ne_bytes());
    let bytes = (0..digits.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    Some((SocketAddr::new(ip(&bytes)?, u16::from_str_radix(port, 16).ok()?), fields.get(9)?.parse().ok()?))
}

pub(crate) fn ip(bytes: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(bytes)
        .map(IpAddr::from)
        .or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from))
        .ok()
}
