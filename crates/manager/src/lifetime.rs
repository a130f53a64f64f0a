//! A sandbox's labels, and when it stops and ends by itself.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use holdpen_model::error::allow_missing;
use holdpen_model::time::Timestamp;
use holdpen_model::{Error, OrLog, Result};

use crate::{Manager, Sandbox, Status};

const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
const MOST_LABELS: usize = 64;
const LONGEST_LABEL: usize = 1024;

/// What is `None` stays as it is. Times are in milliseconds, and 0 lifts one.
#[derive(Default)]
#[doc(hidden)]
pub struct Housekeeping {
    pub labels: Option<BTreeMap<String, String>>,
    pub idle_timeout: Option<u64>,
    /// From now.
    pub lifetime: Option<u64>,
    pub home_is_workspace: Option<bool>,
}

impl Housekeeping {
    pub fn is_empty(&self) -> bool {
        self.labels.is_none()
            && self.idle_timeout.is_none()
            && self.lifetime.is_none()
            && self.home_is_workspace.is_none()
    }

    pub fn check(&self) -> Result<()> {
        let labels = self.labels.iter().flatten();
        match labels.clone().count() > MOST_LABELS
            || labels.clone().any(|(key, value)| key.len() + value.len() > LONGEST_LABEL)
        {
            true => Err(Error::invalid(format!(
                "give at most {MOST_LABELS} labels, each of at most {LONGEST_LABEL} bytes"
            ))),
            false => Ok(()),
        }
    }
}

impl Manager {
    /// It has a file for each sandbox with a lifetime, so that no start has to read them all.
    fn expiring(&self) -> PathBuf {
        self.home().root().join("expiring")
    }

    #[doc(hidden)]
    pub fn update(&self, id: &str, asked: Housekeeping) -> Result<Sandbox> {
        asked.check()?;
        if asked.lifetime.is_some_and(|span| span > 0) {
            self.home().make(&self.expiring())?;
            fs::write(self.expiring().join(id), "").map_err(|cause| self.home().write_error(cause))?;
        }
        self.edit(id, |sandbox| {
            let (settings, set) = (&mut sandbox.policy.settings, |span: u64| (span > 0).then_some(span));
            settings.labels = asked.labels.unwrap_or(std::mem::take(&mut settings.labels));
            settings.home_is_workspace = asked.home_is_workspace.unwrap_or(settings.home_is_workspace);
            settings.idle_timeout = asked.idle_timeout.map_or(settings.idle_timeout, set);
            let end =
                |span| set(span).map(|span| Timestamp::now().after(Duration::from_millis(span).min(CENTURY)));
            settings.expires_at = asked.lifetime.map_or(settings.expires_at, end);
            Ok(())
        })
    }

    /// Of every owner.
    #[doc(hidden)]
    pub fn destroy_expired(&self) {
        for entry in fs::read_dir(self.expiring()).into_iter().flatten().flatten() {
            let is_over = match self.store.sandbox(&entry.file_name().to_string_lossy()) {
                Ok(sandbox) if sandbox.status == Status::Destroyed => true,
                Ok(sandbox) => {
                    sandbox.has_expired()
                        && self.destroy(&sandbox.id).or_log("destroy an expired sandbox").is_some()
                }
                Err(error) => error.code == holdpen_model::ErrorCode::WorkspaceNotFound,
            };
            if is_over {
                allow_missing(fs::remove_file(entry.path())).or_log("remove the note of a lifetime");
            }
        }
    }
}
