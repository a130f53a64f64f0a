//! Where the project does not end up at the fork's commit, a file that both sides have committed follows the project's
//! new commit. git's merge knows of renames, and a branch that is not checked out changes no file.

use std::collections::BTreeMap;
use std::io;

use holdpen_git::{Entry, Git, TreeChange, blob_id};
use holdpen_model::text::decode;

use crate::contents::LARGE;
use crate::fork::base::Part;
use crate::fork::commits::Divergence;
use crate::root::Root;
use crate::tree::Change;

pub enum Follow {
    Stay,
    Remove,
    Write { bytes: Vec<u8>, mode: u32 },
}

/// By the path, as a tree spells it.
pub type Followed = BTreeMap<String, Follow>;

fn is_at(root: &Root, path: &str, entry: Option<&Entry>) -> bool {
    match entry {
        None => root.on_host(path).symlink_metadata().is_err(),
        Some(entry) => {
            root.read(path, LARGE).is_ok_and(|bytes| blob_id(&bytes, entry.id.len() / 2) == entry.id)
        }
    }
}

/// `files` are the fork's changes.
pub fn follow(git: &Git, part: &Part, files: &[&Change], divergence: &Divergence) -> io::Result<Followed> {
    let Divergence { top, base, fork, project, after } = divergence;
    let by_path = |old: &Option<String>, new: &Option<String>| {
        let spelt =
            |change: TreeChange| Some((part.original.in_tree(&top.join(decode(&change.path)))?, change));
        io::Result::Ok(
            git.changes(old.as_deref(), new.as_deref())?
                .into_iter()
                .filter_map(spelt)
                .collect::<BTreeMap<_, _>>(),
        )
    };
    let (of_the_fork, of_the_project) = (by_path(base, fork)?, by_path(project, after)?);
    let is_committed =
        |path: &String| of_the_fork.get(path).is_some_and(|own| is_at(&part.copy, path, own.new.as_ref()));
    let (committed, dirty): (Vec<&String>, Vec<&String>) =
        files.iter().map(|own| &own.path).partition(|path| is_committed(path));
    let mut followed: Followed = committed
        .into_iter()
        .filter(|path| !of_the_project.contains_key(*path))
        .map(|path| (path.clone(), Follow::Stay))
        .collect();
    for (path, TreeChange { old, new, .. }) in of_the_project {
        let is_plain = [&old, &new].into_iter().flatten().all(|entry| entry.is_blob() && !entry.is_link());
        // Where git has merged nothing, the fork's own file is right, and has been through git's filters.
        let is_the_forks = of_the_fork.get(&path).is_some_and(|own| own.new == new && new.is_some());
        if !is_plain || is_the_forks || dirty.contains(&&path) {
            continue;
        }
        let outcome = match &new {
            _ if is_at(&part.original, &path, new.as_ref()) => Follow::Stay,
            _ if !is_at(&part.original, &path, old.as_ref()) => continue,
            Some(entry) => Follow::Write { bytes: git.blob(&entry.id)?, mode: entry.mode & 0o777 },
            None => Follow::Remove,
        };
        followed.insert(path, outcome);
    }
    Ok(followed)
}
