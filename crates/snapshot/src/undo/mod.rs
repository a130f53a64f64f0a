//! Takes back what a sandbox has changed since a snapshot, and nothing else.

mod carry_out;
mod journal;
mod plan;

use std::io;
use std::path::{Path, PathBuf};

use holdpen_model::units::Unit;
use holdpen_model::{Error, RawPath, Result};
use schemars::JsonSchema;
use serde::Serialize;

pub(crate) use carry_out::{Outcome, Worker};
pub(crate) use journal::Steps;
pub(crate) use plan::{Plan, Verdict, Wish};

use crate::checkpoint::Present;
use crate::git::{self, Moved};
use crate::history::{History, snapshot_error};
use crate::listing::Selection;
use crate::restore::Restorer;
use crate::tree::Change;
use crate::write_log::WriteLog;
use journal::Extras;

/// What to take back.
#[derive(Clone, Debug, Default)]
pub struct Undo {
    /// Only these paths, and all beneath them.
    pub paths: Vec<PathBuf>,
    /// Also where someone else has changed a file too. With `paths`, even where only they have. It moves no more refs.
    pub force: bool,
    /// The last `undo`, in place of the sandbox's changes.
    pub redo: bool,
    /// The name of the snapshot to go to. Without one, the snapshot that was taken or restored last.
    pub to: Option<String>,
}

/// What an `undo` has done.
#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Undone {
    pub restored: Vec<RawPath>,
    pub refs: Vec<Moved>,
    /// What should have been restored, and is as it was.
    pub kept: Vec<Kept>,
    pub warnings: Vec<String>,
}

/// A path that was left alone.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Kept {
    pub path: RawPath,
    pub reason: String,
}

/// What an `undo` says before it changes anything.
pub struct Warning<'a> {
    pub text: &'a str,
    /// `--redo` could not make up for it.
    pub is_final: bool,
}

/// `false` stops the `undo`.
pub type Consent<'a> = &'a dyn Fn(Warning<'_>) -> bool;

struct Undoing<'a> {
    history: &'a History<'a>,
    present: Present,
    selection: Selection<'a>,
    consent: Consent<'a>,
    warnings: Vec<String>,
}

impl History<'_> {
    /// `selection` has the paths of `asked`, without links.
    pub fn undo(&self, selection: Selection<'_>, asked: &Undo, consent: Consent<'_>) -> Result<Undone> {
        let record = self.record()?;
        if asked.redo
            && (asked.force || !asked.paths.is_empty() || asked.to.is_some() || record.journals.is_empty())
        {
            return Err(Error::invalid(
                "--redo takes back the whole of the last `undo`; there must be one, and it takes no path, --to or --force",
            ));
        }
        let snapshot = record.find(asked.to.as_deref())?.clone();
        let is_covered = |path: &&PathBuf| {
            snapshot.trees.iter().any(|own| path.starts_with(&own.root.0) || own.root.0.starts_with(path))
        };
        if let Some(path) = selection.paths.iter().find(|path| !is_covered(path)) {
            return Err(Error::invalid(format!(
                "{} is not in the snapshot; `holdpen diff` lists what is",
                RawPath::new(path)
            )));
        }
        let take_back = || {
            let present = Present::look(self, record, &snapshot)?;
            let is_unknown = |path: &&PathBuf| present.nodes(path) == [None; 2] && !path.exists();
            if let Some(path) = selection.paths.iter().find(is_unknown) {
                return Ok(Err(selection.no_such(path)));
            }
            let undoing = Undoing { history: self, present, selection, consent, warnings: Vec::new() };
            if asked.redo { undoing.redo() } else { undoing.undo(asked.force) }.map(Ok)
        };
        take_back().map_err(|cause| match cause.kind() {
            io::ErrorKind::Interrupted => Error::failed("nothing was taken back"),
            _ => snapshot_error("undo; nothing is lost, so run it again", &cause),
        })?
    }
}

impl Undoing<'_> {
    fn undo(mut self, force: bool) -> io::Result<Undone> {
        let (objects, selection) = (&self.history.objects, self.selection);
        let mut plan = Plan::of(&self.present);
        plan.choose(&self.present, selection, force);
        let doubt = self.present.doubts().next().filter(|_| plan.to_restore().next().is_some());
        if let Some(reason) = doubt {
            self.warn(false, format!(
                "{reason}, so what others changed while its commands ran may be taken back too; `undo --redo` brings that back"
            ))?;
        }
        let is_asked = |folder: &Path| selection.has(folder) && !selection.is_aside(folder);
        git::plan(&mut plan, &self.present, objects, &is_asked, &|root, steps| {
            self.restore_at_once(root, steps)
        })?;
        let dropped = self.make_room(&mut plan)?;

        let intake = objects.intake()?;
        let is_begun = self.present.record.journals.last().is_some_and(|journal| !journal.is_done);
        let is_new = is_begun || !plan.git.is_empty() || plan.to_restore().next().is_some();
        let was_current = self.present.record.current;
        if selection.paths.is_empty() {
            self.present.record.current = self.present.since;
        }
        if is_new {
            let extras = Extras::new(dropped, [was_current, self.present.record.current]);
            journal::add(&plan, &mut self.present, objects, &intake, extras)?;
        }
        self.present.save(self.history, intake)?;
        let undone = self.carry_out(&plan, "holdpen undo")?;
        let record = &mut self.present.record;
        record.journals.last_mut().into_iter().for_each(|journal| journal.is_done = true);
        record.write(&self.history.record_file).map(|()| undone)
    }

    fn redo(mut self) -> io::Result<Undone> {
        let objects = &self.history.objects;
        let last = self.present.record.journals.last().ok_or(io::ErrorKind::NotFound)?;
        let (plan, extras) = journal::reversed(last, &self.present, objects)?;
        if extras.dropped > 0 {
            self.warnings
                .push(format!("{} files were too large to keep, and do not come back", extras.dropped));
        }
        self.present.save(self.history, objects.intake()?)?;
        let undone = self.carry_out(&plan, "holdpen undo --redo")?;
        let record = &mut self.present.record;
        if let Some([earlier, _]) = extras.current.filter(|[_, later]| *later == record.current)
            && record.snapshots.iter().any(|own| own.checkpoint == earlier)
        {
            record.current = earlier;
        }
        // What it has had to keep is in no other place, so its journal stays for another try.
        record.journals.pop_if(|_| undone.kept.is_empty());
        record.write(&self.history.record_file).map(|()| undone)
    }

    fn warn(&mut self, is_final: bool, warning: String) -> io::Result<()> {
        (self.consent)(Warning { text: &warning, is_final })
            .then(|| self.warnings.push(warning))
            .ok_or(io::ErrorKind::Interrupted.into())
    }

    /// Returns how many files `--redo` will lack.
    fn make_room(&mut self, plan: &mut Plan) -> io::Result<u64> {
        let was_journaled: Vec<PathBuf> =
            plan.to_restore().filter(|(_, wish)| wish.is_journaled).map(|(path, _)| path.clone()).collect();
        let (count @ 1.., bytes) =
            journal::drop_what_does_not_fit(plan, &self.present, &self.history.objects)
        else {
            return Ok(0);
        };
        let size = Unit::Size(1).format(bytes);
        self.warn(true, format!("{count} files that the sandbox wrote, {size} in all, are too large to keep; `undo --redo` will not bring them back"))?;
        // They may be what has filled the disk, so they go before anything is written.
        for root in 0..self.present.roots.len() {
            let wishes = was_journaled.iter().filter_map(|path| plan.wishes.get(path));
            let junk =
                wishes.filter(|wish| wish.root == root && !wish.is_journaled && wish.change.new.is_none());
            self.restore_at_once(root, junk.map(|wish| wish.change.clone()).collect())?;
        }
        Ok(count)
    }

    fn restore_at_once(&self, root: usize, mut steps: Vec<Change>) -> io::Result<()> {
        if steps.is_empty() {
            return Ok(());
        }
        steps.sort_by(|a, b| a.path.split('/').cmp(b.path.split('/')));
        let fill = |_: &_, hash: &_, file: &_| self.history.objects.copy_to(hash, file);
        let restorer =
            Restorer::new(&fill, &self.present.roots[root].root.0, &self.present.record.draft_name)?;
        restorer.run(&steps).into_iter().collect()
    }

    fn carry_out(&mut self, plan: &Plan, reason: &str) -> io::Result<Undone> {
        let fill = |_: &_, hash: &_, file: &_| self.history.objects.copy_to(hash, file);
        let log = WriteLog::open(&self.history.log_file(&self.present.record))?;
        let Outcome { done, moved, failed } =
            Worker { present: &self.present, fill: &fill, log, reason, brings_commits: false }.run(plan)?;
        let mut open = self
            .present
            .running
            .iter()
            .flat_map(|running| &running.open_files)
            .filter(|file| done.contains(&file.0));
        if let Some(file) = open.next() {
            let file = self.selection.shown(file);
            let more = match open.count() {
                0 => String::new(),
                more => format!(" and {more} more"),
            };
            self.warnings.push(format!("a running command has {file}{more} open, and goes on writing to the old one until it is restarted"));
        }
        let objected = plan.wishes.iter().filter_map(|(path, wish)| match wish.verdict {
            Verdict::Keep(reason) => Some((path.clone(), reason.to_owned())),
            _ => None,
        });
        let kept = plan.kept.iter().cloned().chain(objected).chain(failed);
        Ok(Undone {
            restored: done.iter().map(|path| self.selection.shown(path)).collect(),
            refs: moved,
            kept: kept.map(|(path, reason)| Kept { path: self.selection.shown(&path), reason }).collect(),
            warnings: std::mem::take(&mut self.warnings),
        })
    }
}
