//! Questions that need a look at the host's files as well as the resolved policy.

use std::path::{Path, PathBuf};

use holdpen_model::policy::Approval;
use holdpen_model::rules::{Access, Operation, Zone};
use holdpen_sys::links;

use super::resolved::{Node, ResolvedPolicy};
use crate::platform::{DEVICE_LINKS, DEVICES};

/// A refused path that an approval would open.
pub struct Opening {
    pub approval: Approval,
    /// With the host's links resolved.
    pub real: PathBuf,
    pub exists: bool,
}

/// The path with all of the host's links resolved.
pub fn on_host(path: &Path) -> PathBuf {
    links::resolve(path, true, |step| step.read_link().ok())
}

/// The path with the links resolved that a command would see. A relative one starts in the workspace.
pub fn locate(policy: &ResolvedPolicy, path: &Path, follow_last: bool) -> PathBuf {
    links::resolve(&policy.workspace.join(path), follow_last, |step| match policy.nodes.get(step) {
        Some(Node::Link(target)) => Some(target.clone()),
        _ => policy.zone(step).shows_host().then(|| step.read_link().ok()).flatten(),
    })
}

/// The operation that the watch would see for a located path.
pub fn operation<'a>(policy: &ResolvedPolicy, access: Access, path: &'a Path) -> Operation<'a> {
    let paths = &policy.platform.paths;
    let stores =
        [(policy.home.as_path(), Some(&paths.home_store)), (Path::new("/tmp"), paths.tmp_store.as_ref())];
    let is_inside = |path: &Path| {
        let mut copies = stores
            .iter()
            .filter_map(|(place, store)| Some(store.as_ref()?.join(path.strip_prefix(place).ok()?)));
        let mut devices = DEVICES.into_iter().chain(DEVICE_LINKS.map(|(name, _)| name)).chain(["shm", "pts"]);
        copies.any(|copy| copy.symlink_metadata().is_ok())
            || policy
                .platform
                .private
                .iter()
                .any(|private| private.all().any(|folder| path.starts_with(folder)))
            || policy.nodes.keys().any(|node| node.starts_with(path) && policy.zone(node) != Zone::Denied)
            || path.starts_with("/proc")
            || path.strip_prefix("/dev").is_ok_and(|name| devices.any(|device| name == device))
    };
    let needed = path.parent().filter(|_| access == Access::Write).unwrap_or(path);
    let host_only =
        policy.zone(path) == Zone::Private && needed.symlink_metadata().is_ok() && !is_inside(needed);
    Operation::File { access, path, host_only }
}

/// For a path that the policy refuses. `None` where no approval could change that.
pub fn opening(policy: &ResolvedPolicy, access: Access, path: &Path) -> Option<Opening> {
    let real = links::resolve(path, access != Access::Delete, |step| step.read_link().ok());
    let is_special = real.starts_with("/proc") || real.starts_with("/dev") || real.parent().is_none();
    if is_special || [path, &real].iter().any(|path| policy.files().is_closed(access, path)) {
        return None;
    }
    let exists = match real.symlink_metadata() {
        Ok(metadata) if metadata.is_file() || metadata.is_dir() || access == Access::Delete => true,
        Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => false,
        _ => return None,
    };
    Some(Opening { approval: Approval::of_file(access, &real), real, exists })
}

/// Whether a file that the caller names may join the runtime: nothing closes it, and no command can swap it.
pub fn may_lend(policy: &ResolvedPolicy, path: &Path) -> bool {
    let real = on_host(path);
    let is_in_reach = path.ancestors().any(|up| policy.zone(&on_host(up)) == Zone::Write);
    real.is_file() && !is_in_reach && !policy.files().is_closed(Access::Read, &real)
}

/// Whether the host has the path, or may have. In a container, only `ask_host` can tell for a path that is not mounted.
pub fn is_on_host(policy: &ResolvedPolicy, path: &Path, ask_host: impl FnOnce(&Path) -> bool) -> bool {
    let is_here =
        !path.symlink_metadata().is_err_and(|error| error.kind() != std::io::ErrorKind::PermissionDenied);
    let is_the_images =
        || matches!(policy.zone(path), Zone::Runtime | Zone::SystemFolder) || path.starts_with("/dev");
    is_here || (policy.capabilities().owns_machine && !is_the_images() && ask_host(path))
}
