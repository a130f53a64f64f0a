//! Joins the sandbox's moves of a ref into runs. Between two runs, someone else has moved the ref.

use std::collections::{BTreeMap, HashSet};

use holdpen_git::refs::Refs;

use super::repository::Repository;
use crate::checkpoint::Present;

#[derive(Clone, Debug)]
pub struct Run {
    pub from: Option<String>,
    pub to: Option<String>,
    /// The commits that those two led to.
    pub commits: [Option<String>; 2],
    /// The commits that the sandbox made, and put the ref at.
    pub own_commits: Vec<String>,
}

/// By the ref's name, oldest first.
pub type Runs = BTreeMap<String, Vec<Run>>;

pub fn of(repository: &Repository<'_>, present: &Present, before: &Refs, now: &Refs) -> Runs {
    let (mut runs, mut committed) = (Runs::new(), HashSet::new());
    let moves = present.authors.ref_moves.iter().filter(|(checkpoint, _)| *checkpoint > present.since);
    for (_, moved) in moves.filter(|(_, moved)| moved.folder.0 == repository.folder) {
        let (update, [from_commit, to_commit]) = (&moved.update, moved.commits.clone());
        let own_commit = update.to.clone().filter(|_| moved.is_own_commit);
        if !update.name.starts_with("refs/remotes/") {
            committed.extend(own_commit.clone());
        } else if update.to.as_ref().is_some_and(|id| committed.contains(id)) {
            // It was pushed, so others have it.
            runs.remove(&update.name);
            runs.entry(update.name.clone()).or_default();
            continue;
        }
        let own = runs.entry(update.name.clone()).or_default();
        let mut run = own.pop_if(|last| last.to == update.from).unwrap_or(Run {
            from: update.from.clone(),
            to: None,
            commits: [from_commit, None],
            own_commits: Vec::new(),
        });
        (run.to, run.commits[1]) = (update.to.clone(), to_commit);
        run.own_commits.extend(own_commit);
        own.push(run);
    }
    // A program other than git has written its file, or the log of its moves is lacking.
    for name in before.differences(now).filter(|name| is_only_the_sandboxs(repository, present, name)) {
        let [(from, from_commit), (to, to_commit)] = [before, now]
            .map(|refs| (refs.get(name).map(str::to_owned), refs.resolve(name).map(str::to_owned)));
        let own_commits = match runs.get(name).map(Vec::as_slice) {
            None => to_commit
                .iter()
                .filter(|id| to.as_ref() == Some(id) && before.ids().all(|known| known != *id))
                .cloned()
                .collect(),
            Some([run]) if run.to == to || to.is_none() => run.own_commits.clone(),
            Some(_) => continue,
        };
        runs.insert(name.into(), vec![Run { from, to, commits: [from_commit, to_commit], own_commits }]);
    }
    runs.values_mut().for_each(|own| own.retain(|run| run.from != run.to));
    runs
}

fn is_only_the_sandboxs(repository: &Repository<'_>, present: &Present, name: &str) -> bool {
    let [loose, packed] =
        [name, "packed-refs"].map(|file| present.authors.since(present.since, &repository.folder.join(file)));
    (loose.is_some() || packed.is_some())
        && [loose, packed].iter().flatten().all(|author| !author.includes_others())
}
