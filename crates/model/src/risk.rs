//! The kinds of harmful behaviour, and the settings that say how much of each is too much.

use std::collections::BTreeMap;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::Value;

use crate::error::did_you_mean;
use crate::text::{keywords, schema_as};
use crate::time::Timestamp;
use crate::units::Unit;
use crate::{Error, Result};

pub const EXCEEDED: &str = "Risk score exceeded threshold";

keywords!(Pattern, "a pattern" {
    MassDeletion = "mass-deletion",
    CredentialAccess = "credential-access",
    PrivilegeEscalation = "privilege-escalation",
    Persistence = "persistence",
    FilesystemScan = "filesystem-scan",
    NetworkAnomaly = "network-anomaly",
    Exfiltration = "exfiltration",
    SyscallFlood = "syscall-flood",
    ExcessiveDenials = "excessive-denials",
    RapidExecution = "rapid-execution",
    QuotaAbuse = "quota-abuse",
});

keywords!(Origin, "a file's origin" {
    /// It was made while a command of this sandbox ran.
    Sandbox = "sandbox",
    /// It lies in a folder that builds and package managers fill.
    Output = "output",
    Ignored = "ignored",
    /// git holds the same contents.
    Committed = "committed",
    /// It lies in the sandbox's own workspace, or in its fork.
    Workspace = "workspace",
    User = "user",
});

/// What the watch saw of a file in a writable grant, just before it was deleted, moved or written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, serde::Deserialize)]
pub struct HostFile {
    pub born: Timestamp,
    pub is_folder: bool,
    /// How many components of its path name the grant.
    pub grant_depth: usize,
    /// It is being moved into a private folder, such as the sandbox's `/tmp`.
    #[serde(default)]
    pub leaves_grants: bool,
}

impl HostFile {
    /// `metadata` is of the file itself, and not of what a link leads to.
    pub fn of(metadata: &std::fs::Metadata, grant_depth: usize) -> Option<Self> {
        // Where no birth is recorded, the last change is the nearest time that a command cannot set back.
        #[cfg(unix)]
        let changed = || {
            use std::os::unix::fs::MetadataExt;
            let since =
                std::time::Duration::new(metadata.ctime().try_into().ok()?, metadata.ctime_nsec() as u32);
            std::time::UNIX_EPOCH.checked_add(since)
        };
        #[cfg(not(unix))]
        let changed = || metadata.modified().ok();
        let born = metadata.created().ok().or_else(changed)?.into();
        Some(Self { born, is_folder: metadata.is_dir(), grant_depth, leaves_grants: false })
    }
}

/// What a call destroys of the files that were there before the sandbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// A file of which git or an app has a copy.
    Replaceable,
    /// Files that exist nowhere else. `of_project` is counted up to [`LARGE_PROJECT`].
    Files { count: u64, of_project: u64 },
    /// A part of the project's repository, without which git loses commits.
    History,
}

/// The monitor treats all projects with this many files alike.
pub const LARGE_PROJECT: u64 = 750;

/// Only what the user has set. `None` turns a pattern, the alerts, the suspension or the decay off.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Thresholds(pub BTreeMap<String, Option<u64>>);

impl Thresholds {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn alert(&self) -> Option<u64> {
        self.or("alert", 40)
    }

    pub fn suspend(&self) -> Option<u64> {
        self.or("suspend", 80)
    }

    /// In milliseconds.
    pub fn half_life(&self) -> Option<u64> {
        self.or("halfLife", 600_000)
    }

    pub fn or(&self, key: &str, default: u64) -> Option<u64> {
        self.0.get(key).copied().unwrap_or(Some(default))
    }

    fn set(&mut self, key: &str, text: &str) -> Result<()> {
        let keys = || ["alert", "suspend", "halfLife"].iter().chain(Pattern::WORDS).copied();
        if !keys().any(|known| known == key) {
            let (near, all) = (did_you_mean(key, keys()), keys().collect::<Vec<_>>().join(", "));
            return Err(Error::invalid(format!("`{key}` is not a threshold{near}; choose from {all}")));
        }
        let unit = if key == "halfLife" { Unit::Milliseconds } else { Unit::Count };
        let value = unit.parse_limit(text).map_err(|error| error.within(key))?;
        if matches!(key, "alert" | "suspend") && value > Some(100) {
            return Err(Error::invalid(format!("{key} is a score; write a number from 1 to 100, or `none`")));
        }
        self.0.insert(key.to_owned(), value);
        Ok(())
    }
}

/// `KEY=VALUE`, or several with commas between.
impl FromStr for Thresholds {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut thresholds = Self::default();
        for pair in text.split(',') {
            let malformed =
                || Error::invalid(format!("`{pair}` is not KEY=VALUE, such as mass-deletion=500"));
            let (key, value) = pair.split_once('=').ok_or_else(malformed)?;
            thresholds.set(key.trim(), value)?;
        }
        Ok(thresholds)
    }
}

schema_as!(Thresholds, { "type": "object", "additionalProperties": { "type": ["integer", "string", "null"] } });

impl<'de> Deserialize<'de> for Thresholds {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut thresholds = Self::default();
        for (key, value) in BTreeMap::<String, Value>::deserialize(deserializer)? {
            let text = match value {
                Value::Null => "none".into(),
                Value::String(text) => text,
                other => other.to_string(),
            };
            thresholds.set(&key, &text).map_err(de::Error::custom)?;
        }
        Ok(thresholds)
    }
}
