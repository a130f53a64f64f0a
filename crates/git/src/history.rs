//! Questions about objects and commits.

use std::io;

use holdpen_model::spelling::owned;
use holdpen_model::text::encode;
use serde::{Deserialize, Serialize};

use crate::Git;

/// A file in a tree or in the index.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub mode: u32,
    pub id: String,
}

#[derive(Debug)]
pub struct TreeChange {
    /// As [`encode`] spells it.
    pub path: String,
    pub old: Option<Entry>,
    pub new: Option<Entry>,
}

#[derive(Debug)]
pub struct Commit {
    pub id: String,
    pub is_merge: bool,
    pub subject: String,
}

impl Entry {
    pub fn is_link(&self) -> bool {
        self.mode == 0o120_000
    }

    /// Not a submodule, and not a folder of a sparse index.
    pub fn is_blob(&self) -> bool {
        self.is_link() || self.mode & 0o170_000 == 0o100_000
    }
}

/// The id that these contents have, where an id has so many bytes.
pub fn blob_id(contents: &[u8], id_length: usize) -> String {
    object_id("blob", contents, id_length)
}

fn object_id(kind: &str, contents: &[u8], id_length: usize) -> String {
    let whole = [format!("{kind} {}\0", contents.len()).as_bytes(), contents].concat();
    match id_length {
        20 => hex::encode(<sha1::Sha1 as sha1::Digest>::digest(whole)),
        _ => hex::encode(<sha2::Sha256 as sha2::Digest>::digest(whole)),
    }
}

/// As `rev-list --stdin` takes them.
pub(crate) fn range<'a>(tips: &[&str], without: impl IntoIterator<Item = &'a str>) -> String {
    let tips = tips.iter().map(|tip| format!("{tip}\n"));
    tips.chain(without.into_iter().map(|id| format!("^{id}\n"))).collect()
}

impl Git {
    /// Whether git can read the refs at all.
    pub fn works(&self) -> bool {
        self.run(&["for-each-ref", "--count=1", "--format=%(refname)"], b"").is_ok()
    }

    /// The id that a ref with this value leads to now.
    pub fn commit_of(&self, value: &str) -> Option<String> {
        match crate::refs::target(value) {
            Some(name) => self.lines(&["rev-parse", "--verify", "--quiet", name], "").ok()?.pop(),
            None => Some(value.into()),
        }
    }

    /// For each id, whether the repository has that object.
    pub fn has_objects<'a>(&self, ids: impl IntoIterator<Item = &'a str>) -> io::Result<Vec<bool>> {
        let input: String = ids.into_iter().map(|id| format!("{id}\n")).collect();
        let lines = self.lines(&["cat-file", "--batch-check=%(objectname)", "--buffer"], &input)?;
        Ok(lines.iter().map(|line| !line.contains(' ')).collect())
    }

    /// The ids that a pack's `.idx` file lists.
    pub fn objects_in(&self, pack_index: &[u8]) -> io::Result<Vec<String>> {
        let listed = self.run(&["show-index"], pack_index)?;
        Ok(String::from_utf8_lossy(&listed)
            .lines()
            .filter_map(|line| line.split(' ').nth(1))
            .map(str::to_owned)
            .collect())
    }

    /// Whether refs could point at these: every object that they lead to is there.
    pub fn is_whole(&self, tips: &[&str]) -> bool {
        let words =
            ["rev-list", "--objects", "--quiet", "--missing=allow-promisor", "--stdin", "--not", "--all"];
        tips.is_empty() || self.run(&words, range(tips, []).as_bytes()).is_ok()
    }

    /// Whether any of the tips is the commit, or has it in its history.
    pub fn contains<'a>(&self, tips: impl IntoIterator<Item = &'a str>, commit: &str) -> io::Result<bool> {
        Ok(self.lines(&["rev-list", "--max-count=1", "--stdin"], &range(&[commit], tips))?.is_empty())
    }

    /// The newest `most` commits on the way from `tip` to its first parents, apart from those that `without` contain.
    pub fn commits<'a>(
        &self,
        tip: &str,
        without: impl IntoIterator<Item = &'a str>,
        most: usize,
    ) -> io::Result<Vec<Commit>> {
        let most = format!("--max-count={most}");
        let words = [
            "rev-list",
            "--first-parent",
            "--ignore-missing",
            &most,
            "--format=%x00%H%x00%P%x00%s",
            "--stdin",
        ];
        let commit = |line: &String| match line.splitn(4, '\0').collect::<Vec<_>>()[..] {
            ["", id, parents, subject] => {
                Some(Commit { id: id.into(), is_merge: parents.contains(' '), subject: subject.into() })
            }
            _ => None,
        };
        Ok(self.lines(&words, &range(&[tip], without))?.iter().filter_map(commit).collect())
    }

    /// The files that differ between two commits. `None` has no files.
    pub fn changes(&self, old: Option<&str>, new: Option<&str>) -> io::Result<Vec<TreeChange>> {
        let Some(known) = old.or(new).filter(|_| old != new) else { return Ok(Vec::new()) };
        let empty = object_id("tree", b"", known.len() / 2);
        let (old, new) = (old.unwrap_or(&empty), new.unwrap_or(&empty));
        let listed =
            self.run(&["diff-tree", "-r", "-z", "--raw", "--no-abbrev", "--no-renames", old, new], b"")?;
        let fields: Vec<&[u8]> = listed.split(|byte| *byte == 0).collect();
        let change = |pair: &[&[u8]]| {
            let words: Vec<&str> = str::from_utf8(pair[0]).ok()?.strip_prefix(':')?.split(' ').collect();
            let entry = |side: usize| {
                let mode = u32::from_str_radix(words.get(side)?, 8).ok().filter(|mode| *mode != 0)?;
                Some(Entry { mode, id: (*words.get(side + 2)?).into() })
            };
            Some(TreeChange { path: encode(owned(pair[1].to_vec())), old: entry(0), new: entry(1) })
        };
        Ok(fields.chunks_exact(2).filter_map(change).collect())
    }

    pub fn blob(&self, id: &str) -> io::Result<Vec<u8>> {
        self.run(&["cat-file", "blob", id], b"")
    }
}
