//! Answers what would happen to a path, without running anything.

use std::path::{Path, PathBuf};

use holdpen_model::policy::Policy;
use holdpen_model::rules::{Access, Operation, Zone};
use holdpen_model::sandbox::SandboxPaths;

use super::{Landmark, Survey, devices};
use crate::links;

impl Survey {
    /// Learns what the denied globs' links lead to, which costs a walk.
    pub fn follow_globs(&mut self, policy: &Policy) {
        self.add_glob_matches(&policy.permissions.file_system.denied);
    }

    /// The path with all of the host's links resolved.
    pub fn on_host(&self, path: &Path) -> PathBuf {
        links::resolve(path, true, |step| step.read_link().ok())
    }

    /// The host paths that are open, without links, each with whether it is writable.
    pub fn granted(&self) -> impl Iterator<Item = (&Path, bool)> {
        let open = self.grants.iter().filter(|grant| self.zone(grant).is_granted());
        open.map(|grant| (grant.as_path(), self.zone(grant) == Zone::Write))
    }

    /// Whether a file that the caller names may join the runtime: nothing closes it, and no command can swap it.
    pub fn may_lend(&self, path: &Path) -> bool {
        let real = self.on_host(path);
        let is_in_reach = path.ancestors().any(|up| self.zone(&self.on_host(up)) == Zone::Write);
        real.is_file() && !is_in_reach && !self.rules.files.is_closed(Access::Read, &real)
    }

    /// The path with the links resolved that a command would see.
    pub fn locate(&self, path: &Path, follow_last: bool) -> PathBuf {
        links::resolve(&self.workspace.join(path), follow_last, |step| match self.landmarks.get(step) {
            Some(Landmark::Link(target)) => Some(target.clone()),
            _ => self.zone(step).shows_host().then(|| step.read_link().ok()).flatten(),
        })
    }

    /// The operation that the watch would see for a located path.
    pub fn operation<'a>(&self, paths: &SandboxPaths, access: Access, path: &'a Path) -> Operation<'a> {
        let stored =
            [(self.home.as_path(), Some(&paths.home_store)), (Path::new("/tmp"), paths.tmp_store.as_ref())];
        let is_inside = |path: &Path| {
            let mut copies = stored
                .iter()
                .filter_map(|(place, store)| Some(store.as_ref()?.join(path.strip_prefix(place).ok()?)));
            copies.any(|copy| copy.symlink_metadata().is_ok())
                || self
                    .landmarks
                    .keys()
                    .any(|landmark| landmark.starts_with(path) && self.zone(landmark) != Zone::Denied)
                || devices::provides(path)
        };
        let needed = path.parent().filter(|_| access == Access::Write).unwrap_or(path);
        let host_only =
            self.zone(path) == Zone::Private && needed.symlink_metadata().is_ok() && !is_inside(needed);
        Operation::File { access, path, host_only }
    }
}
