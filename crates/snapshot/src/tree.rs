//! What one folder held at one moment, and how two such moments differ. These types are stored, field by field.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

pub type Hash = [u8; 32];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Content {
    Folder,
    File {
        size: u64,
        hash: Hash,
    },
    Link(String),
    /// A FIFO, a socket or a device.
    Special,
    /// It could not be read, so it is never changed.
    Closed,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Node {
    pub content: Content,
    pub mode: u32,
    pub owner: (u32, u32),
}

impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        self.content == other.content && (self.mode == other.mode || matches!(self.content, Content::Link(_)))
    }
}

/// No program can set a file's time of change, so while this stays, so do the contents.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub inode: u64,
    pub changed: (i64, u32),
}

impl Stamp {
    pub fn time(self) -> SystemTime {
        let (seconds, nanoseconds) = self.changed;
        UNIX_EPOCH
            .checked_add(Duration::new(seconds.try_into().unwrap_or(0), nanoseconds))
            .unwrap_or(UNIX_EPOCH)
    }

    /// Stands for the hash of a file that is not read.
    pub fn as_hash(self) -> Hash {
        crate::contents::hash(format!("{self:?}").as_bytes())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Item {
    pub name: String,
    pub node: Node,
    pub stamp: Option<Stamp>,
}

/// The items of each folder, by name. Paths start in the folder above the root, which is `""`.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tree(pub BTreeMap<String, Vec<Item>>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    pub path: String,
    pub old: Option<Node>,
    pub new: Option<Node>,
}

impl Change {
    pub fn reversed(&self) -> Self {
        Self { path: self.path.clone(), old: self.new.clone(), new: self.old.clone() }
    }
}

pub fn join(folder: &str, name: &str) -> String {
    if folder.is_empty() { name.into() } else { format!("{folder}/{name}") }
}

pub fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

/// Nearest first.
pub fn folders_above(path: &str) -> impl Iterator<Item = &str> {
    path.rmatch_indices('/').map(|(end, _)| &path[..end])
}

pub fn holds(node: Option<&Node>, content: &Content) -> bool {
    node.is_some_and(|node| node.content == *content)
}

impl Tree {
    pub fn items(&self, folder: &str) -> &[Item] {
        self.0.get(folder).map_or(&[], Vec::as_slice)
    }

    pub fn get(&self, path: &str) -> Option<&Node> {
        self.item(path).map(|item| &item.node)
    }

    pub fn item(&self, path: &str) -> Option<&Item> {
        let (folder, name) = split(path);
        find(self.items(folder), name)
    }

    /// All that lies in a folder, however deep, with its path.
    pub fn beneath<'a>(&'a self, top: &str) -> impl Iterator<Item = (String, &'a Node)> + use<'a> {
        // `0` is the character after `/`.
        let folders =
            self.0.get_key_value(top).into_iter().chain(self.0.range(format!("{top}/")..format!("{top}0")));
        folders.flat_map(|(folder, items)| items.iter().map(|item| (join(folder, &item.name), &item.node)))
    }

    /// The paths that could not be read.
    pub fn closed(&self) -> impl Iterator<Item = String> {
        let all = self.0.iter().flat_map(|(folder, items)| items.iter().map(move |item| (folder, item)));
        all.filter(|(_, item)| item.node.content == Content::Closed)
            .map(|(folder, item)| join(folder, &item.name))
    }

    /// `None` removes the path. What a folder holds is left to calls of its own.
    pub fn set(&mut self, path: &str, item: Option<Item>) {
        let (folder, name) = split(path);
        if item.as_ref().is_some_and(|item| item.node.content == Content::Folder) {
            self.0.entry(path.into()).or_default();
        }
        let items = self.0.entry(folder.into()).or_default();
        let place = items.binary_search_by(|item| item.name.as_str().cmp(name));
        items.splice(place.map_or_else(|gap| gap..gap, |index| index..index + 1), item);
    }

    pub fn files(&self) -> impl Iterator<Item = (u64, &Hash)> {
        self.0.values().flatten().filter_map(|item| match &item.node.content {
            Content::File { size, hash } => Some((*size, hash)),
            _ => None,
        })
    }

    /// Each folder comes before what it holds.
    pub fn changes_to(&self, later: &Self) -> Vec<Change> {
        let mut changes = Vec::new();
        for folder in self.0.keys().chain(later.0.keys().filter(|folder| !self.0.contains_key(*folder))) {
            let (mut old, mut new) =
                (self.items(folder).iter().peekable(), later.items(folder).iter().peekable());
            while let Some(order) = match (old.peek(), new.peek()) {
                (Some(old), Some(new)) => Some(old.name.cmp(&new.name)),
                (old, new) => old.map(|_| Ordering::Less).or(new.map(|_| Ordering::Greater)),
            } {
                let (old, new) = (old.next_if(|_| order.is_le()), new.next_if(|_| order.is_ge()));
                if let Some(item) =
                    old.or(new).filter(|_| old.map(|item| &item.node) != new.map(|item| &item.node))
                {
                    let node = |item: Option<&Item>| item.map(|item| item.node.clone());
                    changes.push(Change { path: join(folder, &item.name), old: node(old), new: node(new) });
                }
            }
        }
        // Nothing is known of what lies in a folder that could not be read.
        let is_closed = |change: &&Change| {
            [&change.old, &change.new].iter().any(|node| holds(node.as_ref(), &Content::Closed))
        };
        let closed: HashSet<String> =
            changes.iter().filter(is_closed).map(|change| change.path.clone()).collect();
        changes
            .retain(|change| closed.is_empty() || !folders_above(&change.path).any(|up| closed.contains(up)));
        changes.sort_by(|a, b| a.path.split('/').cmp(b.path.split('/')));
        changes
    }
}

pub fn find<'a>(items: &'a [Item], name: &str) -> Option<&'a Item> {
    items.binary_search_by(|item| item.name.as_str().cmp(name)).ok().map(|index| &items[index])
}
