//! Feeds a sandbox's events to the monitor, which scores them. Acting on an alert is left to `behaviour`.

mod committed;
mod copies;
mod losses;
mod origins;
mod overwrites;

use std::time::Duration;

use holdpen_model::RawPath;
use holdpen_model::audit::{Action, Event};
use holdpen_model::backend::WorkspaceKind;
use holdpen_model::policy::{MonitorMode, Permissions};
use holdpen_model::risk::Pattern;
use holdpen_model::sandbox::Sandbox;
use holdpen_model::text::decode;
use holdpen_model::time::Timestamp;
use holdpen_monitor::{Alert, Evidence, Monitor, Scene, Trail, Trails};
use parking_lot::{Mutex, MutexGuard};

use crate::suspension::Suspension;
use losses::Losses;

/// The kernel stamps files with a coarse clock, which can be this far behind the one that times commands.
const CLOCK_LAG: Duration = Duration::from_millis(10);

/// When each earlier command started, and its milliseconds if it ended. The newest is first.
pub type CommandTimes = Vec<(Timestamp, Option<i64>)>;

pub struct Scorer(Mutex<State>);

struct State {
    monitor: Monitor,
    mode: MonitorMode,
    losses: Losses,
    /// Whether `losses` knows of the commands from before this supervisor.
    has_history: bool,
}

impl Scorer {
    pub fn new(sandbox: &Sandbox, trails: Trails) -> Self {
        let permissions = &sandbox.policy.permissions;
        let owns_workspace = !sandbox.one_off || sandbox.backend().workspace_kind() == WorkspaceKind::Pod;
        let copies = sandbox.policy.settings.fork.iter().flat_map(|fork| fork.places());
        let own_folders = copies.chain(owns_workspace.then_some(&sandbox.root_path)).cloned().collect();
        Self(Mutex::new(State {
            monitor: Monitor::new(permissions.thresholds.clone(), trails),
            mode: permissions.monitor,
            losses: Losses::new(own_folders),
            has_history: sandbox.one_off,
        }))
    }

    pub fn configure(&self, permissions: &Permissions) {
        let mut state = self.0.lock();
        state.mode = permissions.monitor;
        state.monitor.thresholds = permissions.thresholds.clone();
    }

    /// Sets the score back to zero.
    pub fn forgive(&self) {
        self.0.lock().monitor.forgive(Timestamp::now());
    }

    /// For when the sandbox gets its first command, or loses its last.
    pub fn set_busy(&self, is_busy: bool) {
        let losses = &mut self.0.lock().losses;
        if is_busy {
            losses.origins.begin(holdpen_sys::host::file_clock().into());
        } else {
            losses.origins.end(Timestamp::now());
            losses.rest();
        }
    }

    /// Tags the event with the origin of its file, and scores it. `load_history` is called on first need.
    pub fn score(
        &self,
        scene: &Scene,
        event: &mut Event,
        suspension: &Suspension,
        load_history: impl FnOnce() -> CommandTimes,
        open_files: &dyn Fn() -> Vec<RawPath>,
        cite: impl Fn(&Event) -> Evidence,
    ) -> Option<Alert> {
        let mut state = self.0.lock();
        if state.mode == MonitorMode::Off {
            return None;
        }
        if event.details.host_file.is_some() && !state.has_history {
            // The recorder takes this lock while it holds the store, so the reverse order would deadlock.
            let times = MutexGuard::unlocked(&mut state, load_history);
            if !std::mem::replace(&mut state.has_history, true) {
                state.losses.origins.add_earlier(times.into_iter().rev().filter_map(span));
            }
        }
        let State { monitor, losses, mode, .. } = &mut *state;
        monitor.may_suspend = *mode == MonitorMode::Suspend && !suspension.is_suspended();
        let mut alert = None;
        if event.action != Action::FileRead {
            for earlier in losses.take_overwrites(event, open_files) {
                alert = graver(alert, monitor.observe(scene, &earlier, &|| cite(&earlier)));
            }
            losses.tag(event, decode(&scene.home).as_ref());
        }
        graver(alert, monitor.observe(scene, event, &|| cite(event)))
    }

    /// The trails that have changed since they were saved. Those below their threshold come only with `all`.
    pub fn take_changes(&self, all: bool) -> Vec<(Pattern, Trail)> {
        let trails = &mut self.0.lock().monitor.trails;
        let changed = trails.iter_mut().filter(|(_, trail)| all || trail.peak > 0);
        changed
            .filter_map(|(pattern, trail)| {
                std::mem::take(&mut trail.is_changed).then(|| (*pattern, trail.clone()))
            })
            .collect()
    }
}

/// One event raises one alert at most.
fn graver(first: Option<Alert>, second: Option<Alert>) -> Option<Alert> {
    first.into_iter().chain(second).max_by_key(|alert| alert.suspended)
}

fn span((start, duration): (Timestamp, Option<i64>)) -> Option<(Timestamp, Timestamp)> {
    let duration = Duration::from_millis(duration?.cast_unsigned());
    Some((start.before(CLOCK_LAG), start.after(duration + CLOCK_LAG)))
}
