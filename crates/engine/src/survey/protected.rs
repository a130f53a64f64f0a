//! Files through which a command could run code on the host later.

use std::path::{Path, PathBuf};

use holdpen_model::policy::Policy;
use holdpen_model::rules::{Mark, PROTECTED_NAMES, Zone};

use super::git_settings::GitSettings;
use super::{Landmark, Survey};

impl Survey {
    pub(super) fn add_protections(&mut self, policy: &Policy) {
        for path in &policy.permissions.file_system.unprotected {
            let found = self.host.find(path);
            // A command could have pointed such a link at another protected file.
            if !self.has_link_in_reach(&found) {
                self.mark(&found, Mark::Unprotected);
            }
            for (link, _) in found.links.iter().filter(|(link, _)| link.file_name() == path.file_name()) {
                self.rules.files.mark(link, Mark::Unprotected);
            }
        }
        for file in &policy.settings.own_files {
            self.protect(file);
        }
        let tops =
            self.writable.iter().filter(|top| self.landmarks.get(*top).is_some_and(Landmark::is_folder));
        for top in tops.cloned().collect::<Vec<PathBuf>>() {
            for name in PROTECTED_NAMES {
                self.protect(&top.join(name));
            }
            let is_git_folder = self.host.has(&top.join("HEAD")) && self.host.has(&top.join("objects"));
            self.protect_git(&if is_git_folder { top } else { top.join(".git") });
        }
    }

    fn protect_git(&mut self, path: &Path) {
        let found = self.host.find(path);
        if self.zone(&found.real) != Zone::Write {
            return self.pin_links(&found);
        }
        self.git_settings.push(GitSettings::read(&found.real));
        if found.is_folder() {
            self.pin_links(&found);
            self.note(&found);
            self.pins.insert(found.real.clone());
            // `git init` must be able to make the folder. Hooks in a new one are the watch's to refuse.
            let hooks = found.real.join("hooks");
            if self.host.find(&hooks).closed_folder.is_some() || self.host.has(&hooks) {
                self.protect(&hooks);
            }
        } else if found.kind.is_some() {
            // In a linked worktree this file says where the hooks are.
            return self.protect(path);
        }
        // Hooks that are links lead to scripts that the host runs just the same.
        for entry in std::fs::read_dir(found.real.join("hooks")).into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_symlink()) {
                self.protect(&entry.path());
            }
        }
    }

    fn protect(&mut self, path: &Path) {
        let found = self.host.find(path);
        if let Some(folder) = &found.closed_folder {
            self.rules.files.mark(folder, Mark::Protected);
            self.landmarks.entry(folder.clone()).or_insert(Landmark::Folder);
        }
        self.mark(&found, Mark::Protected);
        let own_links = found.links.iter().filter(|(link, _)| link.file_name() == path.file_name());
        own_links.clone().for_each(|(link, _)| self.rules.files.mark(link, Mark::Protected));
        let mut names = own_links.map(|(link, _)| link).chain([&found.real]);
        if names.any(|name| self.zone(name) == Zone::Protected) {
            self.pin_links(&found);
            self.protected.extend(found.kind.map(|_| path.to_owned()));
        }
    }
}
