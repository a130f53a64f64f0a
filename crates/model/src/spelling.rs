//! How this host spells paths.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use unicode_normalization::UnicodeNormalization;

pub use this_host::*;

/// The one spelling of all names that a case-insensitive file system may take for the same. APFS and ext4
/// compare by Unicode's rules, so the Kelvin sign is a `k`, and they skip some invisible characters.
pub fn fold(name: &[u8]) -> Vec<u8> {
    let Some(text) = str::from_utf8(name).ok().filter(|text| !text.is_ascii()) else {
        return name.to_ascii_lowercase();
    };
    let is_invisible = |c: &char| {
        matches!(c, '\u{ad}' | '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{206f}')
            || matches!(c, '\u{fe00}'..='\u{fe0f}' | '\u{feff}')
    };
    let upper =
        text.nfd().filter(|c| !is_invisible(c)).flat_map(char::to_lowercase).flat_map(char::to_uppercase);
    upper.flat_map(char::to_lowercase).nfd().collect::<String>().into_bytes()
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
