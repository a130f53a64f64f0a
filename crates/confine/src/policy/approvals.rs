//! The paths that a person has opened under `--ask`. No approval beats a denial.

use std::path::{Path, PathBuf};

use holdpen_model::policy::{PermissionType, Policy};
use holdpen_model::rules::{Access, Mark, Zone};

use super::draft::Draft;
use super::query;

pub fn add(draft: &mut Draft, policy: &Policy, approved_as: Option<&Path>) {
    for folder in &policy.settings.restated_denials {
        let real = draft.host.find(folder).real;
        draft.mark(&real, Mark::Sealed);
    }
    let approved = policy.permissions.approved.iter();
    let mut paths: Vec<_> =
        approved.filter_map(|given| Some((given.kind != PermissionType::FileWrite, given.path()?))).collect();
    // Writes come first, or a read beneath one would take its right away.
    paths.sort();
    let is_covered =
        |grant: &&PathBuf| paths.iter().any(|(only_reads, path)| !only_reads && grant.starts_with(path));
    // A yes to writing a folder covers the read grants in it too.
    let covered: Vec<_> =
        draft.policy.grants.iter().filter(is_covered).map(|grant| (false, grant.clone())).collect();
    for (only_reads, path) in covered.into_iter().chain(paths) {
        let (access, mark) =
            if only_reads { (Access::Read, Mark::Read) } else { (Access::Write, Mark::Write) };
        let (found, zone) = (draft.host.find(&path), draft.zone(&path));
        let has_it = zone == Zone::Write || (only_reads && zone.shows_host());
        // A link that has taken the path's place leads to something that nobody approved.
        let is_itself = found.kind.is_some() && found.links.is_empty();
        if !has_it && is_itself && query::opening(&draft.policy, access, &path).is_some() {
            draft.add(&found, mark);
            draft.writable.extend((!only_reads).then(|| found.real.clone()));
            draft.policy.grants.insert(found.real);
        }
    }
    if let Some(found) = approved_as.map(|path| draft.host.find(path)) {
        draft.show_links(&found);
        draft.policy.links_to_approved = found.links.into_iter().map(|(link, _)| link).collect();
    }
}
