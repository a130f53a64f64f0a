//! Answers what would happen to a path, without running anything.

use std::path::{Path, PathBuf};

use holdpen_model::policy::Policy;
use holdpen_model::rules::{Access, Operation, Zone};
use holdpen_model::sandbox::Site;

use super::{Landmark, Survey};
use crate::init::stage;
use crate::links;

impl Survey {
    /// Learns what the denied globs' links lead to, which costs a walk.
    pub fn follow_globs(&mut self, policy: &Policy) {
        self.add_glob_matches(&policy.permissions.file_system.denied);
    }

    /// The path with the links resolved that a command would see.
    pub fn locate(&self, path: &Path, follow_last: bool) -> PathBuf {
        links::resolve(&self.workspace.join(path), follow_last, |step| match self.landmarks.get(step) {
            Some(Landmark::Link(target)) => Some(target.clone()),
            _ => self.zone(step).shows_host().then(|| step.read_link().ok()).flatten(),
        })
    }

    /// The operation that the watch would see for a located path.
    pub fn operation<'a>(&self, site: &Site, access: Access, path: &'a Path) -> Operation<'a> {
        let stored =
            [(self.home.as_path(), Some(&site.home_store)), (Path::new("/tmp"), site.tmp_store.as_ref())];
        let is_inside = |path: &Path| {
            let mut copies = stored
                .iter()
                .filter_map(|(place, store)| Some(store.as_ref()?.join(path.strip_prefix(place).ok()?)));
            copies.any(|copy| copy.symlink_metadata().is_ok())
                || self
                    .landmarks
                    .keys()
                    .any(|landmark| landmark.starts_with(path) && self.zone(landmark) != Zone::Denied)
                || stage::provides(path)
        };
        let needed = path.parent().filter(|_| access == Access::Write).unwrap_or(path);
        let host_only =
            self.zone(path) == Zone::Private && needed.symlink_metadata().is_ok() && !is_inside(needed);
        Operation::File { access, path, host_only }
    }
}
