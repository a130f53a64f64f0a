//! The parts of a git repository that lie outside the folder that `run` starts in.

use std::path::{Path, PathBuf};

use holdpen_model::git_config;
use holdpen_model::policy::Folders;
use holdpen_sys::disk;

const LARGEST_FILE: u64 = 1 << 20;

pub struct Repository {
    pub root: PathBuf,
    pub git_folder: PathBuf,
}

impl Repository {
    /// `None` where the current folder holds all of it, or it is not plainly the folder's own.
    pub fn around(folders: &Folders) -> Option<Self> {
        let candidates = folders.current.ancestors().take_while(|up| !folders.home.starts_with(up));
        let (root, marker) =
            candidates.filter_map(|up| Some((up, up.join(".git").symlink_metadata().ok()?))).next()?;
        let git_folder = if marker.is_dir() { root.join(".git") } else { linked_git_folder(root)? };
        let owner = |path: &Path| disk::owner(path).map(|(user, _)| user);
        let is_own = [root, &git_folder].into_iter().all(|path| owner(path) == owner(&folders.current));
        let is_repository = || git_folder.join("HEAD").is_file() && git_folder.join("objects").is_dir();
        (!git_folder.starts_with(&folders.current) && is_own && is_repository())
            .then(|| Self { root: root.to_owned(), git_folder })
    }
}

/// A command can write a `.git` file, so the folder that it names must point back from outside.
fn linked_git_folder(root: &Path) -> Option<PathBuf> {
    let folder = disk::real_path(root.join(read(&root.join(".git"))?.strip_prefix("gitdir: ")?)).ok()?;
    if folder.starts_with(root) {
        return None;
    }
    let leads_to =
        |pointer: &str, place: &Path| disk::real_path(folder.join(pointer)).is_ok_and(|real| real == place);
    if let Some(pointer) = read(&folder.join("gitdir")) {
        let common = folder.parent().filter(|parent| parent.ends_with("worktrees"))?.parent()?;
        return leads_to(&pointer, &root.join(".git")).then(|| common.to_owned());
    }
    let settings = git_config::parse(&read(&folder.join("config"))?);
    settings.iter().any(|(key, value)| key == "core.worktree" && leads_to(value, root)).then_some(folder)
}

fn read(file: &Path) -> Option<String> {
    let bytes = holdpen_sys::files::read_regular(file, LARGEST_FILE).ok()?;
    String::from_utf8(bytes).ok().map(|text| text.trim_end().to_owned())
}
