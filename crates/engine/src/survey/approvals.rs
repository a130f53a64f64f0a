//! The paths that a person has opened, and those that they could. No approval beats a denial.

use std::path::{Path, PathBuf};

use holdpen_model::policy::{Approval, PermissionType, Policy};
use holdpen_model::rules::{Access, Mark, Zone};

use super::Survey;
use crate::links;

/// A refused path that an approval would open.
pub struct Opening {
    pub approval: Approval,
    /// With the host's links resolved.
    pub real: PathBuf,
    pub exists: bool,
}

impl Survey {
    pub(super) fn add_approvals(&mut self, policy: &Policy) {
        for folder in &policy.settings.restated_denials {
            self.rules.files.mark(&self.host.find(folder).real, Mark::Sealed);
        }
        let approved = policy.permissions.approved.iter();
        let mut paths: Vec<_> = approved
            .filter_map(|given| Some((given.kind != PermissionType::FileWrite, given.path()?)))
            .collect();
        // Writes come first, or a read beneath one would take its right away.
        paths.sort();
        let is_covered =
            |grant: &&PathBuf| paths.iter().any(|(only_reads, path)| !only_reads && grant.starts_with(path));
        // A yes to writing a folder covers the read grants in it too.
        let covered: Vec<_> =
            self.grants.iter().filter(is_covered).map(|grant| (false, grant.clone())).collect();
        for (only_reads, path) in covered.into_iter().chain(paths) {
            let (access, mark) =
                if only_reads { (Access::Read, Mark::Read) } else { (Access::Write, Mark::Write) };
            let (found, zone) = (self.host.find(&path), self.zone(&path));
            let has_it = zone == Zone::Write || (only_reads && zone.shows_host());
            // A link that has taken the path's place leads to something that nobody approved.
            if !has_it && found.kind.is_some() && found.real == path && self.opening(access, &path).is_some()
            {
                self.mark(&found, mark);
                self.writable.extend((!only_reads).then(|| path.clone()));
                self.grants.insert(path);
            }
        }
    }

    /// The held types that rest on what the watch reads.
    pub(super) fn add_held_types(&mut self, policy: &Policy) {
        let is_stored = self.is_stored;
        let is_the_supervisors = |kind: &PermissionType| {
            kind.is_network() || (is_stored && *kind == PermissionType::CommandExecute)
        };
        let watched = policy.permissions.ask.types().iter().filter(|kind| !is_the_supervisors(kind));
        self.guardrails.extend(watched.map(|kind| format!("--ask={kind}")));
    }

    /// For a path that the rules refuse. `None` where no approval could change that.
    pub fn opening(&self, access: Access, path: &Path) -> Option<Opening> {
        let real = links::resolve(path, access != Access::Delete, |step| step.read_link().ok());
        let is_special = real.starts_with("/proc") || real.starts_with("/dev") || real.parent().is_none();
        if is_special || [path, &real].iter().any(|path| self.rules.files.is_closed(access, path)) {
            return None;
        }
        let exists = match real.symlink_metadata() {
            Ok(facts) if facts.is_file() || facts.is_dir() || access == Access::Delete => true,
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => false,
            _ => return None,
        };
        Some(Opening { approval: Approval::of_file(access, &real), real, exists })
    }

    /// The approval that an allowed path still needs under `--ask=TYPE`. The runtime and the private
    /// folders need none, or no program could start.
    pub fn held_file(&self, access: Access, path: &Path) -> Option<Approval> {
        let permissions = &self.rules.permissions;
        let may_be_held = !permissions.ask.types().is_empty() && self.zone(path).is_granted();
        may_be_held.then(|| Approval::of_file(access, path)).filter(|wanted| permissions.holds(wanted))
    }

    /// Makes the host's links on the way to `path` appear inside, and returns them.
    pub(crate) fn show_way(&mut self, path: &Path) -> Vec<PathBuf> {
        let found = self.host.find(path);
        self.show_links(&found);
        found.links.into_iter().map(|(link, _)| link).collect()
    }
}
