//! Carries out a plan. The write log gets all of it as the sandbox's doing, so a later `undo` to another snapshot
//! can take it back in turn.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use holdpen_git::Git;
use holdpen_model::RawPath;

use super::plan::{Plan, Wish};
use crate::authors::Author;
use crate::checkpoint::Present;
use crate::git::Moved;
use crate::platform;
use crate::restore::{Fill, Restorer};
use crate::tree::{Change, Content, holds};
use crate::write_log::{Entry, WriteLog};

#[derive(Default)]
pub struct Outcome {
    pub done: Vec<PathBuf>,
    pub moved: Vec<Moved>,
    /// Each with the reason.
    pub failed: Vec<(PathBuf, String)>,
}

pub struct Worker<'a> {
    pub present: &'a Present,
    pub fill: Fill<'a>,
    pub log: WriteLog,
    /// For git's reflog.
    pub reason: &'a str,
    /// The commits that refs move to count as the sandbox's.
    pub brings_commits: bool,
}

impl Worker<'_> {
    pub fn run(&self, plan: &Plan) -> io::Result<Outcome> {
        let mut outcome = Outcome { done: plan.repaired.clone(), ..Outcome::default() };
        // Moving the stash's ref adds to its log, and that log is the list of stashes.
        let (last, first): (Vec<_>, Vec<_>) =
            plan.to_restore().partition(|(path, _)| path.ends_with("logs/refs/stash"));
        // What running commands write meanwhile is the sandbox's too.
        self.restore(plan, &first, self.present.running.is_none(), &mut outcome)?;
        let writable: Vec<PathBuf> = self.present.roots.iter().map(|own| own.root.0.0.clone()).collect();
        for steps in &plan.git {
            let git = Git::find(&steps.folder, &writable).ok_or_else(|| io::Error::other("git has gone"))?;
            for (path, result) in steps.run(&git, &self.log, self.reason, self.brings_commits)? {
                match result {
                    Ok(Some(moved)) => outcome.moved.push(moved),
                    Ok(None) => outcome.done.push(path),
                    Err(cause) => outcome.failed.push((path, format!("{cause}; run this again"))),
                }
            }
        }
        self.restore(plan, &last, false, &mut outcome).map(|()| outcome)
    }

    fn restore(
        &self,
        plan: &Plan,
        wishes: &[(&PathBuf, &Wish)],
        checks: bool,
        outcome: &mut Outcome,
    ) -> io::Result<()> {
        // A folder that its owner has locked is opened up meanwhile, and a kill would leave it so.
        let touched: BTreeSet<&Path> = wishes.iter().flat_map(|(path, _)| path.ancestors()).collect();
        let touch = |path: &&Path| Entry::Touch { path: RawPath::new(path), removes: true, found: None };
        let forced = wishes
            .iter()
            .filter(|(_, wish)| wish.is_forced)
            .map(|(path, _)| Entry::Forced(RawPath::new(path)));
        self.log.append(&touched.iter().map(touch).chain(forced).collect::<Vec<_>>())?;
        let fill = |step: &Change, hash: &_, mut file: &std::fs::File| match plan.blobs.get(hash) {
            Some((git, id)) => file.write_all(&git.blob(id)?),
            None => (self.fill)(step, hash, file),
        };
        let (draft_name, mut entries) = (&self.present.record.draft_name, Vec::new());
        for (index, moments) in self.present.roots.iter().enumerate() {
            let own: Vec<_> = wishes.iter().filter(|(_, wish)| wish.root == index).collect();
            if own.is_empty() {
                continue;
            }
            let mut restorer = Restorer::new(&fill, &moments.root.0, draft_name)?;
            restorer.scanned_at = checks.then_some(self.present.began);
            let results = restorer.run(&own.iter().map(|(_, wish)| wish.change.clone()).collect::<Vec<_>>());
            for ((path, wish), result) in
                own.into_iter().zip(results).filter(|((path, _), _)| !path.ends_with(draft_name))
            {
                let (path, by_others) =
                    (RawPath::new(path), Entry::ByOthers { path: RawPath::new(path), inode: None });
                match result {
                    Ok(()) if holds(wish.change.new.as_ref(), &Content::Folder) => outcome.done.push(path.0),
                    Ok(()) => {
                        entries.push(Entry::Left { path: path.clone(), stamp: platform::stamp_at(&path) });
                        // `--redo` has brought back what `--force` took from someone else.
                        entries
                            .extend((wish.author == Author::Others && !wish.is_forced).then_some(by_others));
                        outcome.done.push(path.0);
                    }
                    Err(cause) if cause.kind() == ErrorKind::DirectoryNotEmpty => {
                        outcome.failed.push((path.0, "it holds something that stays".into()));
                    }
                    Err(cause) => {
                        let is_newer = platform::changed_at(&path)
                            .is_some_and(|time| checks && time > self.present.began);
                        entries.extend(is_newer.then_some(by_others));
                        outcome.failed.push((path.0, cause.to_string()));
                    }
                }
            }
        }
        self.log.append(&entries).map(drop)
    }
}
