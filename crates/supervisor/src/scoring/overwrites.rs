//! Tells a file that is edited from one whose contents are thrown away. Both start with the same call, so the file is
//! looked at again once it has been closed.

use std::collections::{HashSet, VecDeque};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use holdpen_model::RawPath;
use holdpen_model::audit::Event;
use holdpen_model::text::decode;
use holdpen_model::time::Timestamp;
use holdpen_sys::handles;

const SAMPLE: u64 = 8 << 10;
/// Each costs a `stat` at every later change.
const MOST_WATCHED: usize = 64;
/// A file that has not changed this long after its opening is no longer watched.
const PATIENCE: Duration = Duration::from_secs(2);

/// The start of a file.
#[derive(Hash)]
pub struct Sample(Vec<u8>);

impl Sample {
    /// `None` for anything but a plain file.
    pub fn of(path: &Path) -> Option<Self> {
        // Opening a FIFO would wake its writer.
        path.symlink_metadata().ok().filter(|own| own.is_file())?;
        let file = handles::open_folder(path.parent()?)
            .ok()?
            .open_with(path.file_name()?, &handles::reading())
            .ok()?;
        let mut bytes = Vec::new();
        file.metadata().ok().filter(|own| own.is_file())?;
        file.take(SAMPLE).read_to_end(&mut bytes).ok().map(|_| Self(bytes))
    }

    /// An edit keeps a third of a text's words. A converter keeps the format, which a binary file starts with.
    pub fn lives_on_in(&self, Self(new): &Self) -> bool {
        let Self(old) = self;
        let words = |bytes| -> HashSet<&[u8]> {
            <[u8]>::split(bytes, |byte| byte.is_ascii() && !byte.is_ascii_alphanumeric())
                .filter(|word| !word.is_empty())
                .collect()
        };
        if old.contains(&0) {
            return old.get(..3) == new.get(..3);
        }
        let (is_as_long, old, new) = (old.len() == new.len(), words(old), words(new));
        // An edit of a file that is one word, such as a number, can keep none.
        old.intersection(&new).count() * 3 >= old.len() || (is_as_long && old.len() == 1 && new.len() == 1)
    }
}

struct Watched {
    path: PathBuf,
    before: Sample,
    /// Its time and size when it was last looked at.
    stamp: Option<(SystemTime, u64)>,
    looks_lost: bool,
    /// `None` once the call has been counted as a loss.
    event: Option<Event>,
    is_unlinked: bool,
    since: Timestamp,
}

#[derive(Default)]
pub struct Overwrites {
    /// Newest first.
    watched: VecDeque<Watched>,
    /// A command has deleted a file and made it again, as `tar` and `install` do.
    replaces_by_unlinking: bool,
}

fn stamp(path: &Path) -> Option<(SystemTime, u64)> {
    path.symlink_metadata().and_then(|own| Ok((own.modified()?, own.len()))).ok()
}

pub fn path_of(event: &Event) -> PathBuf {
    decode(event.details.resolved.as_ref().unwrap_or(&event.target)).into()
}

impl Overwrites {
    /// For a call that is about to open the file for writing.
    pub fn watch(&mut self, path: &Path, event: &Event) {
        if self.watched.iter().all(|own| own.path != path) {
            self.add(path, Some(event), false);
        }
    }

    /// For a call that is about to delete the file. Returns whether the next call decides if that is a loss.
    pub fn watch_unlinked(&mut self, path: &Path, event: &Event) -> bool {
        self.watched.retain(|own| own.path != path);
        let waits = self.replaces_by_unlinking;
        self.add(path, waits.then_some(event), true) && waits
    }

    fn add(&mut self, path: &Path, event: Option<&Event>, is_unlinked: bool) -> bool {
        let Some(before) = Sample::of(path).filter(|sample| !sample.0.is_empty()) else { return false };
        let (stamp, event, since) = (stamp(path), event.cloned(), Timestamp::now());
        self.watched.truncate(MOST_WATCHED - 1);
        self.watched.push_front(Watched {
            path: path.into(),
            before,
            stamp,
            looks_lost: false,
            event,
            is_unlinked,
            since,
        });
        true
    }

    /// The files that have been emptied or replaced, each with the call that did it. `next` is about to be made.
    pub fn take_lost(
        &mut self,
        next: Option<&Event>,
        open_files: &dyn Fn() -> Vec<RawPath>,
    ) -> Vec<(PathBuf, Event)> {
        self.look();
        let mut open = Vec::new();
        // An editor empties a file before it writes it, and may have finished by the time that we have the list.
        if self.watched.iter().any(|own| own.looks_lost && own.stamp.is_some()) {
            open = open_files();
            self.look();
        }
        let is_in_use = |own: &Watched| match own.stamp {
            Some(_) => open.iter().any(|file| file.0 == own.path),
            None => next.is_some_and(|next| path_of(next) == own.path),
        };
        let lost: VecDeque<Watched>;
        (lost, self.watched) =
            std::mem::take(&mut self.watched).into_iter().partition(|own| own.looks_lost && !is_in_use(own));
        lost.into_iter().filter_map(|own| Some((own.path, own.event?))).collect()
    }

    pub fn forget(&mut self) {
        *self = Self::default();
    }

    fn look(&mut self) {
        self.watched.retain_mut(|own| {
            let now = stamp(&own.path);
            if std::mem::replace(&mut own.stamp, now) == now {
                return own.looks_lost || Timestamp::now().since(own.since) < PATIENCE;
            }
            own.looks_lost =
                Sample::of(&own.path).map_or(own.is_unlinked, |after| !own.before.lives_on_in(&after));
            self.replaces_by_unlinking |= own.is_unlinked && !own.looks_lost;
            own.looks_lost
        });
    }
}
