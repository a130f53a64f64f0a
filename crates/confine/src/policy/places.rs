//! Where a path really lies, if elsewhere than its name says. Without mounts that holds for the private folders.

use std::borrow::Cow;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use holdpen_model::rules::{Access, Zone};

use super::resolved::ResolvedPolicy;
use crate::platform::SHARED_MEMORY;

impl ResolvedPolicy {
    /// The variables that lead programs to the private folders.
    pub fn variables(&self) -> Vec<(&str, PathBuf)> {
        let tmp = self.platform.private.as_ref().and_then(|private| private.short_tmp());
        let home = if self.home_is_workspace { Some(&*self.workspace) } else { self.own_home() };
        let home = home.map(|home| ("HOME", home.to_owned()));
        let in_home = |place| self.own_home().unwrap_or(&self.home).join(place).components().collect();
        let of_the_agent = self.agent.variables.iter().map(|(name, place)| (name.as_str(), in_home(place)));
        home.into_iter().chain(tmp.map(|tmp| ("TMPDIR", tmp))).chain(of_the_agent).collect()
    }

    /// A user who has granted their whole home folder means it to be used.
    pub(crate) fn own_home(&self) -> Option<&Path> {
        let private = self.platform.private.as_ref()?;
        Some(if self.zone(&self.home).is_granted() { &self.home } else { &private.home })
    }

    /// Whether it is a readable file of the host, and just that: it lies where its name says, and we provide nothing
    /// in its place.
    pub fn is_plainly_readable(&self, path: &Path) -> bool {
        let is_special = || matches!(path.as_os_str().as_encoded_bytes().get(..5), Some(b"/dev/" | b"/proc"));
        let zone = self.zone(path);
        zone.shows_host()
            && !is_special()
            && !self.provides(path)
            && !self.is_single_file(path)
            && self.relocated(path, true).is_none()
    }

    /// `is_whole` is clear for a step on the way. `/tmp` itself is not moved then, since a grant may lie in it.
    pub fn relocated(&self, path: &Path, is_whole: bool) -> Option<PathBuf> {
        if let Some(rest) = self.workspace_alias.and_then(|alias| path.strip_prefix(alias).ok()) {
            return Some(self.workspace.join(rest).components().collect());
        }
        self.in_private_folder(path, is_whole)
            .or_else(|| self.has_single_files().then(|| self.of_single_file(path)).flatten())
    }

    fn in_private_folder(&self, path: &Path, is_whole: bool) -> Option<PathBuf> {
        let private = self.platform.private.as_ref()?;
        let bytes = path.as_os_str().as_encoded_bytes();
        let (top, place) = match bytes.get(..4)? {
            b"/tmp" => (Cow::from(Path::new("/tmp")), Cow::from(private.tmp.as_ref()?)),
            b"/dev" => (Path::new(SHARED_MEMORY).into(), private.shared_memory.as_ref()?.into()),
            _ if bytes.starts_with(self.pnpm_store.as_os_str().as_encoded_bytes())
                && path.starts_with(&self.pnpm_store)
                && !self.decide_file(Access::Read, &self.pnpm_store).allowed
                && self.zone(&self.pnpm_store) == Zone::Outside =>
            {
                return Some(private.home.join(path.strip_prefix(&self.home).ok()?).components().collect());
            }
            _ => return None,
        };
        let rest = path.strip_prefix(&top).ok().filter(|_| top != place && !self.zone(&top).is_granted())?;
        let is_own = match rest.iter().next().map(|name| top.join(name)) {
            // The host's name stays where a rule is about it, or about something in it.
            Some(first) => match self.zone(&first) {
                Zone::Outside => {
                    !self.decide_file(Access::Read, &first).allowed && !self.nodes.contains_key(&first)
                }
                zone => {
                    zone == Zone::Private
                        && top == Path::new(SHARED_MEMORY)
                        && !self.grants.iter().any(|grant| grant.starts_with(&first))
                }
            },
            None => is_whole,
        };
        is_own.then(|| place.join(rest).components().collect())
    }

    /// The file itself for its link in the private home folder, or a private place for a draft beside it.
    fn of_single_file(&self, path: &Path) -> Option<PathBuf> {
        if let Cow::Owned(real) = self.as_on_the_host(path) {
            return self.is_single_file(&real).then_some(real);
        }
        let (folder, name) = (path.parent()?, path.file_name()?.to_str()?);
        let is_its_draft = |file: &PathBuf| {
            file.parent() == Some(folder) && self.zone(file) == Zone::Write && is_draft(name, file)
        };
        let is_free = || {
            matches!(self.zone(path), Zone::Outside | Zone::Read | Zone::SystemFolder)
                && path.symlink_metadata().is_err()
        };
        if !self.single_files.iter().any(is_its_draft) || !is_free() {
            return None;
        }
        let mut hasher = DefaultHasher::new();
        path.hash(&mut hasher);
        let own = self.platform.private.as_ref().and_then(|private| private.shared_memory.as_deref());
        Some(own.unwrap_or(SHARED_MEMORY.as_ref()).join(format!(".draft-{:016x}", hasher.finish())))
    }

    /// Where the host finds a file of the private home folder after the command, if it lasts.
    pub fn kept_at(&self, path_in_home: &Path) -> Option<PathBuf> {
        let store = &self.platform.paths.home_store;
        let lasts = self.platform.private.as_ref().is_none_or(|private| private.home == store.0);
        lasts.then(|| store.join(path_in_home))
    }

    pub fn home(&self) -> &Path {
        &self.home
    }

    /// Whether a private path takes the place of another that the host may have.
    pub fn hides_the_hosts(&self, path: &Path) -> bool {
        self.capabilities().owns_machine
            || self.platform.private.as_ref().is_none_or(|private| {
                path.starts_with(&private.home) || private.tmp.iter().any(|tmp| path.starts_with(tmp))
            })
    }

    /// Whether [`Self::as_on_the_host`] changes any path.
    pub fn moves_home(&self) -> bool {
        self.platform.private.is_some()
    }

    /// A path in the private home folder or the private `/tmp`, spelt as the user knows it.
    pub fn as_on_the_host<'a>(&self, path: &'a Path) -> Cow<'a, Path> {
        let Some(private) = &self.platform.private else { return Cow::Borrowed(path) };
        let in_home = path.strip_prefix(&private.home).ok().map(|rest| self.home.join(rest));
        let in_tmp = || {
            Some(
                Path::new("/tmp")
                    .join(path.strip_prefix(private.tmp.as_ref().filter(|tmp| *tmp != "/tmp")?).ok()?),
            )
        };
        in_home.or_else(in_tmp).map_or(Cow::Borrowed(path), |path| Cow::Owned(path.components().collect()))
    }
}

/// By the names that `sed`, `mkstemp` and libraries for atomic writes choose. A backup is none: it would be lost.
fn is_draft(name: &str, file: &Path) -> bool {
    let own = file.file_name().and_then(|own| own.to_str()).unwrap_or_default();
    let is_random = |ending: &str| {
        ending.len() >= 6 && ending.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
    };
    let is_a_word = |ending: &str| {
        ["orig", "back", "prev", "before", "old", "sav", "example", "sample", "default"]
            .iter()
            .any(|word| ending.starts_with(word))
    };
    let is_a_date =
        |ending: &str| ending.starts_with("202") && ending.bytes().all(|byte| !byte.is_ascii_alphabetic());
    let ending = name
        .trim_start_matches('.')
        .strip_prefix(own.trim_start_matches('.'))
        .and_then(|rest| rest.strip_prefix('.'));
    name.split(['.', '-', '_']).any(|word| {
        word == "tmp" || word == "temp" || word.strip_prefix("tmp").is_some_and(|rest| rest.len() >= 5)
    }) || (name.starts_with("tmp") && name.len() == 11 && !name.contains('.'))
        || name.strip_prefix("sed").is_some_and(|rest| rest.len() == 6 && is_random(rest))
        || ending.is_some_and(|ending| {
            ["lock", "new", "swp"].contains(&ending)
                || (is_random(ending) && !is_a_word(ending) && !is_a_date(ending))
        })
}
