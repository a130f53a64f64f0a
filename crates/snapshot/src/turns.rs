//! Reads the write log against what has changed between two checkpoints, and gives each change its author.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use crate::authors::Authors;
use crate::platform;
use crate::tree::{Content, Item, Node, Stamp};
use crate::write_log::{Entries, Entry, Found};

/// A call takes effect a moment after the log was last written.
const SLACK: Duration = Duration::from_millis(50);

/// The time between two checkpoints.
pub struct Interval<'a> {
    /// That of the checkpoint which ends it.
    pub number: u64,
    /// The entries before this offset were read at the last checkpoint too.
    pub read_before: u64,
    pub had_commands: bool,
    /// The commands ended without a checkpoint, so nobody has watched since.
    pub missed_end: bool,
    pub at_start: &'a dyn Fn(&Path) -> Option<&'a Item>,
}

/// What happened to one path, in this order.
#[derive(Default)]
struct Turns {
    /// What it was at the start, where that was kept only now.
    at_start: Option<Option<Node>>,
    sandbox_first: bool,
    /// With how they left it, if that was kept.
    others: Option<Option<Option<Node>>>,
    sandbox_last: bool,
    was_removed: bool,
    is_forced: bool,
    expected: Expected,
}

/// What the path is, unless someone else has changed it.
#[derive(Default, PartialEq)]
enum Expected {
    #[default]
    AsAtStart,
    AsLeft(Option<Stamp>),
    /// A command has written it, and the tracker reports anyone who writes after that.
    Watched,
    /// Someone else has changed it.
    Nothing,
}

#[derive(Default)]
pub struct Reading {
    paths: HashMap<PathBuf, Turns>,
    folders: HashSet<PathBuf>,
    inodes: HashSet<u64>,
    last_written: Option<SystemTime>,
    has_gap: bool,
    pub doubts: Vec<String>,
}

impl Turns {
    fn add_others(&mut self, left: Option<Option<Node>>) {
        self.sandbox_first |= std::mem::take(&mut self.sandbox_last);
        (self.others, self.expected) = (Some(left), Expected::Nothing);
    }

    fn add_found(&mut self, Found { node, stamp }: Found, at_start: Option<&Item>) {
        let is_kept = node.as_ref().is_none_or(|node| node.content != Content::Closed);
        let is_as_expected = match self.expected {
            Expected::AsAtStart if is_kept => node.as_ref() == at_start.map(|item| &item.node),
            Expected::AsAtStart => stamp.is_some() && stamp == at_start.and_then(|item| item.stamp),
            Expected::AsLeft(left) => left == stamp,
            Expected::Watched => true,
            Expected::Nothing => false,
        };
        if !is_as_expected {
            self.add_others(is_kept.then_some(node));
        } else if self.expected == Expected::AsAtStart && is_kept {
            self.at_start = Some(node);
        }
    }
}

impl Reading {
    pub fn new(entries: Entries, interval: &Interval<'_>, authors: &mut Authors) -> Self {
        let mut reading = Self { last_written: entries.last_written, ..Self::default() };
        // The tracker takes holdpen's own writes for someone else's.
        let left = |(_, entry): &(u64, Entry)| match entry {
            Entry::Left { path, stamp } => Some((path.0.clone(), stamp.map(|stamp| stamp.inode))),
            _ => None,
        };
        let own: HashSet<(PathBuf, Option<u64>)> = entries.all.iter().filter_map(left).collect();
        for (offset, entry) in entries.all {
            let is_new = offset >= interval.read_before;
            match entry {
                Entry::Touch { path, removes, found } => {
                    let came_in = reading.is_beneath_a_folder(&path);
                    let turns = reading.paths.entry(path.0.clone()).or_default();
                    if let Some(found) = found.filter(|_| is_new && (!came_in || turns.others.is_some())) {
                        turns.add_found(found, (interval.at_start)(&path));
                    }
                    (turns.sandbox_last, turns.expected) = (true, Expected::Watched);
                    turns.was_removed |= removes || !is_new;
                }
                Entry::TouchBeneath(folder) => drop(reading.folders.insert(folder.0)),
                Entry::TouchInode(inode) => drop(reading.inodes.insert(inode)),
                Entry::Left { path, stamp } => {
                    let turns = reading.paths.entry(path.0).or_default();
                    (turns.sandbox_last, turns.expected) = (true, Expected::AsLeft(stamp));
                }
                _ if !is_new && !matches!(entry, Entry::Gap(_) | Entry::Doubt(_)) => {}
                Entry::ByOthers { path, inode }
                    if inode.is_some() && own.contains(&(path.0.clone(), inode)) => {}
                Entry::ByOthers { path, .. } => reading.paths.entry(path.0).or_default().add_others(None),
                Entry::Forced(path) => {
                    let turns = reading.paths.entry(path.0).or_default();
                    (turns.others, turns.is_forced) = (None, true);
                }
                Entry::Ref(moved) => authors.ref_moves.push((interval.number, moved)),
                Entry::Gap(_) | Entry::Doubt(_) if !interval.had_commands => {}
                Entry::Gap(reason) => {
                    reading.has_gap = true;
                    reading.doubts.push(reason);
                }
                Entry::Doubt(reason) => reading.doubts.push(reason),
            }
        }
        reading
    }

    fn is_beneath_a_folder(&self, path: &Path) -> bool {
        !self.folders.is_empty() && path.ancestors().any(|up| self.folders.contains(up))
    }

    /// `changed` has each path that differs from the start, with whether it exists now.
    pub fn add_to(mut self, authors: &mut Authors, changed: HashMap<PathBuf, bool>, interval: &Interval<'_>) {
        for (path, exists) in &changed {
            let stamp = || platform::stamp_at(path);
            let has_other_name =
                || !self.inodes.is_empty() && stamp().is_some_and(|own| self.inodes.contains(&own.inode));
            let is_implied = self.has_gap || self.is_beneath_a_folder(path) || has_other_name();
            let turns = self.paths.entry(path.clone()).or_default();
            let is_by_others = match turns.expected {
                Expected::AsAtStart => !is_implied,
                Expected::AsLeft(left) => left != stamp() && !self.has_gap,
                Expected::Watched => !exists && !turns.was_removed && !self.has_gap,
                Expected::Nothing => false,
            };
            if is_by_others {
                turns.add_others(None);
            } else if turns.expected == Expected::AsAtStart {
                turns.sandbox_last = true;
            }
        }
        let watched_until = self.last_written.filter(|_| !self.has_gap).map(|time| time + SLACK);
        let is_unseen = |path: &Path| {
            interval.missed_end
                && watched_until.is_none_or(|end| platform::changed_at(path).is_some_and(|time| time > end))
        };
        for (path, turns) in self.paths {
            let is_changed = changed.contains_key(&path);
            if let Some(changes) = authors.known(&path) {
                turns.at_start.into_iter().for_each(|found| changes.note_found(found));
                turns.is_forced.then(|| changes.forget_others());
            }
            if !is_changed && turns.others.is_none() {
                continue;
            }
            let changes = authors.of(&path);
            turns.sandbox_first.then(|| changes.add_sandbox(interval.number));
            turns.others.into_iter().for_each(|left| changes.add_others(interval.number, left, false));
            if turns.sandbox_last {
                changes.add_sandbox(interval.number);
                let is_by_command = !matches!(turns.expected, Expected::AsLeft(_));
                (is_by_command && is_unseen(&path)).then(|| changes.add_others(interval.number, None, true));
            }
        }
    }
}
