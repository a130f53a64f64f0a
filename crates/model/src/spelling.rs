//! How this host spells paths.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::path::Path;

pub use this_host::*;

/// Their usual file systems take `.ENV` for `.env`.
pub const IGNORES_CASE: bool = !cfg!(target_os = "linux");

/// For comparing with names that are known in lower case.
pub fn folded(path: &Path) -> Cow<'_, Path> {
    if IGNORES_CASE { Cow::Owned(path.as_os_str().to_ascii_lowercase().into()) } else { Cow::Borrowed(path) }
}

#[cfg(unix)]
mod this_host {
    use std::os::unix::ffi::{OsStrExt, OsStringExt};

    use super::{Cow, OsStr, OsString, Path};

    pub fn owned(bytes: Vec<u8>) -> OsString {
        OsString::from_vec(bytes)
    }

    pub fn borrowed(bytes: &[u8]) -> Cow<'_, OsStr> {
        Cow::Borrowed(OsStr::from_bytes(bytes))
    }

    /// The names of a plain absolute path, each with the length of the path up to its end.
    pub fn steps(path: &Path) -> impl Iterator<Item = (&OsStr, usize)> {
        let names = path.as_os_str().as_bytes().split(|byte| *byte == b'/').skip(1);
        names.take_while(|name| !name.is_empty()).scan(0, |length, name| {
            *length += 1 + name.len();
            Some((OsStr::from_bytes(name), *length))
        })
    }
}

#[cfg(windows)]
mod this_host {
    use std::path::Component;

    use super::{Cow, OsStr, OsString, Path};

    /// A name that is not Unicode cannot be had here.
    pub fn owned(bytes: Vec<u8>) -> OsString {
        borrowed(&bytes).into_owned()
    }

    pub fn borrowed(bytes: &[u8]) -> Cow<'_, OsStr> {
        Cow::Owned(String::from_utf8_lossy(bytes).into_owned().into())
    }

    /// The names of a plain absolute path, each with the length of the path up to its end. A drive or a
    /// share is the first.
    pub fn steps(path: &Path) -> impl Iterator<Item = (&OsStr, usize)> {
        path.components().filter(|part| *part != Component::RootDir).scan(0, |length, part| {
            *length += usize::from(!matches!(part, Component::Prefix(_))) + part.as_os_str().len();
            Some((part.as_os_str(), (*length).min(path.as_os_str().len())))
        })
    }
}
