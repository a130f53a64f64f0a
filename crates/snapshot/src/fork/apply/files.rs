//! Plans what `apply` does to the project's files.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use holdpen_model::RawPath;
use holdpen_model::text::quote;

use super::following::{Follow, Followed};
use super::{Applied, Apply};
use crate::authors::Author;
use crate::checkpoint::Present;
use crate::contents;
use crate::fork::base::{Merges, Part};
use crate::fork::merge::{Merged, Side, Sides};
use crate::fork::relocation::{Relocation, is_output};
use crate::fork::{Fork, have_same_contents, stands_for};
use crate::patch::LARGEST_TEXT;
use crate::root::Root;
use crate::tree::{self, Change, Content, Hash, Node, Tree, holds};
use crate::undo::{Kept, Outcome, Plan, Verdict, Wish};

const MARKED: &str =
    "both sides changed the same lines; the project's follow <<<<<<< and the fork's follow =======";

/// Where new contents come from.
pub enum Source {
    Bytes(Vec<u8>),
    File(Root, String),
}

pub struct FilePlan<'a> {
    fork: &'a Fork<'a>,
    pub asked: &'a Apply<'a>,
    /// An earlier run was interrupted.
    pub was_begun: bool,
    way_back: Relocation,
    pub steps: Plan,
    pub sources: HashMap<Hash, Source>,
    result: Applied,
    /// The outputs of a build that both sides have changed.
    outputs_left: Vec<PathBuf>,
    /// Each fork's version that is put beside the project's, and that file.
    beside: HashMap<PathBuf, PathBuf>,
}

/// One folder of the project, and its copy.
#[derive(Clone, Copy)]
struct Place<'a> {
    part: &'a Part,
    fork: &'a Tree,
    project: &'a Tree,
    /// Its index in [`Present::roots`].
    root: usize,
    owner: (u32, u32),
}

impl<'a> FilePlan<'a> {
    pub fn new(fork: &'a Fork<'a>, asked: &'a Apply<'a>) -> Self {
        let was_begun = Merges::read(&fork.folder).is_ok_and(|merges| merges.is_under_way);
        let (steps, sources, result, outputs_left, beside) = Default::default();
        Self {
            fork,
            asked,
            was_begun,
            way_back: fork.base.relocation.reversed(),
            steps,
            sources,
            result,
            outputs_left,
            beside,
        }
    }

    pub fn keep(&mut self, path: &Path, reason: String) {
        self.result.kept.push(Kept { path: self.asked.selection.shown(path), reason });
    }

    pub fn warn(&mut self, warning: String) {
        self.result.warnings.push(warning);
    }

    pub fn conflict(&mut self, path: &Path, reason: String) {
        self.result.conflicts.push(Kept { path: self.asked.selection.shown(path), reason });
    }

    /// A path that the user has named itself has none.
    pub fn objection(&self, path: &Path, is_link: bool, contents: Option<&[u8]>) -> Option<String> {
        let is_named = self.asked.selection.paths.iter().any(|named| named == path);
        self.asked.guard.objection(path, is_link, contents).filter(|_| !is_named)
    }

    /// Whether the change may be brought over. If not, that is reported.
    pub fn admits(&mut self, part: &Part, Change { path, old, new }: &Change) -> bool {
        let (on_host, content) = (part.original.on_host(path), new.as_ref().map(|node| &node.content));
        let contents = holdpen_model::git_config::has_settings_name(&on_host)
            .then(|| part.copy.read(path, LARGEST_TEXT).ok())
            .flatten();
        let reason = match content {
            Some(Content::Special) => return false,
            Some(Content::Closed) => Some("it cannot be read, or lies too deep".into()),
            // It holds no code, and a file that may come over needs it.
            Some(Content::Folder) => None,
            Some(Content::File { .. }) if old.is_none() && path.ends_with("/.git") => {
                Some("it ties a new worktree or submodule to the fork's repository, so only the files and branches come over".into())
            }
            _ => self.refusal(&on_host, matches!(content, Some(Content::Link(_))), contents.as_deref()),
        };
        reason.map(|reason| self.keep(&on_host, reason)).is_none()
    }

    fn refusal(&self, path: &Path, is_link: bool, contents: Option<&[u8]>) -> Option<String> {
        let (reason, shown) =
            (self.objection(path, is_link, contents)?, self.asked.selection.shown(path).to_string());
        Some(format!(
            "{reason}; read it in `holdpen diff`, and then name it: holdpen apply {} {}",
            self.asked.label,
            quote(&shown)
        ))
    }

    /// Returns the changes that need nothing more once the plan has been carried out.
    pub fn add<'c>(
        &mut self,
        part: &Part,
        fork: &Tree,
        changes: &[&'c Change],
        followed: &Followed,
        present: &Present,
        merges: &mut Merges,
    ) -> Vec<&'c Change> {
        let Some(root) = present.roots.iter().position(|own| own.root == part.original) else {
            return Vec::new();
        };
        let project = &present.roots[root].now;
        let owner = project.items("").first().map_or((0, 0), |top| top.node.owner);
        let place = Place { part, fork, project, root, owner };
        let is_followed = |change: &Change| followed.contains_key(&change.path);
        let settled = changes
            .iter()
            .copied()
            .filter(|change| is_followed(change) || self.add_one(place, change, merges))
            .collect();
        for (path, outcome) in followed {
            match outcome {
                Follow::Stay => {}
                Follow::Remove => self.put(place, path, None),
                Follow::Write { bytes, mode } => {
                    let (size, hash) = (bytes.len() as u64, contents::hash(bytes));
                    self.sources.insert(hash, Source::Bytes(bytes.clone()));
                    self.put_with_folders(
                        place,
                        path,
                        Some(Node { content: Content::File { size, hash }, mode: *mode, owner }),
                    );
                }
            }
        }
        let drafts = project.0.keys().map(|folder| tree::join(folder, &present.record.draft_name));
        drafts.filter(|path| project.get(path).is_some()).for_each(|path| self.put(place, &path, None));
        settled
    }

    fn add_one(&mut self, place: Place<'_>, Change { path, old, new }: &Change, merges: &mut Merges) -> bool {
        let (Place { part, project, .. }, texts) = (place, &self.fork.texts);
        let (on_host, ours) = (part.original.on_host(path), project.get(path));
        let hash_of = |node: Option<&Node>| {
            if let Some(Content::File { hash, .. }) = node.map(|node| &node.content) {
                Some(*hash)
            } else {
                None
            }
        };
        if self.was_begun
            && merges
                .results
                .get(&RawPath::new(&on_host))
                .is_some_and(|(hash, _)| Some(*hash) == hash_of(ours))
        {
            return true;
        }
        let mut base = self.as_in_project(part, path, old, &|hash| texts.read(hash, LARGEST_TEXT).ok());
        let mut theirs = self.as_in_project(part, path, new, &|_| part.copy.read(path, LARGEST_TEXT).ok());
        if let Some((base, ours)) =
            base.as_mut().zip(ours).filter(|(base, _)| stands_for(base, &part.original, path))
        {
            base.content = ours.content.clone();
        }
        // A large file is known only by its stamp.
        if let Some((theirs, ours)) = theirs.as_mut().zip(ours)
            && matches!(theirs.content, Content::File { size, .. } if size > contents::LARGE)
            && have_same_contents(part, path)
        {
            theirs.content = ours.content.clone();
        }
        if let Some(hash) = hash_of(theirs.as_ref()) {
            self.sources.entry(hash).or_insert_with(|| Source::File(part.copy.clone(), path.clone()));
        }
        let rewritten = |node: &Option<Node>| match self.sources.get(&hash_of(node.as_ref())?)? {
            Source::Bytes(bytes) => Some(bytes.clone()),
            Source::File(..) => None,
        };
        let read = |side| match side {
            Side::Project => part.original.read(path, LARGEST_TEXT).ok(),
            Side::Base => {
                rewritten(&base).or_else(|| texts.read(&hash_of(base.as_ref())?, LARGEST_TEXT).ok())
            }
            Side::Fork => rewritten(&theirs).or_else(|| part.copy.read(path, LARGEST_TEXT).ok()),
        };
        let merged = Sides { base: base.as_ref(), project: ours, fork: theirs.as_ref(), read: &read }.merge();
        if holds(ours, &Content::Closed) {
            self.keep(&on_host, "the project's cannot be read".into());
            return false;
        }
        self.carry(place, path, merged, theirs, merges)
    }

    fn carry(
        &mut self,
        place: Place<'_>,
        path: &str,
        merged: Merged,
        theirs: Option<Node>,
        merges: &mut Merges,
    ) -> bool {
        let on_host = place.part.original.on_host(path);
        let is_of_git = path.contains(".git/");
        let is_built = is_output(path)
            && !self.fork.texts.has(place.part.tree.get(path))
            && !self.asked.selection.paths.contains(&on_host);
        match merged {
            Merged::Nothing => true,
            Merged::Take(node) => self.put_with_folders(place, path, node),
            _ if is_built && !is_of_git && !holds(theirs.as_ref(), &Content::Folder) => {
                self.outputs_left.push(on_host);
                false
            }
            Merged::DeletedInFork => {
                self.conflict(&on_host, "the fork deleted it, and the project changed it; it stays".into());
                true
            }
            Merged::DeletedInProject => {
                if !holds(theirs.as_ref(), &Content::Folder) {
                    self.conflict(
                        &on_host,
                        "the project deleted it, and the fork changed it; the fork's is here".into(),
                    );
                }
                self.put_with_folders(place, path, theirs)
            }
            // git could not read its settings with markers in them, and two safe ones can merge into one that is not.
            Merged::Text { bytes, mode, has_conflicts }
                if !is_of_git
                    || (!has_conflicts && self.objection(&on_host, false, Some(&bytes)).is_none()) =>
            {
                let (size, hash) = (bytes.len() as u64, contents::hash(&bytes));
                self.sources.insert(hash, Source::Bytes(bytes));
                merges.results.insert(RawPath::new(&on_host), (hash, has_conflicts));
                self.result.merged.extend((!has_conflicts).then(|| self.asked.selection.shown(&on_host)));
                self.put_with_folders(
                    place,
                    path,
                    Some(Node { content: Content::File { size, hash }, mode, owner: place.owner }),
                )
            }
            _ if holds(theirs.as_ref(), &Content::Folder) => {
                self.keep(
                    &on_host,
                    "it is a folder in the fork, and not in the project; move the project's away".into(),
                );
                false
            }
            Merged::Text { .. } | Merged::Clash => self.put_beside(place, path, theirs),
        }
    }

    fn put_beside(&mut self, place: Place<'_>, path: &str, theirs: Option<Node>) -> bool {
        let names = (1..).map(|number| match number {
            1 => format!("{path}.fork-{}", self.asked.label),
            _ => format!("{path}.fork-{}-{number}", self.asked.label),
        });
        let Some(beside) = names
            .take(1000)
            .find(|name| place.project.get(name).is_none_or(|there| Some(there) == theirs.as_ref()))
        else {
            return false;
        };
        let [file, other] = [path, &beside].map(|own| place.part.original.on_host(own));
        let shown = self.asked.selection.shown(&other);
        self.conflict(&file, format!("both sides changed it, and it cannot be merged; the project's stays, and the fork's is {shown}"));
        self.beside.insert(other, file);
        self.put_with_folders(place, &beside, theirs)
    }

    /// The node without the fork's own path in it.
    fn as_in_project(
        &mut self,
        part: &Part,
        path: &str,
        node: &Option<Node>,
        read: &dyn Fn(&Hash) -> Option<Vec<u8>>,
    ) -> Option<Node> {
        let mut node = node.clone()?;
        match &node.content {
            Content::Link(target) => node.content = Content::Link(self.way_back.of_link(path, target)),
            Content::File { hash, .. }
                if [&part.copy, &part.original]
                    .iter()
                    .any(|root| self.way_back.applies_at(path, &root.on_host(path))) =>
            {
                if let Some(bytes) = read(hash).map(|bytes| self.way_back.of_text(bytes)) {
                    let (size, hash) = (bytes.len() as u64, contents::hash(&bytes));
                    node.content = Content::File { size, hash };
                    self.sources.insert(hash, Source::Bytes(bytes));
                }
            }
            _ => {}
        }
        Some(node)
    }

    /// `false` where something other than a folder lies on its way.
    fn put_with_folders(&mut self, place: Place<'_>, path: &str, node: Option<Node>) -> bool {
        for folder in tree::folders_above(path).filter(|_| node.is_some()) {
            let on_host = place.part.original.on_host(folder);
            match self
                .steps
                .wishes
                .get(&on_host)
                .map_or(place.project.get(folder), |wish| wish.change.new.as_ref())
            {
                Some(Node { content: Content::Folder, .. }) => break,
                None => {
                    let usual = Node { content: Content::Folder, mode: 0o755, owner: place.owner };
                    let own = place.fork.get(folder).filter(|own| own.content == Content::Folder);
                    self.put(place, folder, Some(own.cloned().unwrap_or(usual)));
                }
                Some(_) => {
                    let reason = format!(
                        "{} is no folder in the project; move it away",
                        self.asked.selection.shown(&on_host)
                    );
                    self.keep(&place.part.original.on_host(path), reason);
                    return false;
                }
            }
        }
        self.put(place, path, node);
        true
    }

    fn put(&mut self, place: Place<'_>, path: &str, node: Option<Node>) {
        let old = place.project.get(path).cloned();
        // A set-user-id file that root brings over would run as the project's owner.
        let mask = |node: &Node| if node.content == Content::Folder { 0o7777 } else { 0o777 };
        let new = node.map(|node| Node {
            mode: node.mode & mask(&node),
            owner: old.as_ref().map_or(place.owner, |old| old.owner),
            ..node
        });
        let wish =
            Wish::new(place.root, Change { path: path.into(), old, new }, Author::Sandbox, Verdict::Restore);
        self.steps.wishes.insert(place.part.original.on_host(path), wish);
    }

    /// Reports what has failed, and returns the paths whose changes are thus still only in the fork.
    pub fn failures(&mut self, outcome: &Outcome) -> HashSet<PathBuf> {
        // A folder stays for what the project has put into it.
        let is_removal = |path: &PathBuf| {
            self.steps.wishes.get(path).is_some_and(|wish| {
                wish.change.new.is_none() && holds(wish.change.old.as_ref(), &Content::Folder)
            })
        };
        let failed: Vec<_> = outcome.failed.iter().filter(|(path, _)| !is_removal(path)).collect();
        failed.iter().for_each(|(path, reason)| self.keep(path, reason.clone()));
        failed.into_iter().map(|(path, _)| self.beside.get(path).unwrap_or(path).clone()).collect()
    }

    /// Reports each file that is still as a merge with conflicts left it, and forgets the others.
    pub fn report_unsettled(&mut self, merges: &mut Merges) {
        let is_as_left = |path: &Path, hash: &Hash| {
            holdpen_sys::files::read_through_no_link(path, contents::LARGE)
                .is_ok_and(|bytes| contents::hash(&bytes) == *hash)
        };
        merges.results.retain(|path, (hash, has_conflicts)| *has_conflicts && is_as_left(path, hash));
        merges
            .results
            .keys()
            .filter(|path| self.asked.selection.has(path))
            .for_each(|path| self.conflict(path, MARKED.into()));
    }

    pub fn into_result(mut self, outcome: Outcome) -> Applied {
        let is_listed = |path: &&PathBuf| self.steps.wishes.contains_key(*path);
        self.result.applied =
            outcome.done.iter().filter(is_listed).map(|path| self.asked.selection.shown(path)).collect();
        self.result.refs = outcome.moved;
        if let Some(first) = self.outputs_left.first() {
            let (count, first) = (self.outputs_left.len(), self.asked.selection.shown(first));
            self.warn(format!("both sides changed outputs of builds or installs ({count}, such as {first}), and the project keeps its own; build or install again, or name a file to bring it over"));
        }
        self.result
    }
}
