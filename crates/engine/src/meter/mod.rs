//! Measures the sandbox and holds it to its limits: by a cgroup where there is one, and otherwise
//! by sampling, more often the nearer a limit is.

mod cgroup;
mod cpu;
mod freeze;
mod ledger;
mod storage;

use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use holdpen_confine::{Capabilities, Platform};
use holdpen_model::link::{Breach, Effect, Limits, Reading};
use holdpen_model::policy::{Holder, QuotaKind};
use holdpen_model::units::MIB;
use holdpen_model::{OrLog, Result};
use holdpen_sys::identity::Identity;
use holdpen_sys::process_tree::{Census, ProcessTree};
use parking_lot::{Condvar, Mutex};
use rustix::process::Signal;

pub use cgroup::Cgroup;
use cpu::{Clock, Throttle};
pub use freeze::Freezer;
use storage::Storage;

/// The gaps between readings, in milliseconds.
const SHORTEST: u64 = 3;
const USUAL: u64 = 100;
const UNDER_A_RATE: u64 = 20;
/// While no process uses the CPU: where a limit rests on sampling, and where none does.
const DOZING: u64 = 200;
const ASLEEP: u64 = 1000;
/// About the most that one core fills in a millisecond, and how far it may get past a limit unseen.
const FILL_RATE: u64 = 3 * MIB;
const LEEWAY: u64 = 10 * MIB;
const NEGLIGIBLE: u64 = 2 * MIB;
/// With less room than this for its code, a program may reread it for ever, and Linux never calls that
/// out of memory. We do, after so many pages.
const TIGHT: u64 = 4 * MIB;
const MOST_REREADS: u64 = 1024;
/// After so many readings in a row that could not see the processes, the commands are ended.
const MOST_BLIND_READINGS: u32 = 3;

type OpenTree = Box<dyn Fn() -> Result<ProcessTree> + Send + Sync>;

pub struct Meter {
    open_tree: OpenTree,
    identity: Identity,
    cgroup: Option<Arc<Cgroup>>,
    capabilities: Capabilities,
    /// It is opened when it is first needed, and tried again after a failure.
    tree: OnceLock<ProcessTree>,
    state: Mutex<State>,
    storage: Mutex<Storage>,
    is_due: Condvar,
    is_dozing: AtomicBool,
}

#[derive(Default)]
struct State {
    limits: Limits,
    clock: Clock,
    throttle: Throttle,
    freezer: Freezer,
    /// The CPU time that ended commands have reported, which is finer than the census's.
    reported: u64,
    refusals: (u64, u64),
    /// The cgroup's rereads when its memory became tight.
    rereads_when_tight: Option<u64>,
    last: Reading,
    active_at: Option<Instant>,
    gap: u64,
    blind_readings: u32,
}

impl Meter {
    pub fn new(
        platform: &Platform,
        cgroup: Option<Arc<Cgroup>>,
        freezer: Freezer,
        open_tree: OpenTree,
    ) -> Self {
        let (tree, storage, is_due, is_dozing) = Default::default();
        let state = Mutex::new(State { freezer, ..State::default() });
        let Platform { identity, capabilities, .. } = *platform;
        Self { open_tree, identity, cgroup, capabilities, tree, state, storage, is_due, is_dozing }
    }

    pub fn holder(&self, kind: QuotaKind) -> Holder {
        let by_cgroup = self.cgroup.as_ref().and_then(|cgroup| cgroup.holder(kind));
        by_cgroup.unwrap_or(match kind {
            // Linux does not hold root to RLIMIT_NPROC.
            QuotaKind::Processes if self.capabilities.counts_own_processes && self.identity.user != 0 => {
                Holder::Rlimit
            }
            QuotaKind::Storage | QuotaKind::Bandwidth | QuotaKind::Connections
                if !self.capabilities.has_wall =>
            {
                Holder::NotEnforced
            }
            QuotaKind::Bandwidth | QuotaKind::Connections => Holder::Gateway,
            QuotaKind::Audit => Holder::Log,
            _ => Holder::Sampled,
        })
    }

    fn samples(&self, kind: QuotaKind) -> bool {
        !matches!(self.holder(kind), Holder::CgroupV1 | Holder::CgroupV2)
    }

    pub fn set_limits(&self, limits: Limits) -> Result<()> {
        let mut state = self.state.lock();
        let of_the_kernel = |limits: &Limits| (limits.memory, limits.cpu_rate, limits.processes);
        if of_the_kernel(&limits) != of_the_kernel(&state.limits) {
            self.cgroup.iter().try_for_each(|cgroup| cgroup.set(&limits))?;
            self.is_due.notify_one();
        }
        self.storage.lock().set_limit(limits.storage.filter(|_| self.capabilities.has_wall));
        state.limits = limits;
        Ok(())
    }

    /// What a new command needs: the ways into the cgroup, and its RLIMIT_NPROC.
    pub fn admit(&self) -> Result<(Vec<OwnedFd>, Option<u64>)> {
        let mut state = self.state.lock();
        (state.active_at, state.gap) = (None, state.gap.min(SHORTEST));
        self.is_due.notify_one();
        self.storage.lock().tolerate_present_use();
        // That limit counts the stub too, and init unless it is another user's.
        let ours = 1 + u64::from(!self.identity.switches);
        let most = state.limits.processes.filter(|_| self.holder(QuotaKind::Processes) == Holder::Rlimit);
        Ok((
            self.cgroup.as_deref().map_or(Ok(Vec::new()), Cgroup::member_lists)?,
            most.map(|most| most + ours),
        ))
    }

    pub fn command_ended(&self, cpu_time: u64) {
        self.state.lock().reported += cpu_time;
    }

    /// Whether a stopped process may be our doing.
    pub fn stops_processes(&self) -> bool {
        let state = self.state.lock();
        state.freezer.is_recent() || (self.samples(QuotaKind::CpuRate) && state.limits.cpu_rate.is_some())
    }

    pub fn set_frozen(&self, is_frozen: bool) {
        let freezer = &mut self.state.lock().freezer;
        if is_frozen { freezer.freeze(self.tree()) } else { freezer.thaw(self.tree()) }
    }

    pub fn written_files(&self) -> Vec<std::path::PathBuf> {
        self.tree().map(|tree| tree.written_files(self.identity)).unwrap_or_default()
    }

    /// The watch has seen a sign of life.
    pub fn stir(&self) {
        if self.is_dozing.load(Ordering::Relaxed) && self.is_dozing.swap(false, Ordering::Relaxed) {
            let mut state = self.state.lock();
            (state.active_at, state.gap) = (None, 0);
            self.is_due.notify_one();
        }
    }

    pub fn await_reading(&self) {
        let mut state = self.state.lock();
        let gap = Duration::from_millis(state.gap);
        self.is_due.wait_for(&mut state, gap);
    }

    fn tree(&self) -> Option<&ProcessTree> {
        self.tree.get().or_else(|| {
            (self.open_tree)()
                .or_log("see the sandbox's processes")
                .map(|tree| self.tree.get_or_init(|| tree))
        })
    }

    /// `is_empty` says that no command has a process, which spares the census.
    pub fn measure(&self, is_empty: bool) -> Reading {
        let state = &mut *self.state.lock();
        let (limits, cgroup) = (state.limits, self.cgroup.as_deref());
        let needs_census = [QuotaKind::Memory, QuotaKind::Processes, QuotaKind::CpuRate, QuotaKind::CpuTime]
            .map(|kind| self.samples(kind));
        let has_limits = limits.memory.or(limits.cpu_time).is_some();
        let tree = if is_empty && !has_limits { self.tree.get() } else { self.tree() };
        let census =
            tree.filter(|_| needs_census.contains(&true)).map(ProcessTree::census).unwrap_or_default();
        state.blind_readings = if tree.is_none() && !is_empty { state.blind_readings + 1 } else { 0 };
        let failure = (state.blind_readings >= MOST_BLIND_READINGS)
            .then(|| "the meter cannot see the sandbox's processes, so it cannot hold their quotas; try again, with HOLDPEN_LOG=debug for the cause".into());

        let mut breaches = Vec::new();
        let (storage, in_memory_files) = self.weigh_storage(is_empty, &mut breaches);
        let sampled_memory = || {
            let sum = |exactly| tree.map_or((0, 0), |tree| tree.memory(&census, exactly));
            let (rough, doubt) = sum(false);
            let is_near = limits.memory.is_some_and(|limit| rough + in_memory_files > limit / 5 * 4);
            in_memory_files + if is_near && doubt > NEGLIGIBLE { sum(true).0 } else { rough }
        };
        let threads = || census.members.iter().map(|member| member.threads).sum();
        let cpu_time = cgroup
            .and_then(Cgroup::cpu_time)
            .unwrap_or_else(|| state.clock.read(&census).max(state.reported));
        let mut reading = Reading {
            cpu_time: cpu_time.max(state.last.cpu_time),
            memory: cgroup.and_then(Cgroup::memory).unwrap_or_else(sampled_memory),
            processes: cgroup.and_then(Cgroup::processes).unwrap_or_else(threads),
            storage,
            breaches,
            failure,
        };
        self.judge(state, &mut reading, &census);
        if let Some(tree) = tree {
            if reading.breaches.iter().any(|breach| breach.effect == Effect::Ends) {
                // The supervisor ends every command too, but by then a hog has had more time.
                let members = if census.members.is_empty() { tree.census().members } else { census.members };
                for member in members {
                    tree.signal(member.pid, Signal::KILL);
                }
            } else if state.freezer.is_frozen() {
                // A timer can wake a stopped process.
                state.freezer.freeze(Some(tree));
            } else if self.samples(QuotaKind::CpuRate) {
                state.throttle.apply(limits.cpu_rate, reading.cpu_time, &census, tree);
            }
        }
        self.schedule(state, &reading);
        state.last = reading.clone();
        reading
    }

    fn judge(&self, state: &mut State, reading: &mut Reading, census: &Census) {
        let Limits { memory, cpu_time, processes, .. } = state.limits;
        let refusals = self.cgroup.as_deref().map(Cgroup::refusals).unwrap_or_default();
        let (out_of_memory, refused_forks) = std::mem::replace(&mut state.refusals, refusals);
        let exceeds = |used: u64, limit: Option<u64>| limit.is_some_and(|limit| used > limit);
        let is_tight = exceeds(reading.memory + TIGHT, memory);
        let rereads = self.cgroup.as_deref().filter(|_| is_tight).and_then(Cgroup::rereads);
        state.rereads_when_tight = rereads.map(|now| state.rereads_when_tight.unwrap_or(now));
        let thrashes =
            rereads.zip(state.rereads_when_tight).is_some_and(|(now, then)| now > then + MOST_REREADS);
        let has_run_out = memory.is_some() && (thrashes || refusals.0 > out_of_memory);
        if has_run_out {
            reading.memory = reading.memory.max(memory.unwrap_or(0));
        }
        let too_many = match self.holder(QuotaKind::Processes) {
            Holder::Sampled | Holder::Rlimit if exceeds(reading.processes, processes) => Some(Effect::Ends),
            Holder::Rlimit if exceeds(reading.processes + census.stubs.max(1), processes) => {
                Some(Effect::MayRefuse)
            }
            _ => (refusals.1 > refused_forks && processes.is_some()).then_some(Effect::Refuses),
        };
        let too_large = exceeds(reading.memory, memory) || has_run_out;
        let found = [
            (QuotaKind::Memory, too_large.then_some(Effect::Ends)),
            (QuotaKind::CpuTime, exceeds(reading.cpu_time, cpu_time).then_some(Effect::Ends)),
            (QuotaKind::Processes, too_many),
        ];
        reading.breaches.extend(
            found.into_iter().filter_map(|(kind, effect)| Some(Breach { kind, effect: effect?, wanted: 0 })),
        );
    }

    /// Sets the next reading for before the nearest limit can be far behind.
    fn schedule(&self, state: &mut State, reading: &Reading) {
        let Limits { memory, cpu_time, cpu_rate, storage, processes } = state.limits;
        let cores = rustix::thread::sched_getaffinity(None).map_or(1, |cpus| u64::from(cpus.count()));
        let until_full = |room: u64| (room + LEEWAY) / (FILL_RATE * cores.min(4));
        let sampled = |kind, limit: Option<u64>| limit.filter(|_| self.samples(kind));
        let gaps = [
            sampled(QuotaKind::Memory, memory).map(|limit| until_full(limit.saturating_sub(reading.memory))),
            storage.map(|limit| until_full((limit - reading.storage).max(0).cast_unsigned())),
            cpu_time.map(|limit| (limit.saturating_sub(reading.cpu_time) + 20) / cores),
            sampled(QuotaKind::CpuRate, cpu_rate).filter(|rate| *rate < cores * 100).map(|_| UNDER_A_RATE),
        ];
        let for_forks = sampled(QuotaKind::Processes, processes)
            .map(|limit| limit.saturating_sub(reading.processes) / 10 + 10);
        let nearest = gaps.into_iter().flatten().min();

        if reading.cpu_time > state.last.cpu_time
            || reading.storage != state.last.storage
            || state.throttle.is_holding()
        {
            state.active_at = None;
        }
        let is_idle = state.blind_readings == 0
            && state.active_at.get_or_insert_with(Instant::now).elapsed() > Duration::from_millis(DOZING);
        self.is_dozing.store(is_idle, Ordering::Relaxed);
        state.gap = match nearest {
            Some(_) if is_idle => DOZING,
            None if is_idle => ASLEEP,
            _ => nearest.into_iter().chain(for_forks).fold(USUAL, u64::min).max(SHORTEST),
        };
    }
}
