//! Decides what one path of the project becomes, given what the fork has done to it.

use diffy::{ConflictStyle, IncompleteHunkStyle, MergeOptions};

use super::base::is_text;
use crate::tree::{Content, Node};

/// Comparing takes time with the square of the lines that differ.
const MOST_LINES: usize = 50_000;

#[derive(Clone, Copy)]
pub enum Side {
    Base,
    Project,
    Fork,
}

/// `None` is a path that does not exist.
pub struct Sides<'a> {
    pub base: Option<&'a Node>,
    pub project: Option<&'a Node>,
    pub fork: Option<&'a Node>,
    /// A side's bytes, if it is a small file whose contents are known.
    pub read: &'a dyn Fn(Side) -> Option<Vec<u8>>,
}

#[derive(Debug, PartialEq)]
pub enum Merged {
    /// The project has it already.
    Nothing,
    Take(Option<Node>),
    Text {
        bytes: Vec<u8>,
        mode: u32,
        has_conflicts: bool,
    },
    /// The project has changed it, and the fork has deleted it.
    DeletedInFork,
    DeletedInProject,
    /// Both have changed it, and it is no text.
    Clash,
}

impl Sides<'_> {
    pub fn merge(&self) -> Merged {
        let Self { base, project, fork, .. } = *self;
        match (project, fork) {
            _ if project == fork => Merged::Nothing,
            _ if project == base => Merged::Take(fork.cloned()),
            (Some(Node { content: Content::Folder, .. }), None) => Merged::Nothing,
            (_, None) => Merged::DeletedInFork,
            (None, _) => Merged::DeletedInProject,
            (Some(project), Some(fork)) => self.merge_both(project, fork),
        }
    }

    fn merge_both(&self, project: &Node, fork: &Node) -> Merged {
        let mode =
            if self.base.is_some_and(|base| base.mode == project.mode) { fork.mode } else { project.mode };
        let is_base = |node: &Node| self.base.is_some_and(|base| base.content == node.content);
        match (&project.content, &fork.content) {
            (ours, theirs) if ours == theirs && mode == project.mode => Merged::Nothing,
            (ours, theirs) if ours == theirs || is_base(project) => {
                Merged::Take(Some(Node { mode, ..fork.clone() }))
            }
            _ if is_base(fork) && mode == project.mode => Merged::Nothing,
            (Content::File { .. }, Content::File { .. }) => self.merge_text(mode).unwrap_or(Merged::Clash),
            _ => Merged::Clash,
        }
    }

    fn merge_text(&self, mode: u32) -> Option<Merged> {
        let has_few_lines =
            |bytes: &Vec<u8>| bytes.iter().filter(|byte| **byte == b'\n').count() <= MOST_LINES;
        let text = |side| (self.read)(side).filter(|bytes| is_text(bytes) && has_few_lines(bytes));
        let base = if self.base.is_some() { text(Side::Base)? } else { Vec::new() };
        let (project, fork) = (text(Side::Project)?, text(Side::Fork)?);
        let mut options = MergeOptions::new();
        options.set_conflict_style(ConflictStyle::Merge).set_incomplete_hunk_style(IncompleteHunkStyle::Git);
        let merged = options.merge_bytes(&base, &project, &fork);
        Some(Merged::Text {
            has_conflicts: merged.is_err(),
            bytes: merged.unwrap_or_else(|marked| marked),
            mode,
        })
    }
}
