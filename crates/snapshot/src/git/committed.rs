//! Where the sandbox's commits stay, so do the files that they changed. `git revert` needs them as committed.

use std::collections::HashMap;
use std::io;
use std::path::Path;

use holdpen_git::{Entry, Git, blob_id};
use holdpen_model::text::decode;

use super::runs::Run;
use crate::checkpoint::Present;
use crate::contents::{self, LARGE};
use crate::objects::Objects;
use crate::tree::{Content, Node};
use crate::undo::{Plan, Verdict};

/// What git holds for a file that one of its filters rewrites.
const STAND_INS: [&[u8]; 2] = [b"version https://git-lfs", b"\0GITCRYPT"];

pub struct Worktree<'a> {
    pub top: &'a Path,
    pub git: &'a Git,
    /// The commit that it will be at.
    pub head: &'a str,
}

/// `runs` are those that stay. Only those that the worktree's commit contains count.
pub fn keep_files(
    plan: &mut Plan,
    present: &Present,
    objects: &Objects,
    worktree: &Worktree<'_>,
    runs: &[&Run],
) -> io::Result<()> {
    let Worktree { top, git, head } = *worktree;
    let mut at_head: Option<HashMap<String, Entry>> = None;
    for Run { commits: [from, to], .. } in runs {
        let ends = [from, to].into_iter().flatten().map(String::as_str);
        if git.has_objects(ends)?.contains(&false)
            || !to.as_deref().map_or(Ok(false), |to| git.contains([head], to))?
        {
            continue;
        }
        for change in git.changes(from.as_deref(), to.as_deref())? {
            let path = top.join(decode(&change.path));
            let Some(wish) = plan.wishes.get_mut(&path).filter(|wish| wish.verdict == Verdict::Restore)
            else {
                continue;
            };
            // Work of the user's that no commit has comes back all the same.
            if !is_entry(wish.change.new.as_ref(), change.old.as_ref(), objects) {
                continue;
            }
            if at_head.is_none() {
                at_head = Some(
                    git.changes(None, Some(head))?
                        .into_iter()
                        .filter_map(|own| Some((own.path, own.new?)))
                        .collect(),
                );
            }
            let entry = at_head.as_ref().and_then(|all| all.get(&change.path));
            let now = || present.roots[wish.root].root.read(&wish.change.path, LARGE).ok();
            let Some(wanted) = committed(git, entry, wish.change.old.as_ref(), &now)? else {
                wish.verdict = Verdict::Leave;
                continue;
            };
            if let Some((Node { content: Content::File { hash, .. }, .. }, entry)) =
                wanted.as_ref().zip(entry)
            {
                plan.blobs.insert(*hash, (git.clone(), entry.id.clone()));
            }
            wish.verdict = if wanted == wish.change.old { Verdict::Leave } else { Verdict::Restore };
            wish.change.new = wanted;
        }
    }
    // A folder that the commits made stays with its files.
    for path in at_head.iter().flat_map(HashMap::keys).map(|path| top.join(decode(path))) {
        for folder in path.ancestors().skip(1).take_while(|up| *up != top) {
            if let Some(wish) = plan.wishes.get_mut(folder).filter(|wish| wish.change.new.is_none()) {
                wish.verdict = Verdict::Leave;
            }
        }
    }
    Ok(())
}

fn is_entry(node: Option<&Node>, entry: Option<&Entry>, objects: &Objects) -> bool {
    let bytes = match node.map(|node| &node.content) {
        None | Some(Content::Folder) => return entry.is_none(),
        Some(Content::File { hash, .. }) => objects.read(hash, LARGE).ok(),
        Some(Content::Link(target)) => Some(decode(target).into_encoded_bytes()),
        Some(_) => None,
    };
    bytes.zip(entry).is_some_and(|(bytes, entry)| blob_id(&bytes, entry.id.len() / 2) == entry.id)
}

/// The file as the commit has it. `None` where the one that is there should stay.
fn committed(
    git: &Git,
    entry: Option<&Entry>,
    there: Option<&Node>,
    read: &dyn Fn() -> Option<Vec<u8>>,
) -> io::Result<Option<Option<Node>>> {
    let Some(entry) = entry else { return Ok(Some(None)) };
    let is_large = matches!(there, Some(Node { content: Content::File { size, .. }, .. }) if *size > LARGE);
    let now = read();
    if !entry.is_blob()
        || is_large
        || now.as_ref().is_some_and(|now| blob_id(now, entry.id.len() / 2) == entry.id)
    {
        return Ok(None);
    }
    let blob = git.blob(&entry.id)?;
    let without_returns =
        |bytes: &[u8]| bytes.iter().copied().filter(|byte| *byte != b'\r').collect::<Vec<u8>>();
    if STAND_INS.iter().any(|start| blob.starts_with(start))
        || now.is_some_and(|now| without_returns(&now) == without_returns(&blob))
    {
        return Ok(None);
    }
    let content = match entry.is_link() {
        true => Content::Link(holdpen_model::text::encode(holdpen_model::spelling::owned(blob))),
        false => Content::File { size: blob.len() as u64, hash: contents::hash(&blob) },
    };
    let owner = there.map(|node| node.owner).or(git.owner()).unwrap_or_default();
    Ok(Some(Some(Node { content, mode: entry.mode & 0o777, owner })))
}
