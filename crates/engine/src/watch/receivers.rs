//! The threads that receive one command's trapped calls. There is one, and more while calls queue. They share only the
//! fast path: all other calls are examined one at a time.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use holdpen_model::OrLog;
use holdpen_trap::{CallingThread, Notification, Notifier, ReadOnlyCall, SimplePaths, ThreadCache, name_of};
use parking_lot::Mutex;

use super::judgement::Outcome;
use super::load::{Choice, Load};
use super::state::{Attached, Watch};
use super::{dispatch, fast_path, holds};

/// Each call wakes all that are asleep, and the log's one writer could not keep up with more.
const MOST_RECEIVERS: usize = 4;
/// A sample costs a system call.
const CALLS_A_SAMPLE: u64 = 32;

pub struct Receivers {
    watch: Arc<Watch>,
    notifier: Arc<Notifier>,
    attached: Arc<Attached>,
    examining: Mutex<()>,
    /// It is made at the first sample, which most commands never get to.
    load: Mutex<Option<Load>>,
    running: AtomicUsize,
    wanted: AtomicUsize,
    /// How many calls may have changed a path, and how many a program. Each receiver forgets by these what it knew.
    changes: AtomicU64,
    starts: AtomicU64,
}

impl Receivers {
    /// Returns when the command has no process left, or other threads have taken over.
    pub fn run(watch: Arc<Watch>, notifier: Arc<Notifier>, attached: Attached) {
        let (examining, load, changes, starts) = Default::default();
        let (attached, running, wanted) = (Arc::new(attached), 1.into(), 1.into());
        Arc::new(Self { watch, notifier, attached, examining, load, running, wanted, changes, starts })
            .receive();
    }

    fn receive(self: Arc<Self>) {
        // Once the last receiver has gone, the listener closes, and every trapped call fails.
        if let Err(cause) = self.serve() {
            self.running.fetch_sub(1, Ordering::Relaxed);
            self.watch.failure.get_or_init(|| format!("the watch failed: {cause}"));
        }
    }

    fn serve(self: &Arc<Self>) -> io::Result<()> {
        let Self { watch, notifier, attached, .. } = &**self;
        let (mut threads, mut paths) =
            (ThreadCache::new(watch.first_policy.platform().identity), SimplePaths::default());
        let (mut changes, mut starts) = (0, 0);
        for count in 1u64.. {
            let Some(notification) = notifier.receive()? else { break };
            let trapped = notification.trapped;
            watch.services.meter.stir();
            if count % CALLS_A_SAMPLE == 0 {
                self.sample(trapped.thread);
            }
            if has_moved(&self.changes, &mut changes) {
                paths.forget_folders();
            }
            if has_moved(&self.starts, &mut starts) {
                threads.clear();
            }
            let (thread, name) = (threads.get(trapped.thread), name_of(trapped.number).unwrap_or_default());
            let read = ReadOnlyCall::of(name, &trapped.arguments);
            match read
                .and_then(|call| fast_path::answer(watch, attached, (&trapped, call), &thread, &mut paths))
            {
                Some(reply) => notification.reply(reply),
                None => {
                    self.changes.fetch_add(read.is_none().into(), Ordering::Release);
                    self.starts.fetch_add(matches!(name, "execve" | "execveat").into(), Ordering::Release);
                    self.examine(notification, &thread);
                }
            }
            if self.steps_down() {
                break;
            }
        }
        Ok(())
    }

    fn examine(&self, mut notification: Notification, thread: &CallingThread) {
        let _turn = self.examining.lock();
        match dispatch::examine(&self.watch, &self.attached, &mut notification, thread, &[]) {
            Outcome::Reply(reply) => notification.reply(reply),
            Outcome::Hold(pending) => holds::hold(&self.watch, &self.attached, notification, pending),
        }
    }

    fn sample(self: &Arc<Self>, caller: u32) {
        let (listener, mut load) = (self.notifier.listener(), self.load.lock());
        let load = load.get_or_insert_with(|| {
            let cores = rustix::thread::sched_getaffinity(None).map_or(1, |cpus| cpus.count() as usize);
            Load::new(if listener.allows_several_receivers() { cores.min(MOST_RECEIVERS) } else { 1 })
        });
        let Some(Choice { receivers, wakes_on_callers_cpu }) = load.sample(caller, listener.has_queue())
        else {
            return;
        };
        listener.set_sync_wake_up(wakes_on_callers_cpu);
        self.wanted.store(receivers, Ordering::Relaxed);
        if self.running.load(Ordering::Relaxed) < receivers {
            let own = Arc::clone(self);
            let spawned = std::thread::Builder::new().name("watch".into()).spawn(move || own.receive());
            // Counted only once it exists, so that the last never steps down.
            self.running.fetch_add(spawned.or_log("start a receiver").is_some().into(), Ordering::Relaxed);
        }
    }

    fn steps_down(&self) -> bool {
        let one_less = |running| (running > self.wanted.load(Ordering::Relaxed)).then(|| running - 1);
        self.running.fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_less).is_ok()
    }
}

fn has_moved(counter: &AtomicU64, seen: &mut u64) -> bool {
    let now = counter.load(Ordering::Acquire);
    std::mem::replace(seen, now) != now
}
