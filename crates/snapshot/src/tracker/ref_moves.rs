//! Notes from where to where a command moves a git ref.
//!
//! git makes `NAME.lock`, and then renames it over the ref, or removes it. Nobody else can move the ref in between.
//! The ref's own file says less, since `git gc` moves it into `packed-refs`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use holdpen_git::refs::{self, Refs};
use holdpen_git::{RefUpdate, layout};
use holdpen_model::RawPath;
use holdpen_model::audit::Action;

use crate::platform;
use crate::tree::Stamp;
use crate::write_log::RefMove;

const MOST_LOCKS: usize = 100_000;

#[derive(Default)]
pub struct RefMoves {
    /// The value of each ref whose lock a command has.
    locked: HashMap<PathBuf, Option<String>>,
    /// The last `packed-refs` that was read.
    packed: (Option<Stamp>, Refs),
}

impl RefMoves {
    /// For a call that is about to be made. `is_own` tells whether a command has written a file.
    pub fn observe(
        &mut self,
        action: Action,
        path: &Path,
        is_own: &dyn Fn(&Path) -> bool,
    ) -> Option<RefMove> {
        let (folder, name) = layout::locked_ref(path)?;
        let value = self.read(folder, &name);
        let (from, to) = match action {
            Action::FileRename => {
                self.locked.remove(path);
                (value, Some(refs::read_loose(path)?))
            }
            Action::FileDelete => (self.locked.remove(path)?, value),
            _ => {
                // git tries again while someone else has the lock, and changes the mode of its own.
                if self.locked.len() < MOST_LOCKS && path.symlink_metadata().is_err() {
                    self.locked.insert(path.into(), value);
                }
                return None;
            }
        };
        let commits = [&from, &to].map(|value| match value.as_deref()? {
            id if refs::is_id(id) => Some(id.to_owned()),
            link => self.read(folder, refs::target(link)?).filter(|id| refs::is_id(id)),
        });
        let object = to
            .as_deref()
            .filter(|id| refs::is_id(id))
            .map(|id| folder.join("objects").join(&id[..2]).join(&id[2..]));
        let is_own_commit = object.is_some_and(|object| is_own(&object));
        (from != to).then(|| RefMove {
            folder: RawPath::new(folder),
            update: RefUpdate { name, from, to },
            commits,
            is_own_commit,
        })
    }

    fn read(&mut self, folder: &Path, name: &str) -> Option<String> {
        refs::read_loose(&folder.join(name)).or_else(|| {
            let file = folder.join("packed-refs");
            let stamp = platform::stamp_at(&file)?;
            // git replaces the file, but a new one can get the same inode within one tick of the clock.
            if self.packed.0 != Some(stamp) {
                let is_settled = stamp.time() < holdpen_sys::files::file_clock();
                let bytes = holdpen_sys::files::read_unlinked(&file, refs::LARGEST_PACKED).ok()?;
                self.packed = (is_settled.then_some(stamp), Refs::parse_packed(&bytes));
            }
            self.packed.1.get(name).map(str::to_owned)
        })
    }
}
