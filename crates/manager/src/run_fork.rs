//! The private copy of the project that `run --fork` works on.

use std::path::{Path, PathBuf};

use holdpen_model::backend::WorkspaceKind;
use holdpen_model::policy::{self, ForkedFolder};
use holdpen_model::text::show;
use holdpen_model::{Error, RawPath, Result};
use holdpen_snapshot::fork::{Copies, Fork, Relocation};
use holdpen_store::StateHome;
use holdpen_sys::disk::real_path;

use crate::forks::{tell_copying, warn_of_gaps};
use crate::repository::Repository;
use crate::{HostEnvironment, Sandbox};

/// Copies the project, and leads this process and the sandbox to the copy. Returns how paths must be respelt.
pub fn enter(home: &StateHome, sandbox: &mut Sandbox, host_env: &HostEnvironment) -> Result<Relocation> {
    if sandbox.backend().workspace_kind() == WorkspaceKind::Pod {
        return Err(Error::invalid(
            "a pod never gets the project, so there is nothing to fork; leave out --fork",
        ));
    }
    let (folder, originals) = (home.fork(&sandbox.id), originals(host_env));
    check_grants(home, sandbox, &originals)?;
    home.make(&folder)?;
    let holds_state = originals.iter().any(|own| home.root().starts_with(own));
    let is_mounted = !holds_state && mounts::are_allowed(sandbox, &folder);
    let folders = lay_out(&folder.join("files"), originals);
    let copies = Copies { folders: &folders, left_out: home.root(), is_elsewhere: !is_mounted };
    warn_of_gaps(&Fork::make(&folder, &copies, &tell_copying)?.1);
    let forked = |(original, copy): &(PathBuf, PathBuf)| ForkedFolder {
        original: RawPath::new(original),
        copy: RawPath::new(copy),
    };
    sandbox.policy.settings.fork =
        Some(policy::Fork { folders: folders.iter().map(forked).collect(), is_mounted, parent: None });
    mounts::bind(if is_mounted { &folders } else { &[] }, &host_env.folders.current)?;
    if is_mounted {
        return Ok(Relocation::default());
    }
    move_rules(sandbox, &folders)?;
    Ok(Relocation::new(&folders))
}

/// The current folder, or the whole repository that it lies in.
fn originals(host_env: &HostEnvironment) -> Vec<PathBuf> {
    match Repository::around(&host_env.folders) {
        None => vec![host_env.folders.current.clone()],
        Some(Repository { root, git_folder }) if git_folder.starts_with(&root) => vec![root],
        // The worktrees of a bare repository often lie in it.
        Some(Repository { root, git_folder }) if root.starts_with(&git_folder) => vec![git_folder],
        Some(Repository { root, git_folder }) => vec![root, git_folder],
    }
}

/// The copies lie to each other as the originals do, since a submodule names its git folder by a relative path.
fn lay_out(files: &Path, originals: Vec<PathBuf>) -> Vec<(PathBuf, PathBuf)> {
    let holds_all = |up: &&Path| originals.iter().all(|own| own.starts_with(up));
    let depth = originals
        .first()
        .and_then(|first| first.ancestors().skip(1).find(holds_all))
        .map_or(0, |up| up.iter().count());
    originals.iter().map(|own| (own.clone(), files.iter().chain(own.iter().skip(depth)).collect())).collect()
}

fn check_grants(home: &StateHome, sandbox: &Sandbox, originals: &[PathBuf]) -> Result<()> {
    if originals.iter().any(|own| own.starts_with(home.root())) {
        return Err(Error::invalid(format!(
            "this folder lies in holdpen's state, {}; start elsewhere",
            show(home.root())
        )));
    }
    let holds_one = |grant: &PathBuf| originals.iter().any(|own| own.starts_with(grant) && own != grant);
    let mut grants = sandbox.policy.permissions.writable_paths().filter_map(|grant| real_path(grant).ok());
    grants.find(holds_one).map_or(Ok(()), |grant| {
        let grant = show(&grant);
        Err(Error::invalid(format!("{grant} is writable and holds the project, so a fork would not keep that safe; grant folders beside the project")))
    })
}

/// Each rule for the project becomes one for the copy.
fn move_rules(sandbox: &mut Sandbox, folders: &[(PathBuf, PathBuf)]) -> Result<()> {
    let in_copy = |path: &Path| {
        let find = |path: &Path| {
            folders.iter().find_map(|(original, copy)| {
                Some(copy.iter().chain(path.strip_prefix(original).ok()?).collect())
            })
        };
        // Its last names need not exist.
        let real =
            || path.ancestors().find_map(|up| Some(real_path(up).ok()?.join(path.strip_prefix(up).ok()?)));
        find(path).or_else(|| find(&real()?)).unwrap_or_else(|| path.to_owned())
    };
    let (policy, written) = (&mut sandbox.policy.clone(), &sandbox.policy);
    policy.map_paths(&|path| Ok(in_copy(path)))?;
    // A wider grant can still show the project, and a server's socket is not copied.
    let (denied, sockets) =
        (&mut policy.permissions.file_system.denied, &written.permissions.network.sockets);
    denied.extend(
        written
            .permissions
            .file_system
            .denied
            .iter()
            .filter(|own| !denied.contains(own))
            .cloned()
            .collect::<Vec<_>>(),
    );
    policy.permissions.network.sockets = sockets.clone();
    (sandbox.policy, sandbox.root_path.0) = (std::mem::take(policy), in_copy(&sandbox.root_path));
    Ok(())
}

#[cfg(target_os = "linux")]
mod mounts {
    use std::path::{Path, PathBuf};

    use holdpen_model::{Context, Result};
    use holdpen_sys::own_mounts;

    use crate::{Backend, Isolation, Sandbox};

    /// A launcher such as Docker would not see this process's mounts.
    pub fn are_allowed(sandbox: &Sandbox, folder: &Path) -> bool {
        sandbox.backend() == Backend::Native
            && sandbox.isolation() != Some(Isolation::Landlock)
            && own_mounts::are_allowed(folder)
    }

    /// Also waits until the threads that made the copy have gone, since the engine is yet to be forked.
    pub fn bind(folders: &[(PathBuf, PathBuf)], current: &Path) -> Result<()> {
        let pairs: Vec<(&Path, &Path)> =
            folders.iter().map(|(original, copy)| (&**copy, &**original)).collect();
        let bound = match pairs.is_empty() {
            true => own_mounts::await_one_thread(),
            false => own_mounts::bind(&pairs).and_then(|()| std::env::set_current_dir(current)),
        };
        bound.cannot("put the fork in the project's place")
    }
}

#[cfg(not(target_os = "linux"))]
mod mounts {
    use std::path::{Path, PathBuf};

    pub fn are_allowed(_sandbox: &crate::Sandbox, _folder: &Path) -> bool {
        false
    }

    pub fn bind(_folders: &[(PathBuf, PathBuf)], _current: &Path) -> crate::Result<()> {
        Ok(())
    }
}
