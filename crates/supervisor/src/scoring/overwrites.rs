//! Tells a file that is edited from one whose contents are thrown away. Both start with the same call, so the file is
//! looked at again once it has been closed.

use std::collections::{HashSet, VecDeque};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use holdpen_model::RawPath;
use holdpen_model::audit::Event;
use holdpen_model::time::Timestamp;
use holdpen_sys::handles;

const SAMPLE: u64 = 8 << 10;
/// Each costs a `stat` at every later change.
const MOST_WATCHED: usize = 64;
/// A file that has not changed this long after its opening is no longer watched.
const PATIENCE: Duration = Duration::from_secs(2);

/// The start of a file.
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
        let (old, new) = (words(old), words(new));
        old.intersection(&new).count() * 3 >= old.len()
    }
}

struct Watched {
    path: PathBuf,
    before: Sample,
    /// Its time and size when it was last looked at.
    stamp: Option<(SystemTime, u64)>,
    looks_lost: bool,
    event: Event,
}

#[derive(Default)]
pub struct Overwrites(VecDeque<Watched>);

fn stamp(path: &Path) -> Option<(SystemTime, u64)> {
    path.symlink_metadata().and_then(|own| Ok((own.modified()?, own.len()))).ok()
}

impl Overwrites {
    /// For a call that is about to open the file for writing.
    pub fn watch(&mut self, path: &Path, event: &Event) {
        if self.0.iter().all(|own| own.path != path)
            && let Some(before) = Sample::of(path).filter(|sample| !sample.0.is_empty())
        {
            self.0.truncate(MOST_WATCHED - 1);
            self.0.push_front(Watched {
                path: path.into(),
                before,
                stamp: stamp(path),
                looks_lost: false,
                event: event.clone(),
            });
        }
    }

    /// The files that have been emptied or replaced, each with the call that did it.
    pub fn take_lost(&mut self, open_files: &dyn Fn() -> Vec<RawPath>) -> Vec<(PathBuf, Event)> {
        self.look();
        if self.0.iter().all(|own| !own.looks_lost) {
            return Vec::new();
        }
        // An editor empties a file before it writes it, and may have finished by the time that we have the list.
        let open = open_files();
        self.look();
        let is_lost = |own: &Watched| own.looks_lost && open.iter().all(|file| file.0 != own.path);
        let lost: VecDeque<Watched>;
        (lost, self.0) = std::mem::take(&mut self.0).into_iter().partition(is_lost);
        lost.into_iter().map(|own| (own.path, own.event)).collect()
    }

    pub fn forget(&mut self) {
        self.0.clear();
    }

    fn look(&mut self) {
        self.0.retain_mut(|own| {
            let now = stamp(&own.path);
            if std::mem::replace(&mut own.stamp, now) == now {
                return own.looks_lost || Timestamp::now().since(own.event.time) < PATIENCE;
            }
            own.looks_lost = Sample::of(&own.path).is_some_and(|after| !own.before.lives_on_in(&after));
            own.looks_lost
        });
    }
}
