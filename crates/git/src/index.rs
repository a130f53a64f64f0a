//! The index, versions 2 to 4, as `gitformat-index(5)` has it.

use std::collections::BTreeMap;
use std::path::Path;

use holdpen_model::text::encode;
use serde::{Deserialize, Serialize};

use crate::Entry;

pub const LARGEST: u64 = 256 << 20;
/// In version 4 a few bytes can repeat a long path, so the file's size does not bound our memory.
const MOST_PATH_BYTES: usize = 256 << 20;
const HAS_MORE_FLAGS: u16 = 0x4000;

/// By path, as [`encode`] spells it. A path in conflict has several stages.
#[derive(Debug, Default)]
pub struct Index(pub BTreeMap<String, Vec<Staged>>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Staged {
    pub entry: Entry,
    pub stage: u8,
    /// Of the worktree's file, when git last found it unchanged. Each is cut to 32 bits.
    pub size: u32,
    pub modified: (u32, u32),
}

/// `git status` rewrites the size and the time, and that stages nothing.
impl PartialEq for Staged {
    fn eq(&self, other: &Self) -> bool {
        self.entry == other.entry && self.stage == other.stage
    }
}

impl From<Entry> for Staged {
    fn from(entry: Entry) -> Self {
        Self { entry, stage: 0, size: 0, modified: (0, 0) }
    }
}

impl Index {
    pub fn read(file: &Path, id_length: usize) -> Option<Self> {
        Self::parse(&holdpen_sys::files::read_unlinked(file, LARGEST).ok()?, id_length)
    }

    /// `None` if it is damaged, or split over two files.
    pub fn parse(bytes: &[u8], id_length: usize) -> Option<Self> {
        let mut rest = bytes.strip_prefix(b"DIRC")?;
        let (version, count) = (number(&mut rest).filter(|it| (2..=4).contains(it))?, number(&mut rest)?);
        let (mut index, mut path, mut path_bytes) = (Self::default(), Vec::new(), 0);
        for _ in 0..count {
            let start = rest.len();
            let mut numbers = [0; 10];
            for slot in &mut numbers {
                *slot = number(&mut rest)?;
            }
            let [_, _, seconds, nanoseconds, _, _, mode, _, _, size] = numbers;
            let id = hex::encode(rest.split_off(..id_length)?);
            let flags = u16::from_be_bytes(rest.split_off(..2)?.try_into().ok()?);
            rest.split_off(..if flags & HAS_MORE_FLAGS == 0 { 0 } else { 2 })?;
            // Version 4 says how much of the previous path to drop. The others pad each entry to eight bytes.
            let shared = if version == 4 { path.len().checked_sub(offset(&mut rest)?)? } else { 0 };
            path.truncate(shared);
            path.extend(rest.split_off(..rest.iter().position(|byte| *byte == 0)?)?);
            rest.split_off(..if version == 4 { 1 } else { 8 - (start - rest.len()) % 8 })?;
            path_bytes = Some(path_bytes + path.len()).filter(|bytes| *bytes < MOST_PATH_BYTES)?;
            let (entry, stage) = (Entry { mode, id }, (flags >> 12) as u8 & 3);
            let staged = Staged { entry, stage, size, modified: (seconds, nanoseconds) };
            index.0.entry(encode(holdpen_model::spelling::owned(path.clone()))).or_default().push(staged);
        }
        while rest.len() > id_length {
            rest.split_off(..4).filter(|extension| *extension != b"link")?;
            let length = number(&mut rest)?;
            rest.split_off(..length as usize)?;
        }
        Some(index)
    }

    pub fn get(&self, path: &str) -> &[Staged] {
        self.0.get(path).map_or(&[], Vec::as_slice)
    }
}

fn number(rest: &mut &[u8]) -> Option<u32> {
    rest.split_off(..4)?.try_into().ok().map(u32::from_be_bytes)
}

/// Seven bits a byte, where each further byte adds one first.
fn offset(rest: &mut &[u8]) -> Option<usize> {
    let mut value: usize = 0;
    loop {
        let byte = *rest.split_off_first()?;
        value = value.checked_mul(128)? + usize::from(byte & 127);
        if byte < 128 {
            return Some(value);
        }
        value = value.checked_add(1)?;
    }
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn each_version_lists_what_git_lists_and_a_cut_one_is_refused() {
        for (version, format, id_length) in
            [(2, "sha1", 20), (3, "sha1", 20), (4, "sha1", 20), (4, "sha256", 32)]
        {
            let folder = tempfile::tempdir().expect("a folder");
            let script = format!(
                "git init -q --object-format={format}; deep=$(printf %0150d 1); mkdir $deep; touch a abcdefgh $deep/x $deep/y later
                 git add a abcdefgh $deep; [ {version} = 2 ] || git add -N later
                 git update-index --index-version {version}; git ls-files --stage"
            );
            let listed =
                std::process::Command::new("sh").args(["-ec", &script]).current_dir(&folder).output();
            let bytes = std::fs::read(folder.path().join(".git/index")).expect("an index");
            let index = Index::parse(&bytes, id_length).expect("its entries");
            let line = |(path, stages): (&String, &Vec<Staged>)| {
                format!("{:o} {} 0\t{path}\n", stages[0].entry.mode, stages[0].entry.id)
            };
            assert_eq!(index.0.iter().map(line).collect::<String>().as_bytes(), listed.expect("git").stdout);
            assert!((0..bytes.len() - id_length).all(|end| Index::parse(&bytes[..end], id_length).is_none()));
        }
    }
}
