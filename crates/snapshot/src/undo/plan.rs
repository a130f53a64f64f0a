//! Decides, path by path, what to take back.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use holdpen_git::Git;

use crate::authors::Author;
use crate::checkpoint::Present;
use crate::git::GitSteps;
use crate::listing::Selection;
use crate::tree::{self, Change, Content, Hash, holds};

const BY_BOTH: &str = "someone else has changed it too; --force takes that back as well";
const BY_OTHERS: &str = "only someone else has changed it; --force takes that back";
const UNSURE: &str =
    "holdpen missed the command's end, so you may have changed it; check `holdpen diff`, and use --force";
const PARTLY: &str =
    "it is now as someone else left it, with what the sandbox had done before; --force takes back both";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Restore,
    Leave,
    /// It is left, and reported with this reason.
    Keep(&'static str),
}

/// One path that differs from what it would be without the sandbox.
pub struct Wish {
    /// An index into [`Present::roots`].
    pub root: usize,
    /// From what is there to what is wanted.
    pub change: Change,
    pub author: Author,
    /// What is wanted is not the snapshot's, but what someone else has made of it since.
    pub is_of_others_work: bool,
    pub verdict: Verdict,
    /// It takes back someone else's change.
    pub is_forced: bool,
    /// `--redo` takes it back.
    pub is_journaled: bool,
}

#[derive(Default)]
pub struct Plan {
    /// By the path on the host, so each folder comes before what it holds.
    pub wishes: BTreeMap<PathBuf, Wish>,
    pub git: Vec<GitSteps>,
    /// What stays besides the wishes, with the reason.
    pub kept: Vec<(PathBuf, String)>,
    /// What has been restored already.
    pub repaired: Vec<PathBuf>,
    /// The wanted contents that only git has, each with its id there.
    pub blobs: HashMap<Hash, (Git, String)>,
}

impl Wish {
    pub fn new(root: usize, change: Change, author: Author, verdict: Verdict) -> Self {
        Self { root, change, author, is_of_others_work: false, verdict, is_forced: false, is_journaled: true }
    }
}

impl Plan {
    /// It leaves everything, so far.
    pub fn of(present: &Present) -> Self {
        let mut plan = Self::default();
        for (index, moments) in present.roots.iter().enumerate() {
            for change in moments.before.iter().flat_map(|before| moments.now.changes_to(before)) {
                let path = moments.root.on_host(&change.path);
                let wish = Wish::new(index, change, present.author(&path), Verdict::Leave);
                plan.wishes.insert(path, wish);
            }
        }
        for (path, author) in present.authors.all_since(present.since) {
            let Author::AfterOthers { left, is_partial } = &author else { continue };
            let mut roots = present.roots.iter().enumerate().filter(|(_, own)| own.before.is_some());
            let Some((index, own)) = roots.find_map(|(index, own)| Some((index, own.root.in_tree(path)?)))
            else {
                continue;
            };
            let ([before, now], wish) = (present.nodes(path), plan.wishes.get_mut(path));
            if left.as_ref() == before {
                wish.into_iter().for_each(|wish| wish.author = Author::Sandbox);
            } else if left.as_ref() == now {
                let author = if *is_partial { Author::Both { is_unsure: false } } else { Author::Others };
                wish.into_iter().for_each(|wish| wish.author = author.clone());
            } else {
                let change = Change { path: own, old: now.cloned(), new: left.clone() };
                let wish =
                    Wish { is_of_others_work: true, ..Wish::new(index, change, author, Verdict::Leave) };
                plan.wishes.insert(path.into(), wish);
            }
        }
        plan
    }

    /// With `force`, others' changes go too: where the sandbox has made one as well, or the path is named.
    pub fn choose(&mut self, present: &Present, selection: Selection<'_>, force: bool) {
        let (is_named, draft_name) = (!selection.paths.is_empty(), &present.record.draft_name);
        let is_asked = |path: &Path| selection.has(path) && !selection.is_aside(path);
        let comes_back = self.wishes.iter().filter(|(path, wish)| {
            is_asked(path) && wish.change.new.is_some() && (force || wish.author.includes_sandbox())
        });
        let needed: HashSet<PathBuf> =
            comes_back.flat_map(|(path, _)| path.ancestors().skip(1)).map(Path::to_owned).collect();
        for (path, wish) in &mut self.wishes {
            let Change { old: there, new: wanted, .. } = &wish.change;
            let is_in_the_way = needed.contains(path) && !holds(there.as_ref(), &Content::Folder);
            let is_closed = [there, wanted].iter().any(|node| holds(node.as_ref(), &Content::Closed));
            wish.verdict = match &wish.author {
                // An interrupted run has left it.
                _ if tree::split(&wish.change.path).1 == draft_name => {
                    wish.is_journaled = false;
                    Verdict::Restore
                }
                _ if (!is_asked(path) && !is_in_the_way) || holds(wanted.as_ref(), &Content::Special) => {
                    Verdict::Leave
                }
                Author::Others if !is_named => Verdict::Leave,
                _ if is_closed => Verdict::Keep("it cannot be read, or lies too deep"),
                Author::Sandbox | Author::AfterOthers { is_partial: false, .. } => Verdict::Restore,
                _ if force => {
                    (wish.change.new, wish.is_forced) = (present.nodes(path)[0].cloned(), true);
                    if wish.change.old == wish.change.new { Verdict::Leave } else { Verdict::Restore }
                }
                Author::AfterOthers { .. } => {
                    self.kept.push((path.clone(), PARTLY.into()));
                    Verdict::Restore
                }
                Author::Others if selection.paths.contains(path) => Verdict::Keep(BY_OTHERS),
                Author::Others => Verdict::Leave,
                Author::Both { is_unsure } => Verdict::Keep(if *is_unsure { UNSURE } else { BY_BOTH }),
            };
        }
    }

    /// The folder, and all in it.
    pub fn beneath<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = (&'a PathBuf, &'a Wish)> {
        self.wishes.range(folder.to_owned()..).take_while(move |(path, _)| path.starts_with(folder))
    }

    pub fn decide_beneath(&mut self, folder: &Path, verdict: Verdict) {
        let beneath =
            self.wishes.range_mut(folder.to_owned()..).take_while(|(path, _)| path.starts_with(folder));
        beneath.for_each(|(_, wish)| wish.verdict = verdict);
    }

    /// For the path, all in it, and the folders that it needs.
    pub fn leave_out_of_journal(&mut self, path: &Path) {
        let beneath = self.wishes.range_mut(path.to_owned()..).take_while(|(own, _)| own.starts_with(path));
        beneath.for_each(|(_, wish)| wish.is_journaled = false);
        for folder in path.ancestors().skip(1) {
            if let Some(wish) = self.wishes.get_mut(folder).filter(|wish| wish.change.old.is_none()) {
                wish.is_journaled = false;
            }
        }
    }

    pub fn to_restore(&self) -> impl Iterator<Item = (&PathBuf, &Wish)> {
        self.wishes.iter().filter(|(_, wish)| wish.verdict == Verdict::Restore)
    }
}
