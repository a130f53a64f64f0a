//! Feeds a sandbox's events to the monitor, which scores them. Acting on an alert is left to `behaviour`.

mod origins;

use std::time::Duration;

use holdpen_model::audit::{Action, Event};
use holdpen_model::policy::{MonitorMode, Permissions};
use holdpen_model::risk::Pattern;
use holdpen_model::sandbox::Sandbox;
use holdpen_model::time::Timestamp;
use holdpen_monitor::{Alert, Evidence, Monitor, Trail, Trails};
use parking_lot::{Mutex, MutexGuard};

use crate::command::CommandState;
use crate::suspension::Suspension;
use origins::Origins;

/// The kernel stamps files with a coarse clock, which can be this far behind the one that times commands.
const CLOCK_LAG: Duration = Duration::from_millis(10);

/// When each earlier command started, and its milliseconds if it ended. The newest is first.
pub type CommandTimes = Vec<(Timestamp, Option<i64>)>;

pub struct Scorer(Mutex<State>);

struct State {
    monitor: Monitor,
    mode: MonitorMode,
    origins: Origins,
    /// Whether `origins` has the commands from before this supervisor.
    has_history: bool,
}

impl Scorer {
    pub fn new(sandbox: &Sandbox, trails: Trails) -> Self {
        let permissions = &sandbox.policy.permissions;
        Self(Mutex::new(State {
            monitor: Monitor::new(permissions.thresholds.clone(), trails),
            mode: permissions.monitor,
            origins: Origins::default(),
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
        let origins = &mut self.0.lock().origins;
        if is_busy {
            origins.begin(holdpen_sys::host::file_clock().into())
        } else {
            origins.end(Timestamp::now())
        }
    }

    /// Tags the event with the origin of its file, and scores it. `load_history` is called on first need.
    pub fn score(
        &self,
        command: &CommandState,
        event: &mut Event,
        suspension: &Suspension,
        load_history: impl FnOnce() -> CommandTimes,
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
                state.origins.add_earlier(times.into_iter().rev().filter_map(span));
            }
        }
        if event.action != Action::FileRead {
            state.origins.tag(event, &command.invocation.caller.home);
        }
        state.monitor.may_suspend = state.mode == MonitorMode::Suspend && !suspension.is_suspended();
        state.monitor.observe(&command.scene, event, &|| cite(event))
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

fn span((start, duration): (Timestamp, Option<i64>)) -> Option<(Timestamp, Timestamp)> {
    let duration = Duration::from_millis(duration?.cast_unsigned());
    Some((start.before(CLOCK_LAG), start.after(duration + CLOCK_LAG)))
}
