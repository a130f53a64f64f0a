//! Keeps whatever an `undo` replaces, so that `--redo` can play it backwards.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::PathBuf;

use holdpen_git::Git;
use holdpen_model::RawPath;
use serde::{Deserialize, Serialize};

use super::plan::{Plan, Verdict, Wish};
use crate::authors::Author;
use crate::checkpoint::Present;
use crate::git::{GitSteps, refs_now};
use crate::objects::{Intake, Objects, RESERVE};
use crate::platform;
use crate::record::{Journal, Object};
use crate::tree::{self, Change, Content, Node, holds};

/// Copying more of a command's output would take minutes, for what few want back.
const MOST_BYTES: u64 = 2 << 30;
const MOST_JOURNALS: usize = 32;

/// For each root, from what was there to what was wanted. The contents of the first are kept.
pub type Steps = Vec<Vec<Change>>;

/// What 0.1.0 did not store.
#[derive(Default, Serialize, Deserialize)]
pub struct Extras {
    git: Vec<GitSteps>,
    forced: Vec<RawPath>,
    /// The files that were too large to keep.
    pub dropped: u64,
    /// The snapshot that was the current one, and the one that the `undo` made so.
    pub current: Option<[u64; 2]>,
}

impl Extras {
    pub fn new(dropped: u64, current: [u64; 2]) -> Self {
        Self { dropped, current: Some(current), ..Self::default() }
    }
}

/// Takes the largest of the sandbox's files out of the journal, until the rest fit. Returns their number and bytes.
pub fn drop_what_does_not_fit(plan: &mut Plan, present: &Present, objects: &Objects) -> (u64, u64) {
    let mut sizes: Vec<(u64, &mut Wish)> = Vec::new();
    for wish in plan.wishes.values_mut().filter(|wish| wish.verdict == Verdict::Restore && wish.is_journaled)
    {
        if let Some(Node { content: Content::File { size, hash }, .. }) = wish.change.old
            && !objects.has(&hash, size)
        {
            let open = || present.roots[wish.root].root.open(&wish.change.path).ok();
            let taken =
                (size > RESERVE).then(open).flatten().map_or(size, |(file, _)| platform::bytes_taken(&file));
            sizes.push((taken.next_multiple_of(4096), wish));
        }
    }
    // Half, since the restored files need room too.
    let room = holdpen_sys::disk::free_bytes(&objects.0).map_or(MOST_BYTES, |free| MOST_BYTES.min(free / 2));
    let (mut needed, mut dropped): (u64, (u64, u64)) = (sizes.iter().map(|(size, _)| size).sum(), (0, 0));
    sizes.sort_by_key(|(size, _)| std::cmp::Reverse(*size));
    for (size, wish) in sizes.into_iter().filter(|(_, wish)| !wish.is_forced) {
        if needed > room {
            (wish.is_journaled, needed, dropped) = (false, needed - size, (dropped.0 + 1, dropped.1 + size));
        }
    }
    dropped
}

/// Adds the plan's journal to the record, with what an interrupted run had found.
pub fn add(
    plan: &Plan,
    present: &mut Present,
    objects: &Objects,
    intake: &Intake<'_>,
    mut extras: Extras,
) -> io::Result<()> {
    let mut steps: BTreeMap<PathBuf, (usize, Change)> = BTreeMap::new();
    extras.git = plan.git.clone();
    if let Some(begun) = present.record.journals.pop_if(|journal| !journal.is_done) {
        let (earlier_steps, earlier) = load(&begun, present, objects)?;
        steps.extend(
            earlier_steps
                .into_iter()
                .map(|(root, step)| (present.roots[root].root.on_host(&step.path), (root, step))),
        );
        for earlier in earlier.git {
            match extras.git.iter_mut().find(|own| own.folder == earlier.folder) {
                Some(own) => own.merge(earlier),
                None => extras.git.push(earlier),
            }
        }
        (extras.forced, extras.current) = (earlier.forced, earlier.current);
        extras.dropped = extras.dropped.max(earlier.dropped);
    }
    let opened: HashSet<PathBuf> =
        steps.keys().flat_map(|path| path.ancestors().skip(1)).map(PathBuf::from).collect();
    for (path, wish) in plan.to_restore().filter(|(_, wish)| wish.is_journaled) {
        let mut step = wish.change.clone();
        // The interrupted run has left it half done, and its own step has what was there.
        let is_folder = holds(step.old.as_ref(), &Content::Folder);
        if steps.get(path).map_or(is_folder && opened.contains(path), |(_, begun)| {
            step.old.is_none() || is_folder || step.old == begun.old
        }) {
            continue;
        }
        if let Some(Node { content: content @ Content::File { .. }, .. }) = &mut step.old
            && !matches!(content, Content::File { size, hash } if objects.has(hash, *size))
        {
            match present.roots[wish.root].root.open(&step.path) {
                // A running command has removed it since the scan.
                Err(cause) if cause.kind() == io::ErrorKind::NotFound => step.old = None,
                opened => *content = opened.and_then(|(file, size)| intake.take(&file, size))?,
            }
        }
        extras.forced.extend(wish.is_forced.then(|| RawPath::new(path)));
        steps.insert(path.clone(), (wish.root, step));
    }
    let mut by_root: Steps = vec![Vec::new(); present.roots.len()];
    steps.into_values().for_each(|(root, step)| by_root[root].push(step));
    let roots = present.roots.iter().map(|own| own.root.clone()).collect();
    let (steps, extras) = (Object(intake.save(&by_root)?), Some(Object(intake.save(&extras)?)));
    let journals = &mut present.record.journals;
    journals.drain(..(journals.len() + 1).saturating_sub(MOST_JOURNALS));
    journals.push(Journal { steps, is_done: false, roots, extras });
    Ok(())
}

/// Each step with the index of its root. A root that no snapshot has any more is left out.
fn load(
    journal: &Journal,
    present: &Present,
    objects: &Objects,
) -> io::Result<(Vec<(usize, Change)>, Extras)> {
    let mut all = Vec::new();
    for (root, steps) in journal.roots.iter().zip(objects.load::<Steps>(&journal.steps.0)?) {
        let index = present.roots.iter().position(|own| own.root == *root);
        all.extend(steps.into_iter().filter_map(|step| Some((index?, step))));
    }
    Ok((all, journal.extras.map(|own| objects.load(&own.0)).transpose()?.unwrap_or_default()))
}

/// The plan that takes the journal's `undo` back.
pub fn reversed(journal: &Journal, present: &Present, objects: &Objects) -> io::Result<(Plan, Extras)> {
    let ((steps, extras), mut plan) = (load(journal, present, objects)?, Plan::default());
    let forced: HashSet<&RawPath> = extras.forced.iter().collect();
    for (root, Change { path, old: wanted, new: restored }) in steps {
        let (on_host, there) = (present.roots[root].root.on_host(&path), present.roots[root].now.get(&path));
        if holds(wanted.as_ref(), &Content::Special) || there == wanted.as_ref() {
            continue;
        }
        let verdict = match there == restored.as_ref() || there.is_none() || holds(there, &Content::Folder) {
            true => Verdict::Restore,
            false => Verdict::Keep("someone has changed it since; move it away, and try again"),
        };
        let author = if forced.contains(&RawPath::new(&on_host)) { Author::Others } else { Author::Sandbox };
        plan.wishes.insert(
            on_host,
            Wish::new(root, Change { path, old: there.cloned(), new: wanted }, author, verdict),
        );
    }
    for (index, own) in present.roots.iter().enumerate() {
        // An interrupted run may have left a draft.
        let drafts = own.now.0.keys().map(|folder| tree::join(folder, &present.record.draft_name));
        for (path, node) in drafts.filter_map(|path| own.now.get(&path).map(|node| (path, node))) {
            let wish = Wish::new(
                index,
                Change { path, old: Some(node.clone()), new: None },
                Author::Sandbox,
                Verdict::Restore,
            );
            plan.wishes.insert(own.root.on_host(&wish.change.path), wish);
        }
    }
    let writable: Vec<PathBuf> = present.roots.iter().map(|own| own.root.0.0.clone()).collect();
    for steps in &extras.git {
        let now = present
            .roots
            .iter()
            .find_map(|own| refs_now(&own.root, &own.now, &own.root.in_tree(&steps.folder)?));
        match Git::find(&steps.folder, &writable).filter(Git::works).zip(now) {
            Some((git, now)) => {
                let (back, kept) = steps.reversed(&git, &now)?;
                plan.git.extend((!back.is_empty()).then_some(back));
                plan.kept.extend(kept);
            }
            None => plan.kept.push((steps.folder.0.clone(), "git is missing, or cannot read it".into())),
        }
    }
    Ok((plan, extras))
}
