//! Decides which refs go back.

use std::io;

use holdpen_git::refs::{self, Refs};
use holdpen_git::{Git, RefUpdate};
use holdpen_model::text::quote;

use super::brief;
use super::runs::{Run, Runs};

pub const STASH: &str = "refs/stash";
/// Past this, a `git revert` is too long to read.
const MOST_NAMED: usize = 20;
const MOST_COMMITS: usize = 10_000;

pub struct RefPlan<'a> {
    pub before: &'a Refs,
    pub now: &'a Refs,
    /// As they will be.
    pub after: Refs,
    /// What the sandbox did that stays.
    pub staying: Runs,
    /// The last runs that go back.
    going: Runs,
}

impl<'a> RefPlan<'a> {
    /// `now` lacks the HEAD of each worktree that is to be removed.
    pub fn new(
        git: &Git,
        before: &'a Refs,
        now: &'a Refs,
        mut staying: Runs,
        keeps_stash: bool,
    ) -> io::Result<Self> {
        let mut plan = Self { before, now, after: now.clone(), staying: Runs::new(), going: Runs::new() };
        // A worktree comes and goes with its whole folder.
        staying.retain(|name, _| {
            !refs::is_head(name) || (before.get(name).is_some() && now.get(name).is_some())
        });
        for (name, runs) in staying.iter_mut().filter(|(name, _)| *name != STASH || !keeps_stash) {
            if let Some(last) = runs.pop_if(|last| last.to.as_deref() == now.get(name)) {
                plan.after.set(name, last.from.clone());
                plan.going.insert(name.clone(), vec![last]);
            }
        }
        plan.staying = staying;

        let heads: Vec<String> = plan.going.keys().filter(|name| refs::is_head(name)).cloned().collect();
        for head in heads.iter().filter(|head| plan.has_work_of_others(head)).cloned().collect::<Vec<_>>() {
            plan.keep(&head);
        }
        let of_others = plan.after.differences(before).filter(|name| *name != STASH);
        let tips: Vec<String> =
            of_others.filter_map(|name| plan.after.resolve(name)).map(str::to_owned).collect();
        let targets: Vec<&str> =
            plan.going.keys().filter_map(|name| plan.after.get(name)).filter(|id| refs::is_id(id)).collect();
        let are_whole = git.is_whole(&targets);
        for (name, run) in
            plan.going.clone().into_iter().filter_map(|(name, mut runs)| Some((name, runs.pop()?)))
        {
            let is_gone =
                !are_whole && run.from.as_deref().is_some_and(|id| refs::is_id(id) && !git.is_whole(&[id]));
            if is_gone
                || plan.is_checked_out_by_others(&name)
                || (name != STASH && is_built_on(git, &name, &run, &tips)?)
            {
                plan.keep(&name);
            }
        }
        Ok(plan)
    }

    fn keep(&mut self, name: &str) {
        self.after.set(name, self.now.get(name).map(str::to_owned));
        self.staying.entry(name.into()).or_default().extend(self.going.remove(name).into_iter().flatten());
    }

    /// Whether someone has moved the branch that the sandbox switched to, or the one that it left.
    fn has_work_of_others(&self, head: &str) -> bool {
        let runs = self.going.get(head).into_iter().flatten();
        let mut sides = runs.flat_map(|run| [&run.from, &run.to].into_iter().zip(&run.commits));
        sides.any(|(value, commit)| {
            let branch = value.as_deref().and_then(refs::target);
            branch.is_some_and(|branch| {
                let is_ours =
                    self.going.contains_key(branch) || self.now.get(branch) == self.before.get(branch);
                !is_ours && self.now.get(branch) != commit.as_deref()
            })
        })
    }

    /// A worktree that is new, or one that would be left on no branch.
    fn is_checked_out_by_others(&self, branch: &str) -> bool {
        let mut heads = self
            .after
            .0
            .iter()
            .filter(|(name, value)| refs::is_head(name) && refs::target(value) == Some(branch));
        heads.any(|(head, value)| {
            self.before.get(head).is_none_or(|earlier| earlier != value && self.after.get(branch).is_none())
        })
    }

    pub fn updates(&self) -> Vec<RefUpdate> {
        let update = |name: &String| {
            let [from, to] = [self.now, &self.after].map(|refs| refs.get(name).map(str::to_owned));
            RefUpdate { name: name.clone(), from, to }
        };
        self.going.keys().map(update).collect()
    }

    /// For each ref of which something stays: why, and what would take it back.
    pub fn explanations(&self, git: &Git) -> io::Result<Vec<(String, String)>> {
        let mut all = Vec::new();
        for (name, runs) in self.staying.iter().filter(|(name, _)| !name.starts_with("refs/remotes/")) {
            all.extend(self.explain(git, name, runs)?.map(|reason| (name.clone(), reason)));
        }
        Ok(all)
    }

    fn explain(&self, git: &Git, name: &str, runs: &[Run]) -> io::Result<Option<String>> {
        let Some(first) = runs.first().filter(|first| first.from.as_deref() != self.after.get(name)) else {
            return Ok(None);
        };
        if name == STASH {
            return Ok(Some("someone else has used the stash too; see `git stash list`".into()));
        }
        if let Some(left) = first.from.as_deref().and_then(refs::target) {
            let is_theirs = runs.last().is_some_and(|last| last.to.as_deref() != self.after.get(name));
            let switch = format!(
                "someone else has worked since the sandbox left its branch; `git switch {}` goes back",
                quote(refs::short(left))
            );
            return Ok((!is_theirs).then_some(switch));
        }
        let tip = self.after.resolve(name);
        let contains = |commit: &str| {
            Ok::<_, io::Error>(git.has_objects([commit])? == [true] && git.contains(tip, commit)?)
        };
        let mut commits = Vec::new();
        for Run { commits: [from, to], own_commits, .. } in runs.iter().rev() {
            if let Some(to) = to.as_deref().filter(|_| !own_commits.is_empty())
                && contains(to)?
            {
                commits.extend(git.commits(
                    to,
                    from.as_deref().into_iter().chain(self.before.ids()),
                    MOST_COMMITS,
                )?);
            }
        }
        let mut parts = Vec::new();
        if let Some((newest, oldest)) = commits.first().zip(commits.last()) {
            let option = if commits.iter().any(|commit| commit.is_merge) { "-m 1 " } else { "" };
            let named = match commits.len() > MOST_NAMED && runs.len() == 1 {
                true => format!("{}^..{}", brief(&oldest.id), brief(&newest.id)),
                false => commits.iter().map(|commit| brief(&commit.id)).collect::<Vec<_>>().join(" "),
            };
            parts.push(format!(
                "others have built on the sandbox's commits, so those stay; on {}, `git revert {option}{named}` takes them back",
                refs::short(name)
            ));
        }
        if let Some(from) = first.commits[0].as_deref()
            && !contains(from)?
        {
            parts.push(format!("it was at {0}, and someone else has changed it or its objects since; `git log {0}` shows what it had", brief(from)));
        }
        if parts.is_empty()
            && first.from.is_none()
            && runs.last().is_some_and(|last| last.to.as_deref() == self.after.get(name))
        {
            parts.push("someone else has checked it out".into());
        }
        Ok((!parts.is_empty()).then(|| parts.join(". Also, ")))
    }
}

fn is_built_on(git: &Git, name: &str, run: &Run, tips: &[String]) -> io::Result<bool> {
    if tips.is_empty() || name.starts_with("refs/remotes/") {
        return Ok(false);
    }
    let are_there = git.has_objects(run.own_commits.iter().map(String::as_str))?;
    for (commit, _) in run.own_commits.iter().zip(are_there).filter(|(_, is_there)| *is_there) {
        if git.contains(tips.iter().map(String::as_str), commit)? {
            return Ok(true);
        }
    }
    Ok(false)
}
