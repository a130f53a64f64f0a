//! What takes the state folder's space, and how much of the past the user wants kept.

use std::collections::HashSet;
use std::time::Duration;

use holdpen_model::text::show;
use holdpen_model::time::Timestamp;
use holdpen_model::units::MIB;
use holdpen_model::{Context, Error, OrLog, Result};
use holdpen_store::{Keep, StateHome};
use holdpen_sys::tree;
use serde::{Deserialize, Serialize};

use crate::{Cleaned, Manager, Sandbox, Status};

const SMALLEST_SIZE: u64 = 16 * MIB;
/// A private home folder without a record may be that of a `run` which is just starting.
const YOUNGEST_HOME: Duration = Duration::from_secs(60);

/// In bytes.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Space {
    pub total: u64,
    pub log: u64,
    pub snapshots: u64,
    /// The private home folders of `run`.
    pub homes: u64,
    /// With each stored sandbox's home folder and output.
    pub workspaces: u64,
    pub forks: u64,
    pub other: u64,
}

/// Without either, nothing is deleted unasked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Retention {
    /// In milliseconds.
    pub age: Option<u64>,
    /// Of all but workspaces and forks, which are work and not its record.
    pub size: Option<u64>,
}

impl Retention {
    pub fn read(home: &StateHome) -> Result<Self> {
        let file = home.root().join("retention.json");
        match std::fs::read(&file) {
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => Ok(Self::default()),
            read => read
                .and_then(|text| Ok(serde_json::from_slice(&text)?))
                .cannot(format_args!("read {}; remove it, and use `holdpen retention` again", show(&file))),
        }
    }

    pub fn save(self, home: &StateHome) -> Result<()> {
        if !self.is_sound() {
            return Err(Error::invalid("keep at least 16 MiB, such as --size 2g"));
        }
        save_json(home, "retention.json", &self)
    }

    pub fn is_sound(self) -> bool {
        self.size.is_none_or(|size| size >= SMALLEST_SIZE)
    }

    pub fn is_set(self) -> bool {
        self != Self::default()
    }
}

pub(crate) fn save_json(home: &StateHome, name: &str, value: &impl Serialize) -> Result<()> {
    let save = || {
        let draft = tempfile::NamedTempFile::new_in(home.root())?;
        serde_json::to_writer(&draft, value)?;
        draft.persist(home.root().join(name)).map(drop).map_err(std::io::Error::from)
    };
    save().map_err(|cause| home.write_error(cause))
}

impl Manager {
    /// It looks at every file, which can take seconds.
    #[doc(hidden)]
    pub fn space(&self) -> Space {
        let (log, mut parts) = (self.store.bytes_on_disk(), [0; 5]);
        for entry in std::fs::read_dir(self.home().root()).into_iter().flatten().flatten() {
            let part = ["snapshots", "homes", "sandboxes", "forks"]
                .iter()
                .position(|name| entry.file_name() == *name);
            parts[part.unwrap_or(4)] += match entry.metadata() {
                Ok(facts) if facts.is_dir() => tree::size(&entry.path()),
                facts => facts.map_or(0, |facts| facts.len()),
            };
        }
        let [snapshots, homes, workspaces, forks, rest] = parts;
        Space {
            total: parts.iter().sum(),
            log,
            snapshots,
            homes,
            workspaces,
            forks,
            other: rest.saturating_sub(log),
        }
    }

    /// What the size of a [`Retention`] counts.
    pub(crate) fn size_of_the_past(&self) -> Result<u64> {
        let Space { total, workspaces, forks, .. } = self.space();
        Ok((total - workspaces - forks).saturating_sub(self.store.unused_bytes()?))
    }

    /// Removes finished runs and the logs of destroyed sandboxes, oldest first. By age, old entries of the others go too.
    #[doc(hidden)]
    pub fn retain(&self, Retention { age, size }: Retention) -> Result<Cleaned> {
        self.store.with_room(|| {
            let (mut cleaned, homes_before) = (Cleaned::default(), Timestamp::now().before(YOUNGEST_HOME));
            let mut ended = self.ended()?;
            if let Some(cutoff) = age.map(|age| Timestamp::now().before(Duration::from_millis(age))) {
                for sandbox in self.list(false)?.iter().filter(|sandbox| sandbox.status != Status::Destroyed)
                {
                    if self.store.span(&sandbox.id)?.is_some_and(|(oldest, _)| oldest < cutoff) {
                        self.store.prune(&sandbox.id, Keep::Since(cutoff)).or_log("prune a log");
                    }
                }
                let old: Vec<Sandbox> =
                    ended.extract_if(.., |(time, _)| *time < cutoff).map(|(_, own)| own).collect();
                self.forget(&old, homes_before, &mut cleaned)?;
            }
            // Its user may be about to `undo` it.
            ended.pop();
            let mut folders = HashSet::new();
            let newest: HashSet<String> = ended
                .iter()
                .rev()
                .filter(|(_, own)| folders.insert(&own.origin))
                .map(|(_, own)| own.id.clone())
                .collect();
            ended.sort_by_key(|(_, own)| newest.contains(&own.id));
            // It goes well below the size, so that what comes until the next time fits too.
            let Some(aim) = size.map(|size| size / 10 * 7) else { return Ok(cleaned) };
            loop {
                let now = self.size_of_the_past()?;
                if now <= aim || ended.is_empty() {
                    return Ok(cleaned);
                }
                // They may differ much in size, so no round takes more than a quarter.
                let share = ((now - aim) as f64 / now as f64).min(0.25);
                let oldest: Vec<Sandbox> =
                    ended.drain(..(ended.len() as f64 * share).ceil() as usize).map(|(_, own)| own).collect();
                let before = cleaned.errors.len();
                self.forget(&oldest, homes_before, &mut cleaned)?;
                // Their space has not come back, and more of the past would go for nothing.
                if cleaned.errors.len() > before
                    || holdpen_snapshot::History::exists(self.home().root(), &oldest[0].id)
                {
                    return Ok(cleaned);
                }
            }
        })
    }

    /// Oldest first. Without a folder's newest, `undo last` there would mean its stored sandbox, so that one is left out.
    fn ended(&self) -> Result<Vec<(Timestamp, Sandbox)>> {
        let (mut all, sandboxes) = (Vec::new(), self.list(true)?);
        let stored = sandboxes.iter().filter(|own| !own.one_off && own.status != Status::Destroyed);
        let mut folders: HashSet<_> = stored.map(|own| own.origin.clone()).collect();
        for sandbox in sandboxes.into_iter().rev().filter(|own| !folders.remove(&own.origin)) {
            all.extend(self.ended_at(&sandbox)?.map(|time| (time, sandbox)));
        }
        all.sort_by_key(|(time, _)| *time);
        Ok(all)
    }
}
