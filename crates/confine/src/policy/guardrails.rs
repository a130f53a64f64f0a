//! Tells which rules the wall cannot enforce, so that only the watch upholds them.

use std::collections::BTreeSet;
use std::path::Path;

use holdpen_model::policy::{Denial, PermissionType, Policy, SYSTEM_FOLDERS};
use holdpen_model::rules::Zone;
use holdpen_model::text::show;

use super::draft::Draft;
use super::resolved::ResolvedPolicy;

/// The user's own rules. `--strict` refuses to start if there is one.
pub fn of_rules(draft: &mut Draft, written: &Policy) -> BTreeSet<String> {
    let (mut found, files) = (BTreeSet::new(), &written.permissions.file_system);
    let Draft { policy, host, .. } = draft;
    for denial in &files.denied {
        let is_guardrail = match denial {
            Denial::Path(path) if SYSTEM_FOLDERS.iter().any(|folder| path == *folder) => false,
            Denial::Path(path) => {
                let path = host.find(path);
                // Neither a mount nor a Landlock rule can be put on a name that does not exist yet.
                let is_missing = path.kind.is_none() && path.closed_folder.is_none();
                let is_readable = if is_missing {
                    could_appear(policy, &path.real)
                } else {
                    stays_readable(policy, &path.real)
                };
                is_readable && policy.zone(&path.real) == Zone::Denied
            }
            Denial::Glob(glob) => glob.base.as_ref().map(|base| host.find(base).real).is_none_or(|base| {
                could_appear(policy, &base.join("any"))
                    || policy.grants.iter().any(|grant| grant.starts_with(&base))
            }),
        };
        found.extend(is_guardrail.then(|| match denial {
            Denial::Path(path) => format!("--deny {}", show(path)),
            Denial::Glob(glob) => format!("--deny {}", show(glob.to_string())),
        }));
    }
    for path in &files.read {
        let real = host.find(path).real;
        if policy.zone(&real) == Zone::Read && stays_writable(policy, &real) {
            found.insert(format!("--allow-read {}", show(path)));
        }
    }
    // The supervisor holds connections, and the commands of a stored sandbox, before they can begin.
    let is_the_supervisors = |kind: &PermissionType| {
        kind.is_network()
            || (policy.platform.paths.owns_workspace() && *kind == PermissionType::CommandExecute)
    };
    let watched = written.permissions.ask.types().iter().filter(|kind| !is_the_supervisors(kind));
    found.extend(watched.map(|kind| format!("--ask={kind}")));
    found
}

/// Those that come with the isolation, whatever the rules.
pub fn of_the_isolation(Draft { policy, host, writable }: &mut Draft) -> Vec<String> {
    let (capabilities, state) = (policy.capabilities(), host.find(&policy.platform.paths.state).real);
    let shares_the_host = !capabilities.has_mounts && !capabilities.owns_machine;
    let protects_weakly = (!capabilities.has_ruleset && !writable.is_empty())
        || policy.protected.iter().any(|file| escapes_its_mount(policy, &host.find(file).real));
    let all = [
        ("protected files", protects_weakly),
        ("holdpen's state", escapes_its_mount(policy, &state) && lies_in(policy, &state, Zone::shows_host)),
        ("the names of other files and processes", shares_the_host),
        ("servers are open to the host's loopback", shares_the_host),
        ("signals", !capabilities.walls_signals()),
        ("the image's files", !capabilities.has_ruleset),
    ];
    all.into_iter().filter(|(_, applies)| *applies).map(|(rule, _)| rule.to_owned()).collect()
}

/// Whether a file that the host put there would show inside. The private home folder hides a wider grant.
fn could_appear(policy: &ResolvedPolicy, path: &Path) -> bool {
    let nearest = path.ancestors().skip(1).find(|up| policy.grants.contains(*up) || *up == policy.home);
    nearest.is_some_and(|up| policy.grants.contains(up))
        && path.parent().is_some_and(|up| policy.zone(up).is_granted())
}

fn lies_in(policy: &ResolvedPolicy, path: &Path, is_open: impl Fn(Zone) -> bool) -> bool {
    path.ancestors().skip(1).any(|up| is_open(policy.zone(up)))
}

/// A mount covers one directory entry, and FUSE and 9p make another entry for each spelling of a name.
fn escapes_its_mount(policy: &ResolvedPolicy, path: &Path) -> bool {
    policy.capabilities().has_mounts && policy.files().ignores_case(path)
}

fn stays_readable(policy: &ResolvedPolicy, denied: &Path) -> bool {
    let capabilities = policy.capabilities();
    if !capabilities.has_ruleset || escapes_its_mount(policy, denied) {
        return lies_in(policy, denied, Zone::shows_host);
    }
    // Under Landlock alone, a writable grant is readable as a whole, so that new programs in it can start.
    !capabilities.has_mounts && !policy.is_strict && lies_in(policy, denied, |zone| zone == Zone::Write)
}

fn stays_writable(policy: &ResolvedPolicy, read_only: &Path) -> bool {
    (!policy.capabilities().has_ruleset || escapes_its_mount(policy, read_only))
        && lies_in(policy, read_only, |zone| zone == Zone::Write)
}
