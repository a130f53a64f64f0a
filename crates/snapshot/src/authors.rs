//! Who has changed each path, and at which checkpoint. This is stored, field by field.

use std::collections::BTreeMap;
use std::path::Path;

use holdpen_model::RawPath;
use serde::{Deserialize, Serialize};

use crate::tree::{Content, Hash, Node};
use crate::write_log::RefMove;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Authors {
    paths: BTreeMap<RawPath, Changes>,
    /// The sandbox's, oldest first, each with its checkpoint.
    pub ref_moves: Vec<(u64, RefMove)>,
}

/// The numbers are those of checkpoints, and 0 is never.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Changes {
    by_sandbox: u64,
    by_others: u64,
    /// The sandbox's last change before that of the others.
    earlier_by_sandbox: u64,
    others_came_last: bool,
    /// The last change may be the sandbox's too, but nobody was watching.
    is_unsure: bool,
    /// How the others left it, if that was kept. `Some(None)` is that they deleted it.
    left_by_others: Option<Option<Node>>,
}

/// Who has changed a path since a snapshot.
#[derive(Clone, Debug, PartialEq)]
pub enum Author {
    Sandbox,
    Others,
    /// The sandbox, after others had left it so. With `is_partial`, it had changed it before them too.
    AfterOthers {
        left: Option<Node>,
        is_partial: bool,
    },
    /// Their changes cannot be parted.
    Both {
        is_unsure: bool,
    },
}

impl Changes {
    pub fn add_sandbox(&mut self, checkpoint: u64) {
        (self.by_sandbox, self.others_came_last) = (checkpoint, false);
    }

    pub fn add_others(&mut self, checkpoint: u64, left: Option<Option<Node>>, is_unsure: bool) {
        (self.earlier_by_sandbox, self.by_others, self.others_came_last) =
            (self.by_sandbox, checkpoint, true);
        (self.left_by_others, self.is_unsure) = (left, is_unsure);
    }

    /// For contents that were kept only later, when the sandbox came to change them.
    pub fn note_found(&mut self, found: Option<Node>) {
        if self.others_came_last {
            self.left_by_others = Some(found);
        }
    }

    pub fn forget_others(&mut self) {
        *self = Self { by_sandbox: self.by_sandbox, ..Self::default() };
    }
}

impl Authors {
    pub fn of(&mut self, path: &Path) -> &mut Changes {
        self.paths.entry(RawPath::new(path)).or_default()
    }

    pub fn known(&mut self, path: &Path) -> Option<&mut Changes> {
        self.paths.get_mut(&RawPath::new(path))
    }

    /// `None` if nobody is known to have changed it after that checkpoint.
    pub fn since(&self, checkpoint: u64, path: &Path) -> Option<Author> {
        author(self.paths.get(&RawPath::new(path))?, checkpoint)
    }

    pub fn all_since(&self, checkpoint: u64) -> impl Iterator<Item = (&Path, Author)> {
        self.paths.iter().filter_map(move |(path, changes)| Some((&**path, author(changes, checkpoint)?)))
    }

    /// Those that the sandbox cannot change without replacing someone else's work.
    pub fn last_changed_by_others(&self) -> impl Iterator<Item = &Path> {
        self.paths.iter().filter(|(_, changes)| changes.others_came_last).map(|(path, _)| &**path)
    }

    pub fn kept_contents(&self) -> impl Iterator<Item = Hash> {
        self.paths.values().filter_map(|changes| match changes.left_by_others.as_ref()?.as_ref()?.content {
            Content::File { hash, .. } => Some(hash),
            _ => None,
        })
    }

    /// Drops what no snapshot asks about, where the oldest is this checkpoint.
    pub fn forget_before(&mut self, checkpoint: u64) {
        self.paths.retain(|_, changes| author(changes, checkpoint).is_some());
        self.ref_moves.retain(|(own, _)| *own > checkpoint);
    }
}

fn author(changes: &Changes, since: u64) -> Option<Author> {
    Some(match (changes.by_sandbox > since, changes.by_others > since, &changes.left_by_others) {
        (false, false, _) => return None,
        (true, false, _) => Author::Sandbox,
        (false, true, _) => Author::Others,
        (true, true, Some(left)) if !changes.others_came_last => {
            Author::AfterOthers { left: left.clone(), is_partial: changes.earlier_by_sandbox > since }
        }
        (true, true, _) => Author::Both { is_unsure: changes.is_unsure },
    })
}

impl Author {
    pub fn includes_others(&self) -> bool {
        *self != Self::Sandbox
    }

    pub fn includes_sandbox(&self) -> bool {
        *self != Self::Others
    }
}
