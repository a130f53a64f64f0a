//! Removes what has long been unused.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use holdpen_backends::Wanted;
use holdpen_model::error::allow_missing;
use holdpen_model::sandbox::{Sandbox, Status};
use holdpen_model::text::show;
use holdpen_model::time::Timestamp;
use holdpen_model::{Context, ErrorCode, OrLog, Result};
use holdpen_store::Purpose;
use holdpen_sys::tree;
use serde::Serialize;

use crate::{Manager, forks};

/// The endings of the notes that lie beside a private home folder.
pub(crate) const NOTES: [&str; 4] = ["points", "links", "packages", "copies"];

/// What a clean-up did.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Cleaned {
    /// The ids of the idle sandboxes. Their logs stay.
    pub destroyed: Vec<String>,
    /// Finished runs, which go with their logs.
    pub removed_runs: u64,
    /// The destroyed sandboxes whose logs have gone.
    pub removed_logs: u64,
    /// What their folders, snapshots and logs took.
    pub freed_bytes: u64,
    /// The ids of the forks that stay, since they have changes which nobody has applied.
    pub unapplied_forks: Vec<String>,
    /// Why some could not be removed.
    pub errors: Vec<String>,
}

impl Manager {
    /// Destroys the sandboxes that have been unused for so long. One with a live process is never idle.
    pub fn cleanup(&self, unused_for: Duration) -> Result<Cleaned> {
        self.clean(Timestamp::now().before(unused_for), false)
    }

    /// With `takes_logs`, those of the sandboxes that were destroyed before `cutoff` go too.
    #[doc(hidden)]
    pub fn clean(&self, cutoff: Timestamp, takes_logs: bool) -> Result<Cleaned> {
        self.store.with_room(|| {
            let (mut cleaned, mut forgotten) = (Cleaned::default(), Vec::new());
            for sandbox in self.list(true)? {
                if sandbox.last_accessed_at > cutoff || self.is_busy(&sandbox.id)? {
                    continue;
                }
                let has_parent =
                    |id: &String| self.store.sandbox(id).is_ok_and(|own| own.status != Status::Destroyed);
                let can_be_applied = self.has_copy(&sandbox)
                    && sandbox.policy.settings.fork.iter().flat_map(|fork| &fork.parent).all(has_parent);
                if can_be_applied
                    && !self.diff_of_fork(&sandbox, &[], false).is_ok_and(|changes| changes.is_empty())
                {
                    cleaned.unapplied_forks.push(sandbox.id);
                    continue;
                }
                if sandbox.one_off && self.has_copy(&sandbox) {
                    cleaned.freed_bytes +=
                        self.destroy(&sandbox.id).or_log("remove a fork's copy").unwrap_or(0);
                }
                if sandbox.one_off
                    || (takes_logs && self.ended_at(&sandbox)?.is_some_and(|time| time <= cutoff))
                {
                    forgotten.push(sandbox);
                } else if sandbox.status != Status::Destroyed {
                    match self.destroy(&sandbox.id) {
                        Ok(freed) => {
                            cleaned.freed_bytes += freed;
                            cleaned.destroyed.push(sandbox.id);
                        }
                        Err(error) => cleaned.errors.push(error.message),
                    }
                }
            }
            forks::remove_abandoned(self.home(), &|id| self.is_unknown(id));
            // While their records are still there to say that they are not wanted.
            self.sweep_backends(&mut cleaned);
            self.forget(&forgotten, cutoff, &mut cleaned).map(|()| cleaned)
        })
    }

    /// `None` unless it is destroyed, and only its log and its snapshots are left.
    pub(crate) fn ended_at(&self, sandbox: &Sandbox) -> Result<Option<Timestamp>> {
        let is_over = sandbox.status == Status::Destroyed
            && !self.has_copy(sandbox)
            && !self.home().sandbox(&sandbox.id).exists();
        if !is_over || self.is_busy(&sandbox.id)? {
            return Ok(None);
        }
        let span = if sandbox.one_off { None } else { self.store.span(&sandbox.id)? };
        Ok(Some(span.map_or(sandbox.last_accessed_at, |(_, newest)| newest)))
    }

    /// Removes all trace of these, and what only they needed. Files go first, since that takes no room on the disk.
    pub(crate) fn forget(
        &self,
        sandboxes: &[Sandbox],
        cutoff: Timestamp,
        cleaned: &mut Cleaned,
    ) -> Result<()> {
        let ids: HashSet<&str> = sandboxes.iter().map(|sandbox| sandbox.id.as_str()).collect();
        // They are nobody's, so only a caller who sees every sandbox removes them.
        for folder in if self.owner.is_none() { self.orphans(cutoff, &ids)? } else { Vec::new() } {
            match self.remove_orphan(&folder) {
                Ok(freed) => cleaned.freed_bytes += freed,
                Err(error) => cleaned.errors.push(error.message),
            }
        }
        let is_needed = |id: &str| match self.store.sandbox(id) {
            Ok(sandbox) => !ids.contains(id) && (sandbox.one_off || sandbox.status != Status::Destroyed),
            Err(error) => error.code != ErrorCode::WorkspaceNotFound,
        };
        match holdpen_snapshot::sweep(self.home().root(), &is_needed) {
            Ok(freed) => cleaned.freed_bytes += freed,
            Err(error) => cleaned.errors.push(error.message),
        }
        let before = self.store.bytes_on_disk();
        for sandbox in sandboxes {
            self.store.forget(&sandbox.id)?;
            *if sandbox.one_off { &mut cleaned.removed_runs } else { &mut cleaned.removed_logs } += 1;
        }
        self.store.reclaim()?;
        cleaned.freed_bytes +=
            before.saturating_sub(self.store.bytes_on_disk()) * u64::from(!sandboxes.is_empty());
        Ok(())
    }

    fn remove_orphan(&self, folder: &Path) -> Result<u64> {
        for note in NOTES {
            allow_missing(std::fs::remove_file(folder.with_extension(note)))
                .or_log("remove a note of a folder");
        }
        // A `destroy` may have failed because its daemon was down.
        let owner = folder.file_name().and_then(|id| self.store.sandbox(&id.to_string_lossy()).ok());
        owner.as_ref().map(holdpen_backends::release).transpose()?;
        tree::remove(folder).cannot(format_args!("remove {}", show(folder)))
    }

    pub(crate) fn is_unknown(&self, id: &str) -> bool {
        self.store.sandbox(id).is_err_and(|error| error.code == ErrorCode::WorkspaceNotFound)
    }

    /// The pods and claims that no sandbox needs, and whatever a killed `create` has left.
    fn sweep_backends(&self, cleaned: &mut Cleaned) {
        let (home, abandoned) = (self.home(), Purpose::Making.abandoned(self.home()));
        let is_unknown = |id: &str| self.is_unknown(id);
        // Asked in this order, since a record comes before its mark or its lease goes.
        let wanted = |id: &str| match abandoned.iter().any(|making| making.id == id) {
            true if is_unknown(id) => Wanted::Nothing,
            false if Purpose::Making.exists(home, id) || home.leased_ids().iter().any(|live| live == id) => {
                Wanted::Everything
            }
            _ => match self.store.sandbox(id) {
                Ok(sandbox) if sandbox.status == Status::Destroyed => Wanted::Nothing,
                // A claim that the database has never heard of may be all that is left of someone's work.
                Err(_) if is_unknown(id) => Wanted::Files,
                _ => Wanted::Everything,
            },
        };
        let errors = holdpen_backends::sweep(home.root(), &wanted);
        for making in abandoned.into_iter().filter(|_| errors.is_empty()) {
            if is_unknown(&making.id) {
                cleaned.freed_bytes +=
                    tree::remove(&home.sandbox(&making.id)).or_log("remove a half-made sandbox").unwrap_or(0);
            }
            making.end();
        }
        cleaned.errors.extend(errors.into_iter().map(|error| error.message));
    }

    /// The folders that no sandbox needs: what a failed `destroy` left, and the homes of forgotten runs.
    fn orphans(&self, cutoff: Timestamp, forgotten: &HashSet<&str>) -> Result<Vec<PathBuf>> {
        let home = self.home();
        let list = |folder: &Path| {
            std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
        };
        // A `run` makes its home just before its record, so a recent one is left alone.
        let is_old = |folder: &PathBuf| {
            folder
                .metadata()
                .and_then(|metadata| metadata.modified())
                .is_ok_and(|time| Timestamp::from(time) <= cutoff && folder.is_dir())
        };

        let mut needed: HashSet<PathBuf> = home.leased_ids().iter().map(|id| home.sandbox(id)).collect();
        let runs = self
            .store
            .sandboxes(true)?
            .into_iter()
            .filter(|own| own.one_off && !forgotten.contains(own.id.as_str()));
        needed.extend(runs.map(|run| home.paths(&run).home_store.0));
        // A folder that the database has never heard of may be all that is left of someone's work.
        let is_ended = |folder: &PathBuf| {
            let owner = folder.file_name().and_then(|id| self.store.sandbox(&id.to_string_lossy()).ok());
            owner.is_some_and(|own| !own.one_off && own.status == Status::Destroyed)
        };
        let (homes, sandboxes, forks) = (home.homes(), home.sandboxes(), home.forks());
        let all = list(&homes).filter(is_old).chain(list(&sandboxes).filter(is_ended));
        let copies = list(&forks).filter(|folder| folder.extension().is_some() || is_ended(folder));
        Ok(all.filter(|folder| !needed.contains(folder)).chain(copies).collect())
    }
}
