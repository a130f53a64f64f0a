//! Finds the git folders in a root, and reads their refs at two moments.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use holdpen_git::layout::{self, Part};
use holdpen_git::refs::{self, Refs};
use holdpen_model::text::encode;

use crate::root::Root;
use crate::tree::{self, Content, Hash, Tree, holds};

/// A root as it was, and as it is.
#[derive(Clone, Copy)]
pub struct Versions<'a> {
    pub root: &'a Root,
    pub before: &'a Tree,
    pub now: &'a Tree,
    /// Gives the contents that `before` names, up to a size.
    pub read_before: &'a dyn Fn(&Hash, u64) -> io::Result<Vec<u8>>,
}

pub struct Repository<'a> {
    pub versions: Versions<'a>,
    /// The folder that its worktrees share, as a tree spells it and on the host.
    pub path: &'a str,
    pub folder: PathBuf,
    pub was_there: bool,
    pub is_there: bool,
}

/// As git itself tells one.
fn is_git_folder(tree: &Tree, path: &str) -> bool {
    let content = |name| tree::find(tree.items(path), name).map(|item| &item.node.content);
    matches!(
        [content("HEAD"), content("objects"), content("refs")],
        [Some(Content::File { .. }), Some(Content::Folder), Some(Content::Folder)]
    )
}

impl<'a> Repository<'a> {
    /// Each comes before those within it.
    pub fn all(versions: Versions<'a>) -> Vec<Self> {
        let Versions { root, before, now, .. } = versions;
        // A command could hide its changes by giving an ordinary folder the looks of a git folder.
        let is_new = |path: &&String| is_git_folder(now, path) && !holds(before.get(path), &Content::Folder);
        let paths: BTreeSet<&String> = before
            .0
            .keys()
            .filter(|path| is_git_folder(before, path))
            .chain(now.0.keys().filter(is_new))
            .collect();
        let found = |path: &'a String| Self {
            versions,
            path,
            folder: root.on_host(path),
            was_there: is_git_folder(before, path),
            is_there: is_git_folder(now, path),
        };
        paths.into_iter().map(found).collect()
    }

    /// `None` if a ref holds what git could not read.
    pub fn refs_before(&self) -> Option<Refs> {
        refs_in(self.versions.before, self.path, &|_, hash, most| (self.versions.read_before)(hash, most))
    }

    pub fn refs_now(&self) -> Option<Refs> {
        refs_now(self.versions.root, self.versions.now, self.path)
    }

    /// The contents of one of its files at the earlier moment. `Ok(None)` if there was none.
    pub fn read_before(&self, name: &str, most: u64) -> io::Result<Option<Vec<u8>>> {
        match self.versions.before.get(&tree::join(self.path, name)).map(|node| &node.content) {
            Some(Content::File { hash, .. }) => (self.versions.read_before)(hash, most).map(Some),
            _ => Ok(None),
        }
    }

    /// As [`layout::part`] takes it. The git folder itself has the empty name.
    pub fn name_of(&self, path: &Path) -> Option<String> {
        Some(path.strip_prefix(&self.folder).ok()?.iter().map(encode).collect::<Vec<_>>().join("/"))
    }

    /// Whether git keeps its refs in tables, which only git can read.
    pub fn has_reftable(&self) -> bool {
        [self.versions.before, self.versions.now]
            .iter()
            .any(|tree| tree.get(&tree::join(self.path, "reftable")).is_some())
    }
}

/// The innermost git folder that holds the path, by its index, and what the path is for there.
pub fn part_of(repositories: &[Repository<'_>], path: &Path) -> Option<(usize, Part)> {
    let mut inside_out = repositories.iter().enumerate().rev();
    inside_out.find_map(|(index, own)| Some((index, layout::part(&own.name_of(path)?))))
}

pub fn refs_now(root: &Root, now: &Tree, folder: &str) -> Option<Refs> {
    refs_in(now, folder, &|path, _, most| root.read(path, most))
}

/// Gives a file's contents by its path and its hash, up to a size.
type Read<'a> = &'a dyn Fn(&str, &Hash, u64) -> io::Result<Vec<u8>>;

fn refs_in(tree: &Tree, folder: &str, read: Read<'_>) -> Option<Refs> {
    let (own, packed) = (|name: &str| tree::join(folder, name), tree::join(folder, "packed-refs"));
    let mut refs = match tree.get(&packed).map(|node| &node.content) {
        Some(Content::File { hash, .. }) => {
            Refs::parse_packed(&read(&packed, hash, refs::LARGEST_PACKED).ok()?)
        }
        _ => Refs::default(),
    };
    let linked =
        tree.items(&own("worktrees")).iter().map(|item| own(&format!("worktrees/{}/HEAD", item.name)));
    let heads = linked.chain([own("HEAD")]).filter_map(|path| tree.get(&path).map(|node| (path, node)));
    for (path, node) in heads.chain(tree.beneath(&own("refs"))) {
        let name = &path[folder.len() + 1..];
        match &node.content {
            Content::File { hash, .. }
                if !name.ends_with(".lock") && (refs::is_head(name) || refs::is_name(name)) =>
            {
                match read(&path, hash, refs::LARGEST_LOOSE) {
                    // git has packed or deleted it since the scan.
                    Err(cause) if cause.kind() == io::ErrorKind::NotFound => {}
                    bytes => refs.set(name, Some(refs::parse_loose(&bytes.ok()?)?)),
                }
            }
            _ => {}
        }
    }
    Some(refs)
}
