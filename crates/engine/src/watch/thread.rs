//! The thread that receives one command's trapped calls, one at a time.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, mpsc};

use holdpen_confine::query;
use holdpen_model::audit::{Action, Actor, Details, Event};
use holdpen_model::link::EventSink;
use holdpen_model::rules::{Access, Operation};
use holdpen_model::text::encode;
use holdpen_model::{OrLog, RawPath, RawString};
use holdpen_trap::{Notifier, ThreadCache, View, name_of};

use super::agent_sink::AgentSink;
use super::judgement::{Outcome, is_guard};
use super::state::{Attached, Watch};
use super::{dispatch, holds};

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
            let Ok((notifier, view)) = started.recv() else { return };
            // Once the listener closes, every trapped call fails.
            if let Err(cause) = serve(&watch, &notifier, &Arc::new(Attached { view, sink })) {
                watch.failure.get_or_init(|| format!("the watch failed: {cause}"));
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

fn serve(watch: &Arc<Watch>, notifier: &Arc<Notifier>, attached: &Arc<Attached>) -> io::Result<()> {
    let mut threads = ThreadCache::new(watch.first_policy.platform().identity);
    while let Some(mut notification) = notifier.receive()? {
        watch.services.meter.stir();
        let (thread, number) = (threads.get(notification.trapped.thread), notification.trapped.number);
        match dispatch::examine(watch, attached, &mut notification, &thread, &[]) {
            Outcome::Reply(reply) => notification.reply(reply),
            Outcome::Hold(pending) => holds::hold(watch, attached, notification, pending),
        }
        if matches!(name_of(number), Some("execve" | "execveat")) {
            threads.forget(&thread);
        }
    }
    Ok(())
}
