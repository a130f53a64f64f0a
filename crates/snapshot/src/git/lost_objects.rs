//! Finds the files of objects that a repository has lost since the snapshot.

use std::collections::HashSet;

use holdpen_git::layout::{self, Part};
use holdpen_git::{Git, refs};

use super::repository::Repository;
use crate::tree::{self, Change, Content, holds};

const LARGEST_PACK_INDEX: u64 = 1 << 30;

/// `changes` lead from now to the snapshot. Returns those that bring lost objects back, with their folders.
///
/// `git gc` deletes files whose objects it has packed anew, and those are not lost. Without a `git` to ask, all are.
pub fn lost<'a>(repository: &Repository<'_>, git: Option<&Git>, changes: &[&'a Change]) -> Vec<&'a Change> {
    let name = |change: &'a Change| change.path.get(repository.path.len() + 1..).unwrap_or_default();
    let of_objects = changes
        .iter()
        .copied()
        .filter(|change| change.new.is_some() && layout::part(name(change)) == Part::Object);
    let (folders, files): (Vec<&Change>, Vec<&Change>) =
        of_objects.partition(|change| holds(change.new.as_ref(), &Content::Folder));
    let loose_id = |change: &'a Change| {
        Some(name(change).strip_prefix("objects/")?.replace('/', "")).filter(|id| refs::is_id(id))
    };
    let has_all = |ids: &[String]| git?.has_objects(ids.iter().map(String::as_str)).ok();

    let ids: Vec<String> = files.iter().filter_map(|change| loose_id(change)).collect();
    let answers = if ids.is_empty() { None } else { has_all(&ids) };
    let held: HashSet<&String> =
        ids.iter().zip(answers.unwrap_or_default()).filter(|(_, has)| *has).map(|(id, _)| id).collect();
    let pack_of =
        |change: &'a Change| Some(name(change).strip_prefix("objects/pack/pack-")?.split_once('.')?.0);
    let is_repacked = |pack: &&str| {
        let index = repository
            .read_before(&format!("objects/pack/pack-{pack}.idx"), LARGEST_PACK_INDEX)
            .ok()
            .flatten();
        let ids = git.zip(index).and_then(|(git, index)| git.objects_in(&index).ok());
        ids.and_then(|ids| has_all(&ids)).is_some_and(|answers| !answers.contains(&false))
    };
    let packs: HashSet<&str> = files.iter().filter_map(|change| pack_of(change)).collect();
    let repacked: HashSet<&str> = packs.into_iter().filter(is_repacked).collect();

    let is_lost = |change: &&'a Change| match (loose_id(change), pack_of(change)) {
        // Its name says what it must hold, so one that differs is damaged.
        (Some(id), _) => change.old.is_some() || !held.contains(&id),
        (_, Some(pack)) => change.old.is_some() || !repacked.contains(pack),
        // git makes its caches again, and an old one could name what is gone.
        _ => {
            change.old.is_none()
                && (!name(change).starts_with("objects/") || name(change) == "objects/info/alternates")
        }
    };
    let files: Vec<&Change> = files.into_iter().filter(is_lost).collect();
    let needed: HashSet<&str> = files.iter().flat_map(|change| tree::folders_above(&change.path)).collect();
    let is_needed = |change: &&'a Change| needed.contains(change.path.as_str()) || !repository.is_there;
    folders.into_iter().filter(is_needed).chain(files).collect()
}
