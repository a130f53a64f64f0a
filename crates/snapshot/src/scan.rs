//! Walks one root, on every core, and reads only the files whose stamp has changed.

use std::collections::HashSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use cap_std::fs::Metadata;
use holdpen_model::OrLog;
use holdpen_model::text::{decode, encode, show};
use parking_lot::{Condvar, Mutex};

use crate::contents::{LARGE, copy_hashing};
use crate::folder::{Folder, TO_READ};
use crate::fork::copy::{Copier, Source};
use crate::objects::Intake;
use crate::tree::{self, Content, Item, Node, Stamp, Tree};
use crate::{Progress, platform};

const DEEPEST: usize = 256;
const MOST_THREADS: usize = 8;

pub enum Contents<'a> {
    /// Those of the paths that the function picks. For another file, its stamp stands.
    Keep(&'a Intake<'a>, &'a (dyn Fn(&str) -> bool + Sync)),
    /// A large file of a size that is not among these cannot be what the snapshot has, so its stamp stands for it.
    Compare(HashSet<u64>),
    /// The tree is then that of the copy.
    Copy(&'a Copier<'a>),
}

pub struct Scan<'a> {
    pub root: &'a Path,
    pub left_out: &'a Path,
    pub earlier: &'a Tree,
    pub contents: Contents<'a>,
    pub progress: Progress<'a>,
}

struct Job {
    parent: Arc<Folder>,
    path: String,
}

struct Walk<'a> {
    scan: &'a Scan<'a>,
    left_out: Option<String>,
    began: Duration,
    state: Mutex<State>,
    has_news: Condvar,
}

struct State {
    waiting: Vec<Job>,
    at_work: usize,
    tree: Tree,
    closed: Vec<String>,
    failure: Option<io::Error>,
    seen: u64,
    next_report: Instant,
}

impl Scan<'_> {
    pub fn run(&self) -> io::Result<Tree> {
        self.walk().map_err(|cause| io::Error::new(cause.kind(), format!("{}: {cause}", show(self.root))))
    }

    fn walk(&self) -> io::Result<Tree> {
        let (parent, name) = self
            .root
            .parent()
            .zip(self.root.file_name())
            .ok_or_else(|| io::Error::other("it is the top of a disk"))?;
        let top = match Folder::above(self.root) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(Tree::default()),
            top => top?,
        };
        let next_report = Instant::now() + Duration::from_secs(1);
        let walk = Walk {
            scan: self,
            left_out: self
                .left_out
                .strip_prefix(parent)
                .ok()
                .map(|path| path.iter().map(encode).collect::<Vec<_>>().join("/")),
            began: SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default(),
            state: Mutex::new(State {
                waiting: Vec::new(),
                at_work: 0,
                tree: Tree::default(),
                closed: Vec::new(),
                failure: None,
                seen: 0,
                next_report,
            }),
            has_news: Condvar::new(),
        };
        walk.note(&top, "", [(name.into(), top.dir.symlink_metadata(name))].into_iter())?;
        std::thread::scope(|scope| {
            for _ in 1..std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS) {
                std::thread::Builder::new()
                    .spawn_scoped(scope, || walk.work())
                    .or_log("start a thread for the scan");
            }
            walk.work();
        });
        let State { mut tree, closed, failure, .. } = walk.state.into_inner();
        for (folder, name) in closed.iter().map(|path| tree::split(path)) {
            tree.0
                .get_mut(folder)
                .into_iter()
                .flatten()
                .filter(|item| item.name == name)
                .for_each(|item| item.node.content = Content::Closed);
        }
        failure.map_or(Ok(tree), Err)
    }
}

impl Walk<'_> {
    fn work(&self) {
        let mut state = self.state.lock();
        loop {
            self.has_news.wait_while(&mut state, |state| state.waiting.is_empty() && state.at_work > 0);
            let Some(job) = state.waiting.pop() else { return };
            if state.failure.is_none() {
                state.at_work += 1;
                let listed = parking_lot::MutexGuard::unlocked(&mut state, || self.list(job));
                state.failure = state.failure.take().or(listed.err());
                state.at_work -= 1;
            }
            self.has_news.notify_all();
        }
    }

    fn list(&self, Job { parent, path }: Job) -> io::Result<()> {
        let open = || {
            let folder = parent.enter(decode(tree::split(&path).1).as_ref(), TO_READ)?;
            let entries: Vec<_> = folder.dir.entries()?.collect::<io::Result<_>>()?;
            Ok::<_, io::Error>((folder, entries))
        };
        match (path.matches('/').count() < DEEPEST).then(open) {
            Some(Ok((folder, entries))) => self.note(
                &folder,
                &path,
                entries.iter().map(|entry| (entry.file_name().into(), entry.metadata())),
            ),
            _ => {
                self.state.lock().closed.push(path);
                Ok(())
            }
        }
    }

    fn note(
        &self,
        folder: &Arc<Folder>,
        path: &str,
        entries: impl Iterator<Item = (PathBuf, io::Result<Metadata>)>,
    ) -> io::Result<()> {
        let (earlier, mut items, mut jobs) = (self.scan.earlier.items(path), Vec::new(), Vec::new());
        let copy = match self.scan.contents {
            Contents::Copy(copier) => Some((copier, copier.destination(path)?)),
            _ => None,
        };
        for (raw_name, metadata) in entries {
            let name = encode(&raw_name);
            let metadata = match metadata {
                Ok(metadata) => metadata,
                Err(cause) if cause.kind() == ErrorKind::NotFound => continue,
                Err(_) => {
                    items.push(Item {
                        name,
                        node: Node { content: Content::Closed, mode: 0, owner: (0, 0) },
                        stamp: None,
                    });
                    continue;
                }
            };
            if metadata.is_dir() {
                let path = tree::join(path, &name);
                if self.left_out.as_ref() == Some(&path) {
                    continue;
                }
                jobs.push(Job { parent: Arc::clone(folder), path });
            }
            let stamp =
                platform::stamp(&metadata).filter(|stamp| metadata.is_file() && self.is_settled(stamp));
            let known = tree::find(earlier, &name).filter(|item| stamp.is_some() && item.stamp == stamp);
            let (content, stamp) = match (known.map(|item| &item.node.content), &copy) {
                (Some(known @ Content::File { size, .. }), _) if *size == metadata.len() => {
                    (known.clone(), stamp)
                }
                (_, Some((copier, destination))) => {
                    self.report(&mut self.state.lock(), items.len() as u64);
                    let (path, root, is_settled) =
                        (&tree::join(path, &name), self.scan.root, stamp.is_some());
                    let source =
                        Source { folder, name: &raw_name, path, metadata: &metadata, is_settled, root };
                    let Some(copied) = copier.take(&source, destination)? else { continue };
                    copied
                }
                _ if metadata.is_file() => {
                    self.report(&mut self.state.lock(), items.len() as u64);
                    (self.read(folder, &raw_name, &tree::join(path, &name), &metadata)?, stamp)
                }
                _ if metadata.is_symlink() => {
                    let target = folder.dir.read_link_contents(&raw_name);
                    (target.map_or(Content::Closed, |target| Content::Link(encode(target))), None)
                }
                _ => (if metadata.is_dir() { Content::Folder } else { Content::Special }, None),
            };
            items.push(Item {
                name,
                node: Node { content, mode: platform::mode(&metadata), owner: platform::owner(&metadata) },
                stamp,
            });
        }
        items.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        let mut state = self.state.lock();
        state.seen += items.len() as u64;
        state.waiting.append(&mut jobs);
        state.tree.0.insert(path.into(), items);
        self.report(&mut state, 0);
        Ok(())
    }

    fn report(&self, state: &mut State, more: u64) {
        if Instant::now() > state.next_report {
            state.next_report = Instant::now() + Duration::from_millis(500);
            (self.scan.progress)(state.seen + more);
        }
    }

    /// A file that has only just changed could change again within the same tick of its clock.
    fn is_settled(&self, Stamp { changed: (seconds, nanoseconds), .. }: &Stamp) -> bool {
        let tick = if *nanoseconds == 0 { Duration::from_secs(2) } else { Duration::from_millis(20) };
        Duration::new(seconds.unsigned_abs(), *nanoseconds) + tick < self.began
    }

    /// Only a failure to keep it is an error.
    fn read(
        &self,
        folder: &Arc<Folder>,
        name: &Path,
        path: &str,
        metadata: &Metadata,
    ) -> io::Result<Content> {
        let (size, stamp) = (metadata.len(), platform::stamp(metadata));
        let stand_in = match &self.scan.contents {
            Contents::Keep(_, is_picked) => stamp.filter(|stamp| self.is_settled(stamp) && !is_picked(path)),
            Contents::Compare(sizes) => stamp.filter(|_| size > LARGE && !sizes.contains(&size)),
            Contents::Copy(_) => None,
        };
        if let Some(stamp) = stand_in {
            return Ok(Content::File { size, hash: stamp.as_hash() });
        }
        let Ok((file, size)) = folder.read(name) else { return Ok(Content::Closed) };
        match self.scan.contents {
            Contents::Keep(intake, _) => intake.take(&file, size),
            _ => copy_hashing(&file, size, None).map(|(size, hash)| Content::File { size, hash }),
        }
    }
}
