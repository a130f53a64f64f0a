//! Removes what has long been unused.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use holdpen_backends::Wanted;
use holdpen_model::error::allow_missing;
use holdpen_model::sandbox::Status;
use holdpen_model::text::show;
use holdpen_model::time::Timestamp;
use holdpen_model::{ErrorCode, OrLog, Result};
use holdpen_sys::tree;
use serde::Serialize;

use crate::making::Making;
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
    /// What their folders held.
    pub freed_bytes: u64,
    /// The ids of the forks of `run` that stay, since they have changes which nobody has applied.
    pub unapplied_forks: Vec<String>,
    /// Why some could not be removed.
    pub errors: Vec<String>,
}

impl Manager {
    /// Destroys the sandboxes that have been unused for so long. One with a live process is never idle.
    pub fn cleanup(&self, unused_for: Duration) -> Result<Cleaned> {
        let (cutoff, mut cleaned) = (Timestamp::now().before(unused_for), Cleaned::default());
        for sandbox in self.list(true)? {
            if sandbox.last_accessed_at > cutoff || self.is_busy(&sandbox.id)? {
                continue;
            }
            if sandbox.one_off && self.has_copy(&sandbox) {
                if !self.diff_of_fork(&sandbox, &[], false).is_ok_and(|changes| changes.is_empty()) {
                    cleaned.unapplied_forks.push(sandbox.id);
                    continue;
                }
                cleaned.freed_bytes += self.destroy(&sandbox.id).or_log("remove a fork's copy").unwrap_or(0);
            }
            if sandbox.one_off {
                self.store.forget(&sandbox.id)?;
                cleaned.removed_runs += 1;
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
        // They are nobody's, so only a caller who sees every sandbox removes them.
        let orphans = if self.owner.is_none() { self.orphans(cutoff)? } else { Vec::new() };
        for folder in orphans {
            for note in NOTES {
                allow_missing(std::fs::remove_file(folder.with_extension(note)))
                    .or_log("remove a note of a folder");
            }
            // A `destroy` may have failed because its daemon was down.
            let owner = folder.file_name().and_then(|id| self.store.sandbox(&id.to_string_lossy()).ok());
            if let Some(Err(error)) = owner.as_ref().map(holdpen_backends::release) {
                cleaned.errors.push(error.message);
                continue;
            }
            match tree::remove(&folder) {
                Ok(freed) => cleaned.freed_bytes += freed,
                Err(cause) => cleaned.errors.push(format!("cannot remove {}: {cause}", show(&folder))),
            }
        }
        forks::remove_abandoned(self.home(), &|id| self.is_unknown(id));
        self.sweep_backends(&mut cleaned);
        let is_needed = |id: &str| match self.store.sandbox(id) {
            Ok(sandbox) => sandbox.one_off || sandbox.status != Status::Destroyed,
            Err(error) => error.code != ErrorCode::WorkspaceNotFound,
        };
        match holdpen_snapshot::sweep(self.home().root(), &is_needed) {
            Ok(freed) => cleaned.freed_bytes += freed,
            Err(error) => cleaned.errors.push(error.message),
        }
        self.store.tidy();
        Ok(cleaned)
    }

    pub(crate) fn is_unknown(&self, id: &str) -> bool {
        self.store.sandbox(id).is_err_and(|error| error.code == ErrorCode::WorkspaceNotFound)
    }

    /// The pods and claims that no sandbox needs, and whatever a killed `create` has left.
    fn sweep_backends(&self, cleaned: &mut Cleaned) {
        let (home, abandoned) = (self.home(), Making::abandoned(self.home()));
        let is_unknown = |id: &str| self.is_unknown(id);
        // Asked in this order, since a record comes before its mark or its lease goes.
        let wanted = |id: &str| match abandoned.iter().any(|making| making.id == id) {
            true if is_unknown(id) => Wanted::Nothing,
            false if Making::exists(home, id) || home.leased_ids().iter().any(|live| live == id) => {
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
    fn orphans(&self, cutoff: Timestamp) -> Result<Vec<PathBuf>> {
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

        self.store.write(|writer| {
            let mut needed: HashSet<PathBuf> = home.leased_ids().iter().map(|id| home.sandbox(id)).collect();
            for sandbox in writer.sandboxes(true)? {
                if sandbox.one_off {
                    needed.insert(home.paths(&sandbox).home_store.0);
                } else if sandbox.status != Status::Destroyed {
                    needed.insert(home.sandbox(&sandbox.id));
                }
            }
            // A folder that the database has never heard of may be all that is left of someone's work.
            let is_known = |folder: &PathBuf| {
                folder.file_name().is_some_and(|id| writer.sandbox(&id.to_string_lossy()).is_ok())
            };
            let (homes, sandboxes) = (home.homes(), home.sandboxes());
            let all = list(&homes).filter(is_old).chain(list(&sandboxes).filter(is_known));
            let is_ended = |id: &str| {
                writer.sandbox(id).is_ok_and(|own| !own.one_off && own.status == Status::Destroyed)
            };
            let is_removed = |folder: &PathBuf| {
                folder.extension().is_some()
                    || folder.file_name().is_some_and(|id| is_ended(&id.to_string_lossy()))
            };
            let forks = home.forks();
            Ok(all.filter(|folder| !needed.contains(folder)).chain(list(&forks).filter(is_removed)).collect())
        })
    }
}
