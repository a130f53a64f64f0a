//! Refs as files hold them. A name starts in the shared git folder: `refs/heads/main`, `HEAD` or `worktrees/a/HEAD`.
//! A value is an object's id, or `ref: ` and another name.

use std::collections::BTreeMap;
use std::path::Path;

use holdpen_sys::files::read_unlinked;

pub const LARGEST_LOOSE: u64 = 4096;
pub const LARGEST_PACKED: u64 = 256 << 20;
/// As in git.
const MOST_LINKS: usize = 5;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Refs(pub BTreeMap<String, String>);

pub fn is_id(value: &str) -> bool {
    matches!(value.len(), 40 | 64) && value.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// The name that a symbolic ref leads to.
pub fn target(value: &str) -> Option<&str> {
    value.strip_prefix("ref: ").filter(|name| is_name(name))
}

/// Enough of `git check-ref-format` that a name stays in its folder, and is one word.
pub fn is_name(name: &str) -> bool {
    name.starts_with("refs/")
        && !name.contains("..")
        && !name.chars().any(|c| c.is_control() || " ~^:?*[\\".contains(c))
}

pub fn is_head(name: &str) -> bool {
    !name.starts_with("refs/")
}

/// As a person would say it.
pub fn short(name: &str) -> &str {
    ["refs/heads/", "refs/tags/", "refs/remotes/", "refs/"]
        .iter()
        .find_map(|prefix| name.strip_prefix(prefix))
        .unwrap_or(name)
}

/// The value in a ref's own file.
pub fn parse_loose(bytes: &[u8]) -> Option<String> {
    let value = str::from_utf8(bytes).ok()?.trim_end();
    (is_id(value) || target(value).is_some()).then(|| value.to_owned())
}

pub fn read_loose(file: &Path) -> Option<String> {
    parse_loose(&read_unlinked(file, LARGEST_LOOSE).ok()?)
}

impl Refs {
    pub fn parse_packed(bytes: &[u8]) -> Self {
        let pair = |line: &[u8]| {
            let (id, name) = str::from_utf8(line).ok()?.split_once(' ')?;
            (is_id(id) && is_name(name)).then(|| (name.to_owned(), id.to_owned()))
        };
        Self(bytes.split(|byte| *byte == b'\n').filter_map(pair).collect())
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// The id that a ref leads to in the end. A branch without a commit has none.
    pub fn resolve(&self, name: &str) -> Option<&str> {
        let values = std::iter::successors(self.get(name), |value| self.get(target(value)?));
        values.take(MOST_LINKS).find(|value| is_id(value))
    }

    pub fn set(&mut self, name: &str, value: Option<String>) {
        match value {
            Some(value) => self.0.insert(name.into(), value),
            None => self.0.remove(name),
        };
    }

    pub fn ids(&self) -> impl Iterator<Item = &str> {
        self.0.values().map(String::as_str).filter(|value| is_id(value))
    }

    /// The names whose values differ.
    pub fn differences<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a str> {
        let names = self.0.keys().chain(other.0.keys().filter(|name| !self.0.contains_key(*name)));
        names.map(String::as_str).filter(|name| self.get(name) != other.get(name))
    }
}
