//! Decides which entries of an index go back. The file itself says little, since every `git status` rewrites it.

use std::collections::{BTreeSet, HashMap};

use holdpen_git::index::{Index, Staged};
use holdpen_git::{Entry, IndexUpdate, TreeChange};

pub struct IndexPlan<'a> {
    pub before: &'a Index,
    pub now: &'a Index,
    /// From the snapshot's HEAD to the one that the worktree will have.
    pub staying: Vec<TreeChange>,
    /// From the present HEAD to that one.
    pub going: Vec<TreeChange>,
}

fn stages(entry: &Option<Entry>) -> Vec<Staged> {
    entry.iter().cloned().map(Staged::from).collect()
}

impl IndexPlan<'_> {
    /// `is_the_sandboxs` tells whether nobody else can have staged the path.
    pub fn updates(&self, is_the_sandboxs: impl Fn(&str) -> bool) -> Vec<IndexUpdate> {
        let [staying, going]: [HashMap<&str, &TreeChange>; 2] = [&self.staying, &self.going]
            .map(|changes| changes.iter().map(|change| (change.path.as_str(), change)).collect());
        let listed = self.before.0.keys().chain(self.now.0.keys()).map(String::as_str);
        let paths: BTreeSet<&str> = listed.chain(staying.keys().copied()).collect();
        let update = |path: &str| {
            let from = self.now.get(path);
            let to = staying
                .get(path)
                .map_or_else(|| self.before.get(path).to_vec(), |change| stages(&change.new));
            let is_of_a_commit = || going.get(path).is_some_and(|change| from == stages(&change.old));
            // In a sparse index, a path with a final slash stands for a whole folder.
            (from != to && !path.ends_with('/') && (is_of_a_commit() || is_the_sandboxs(path)))
                .then(|| IndexUpdate { path: path.into(), from: from.to_vec(), to })
        };
        paths.into_iter().filter_map(update).collect()
    }
}
