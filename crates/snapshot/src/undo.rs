//! Decides what to take back. Whatever it replaces is kept first, in a journal that can be played backwards.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use holdpen_model::text::decode;
use holdpen_model::{Error, RawPath, Result};
use schemars::JsonSchema;
use serde::Serialize;

use crate::folder::{Folder, TO_READ};
use crate::history::{History, Moments, snapshot_error};
use crate::listing::{is_chosen, shown};
use crate::objects::Intake;
use crate::record::{Journal, Record, Root, Steps};
use crate::restore::Restorer;
use crate::tree::{self, Change, Content, Node, folders_above, holds};

const CHANGED_SINCE: &str = "you have changed it since; --force takes that back too";
const UNSURE: &str =
    "holdpen missed the command's end, so you may have changed it; check `holdpen diff`, and use --force";

/// What to take back.
#[derive(Clone, Debug, Default)]
pub struct Undo {
    /// Only these paths, and all beneath them.
    pub paths: Vec<PathBuf>,
    /// Also where the user has changed a path too. With `paths`, even where only the user has.
    pub force: bool,
    /// The last `undo`, in place of the sandbox's changes.
    pub redo: bool,
}

/// What an `undo` has done.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Undone {
    pub restored: Vec<RawPath>,
    /// What should have been restored, and is as it was.
    pub kept: Vec<Kept>,
}

/// A path that was left alone.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Kept {
    pub path: RawPath,
    pub reason: String,
}

/// For one root.
#[derive(Default)]
struct Plan {
    steps: Vec<Change>,
    kept: Vec<(String, &'static str)>,
}

/// The steps of an interrupted run, whose half-done paths look like the user's changes.
struct Begun<'a> {
    steps: HashMap<&'a str, &'a Change>,
    folders: HashSet<&'a str>,
}

impl<'a> Begun<'a> {
    fn new(steps: &'a [Change]) -> Self {
        Self {
            steps: steps.iter().map(|step| (step.path.as_str(), step)).collect(),
            folders: steps.iter().flat_map(|step| folders_above(&step.path)).collect(),
        }
    }

    fn explains(&self, path: &str, now: Option<&Node>) -> bool {
        let is_folder = holds(now, &Content::Folder);
        self.steps.get(path).map_or(is_folder && self.folders.contains(path), |step| {
            now.is_none() || is_folder || now == step.old.as_ref()
        })
    }
}

impl History<'_> {
    /// No command of the sandbox may run. What lies beneath `aside` is restored only where it is named.
    pub fn undo(&self, workspace: &Path, aside: &[PathBuf], asked: &Undo) -> Result<Undone> {
        let mut record = self.record()?;
        if asked.redo && (asked.force || !asked.paths.is_empty() || record.journals.is_empty()) {
            return Err(Error::invalid(
                "--redo takes back the whole of the last `undo`; there must be one, and it takes no path and no --force",
            ));
        }
        if let Some(path) = asked.paths.iter().find(|path| {
            !record.roots.iter().any(|root| path.starts_with(&root.path) || root.path.starts_with(path))
        }) {
            return Err(Error::invalid(format!(
                "{} is not in the snapshot; `holdpen diff` lists what is",
                RawPath::new(path)
            )));
        }
        self.take_back(&mut record, workspace, aside, asked)
            .map_err(|cause| snapshot_error("undo; nothing is lost, so run it again", &cause))
    }

    fn take_back(
        &self,
        record: &mut Record,
        workspace: &Path,
        aside: &[PathBuf],
        asked: &Undo,
    ) -> io::Result<Undone> {
        let last = record.journals.last().filter(|journal| asked.redo || !journal.is_done);
        let last: Option<Steps> = last.map(|journal| self.objects.load(&journal.steps)).transpose()?;
        let (intake, mut plans) = (self.objects.intake()?, Vec::new());
        for (index, root) in record.roots.iter().enumerate() {
            let (moments, earlier) = (
                self.moments(root)?,
                last.as_ref().and_then(|steps| steps.get(index)).map_or(&[][..], Vec::as_slice),
            );
            let mut plan = if asked.redo {
                plan_redo(&moments, earlier)
            } else {
                plan_undo(record, root, &moments, &Begun::new(earlier), aside, asked)
            };
            plan.steps
                .iter_mut()
                .filter(|_| !asked.redo)
                .try_for_each(|step| keep_contents(root, step, &intake))?;
            let is_draft = |change: &Change| tree::split(&change.path).1 == record.draft_name;
            plan.steps.extend(moments.now.changes_to(&moments.before).into_iter().filter(is_draft));
            plan.steps.sort_by(|a, b| a.path.split('/').cmp(b.path.split('/')));
            plans.push(plan);
        }
        let is_new = !asked.redo && (last.is_some() || plans.iter().any(|plan| !plan.steps.is_empty()));
        if is_new {
            let steps = intake.save(&journal(&plans, last.as_ref(), &record.draft_name))?;
            intake.commit()?;
            record.journals.pop_if(|journal| !journal.is_done);
            record.journals.push(Journal { steps, is_done: false });
            record.write(&self.record_file)?;
        }
        let mut undone = Undone::default();
        for (root, Plan { steps, kept }) in record.roots.iter().zip(plans) {
            let name = |path: &str| shown(&root.on_host(path), workspace);
            undone.kept.extend(
                kept.into_iter().map(|(path, reason)| Kept { path: name(&path), reason: reason.into() }),
            );
            let outcomes = if steps.is_empty() {
                Vec::new()
            } else {
                Restorer::new(&self.objects, &root.path, &record.draft_name)?.run(&steps)
            };
            for (step, outcome) in
                steps.iter().zip(outcomes).filter(|(step, _)| !step.path.ends_with(&record.draft_name))
            {
                match outcome {
                    Ok(()) => undone.restored.push(name(&step.path)),
                    Err(cause) if cause.kind() == ErrorKind::DirectoryNotEmpty => undone.kept.push(Kept {
                        path: name(&step.path),
                        reason: "it holds something that stays".into(),
                    }),
                    Err(cause) => {
                        undone.kept.push(Kept { path: name(&step.path), reason: cause.to_string() })
                    }
                }
            }
        }
        // What a `redo` has had to keep is in no other place, so its journal stays for another try.
        record.journals.pop_if(|_| asked.redo && undone.kept.is_empty());
        record.journals.last_mut().into_iter().filter(|_| is_new).for_each(|journal| journal.is_done = true);
        record.write(&self.record_file).map(|()| undone)
    }
}

fn plan_undo(
    record: &Record,
    root: &Root,
    Moments { before, after, now }: &Moments,
    begun: &Begun<'_>,
    aside: &[PathBuf],
    asked: &Undo,
) -> Plan {
    let (changes, mut plan) = (now.changes_to(before), Plan::default());
    let is_asked = |change: &&Change| {
        let path = root.on_host(&change.path);
        let is_named = |set_aside: &PathBuf| asked.paths.iter().any(|named| named.starts_with(set_aside));
        is_chosen(&path, &asked.paths) && aside.iter().all(|one| !path.starts_with(one) || is_named(one))
    };
    let needed: HashSet<&str> = changes
        .iter()
        .filter(is_asked)
        .filter(|change| change.new.is_some())
        .flat_map(|change| folders_above(&change.path))
        .collect();
    for change @ Change { path, old: present, new: wanted } in &changes {
        let is_in_the_way = needed.contains(path.as_str()) && !holds(present.as_ref(), &Content::Folder);
        let by_sandbox = after.get(path) != wanted.as_ref();
        let by_user = root.changed_by_user.contains(path) || after.get(path) != present.as_ref();
        let is_closed = [present, wanted].iter().any(|node| holds(node.as_ref(), &Content::Closed));
        let objection = match () {
            () if (!is_asked(&change) && !is_in_the_way) || path.ends_with(&record.draft_name) => continue,
            () if is_closed => Some("it cannot be read, or lies too deep"),
            () if holds(wanted.as_ref(), &Content::Special) => continue,
            () if begun.explains(path, present.as_ref()) => None,
            () if record.is_running || record.is_unsure => (!asked.force).then_some(UNSURE),
            () if !by_user || (asked.force && (by_sandbox || !asked.paths.is_empty())) => None,
            () if by_sandbox || !asked.paths.is_empty() => Some(CHANGED_SINCE),
            () => continue,
        };
        match objection {
            Some(reason) => plan.kept.push((path.clone(), reason)),
            None => plan.steps.push(change.clone()),
        }
    }
    plan
}

fn plan_redo(Moments { now, .. }: &Moments, journal: &[Change]) -> Plan {
    let mut plan = Plan::default();
    for Change { path, old: wanted, new: restored } in
        journal.iter().filter(|step| !holds(step.old.as_ref(), &Content::Special))
    {
        let present = now.get(path);
        if present == restored.as_ref() || present.is_none() || holds(present, &Content::Folder) {
            plan.steps.extend((present != wanted.as_ref()).then(|| Change {
                path: path.clone(),
                old: present.cloned(),
                new: wanted.clone(),
            }));
        } else if present != wanted.as_ref() {
            plan.kept.push((path.clone(), "you have changed it since; move it away, and try again"));
        }
    }
    plan
}

fn keep_contents(root: &Root, step: &mut Change, intake: &Intake<'_>) -> io::Result<()> {
    let Some(Node { content: content @ Content::File { .. }, .. }) = &mut step.old else { return Ok(()) };
    let (folder, name) = tree::split(&step.path);
    let (file, size) = Folder::above(&root.path)?.descend(folder, TO_READ)?.read(decode(name).as_ref())?;
    intake.take(file, size).map(|(size, hash)| *content = Content::File { size, hash })
}

/// With what an interrupted run had found, wherever that run has since made it otherwise.
fn journal(plans: &[Plan], begun: Option<&Steps>, draft_name: &str) -> Steps {
    let merge = |(index, plan): (usize, &Plan)| {
        let earlier = begun.and_then(|steps| steps.get(index)).map_or(&[][..], Vec::as_slice);
        let (begun, mut steps) = (
            Begun::new(earlier),
            earlier.iter().map(|step| (step.path.clone(), step.clone())).collect::<BTreeMap<_, _>>(),
        );
        let is_news = |step: &&Change| {
            !begun.explains(&step.path, step.old.as_ref()) && !step.path.ends_with(draft_name)
        };
        steps.extend(plan.steps.iter().filter(is_news).map(|step| (step.path.clone(), step.clone())));
        steps.into_values().collect()
    };
    plans.iter().enumerate().map(merge).collect()
}
