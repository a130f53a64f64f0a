//! Notes each path that commands are about to change, and anyone else who writes it afterwards.
//!
//! A write through a descriptor is never trapped. But inotify reports each file that is closed after writing, and the
//! watch has reported each that a command opened. A close without such an opening is someone else's.

use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::SystemTime;

use holdpen_model::audit::{Action, Event};
use holdpen_model::text::decode;
use holdpen_model::{OrLog, RawPath};
use parking_lot::Mutex;

use super::found::{Keeper, can_be_made_again};
use super::notifier::{Notice, Notifier};
use super::ref_moves::RefMoves;
use crate::history::Tracking;
use crate::platform;
use crate::tree::{Content, holds};
use crate::write_log::{self, Entry, WriteLog};

/// Each takes some 30 bytes.
const MOST_PATHS: usize = 2_000_000;
/// Each thread has at most one call under way.
const MOST_UNDER_WAY: usize = 64;
const TOO_MANY: &str = "its commands wrote more files than can be listed";

pub struct TrackedFiles {
    own: Weak<Mutex<Self>>,
    log: Log,
    roots: Vec<RawPath>,
    /// A file that has not changed since is in the checkpoint.
    since: SystemTime,
    hasher: RandomState,
    /// By the hashes of their paths, as is the next.
    touched: HashMap<u64, Touched>,
    last_changed_by_others: HashSet<u64>,
    linked_inodes: HashSet<u64>,
    under_way: VecDeque<PathBuf>,
    /// `Some(None)` once it has failed.
    notifier: Option<Option<Notifier>>,
    keeper: Keeper,
    ref_moves: RefMoves,
}

#[derive(Clone, Copy, Default)]
struct Touched {
    /// The notices that the commands' own calls will yet cause.
    opens: u16,
    arrivals: u16,
    /// Whether the log has had its writing, and its removal, since the last flush.
    is_logged: [bool; 2],
}

#[derive(Default)]
struct Log {
    file: Option<(RawPath, WriteLog)>,
    bytes: u64,
}

impl Log {
    fn add(&mut self, entry: Entry) {
        let Some((path, log)) = &self.file else { return };
        let is_full = self.bytes > write_log::MOST_BYTES;
        match log
            .append(&[if is_full { Entry::Gap(TOO_MANY.into()) } else { entry }])
            .or_log("add to the write log")
        {
            Some(bytes) if !is_full => return self.bytes += bytes,
            Some(_) => {}
            // Its absence tells the next checkpoint, and needs no room on the disk.
            None => drop(std::fs::remove_file(path).or_log("remove the write log")),
        }
        self.file = None;
    }
}

impl TrackedFiles {
    pub fn new(state: &Path) -> Arc<Mutex<Self>> {
        Arc::new_cyclic(|own| {
            Mutex::new(Self {
                own: own.clone(),
                log: Log::default(),
                roots: Vec::new(),
                since: holdpen_sys::files::file_clock(),
                hasher: RandomState::new(),
                touched: HashMap::new(),
                last_changed_by_others: HashSet::new(),
                linked_inodes: HashSet::new(),
                under_way: VecDeque::new(),
                notifier: None,
                keeper: Keeper::new(state),
                ref_moves: RefMoves::default(),
            })
        })
    }

    /// For the start of a checkpoint.
    pub fn follow(&mut self, Tracking { log, roots }: &Tracking, blindness: Option<&str>) {
        self.drain();
        let was_lost = !log.exists();
        let file = WriteLog::open(log).or_log("open the write log").map(|file| (log.clone(), file));
        file.iter().for_each(|(_, file)| file.mark_time());
        (self.log, self.roots) = (Log { file, bytes: 0 }, roots.clone());
        self.touched.values_mut().for_each(|touched| touched.is_logged = [false; 2]);
        self.linked_inodes.iter().for_each(|inode| self.log.add(Entry::TouchInode(*inode)));
        if let Some(reason) = blindness.or(was_lost.then_some("the list of its writes could not be kept")) {
            self.log.add(Entry::Gap(reason.into()));
        }
        if matches!(self.notifier, Some(None)) {
            self.give_up_watching();
        }
    }

    /// These may change after the checkpoint's scan, without another call.
    pub fn note_unsettled(&mut self, open_files: &[RawPath]) {
        for path in open_files {
            // It was opened before there was a snapshot.
            let is_new = !self.touched.contains_key(&self.key(path));
            if self.touch(path, false) && is_new {
                self.expect(path, Notice::Closed);
            }
        }
        for path in std::mem::take(&mut self.under_way) {
            if self.touched.contains_key(&self.key(&path)) {
                self.log.add(Entry::Touch { path: RawPath(path), removes: true, found: None });
            }
        }
    }

    /// No snapshot has what these hold now.
    pub fn keep_before_changing<'a>(&mut self, paths: impl Iterator<Item = &'a Path>) {
        self.last_changed_by_others = paths.map(|path| self.key(path)).collect();
    }

    pub fn observe(&mut self, Event { action, target, details, .. }: &Event) {
        self.drain();
        let path = PathBuf::from(decode(details.resolved.as_ref().unwrap_or(target)));
        let to =
            details.resolved_to.as_ref().or(details.to.as_ref()).filter(|_| *action == Action::FileRename);
        match to.map(|to| PathBuf::from(decode(to))) {
            Some(to) => self.rename(&path, &to, details.exchanges),
            None if self.touch(&path, *action == Action::FileDelete)
                && matches!(&*details.operation, "open" | "checkout")
                && *action == Action::FileWrite =>
            {
                self.expect(&path, Notice::Closed);
            }
            None => {}
        }
        if self.root_of(&path).is_some() {
            let is_own = |file: &Path| self.touched.contains_key(&self.hasher.hash_one(file));
            self.ref_moves
                .observe(*action, &path, &is_own)
                .into_iter()
                .for_each(|moved| self.log.add(Entry::Ref(moved)));
        }
    }

    fn rename(&mut self, from: &Path, to: &Path, exchanges: bool) {
        let is_folder = |path: &Path| path.symlink_metadata().is_ok_and(|own| own.is_dir());
        // It will fail. `mv FILE FOLDER` tries that first.
        if !exchanges
            && is_folder(to)
            && (!is_folder(from) || to.read_dir().is_ok_and(|mut all| all.next().is_some()))
        {
            return;
        }
        if self.root_of(from).is_none() && self.touch(to, false) {
            self.log.add(Entry::TouchBeneath(RawPath::new(to)));
            // The broker saves a file that is granted alone by writing it in place.
            if self.roots.iter().any(|root| root.0 == to) {
                self.expect(to, Notice::Closed);
            }
        } else {
            self.move_tree(from, to);
        }
        self.expect(to, Notice::Arrived);
        if exchanges {
            self.move_tree(to, from);
            self.expect(from, Notice::Arrived);
        }
    }

    fn move_tree(&mut self, from: &Path, to: &Path) {
        let (mut waiting, mut folders) = (vec![(from.to_owned(), to.to_owned())], Vec::new());
        while let Some((from, to)) =
            waiting.pop().filter(|(from, _)| self.log.file.is_some() && self.root_of(from).is_some())
        {
            let (is_lost, key) = (self.touch_keeping(&from, true) == Some(false), self.key(&from));
            let opens = self.touched.get_mut(&key).map_or(0, |touched| std::mem::take(&mut touched.opens));
            if self.touch(&to, false) {
                (0..opens).for_each(|_| self.expect(&to, Notice::Closed));
                // Someone else's contents that were too large to keep are now only here.
                if is_lost {
                    self.note_others(&to, None);
                }
            }
            if from.symlink_metadata().is_ok_and(|own| own.is_dir()) {
                let names = from.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
                waiting.extend(names.map(|name| (from.join(&name), to.join(&name))));
                folders.push((from, to));
            }
        }
        folders.iter().for_each(|(from, to)| self.watch(from, to));
    }

    /// `false` for a path outside the roots.
    fn touch(&mut self, path: &Path, removes: bool) -> bool {
        self.touch_keeping(path, removes).is_some()
    }

    /// Returns whether all that someone else may have put there is kept.
    fn touch_keeping(&mut self, path: &Path, removes: bool) -> Option<bool> {
        let (root, key) = (self.root_of(path)?.to_owned(), self.key(path));
        path.parent().into_iter().for_each(|folder| self.watch(folder, folder));
        self.under_way.truncate(MOST_UNDER_WAY - 1);
        self.under_way.push_front(path.into());
        let found = (!self.touched.contains_key(&key)).then(|| self.find(&root, path)).flatten();
        let is_kept = found.as_ref().is_none_or(|found| {
            !holds(found.node.as_ref(), &Content::Closed) || can_be_made_again(&root, path)
        });
        let is_watched = matches!(self.notifier, Some(Some(_)));
        if self.touched.len() >= MOST_PATHS {
            self.log.bytes = u64::MAX;
            self.touched.clear();
        }
        let is_logged = &mut self.touched.entry(key).or_default().is_logged[usize::from(removes)];
        // Without notices, holdpen's own write in between would go unseen.
        if !std::mem::replace(is_logged, is_watched) {
            self.log.add(Entry::Touch { path: RawPath::new(path), removes, found });
        }
        self.keeper.release();
        Some(is_kept)
    }

    /// `None` where it is as the checkpoint has it, and nobody else's.
    fn find(&mut self, root: &Path, path: &Path) -> Option<write_log::Found> {
        let metadata = platform::metadata_at(path);
        if let Some(inode) = metadata.as_ref().and_then(platform::shared_inode) {
            // It has been written by another of its names.
            self.linked_inodes.insert(inode).then_some(())?;
            self.log.add(Entry::TouchInode(inode));
        }
        let is_old =
            metadata.as_ref().and_then(platform::stamp).is_some_and(|stamp| stamp.time() < self.since);
        (!is_old || self.last_changed_by_others.contains(&self.key(path)))
            .then(|| self.keeper.keep(root, path, metadata.as_ref()))
    }

    fn expect(&mut self, path: &Path, notice: Notice) {
        if let Some(touched) = self.touched.get_mut(&self.hasher.hash_one(path)) {
            let count = if notice == Notice::Closed { &mut touched.opens } else { &mut touched.arrivals };
            *count = count.saturating_add(1);
        }
    }

    fn drain(&mut self) {
        let Some(Some(notifier)) = &mut self.notifier else { return };
        for notice in notifier.drain() {
            let Some((path, notice)) = notice else { return self.give_up_watching() };
            let Some(touched) = self.touched.get_mut(&self.hasher.hash_one(&path)) else { continue };
            let count = if notice == Notice::Closed { &mut touched.opens } else { &mut touched.arrivals };
            match count.checked_sub(1) {
                Some(fewer) => *count = fewer,
                None => self.note_others(&path, platform::stamp_at(&path).map(|stamp| stamp.inode)),
            }
        }
    }

    /// The next touch is then a first one, and keeps what they have left.
    fn note_others(&mut self, path: &Path, inode: Option<u64>) {
        self.touched.remove(&self.hasher.hash_one(path));
        self.log.add(Entry::ByOthers { path: RawPath::new(path), inode });
    }

    fn watch(&mut self, folder: &Path, soon_at: &Path) {
        if self.notifier.is_none() {
            let own = self.own.clone();
            let wake = move || own.upgrade().into_iter().for_each(|own| own.lock().hear());
            match Notifier::start(wake).or_log("start inotify") {
                Some(notifier) => self.notifier = Some(Some(notifier)),
                None => self.give_up_watching(),
            }
        }
        if let Some(Some(notifier)) = &mut self.notifier
            && notifier.watch(folder, soon_at).or_log("watch a folder").is_none()
        {
            self.give_up_watching();
        }
    }

    fn hear(&mut self) {
        self.drain();
        self.log.file.iter().for_each(|(_, file)| file.mark_time());
    }

    fn give_up_watching(&mut self) {
        self.notifier = Some(None);
        self.log.add(Entry::Doubt("holdpen could not watch its files with inotify".into()));
    }

    fn root_of(&self, path: &Path) -> Option<&Path> {
        self.roots.iter().map(|root| &**root).find(|root| path.starts_with(root))
    }

    fn key(&self, path: &Path) -> u64 {
        self.hasher.hash_one(path)
    }
}
