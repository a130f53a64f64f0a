//! What differs for a sandbox without mounts: the host's files are all there, and the rules must hide them.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use holdpen_model::audit::Event;
use holdpen_model::policy::{Denial, Policy};
use holdpen_model::rules::{Access, Mark, Operation, Zone};
use holdpen_model::text::{decode, encode, show};

use super::{Landmark, Survey, devices};
use crate::shelter::{SHARED_MEMORY, Shelter};

impl Survey {
    pub(super) fn add_shelter(&mut self, shelter: &Shelter) {
        for folder in shelter.folders() {
            // A user who has granted it means the host's.
            if self.grants.contains(folder) {
                continue;
            }
            if self.zone(folder) == Zone::State {
                self.rules.files.mark(folder, Mark::Own);
            }
            self.rules.files.mark(folder, Mark::Private);
            self.landmarks.insert(folder.clone(), Landmark::Sheltered);
        }
        for name in devices::DEVICES.into_iter().chain(["ptmx", "pts", "shm"]) {
            self.rules.files.mark(&Path::new("/dev").join(name), Mark::Private);
        }
        let of_devices = devices::DEVICE_LINKS
            .into_iter()
            .skip(1)
            .map(|(name, target)| (Path::new("/dev").join(name), target.into()));
        let to_tmp = shelter.short_tmp().zip(shelter.tmp.clone()).filter(|(short, real)| short != real);
        for (link, target) in of_devices.chain(to_tmp) {
            self.rules.files.mark(&link, Mark::Link);
            self.landmarks.insert(link, Landmark::Link(target));
        }
    }

    /// Landlock cannot take back, beneath a folder, what it has given to that folder.
    pub(super) fn add_rules_within_writable_grants(&mut self, policy: &Policy) {
        let Some(has_landlock) = self.shelter.as_ref().map(|shelter| shelter.has_landlock) else { return };
        let files = &policy.permissions.file_system;
        let denied = files.denied.iter().filter_map(|denial| {
            if let Denial::Path(path) = denial { Some(("--deny", path, Zone::Denied)) } else { None }
        });
        for (flag, path, zone) in
            denied.chain(files.read.iter().map(|path| ("--allow-read", &path.0, Zone::Read)))
        {
            let real = self.host.find(path).real;
            let is_open = |up: &Path| {
                self.zone(up) == Zone::Write
                    || (!has_landlock && zone == Zone::Denied && self.zone(up).shows_host())
            };
            if self.zone(&real) == zone && real.ancestors().skip(1).any(is_open) {
                self.guardrails.insert(format!("{flag} {}", show(path)));
            }
        }
    }

    /// Those that no rule of the user's has asked for.
    pub(super) fn add_standing_guardrails(&mut self) {
        let Some(shelter) = &self.shelter else { return };
        let standing = [
            ("protected files", !self.writable.is_empty()),
            ("the names of other files and processes", !shelter.owns_machine),
            ("servers are open to the host's loopback", !shelter.owns_machine),
            ("signals", !shelter.has_landlock || !crate::probe::landlock_holds_signals()),
            ("the image's files", !shelter.has_landlock),
        ];
        self.guardrails
            .extend(standing.into_iter().filter(|(_, applies)| *applies).map(|(rule, _)| rule.to_owned()));
    }

    /// Whether a command may learn that the path exists. With mounts, it finds only what it may.
    pub(crate) fn shows(&self, path: &Path) -> bool {
        self.shelter.is_none()
            || self.rules.decide(Operation::File { access: Access::Read, path, host_only: false }).allowed
            || matches!(self.landmarks.get(path), Some(Landmark::Link(_) | Landmark::GrantedSocket))
            || (self.zone(path) == Zone::Denied && path.ancestors().any(|up| self.zone(up).shows_host()))
    }

    /// The file of our own making that a command gets in place of this one.
    pub(crate) fn stand_in(&self, path: &Path) -> Option<&Landmark> {
        self.shelter.as_ref()?;
        self.landmarks
            .get(path)
            .filter(|landmark| matches!(landmark, Landmark::Generated(_) | Landmark::Text(_)))
    }

    /// Where a path of `/dev/shm` really lies.
    pub(crate) fn moved(&self, path: &Path) -> Option<PathBuf> {
        let place = self
            .shelter
            .as_ref()?
            .shared_memory
            .as_ref()
            .filter(|place| *place != Path::new(SHARED_MEMORY))?;
        let rest = path.strip_prefix(SHARED_MEMORY).ok().filter(|_| self.zone(path) == Zone::Private)?;
        Some(place.join(rest).components().collect())
    }

    /// A user who has granted their whole home folder means it to be used.
    pub(crate) fn own_home(&self) -> Option<&Path> {
        self.shelter.as_ref().map(|shelter| {
            if self.zone(&self.home).is_granted() { &self.home } else { shelter.home.as_path() }
        })
    }

    /// Whether a private path takes the place of another that the host may have.
    pub(crate) fn hides_the_hosts(&self, path: &Path) -> bool {
        self.shelter.as_ref().is_none_or(|shelter| shelter.owns_machine || path.starts_with(&shelter.home))
    }

    /// A path of the private home as it would be spelt with mounts, where `~` is the real one.
    pub(crate) fn as_on_the_host<'a>(&self, path: &'a Path) -> Cow<'a, Path> {
        let rest = self.shelter.as_ref().and_then(|shelter| path.strip_prefix(&shelter.home).ok());
        rest.map_or(Cow::Borrowed(path), |rest| Cow::Owned(self.home.join(rest).components().collect()))
    }

    /// So that the log and the monitor read the same under every isolation.
    pub(crate) fn name_as_on_the_host(&self, Event { target, details, .. }: &mut Event) {
        if self.shelter.is_none() {
            return;
        }
        for text in details.resolved.iter_mut().chain(&mut details.to).chain([&mut *target]) {
            if let Cow::Owned(path) = self.as_on_the_host(decode(text).as_ref()) {
                *text = encode(path);
            }
        }
        details.resolved.take_if(|resolved| resolved == target);
    }

    /// What shows beneath the real home: each by its name there, and its whole path.
    pub(crate) fn links_in_home(&self) -> Vec<(&Path, &Path)> {
        let mut links: Vec<(&Path, &Path)> = Vec::new();
        for (path, landmark) in self.landmarks.iter().filter(|_| !self.zone(&self.home).is_granted()) {
            let shows = self.zone(path).shows_host()
                || matches!(landmark, Landmark::Link(_) | Landmark::GrantedSocket);
            if let Ok(name) = path.strip_prefix(&self.home)
                && shows
                && links.last().is_none_or(|(_, outer)| !path.starts_with(outer))
            {
                links.push((name, path));
            }
        }
        links
    }
}
