//! Scans the roots, and gives each change since the last scan its author.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use holdpen_model::error::allow_missing;
use holdpen_model::{OrLog, RawPath};

use crate::authors::{Author, Authors};
use crate::contents::LARGE;
use crate::history::{History, Running, Tracking, log_file};
use crate::objects::{Intake, Objects};
use crate::record::{Inherited, LogPosition, Object, Record, RootTree, Snapshot};
use crate::root::Root;
use crate::scan::{Contents, Scan};
use crate::tree::{Item, Node, Tree};
use crate::turns::{Interval, Reading};
use crate::write_log::{self, WriteLog};

/// A root at a snapshot, and now.
pub struct Moments {
    pub root: Root,
    /// `None` where the snapshot does not cover it.
    pub before: Option<Arc<Tree>>,
    pub now: Arc<Tree>,
    /// Set if `now` is among the objects.
    pub stored: Option<Object>,
}

/// A checkpoint that has not been saved.
pub struct Present {
    pub record: Record,
    pub roots: Vec<Moments>,
    pub authors: Authors,
    /// The checkpoint of the snapshot that `before` is of.
    pub since: u64,
    pub running: Option<Running>,
    /// By the exact clock, when the scan began.
    pub began: SystemTime,
}

/// A checkpoint whose scan is to come.
pub struct Begun {
    pub record: Record,
    running: Option<Running>,
    log_length: u64,
    began: [SystemTime; 2],
}

/// Loads each tree once.
pub struct Trees<'a> {
    objects: &'a Objects,
    loaded: Vec<(Object, Arc<Tree>)>,
}

impl<'a> Trees<'a> {
    pub fn new(objects: &'a Objects) -> Self {
        Self { objects, loaded: Vec::new() }
    }

    pub fn load(&mut self, object: Object) -> io::Result<Arc<Tree>> {
        if let Some((_, tree)) = self.loaded.iter().find(|(own, _)| *own == object) {
            return Ok(Arc::clone(tree));
        }
        let tree = Arc::new(self.objects.load(&object.0)?);
        self.loaded.push((object, Arc::clone(&tree)));
        Ok(tree)
    }
}

impl Begun {
    /// `new_roots` join those that the record has.
    pub fn new(history: &History<'_>, record: Record, new_roots: &[PathBuf]) -> io::Result<Self> {
        let log = history.log_file(&record);
        // One that is missing while commands run is a gap.
        if record.checkpoint.period.is_none() && !log.exists() {
            WriteLog::open(&log)?;
        }
        let log_length = log.metadata().map_or(0, |metadata| metadata.len());
        let known = record.checkpoint.trees.iter().map(|own| own.root.0.clone());
        let tracking =
            Tracking { log: RawPath(log), roots: known.chain(new_roots.iter().map(RawPath::new)).collect() };
        let running = (history.flush)(&tracking).map_err(io::Error::other)?;
        Ok(Self { record, running, log_length, began: [holdpen_sys::files::file_clock(), SystemTime::now()] })
    }

    /// `roots` are those that have just been scanned. The others that any snapshot has are scanned here.
    pub fn finish(
        self,
        history: &History<'_>,
        mut roots: Vec<Moments>,
        trees: &mut Trees<'_>,
        snapshot: Option<&Snapshot>,
    ) -> io::Result<Present> {
        let Self { mut record, running, log_length, began: [by_file_clock, began] } = self;
        let is_wanted = |own: &&RootTree| {
            record.snapshots.iter().flat_map(|one| &one.trees).any(|one| one.root == own.root)
        };
        let mut starts: Vec<(Root, Arc<Tree>)> = Vec::new();
        for RootTree { root, tree } in record.checkpoint.trees.iter().filter(is_wanted) {
            let start = trees.load(*tree)?;
            if roots.iter().all(|own| own.root != *root) {
                let covered =
                    snapshot.and_then(|snapshot| snapshot.trees.iter().find(|own| own.root == *root));
                let before = covered.map(|own| trees.load(own.tree)).transpose()?;
                let now = compare(history, root, before.as_deref(), &start)?;
                let (now, stored) =
                    if now == *start { (Arc::clone(&start), Some(*tree)) } else { (Arc::new(now), None) };
                roots.push(Moments { root: root.clone(), before, now, stored });
            }
            starts.push((root.clone(), start));
        }
        let mut authors = earlier_authors(history, &mut record, trees)?;
        let (last, period) = (&record.checkpoint, running.as_ref().map(|running| running.period));
        let at_start = |path: &Path| starts.iter().find_map(|(root, tree)| tree.item(&root.in_tree(path)?));
        let interval = Interval {
            number: last.number + 1,
            read_before: last.log.read_to,
            had_commands: last.period.is_some(),
            missed_end: last.period.is_some() && last.period != period,
            at_start: &at_start,
        };
        let entries = write_log::read(&history.log_file(&record), last.log.unsettled_from);
        let (read_to, number) = (entries.end, interval.number);
        let mut reading = Reading::new(entries, &interval, &mut authors);
        let doubts = std::mem::take(&mut reading.doubts);
        reading.add_to(&mut authors, changed_paths(&starts, &roots), &interval);

        let last = &mut record.checkpoint;
        last.doubts.retain(|(reason, _)| !doubts.contains(reason));
        last.doubts.extend(doubts.into_iter().map(|reason| (reason, number)));
        last.doubts.dedup();
        last.log = LogPosition { unsettled_from: log_length.min(read_to), read_to, ..last.log };
        (last.number, last.began, last.period) = (number, by_file_clock, period);
        Ok(Present {
            record,
            roots,
            authors,
            since: snapshot.map_or(number, |own| own.checkpoint),
            running,
            began,
        })
    }
}

fn compare(history: &History<'_>, root: &Root, before: Option<&Tree>, start: &Tree) -> io::Result<Tree> {
    let sizes = before.into_iter().flat_map(Tree::files).map(|(size, _)| size).filter(|size| *size > LARGE);
    let contents = Contents::Compare(sizes.collect());
    Scan { root: &root.0, left_out: &history.state, earlier: start, contents, progress: history.progress }
        .run()
}

/// Each with whether it exists now.
fn changed_paths(starts: &[(Root, Arc<Tree>)], roots: &[Moments]) -> HashMap<PathBuf, bool> {
    let mut changed = HashMap::new();
    for (root, start) in starts {
        for now in
            roots.iter().filter(|own| own.root == *root && !Arc::ptr_eq(start, &own.now)).map(|own| &own.now)
        {
            // One scan may have hashed a file for which the other let its stamp stand.
            let stamp = |tree: &Tree, path: &str| tree.item(path).and_then(|item: &Item| item.stamp);
            let is_same = |path: &str| stamp(start, path).is_some_and(|old| Some(old) == stamp(now, path));
            let changes = start.changes_to(now).into_iter().filter(|change| !is_same(&change.path));
            changed.extend(changes.map(|change| (root.on_host(&change.path), change.new.is_some())));
        }
    }
    changed
}

fn earlier_authors(history: &History<'_>, record: &mut Record, trees: &mut Trees<'_>) -> io::Result<Authors> {
    let Some(Inherited { changed_by_user, is_unsure }) = record.checkpoint.inherited.take() else {
        let stored = record.checkpoint.authors.filter(|_| !record.snapshots.is_empty());
        return Ok(stored.map(|own| history.objects.load(&own.0)).transpose()?.unwrap_or_default());
    };
    let mut authors = Authors::default();
    let befores = record.snapshots.first().into_iter().flat_map(|snapshot| &snapshot.trees);
    for ((before, RootTree { root, tree }), by_user) in
        befores.zip(&record.checkpoint.trees).zip(changed_by_user)
    {
        for change in trees.load(before.tree)?.changes_to(&*trees.load(*tree)?) {
            let changes = authors.of(&root.on_host(&change.path));
            changes.add_sandbox(1);
            is_unsure.then(|| changes.add_others(1, None, true));
        }
        for path in by_user {
            authors.of(&root.on_host(&path)).add_others(1, None, false);
        }
    }
    Ok(authors)
}

impl Present {
    /// Against the snapshot of this name, or else the current one.
    pub fn look(history: &History<'_>, record: Record, snapshot: &Snapshot) -> io::Result<Self> {
        Begun::new(history, record, &[])?.finish(
            history,
            Vec::new(),
            &mut Trees::new(&history.objects),
            Some(snapshot),
        )
    }

    /// Commits the intake, and writes the record. Returns the bytes that the disk has gained.
    pub fn save(&mut self, history: &History<'_>, intake: Intake<'_>) -> io::Result<u64> {
        let oldest = self.record.snapshots.iter().map(|own| own.checkpoint).min().unwrap_or(u64::MAX);
        self.authors.forget_before(oldest);
        let last = &mut self.record.checkpoint;
        last.doubts.retain(|(_, checkpoint)| *checkpoint > oldest);
        last.authors = Some(Object(intake.save(&self.authors)?));
        last.trees.clear();
        for Moments { root, now, stored, .. } in &mut self.roots {
            let tree = stored.map_or_else(|| intake.save(&**now).map(Object), Ok)?;
            last.trees.push(RootTree { root: root.clone(), tree: *stored.insert(tree) });
        }
        let old = last.log;
        // While no command runs, nobody else has the log open.
        if last.period.is_none() && old.read_to > 0 {
            last.log = LogPosition { generation: old.generation + 1, ..LogPosition::default() };
        }
        let (gained, log) = (intake.commit()?, log_file(&history.record_file, old.generation));
        WriteLog::open(&history.log_file(&self.record))?;
        self.record.write(&history.record_file)?;
        match self.record.checkpoint.log.generation == old.generation {
            true => crate::platform::free_start(&log, old.unsettled_from),
            false => allow_missing(std::fs::remove_file(log)),
        }
        .or_log("free the write log that has been read");
        Ok(gained)
    }

    /// A difference that nobody is known for is not the sandbox's.
    pub fn author(&self, path: &Path) -> Author {
        self.authors.since(self.since, path).unwrap_or(Author::Others)
    }

    /// The roots that the snapshot covers, each with its tree then and now.
    pub fn covered(&self) -> impl Iterator<Item = (&Root, &Tree, &Tree)> {
        self.roots.iter().filter_map(|own| Some((&own.root, own.before.as_deref()?, &*own.now)))
    }

    /// What a path was at the snapshot, and what it is now.
    pub fn nodes(&self, path: &Path) -> [Option<&Node>; 2] {
        let nodes = |(root, before, now): (&Root, _, _)| {
            root.in_tree(path).map(|own| [before, now].map(|tree| Tree::get(tree, &own)))
        };
        self.covered().find_map(nodes).unwrap_or_default()
    }

    /// Why the sandbox's changes may not all be told from those of others.
    pub fn doubts(&self) -> impl Iterator<Item = &str> {
        let doubts = self.record.checkpoint.doubts.iter();
        doubts.filter(|(_, checkpoint)| *checkpoint > self.since).map(|(reason, _)| reason.as_str())
    }
}
