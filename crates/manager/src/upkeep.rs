//! Applies the user's [`Retention`] by itself, in a process that nobody waits for.
//!
//! To measure the state folder takes long, so each use only notes what it has added. The length of the file `growth`
//! counts that, since appending needs no lock.

use std::fs::{self, File};
use std::io::Write;
use std::process::{Command, Stdio};
use std::time::Duration;

use holdpen_model::time::Timestamp;
use holdpen_model::units::{GIB, KIB, MIB, Unit};
use holdpen_model::{Context, OrLog, Result};
use holdpen_store::StateHome;
use holdpen_sys::{child, files, host};
use serde::{Deserialize, Serialize};

use crate::space::{Retention, save_json};
use crate::{Manager, daemon};

/// The hidden first argument that makes `holdpen` do this.
pub const WORD: &str = "__upkeep";
/// What one byte of `growth` stands for. It is also about what a run's small files take.
const GRAIN: u64 = 16 * KIB;
const LARGEST_STEP: u64 = 256 * MIB;
const LARGE: u64 = 2 * GIB;
const DAY: Duration = Duration::from_secs(24 * 3600);

/// What the last time found.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Findings {
    at: Option<Timestamp>,
    database: u64,
    /// The size of which the user has been told, or is about to be.
    told_of: u64,
}

impl Findings {
    fn read(home: &StateHome) -> Self {
        fs::read(home.root().join("upkeep.json"))
            .ok()
            .and_then(|text| serde_json::from_slice(&text).ok())
            .unwrap_or_default()
    }
}

fn database_length(home: &StateHome) -> u64 {
    home.database().metadata().map_or(0, |facts| facts.len())
}

fn growth_file(home: &StateHome) -> std::io::Result<File> {
    files::private().read(true).append(true).create(true).open(home.root().join("growth"))
}

/// For the end of a `run`, of a snapshot or of a supervisor. `added` is what has been written besides the log.
pub(crate) fn after_use(home: &StateHome, added: u64) {
    let start_if_due = || {
        let mut growth = growth_file(home).cannot("open the count of growth")?;
        growth
            .write_all(&vec![b'.'; (added.min(LARGEST_STEP) / GRAIN + 1) as usize])
            .cannot("count the growth")?;
        let (retention, findings) = (Retention::read(home)?, Findings::read(home));
        let grown = growth.metadata().cannot("count the growth")?.len() * GRAIN
            + database_length(home).saturating_sub(findings.database);
        let gap = retention.age.map_or(DAY, |age| Duration::from_millis(age / 10).min(DAY));
        let is_due = grown > retention.size.map_or(LARGEST_STEP, |size| (size / 10).min(LARGEST_STEP))
            || (retention.is_set() && findings.at.is_none_or(|at| at < Timestamp::now().before(gap)));
        // One that is under way holds this lock.
        if is_due && growth.try_lock().is_ok() && growth.unlock().is_ok() { start(home) } else { Ok(()) }
    };
    start_if_due().or_log("see to the state folder");
}

/// What the last time has left for the user to hear. Only one caller gets it.
pub(crate) fn take_notice(home: &StateHome) -> Option<String> {
    let file = home.root().join("notice");
    fs::read_to_string(&file).ok().filter(|_| fs::remove_file(&file).is_ok())
}

fn start(home: &StateHome) -> Result<()> {
    let mut command = Command::new(daemon::program()?);
    child::keep_apart(&mut command).arg(WORD).env("HOLDPEN_HOME", home.named()).current_dir("/");
    let started = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    // It leaves the work to a child of its own at once.
    let mut first = started.cannot("start holdpen")?;
    std::thread::Builder::new().spawn(move || first.wait()).map(drop).cannot("start a thread")
}

pub fn main() -> i32 {
    let work = || {
        host::leave_caller().cannot("leave the caller's session")?;
        host::give_way();
        Manager::open()?.keep_up()
    };
    i32::from(host::in_background(|| i32::from(work().or_log("see to the state folder").is_none())).is_err())
}

impl Manager {
    fn keep_up(&self) -> Result<()> {
        let home = self.home();
        let growth = files::private()
            .write(true)
            .open(home.root().join("growth"))
            .cannot("open the count of growth")?;
        if growth.try_lock().is_err() {
            return Ok(());
        }
        growth.set_len(0).cannot("reset the count of growth")?;
        let (retention, mut findings) = (Retention::read(home)?, Findings::read(home));
        let retained = if retention.is_set() { self.retain(retention).map(drop) } else { Ok(()) };
        let (size, limit) = (self.size_of_the_past()?, retention.size.unwrap_or(LARGE));
        if size < limit / 2 {
            findings.told_of = 0;
        } else if size > limit
            && findings.told_of == 0
            && (retention.size.is_none() || self.cannot_shrink()?)
        {
            findings.told_of = size;
            let fix = match retention.size {
                Some(_) => "that is more than you keep, but it is all in use",
                None => "to have old runs removed, use `holdpen retention --size 2g`",
            };
            let notice = format!(
                "logs, snapshots and caches take {}; {fix}. `holdpen status` has the details",
                Unit::Size(1).format(size)
            );
            fs::write(home.root().join("notice"), notice).map_err(|cause| home.write_error(cause))?;
        }
        let findings = Findings { at: Some(Timestamp::now()), database: database_length(home), ..findings };
        save_json(home, "upkeep.json", &findings).and(retained)
    }

    /// Runs that have ended meanwhile are left to the next time.
    fn cannot_shrink(&self) -> Result<bool> {
        Ok(self
            .list(true)?
            .iter()
            .filter(|sandbox| sandbox.status == crate::Status::Destroyed && !self.has_copy(sandbox))
            .count()
            <= 1)
    }
}
