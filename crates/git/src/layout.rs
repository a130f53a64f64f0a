//! What each path in a git folder is for, as `gitrepository-layout(5)` has it.

use std::path::{Path, PathBuf};

use holdpen_model::git_config;
use holdpen_model::text::decode;
use holdpen_sys::files::read_regular;

/// git writes these as it goes, or they describe objects, which stay.
const NOTES: [&str; 8] =
    ["COMMIT_EDITMSG", "ORIG_HEAD", "FETCH_HEAD", "AUTO_MERGE", "gc.log", "gc.pid", "shallow", "info/refs"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// Named by its contents, or a cache of such files.
    Object,
    Ref,
    Index,
    Reflog,
    Note,
    /// Settings, hooks, the state of a rebase, and whatever git does not know.
    Other,
}

/// `path` starts in the folder that all worktrees share, and has `/` between its names.
pub fn part(path: &str) -> Part {
    let (worktree, own) = split_worktree(path);
    let top = own.split('/').next().unwrap_or_default();
    match top {
        "objects" | "lfs" if worktree.is_empty() => Part::Object,
        _ if own.ends_with(".lock") => Part::Other,
        _ if top.starts_with("sharedindex.") => Part::Object,
        "HEAD" | "reftable" => Part::Ref,
        "refs" | "packed-refs" if worktree.is_empty() => Part::Ref,
        "index" => Part::Index,
        "logs" => Part::Reflog,
        _ if NOTES.contains(&own) => Part::Note,
        _ => Part::Other,
    }
}

/// `worktrees/a/HEAD` gives `worktrees/a/` and `HEAD`. For the main worktree the first is empty.
pub fn split_worktree(path: &str) -> (&str, &str) {
    let own =
        path.strip_prefix("worktrees/").and_then(|rest| rest.split_once('/')).map_or(path, |(_, own)| own);
    (&path[..path.len() - own.len()], own)
}

/// For the `.lock` of a ref: the shared git folder, and the ref's name in it.
pub fn locked_ref(lock: &Path) -> Option<(&Path, String)> {
    lock.extension().filter(|ending| *ending == "lock")?;
    let folder =
        lock.ancestors().skip(1).find(|up| up.join("objects").is_dir() && up.join("HEAD").is_file())?;
    let name = lock.strip_prefix(folder).ok()?.to_str()?.strip_suffix(".lock")?;
    (name.starts_with("refs/") || split_worktree(name).1 == "HEAD").then(|| (folder, name.to_owned()))
}

/// The git folder of the worktree whose top is this folder. In a linked one, `.git` is a file that names it.
pub fn own_folder(worktree: &Path) -> Option<PathBuf> {
    let marker = worktree.join(".git");
    if marker.is_dir() { Some(marker) } else { follow(worktree, ".git", "gitdir: ") }
}

/// The folder with the objects and the branches.
pub fn shared_folder(own: &Path) -> PathBuf {
    follow(own, "commondir", "").unwrap_or_else(|| own.to_owned())
}

/// The top of the worktree that has this git folder. A bare repository has none.
pub fn worktree_of(own: &Path) -> Option<PathBuf> {
    if own.ends_with(".git") {
        return own.parent().map(Path::to_owned);
    }
    match follow(own, "gitdir", "") {
        Some(marker) => marker.parent().map(Path::to_owned),
        None => holdpen_sys::disk::real_path(own.join(setting(own, "core.worktree")?)).ok(),
    }
}

/// The bytes of an object's id.
pub fn id_length(shared: &Path) -> usize {
    if setting(shared, "extensions.objectformat").as_deref() == Some("sha256") { 32 } else { 20 }
}

fn setting(folder: &Path, wanted: &str) -> Option<String> {
    let text =
        String::from_utf8(read_regular(&folder.join("config"), git_config::LARGEST_FILE).ok()?).ok()?;
    git_config::parse(&text).into_iter().rfind(|(key, _)| key == wanted).map(|(_, value)| value)
}

fn follow(start: &Path, file: &str, prefix: &str) -> Option<PathBuf> {
    let text = String::from_utf8(read_regular(&start.join(file), 4096).ok()?).ok()?;
    let path = start.join(decode(text.strip_prefix(prefix)?.trim_end()));
    Some(holdpen_sys::disk::real_path(&path).unwrap_or(path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_worktree_has_its_own_head_and_index() {
        let parts =
            ["worktrees/a/HEAD", "worktrees/a/index", "worktrees/a", "refs/heads/index", "refs/heads/a.lock"];
        assert_eq!(parts.map(part), [Part::Ref, Part::Index, Part::Other, Part::Ref, Part::Other]);
    }
}
