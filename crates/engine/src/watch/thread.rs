//! Starts the watch of one command, and logs that command's own start.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, mpsc};

use holdpen_confine::query;
use holdpen_model::audit::{Action, Actor, Details, Event};
use holdpen_model::link::EventSink;
use holdpen_model::rules::{Access, Operation};
use holdpen_model::text::encode;
use holdpen_model::{OrLog, RawPath, RawString};
use holdpen_trap::{Notifier, View};

use super::agent_sink::AgentSink;
use super::judgement::is_guard;
use super::receivers::Receivers;
use super::state::{Attached, Watch};

/// It is started before its command, and waits for that.
pub struct WatchThread {
    watch: Arc<Watch>,
    sink: Arc<dyn EventSink>,
    start: mpsc::Sender<(Arc<Notifier>, View)>,
}

impl WatchThread {
    pub fn spawn(watch: &Arc<Watch>, sink: Arc<dyn EventSink>) -> io::Result<Self> {
        let sink = AgentSink::around(sink, watch);
        let (start, started) = mpsc::channel::<(Arc<Notifier>, View)>();
        let handle = Self { watch: Arc::clone(watch), sink: Arc::clone(&sink), start };
        let watch = Arc::clone(watch);
        std::thread::Builder::new().name("watch".into()).spawn(move || {
            if let Ok((notifier, view)) = started.recv() {
                Receivers::run(watch, notifier, Attached { view, sink });
            }
        })?;
        Ok(handle)
    }

    /// Logs the command's own start, which the filter does not trap.
    pub fn record_start(&self, pid: u32, program: &RawPath, argv: &[RawString]) {
        let program = encode(program);
        self.watch.approved_programs.first_pid.get_or_init(|| pid);
        let actor = Some(Actor { pid, program: program.as_str().into() });
        let details = Details { actor, argv: argv.iter().map(encode).collect(), ..self.details() };
        self.sink.record(Event::new(Action::Spawn, program, details));
    }

    /// Logs the refusal, if a rule is why the command's own program did not start.
    pub fn record_failed_start(&self, program: &RawPath) {
        let policy = &self.watch.first_policy;
        let operation = Operation::File {
            access: Access::Read,
            path: &query::locate(policy, program, true),
            host_only: false,
        };
        let verdict = policy.decide(operation);
        if is_guard(&verdict) {
            self.sink.record(
                Event::new(Action::Spawn, encode(program), self.details())
                    .refused(verdict.refusal(operation)),
            );
        }
    }

    pub fn begin(self, notifier: Arc<Notifier>, root: OwnedFd) {
        self.start.send((notifier, View::new(root))).or_log("start the watch");
    }

    fn details(&self) -> Details {
        Details { operation: "exec".into(), command_id: self.watch.command_id, ..Details::default() }
    }
}
