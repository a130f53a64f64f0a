//! The watch: it records what a command tries, explains refusals, and upholds the guardrails.
//!
//! It never opens the wall. Its only answers are a failure, or that the kernel may go on.

mod caller;
mod files;
mod internet;
mod moves;
mod shapes;
mod sockets;
mod view;
mod weights;

use std::collections::{BTreeSet, HashSet};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::{io, thread};

use holdpen_model::audit::{Action, Actor, Details, Event};
use holdpen_model::link::Witness;
use holdpen_model::policy::{AuditLevel, Call};
use holdpen_model::rules::{Operation, Rules};
use holdpen_model::text::encode;
use holdpen_model::{RawPath, RawString};
use holdpen_sys::seccomp::{Answer, Listener, Trapped};
use parking_lot::Mutex;
use rustix::io::Errno;

use caller::{Caller, Callers};
pub use shapes::{Shape, SocketCall};
use view::View;

use crate::gateway::Gateway;
use crate::meter::Meter;
use crate::survey::Survey;
use crate::wall::{FilterRules, Refused, call_name};

/// What all commands of one sandbox have in common.
pub struct Shared {
    pub gateway: Arc<Gateway>,
    pub meter: Meter,
    /// The Unix sockets that they have bound inside grants.
    pub own_sockets: Mutex<HashSet<PathBuf>>,
}

pub struct Watch {
    pub survey: Survey,
    command_id: u64,
    filter: FilterRules,
    pub shared: Arc<Shared>,
    /// The rules that it has had to uphold where the wall would not have.
    upheld: Mutex<BTreeSet<String>>,
    failure: Mutex<Option<String>>,
}

/// A watch thread that waits for its command to start.
pub struct Watcher {
    watch: Arc<Watch>,
    witness: Arc<dyn Witness>,
    start: mpsc::Sender<(Listener, View)>,
}

impl Watcher {
    /// Records the command's own start, which no filter traps.
    pub fn begin(self, listener: OwnedFd, root: OwnedFd, pid: u32, program: &RawPath, argv: &[RawString]) {
        let program = encode(program);
        let details = Details {
            operation: "exec".into(),
            command_id: self.watch.command_id,
            actor: Some(Actor { pid, program: program.as_str().into() }),
            argv: argv.iter().map(encode).collect(),
            ..Details::default()
        };
        self.witness.record(Event::new(Action::Spawn, program, details));
        let _ = self.start.send((Listener::new(listener), View::new(root)));
    }
}

impl Watch {
    pub fn new(command_id: u64, survey: Survey, filter: FilterRules, shared: Arc<Shared>) -> Self {
        Self { survey, command_id, filter, shared, upheld: Mutex::default(), failure: Mutex::default() }
    }

    pub fn spawn(self: &Arc<Self>, witness: Arc<dyn Witness>) -> io::Result<Watcher> {
        let (start, started) = mpsc::channel::<(Listener, View)>();
        let watcher = Watcher { watch: Arc::clone(self), witness: Arc::clone(&witness), start };
        let watch = Arc::clone(self);
        thread::Builder::new().name("watch".into()).spawn(move || {
            let Ok((listener, view)) = started.recv() else { return };
            // Once the listener closes, every trapped call fails.
            if let Err(cause) = watch.serve(&Arc::new(listener), &view, &witness) {
                *watch.failure.lock() = Some(format!("the watch failed: {cause}"));
            }
        })?;
        Ok(watcher)
    }

    pub fn guardrails(&self) -> Vec<String> {
        self.survey.guardrails.union(&self.upheld.lock()).cloned().collect()
    }

    pub fn failure(&self) -> Option<String> {
        self.failure.lock().clone()
    }

    fn serve(&self, listener: &Arc<Listener>, view: &View, witness: &Arc<dyn Witness>) -> io::Result<()> {
        let mut callers = Callers::new();
        let mut known: Vec<(i32, Option<Call>, Option<Shape>)> = Vec::new();
        while let Some(trapped) = listener.receive()? {
            let seen = known.iter().find(|(number, ..)| *number == trapped.number).copied();
            let (_, call, shape) = seen.unwrap_or_else(|| {
                let call = call_name(trapped.number).and_then(Call::named);
                let entry = (trapped.number, call, call.and_then(|call| Shape::of(call.name)));
                known.extend(call.map(|_| entry));
                entry
            });
            self.shared.meter.stir();
            let caller = callers.get(trapped.thread);
            let trap = Trap {
                watch: self,
                rules: &self.survey.rules,
                view,
                witness,
                listener,
                caller: &caller,
                trapped: &trapped,
            };
            let answer = match (self.filter.refusal(&trapped, call), shape) {
                (Some(refused), _) => trap.refuse_call(&refused, shape),
                (None, Some(shape)) => {
                    trap.look_into(shape).unwrap_or_else(|errno| trap.unreadable(errno, call))
                }
                (None, None) => Answer::Fail(Errno::NOSYS),
            };
            listener.answer(trapped.id, answer);
            if matches!(shape, Some(Shape::Start { .. })) {
                callers.forget(&caller);
            }
        }
        Ok(())
    }
}

/// One trapped call.
struct Trap<'a> {
    watch: &'a Watch,
    rules: &'a Rules,
    view: &'a View,
    witness: &'a Arc<dyn Witness>,
    listener: &'a Arc<Listener>,
    caller: &'a Caller,
    trapped: &'a Trapped,
}

impl Trap<'_> {
    fn look_into(&self, shape: Shape) -> rustix::io::Result<Answer> {
        match shape {
            Shape::Socket(call) => self.socket_call(call),
            _ => self.file_call(shape),
        }
    }

    fn argument(&self, index: usize) -> u64 {
        self.trapped.arguments[index]
    }

    fn details(&self, operation: &'static str) -> Details {
        let (command_id, actor) = (self.watch.command_id, Some(self.caller.actor.clone()));
        Details { operation: operation.into(), command_id, actor, ..Details::default() }
    }

    /// Gives `answer` only if the event is safely with the log.
    fn record(&self, event: Event, answer: Answer) -> Answer {
        let is_kept = event.action != Action::FileRead || self.rules.permissions.audit == AuditLevel::Full;
        if !is_kept || self.witness.record(event) { answer } else { Answer::Fail(Errno::IO) }
    }

    fn refuse_call(&self, refused: &Refused, shape: Option<Shape>) -> Answer {
        // `raise`, `abort` and Go's scheduler signal their own process, which is no `kill`.
        let names_a_process =
            matches!(call_name(self.trapped.number), Some("kill" | "tgkill" | "rt_tgsigqueueinfo"));
        let own_pid = self.caller.actor.pid;
        if refused.call.is_some() && names_a_process && own_pid != 0 && self.argument(0) as u32 == own_pid {
            return Answer::Proceed;
        }
        let operation = Operation::Call { name: refused.name, call: refused.call };
        let mut details = Details { probe: refused.is_probe, ..self.details(refused.name) };
        if let (Some(Shape::Start { argv, .. }), Some(_)) = (shape, refused.call) {
            details.argv = self.caller.arguments(self.argument(argv)).unwrap_or_default();
        }
        let event = Event::new(Action::PermissionDenied, refused.name.into(), details);
        self.record(
            event.refused(self.rules.decide(operation).refusal(operation)),
            Answer::Fail(refused.errno),
        )
    }

    /// A call whose arguments we could not read fails, or it would go ahead unseen.
    fn unreadable(&self, errno: Errno, call: Option<Call>) -> Answer {
        // The kernel fails these in the same way, and they name nothing.
        if matches!(
            errno,
            Errno::FAULT
                | Errno::BADF
                | Errno::NOENT
                | Errno::INVAL
                | Errno::TOOBIG
                | Errno::SRCH
                | Errno::NOTSOCK
        ) {
            return Answer::Fail(errno);
        }
        let name = call.map_or("unknown", |call| call.name);
        let operation = Operation::Call { name, call: None };
        let mut refusal = self.rules.decide(operation).refusal(operation);
        refusal.reason = format!("the watch cannot read its arguments: {errno}");
        let event = Event::new(Action::PermissionDenied, name.into(), self.details(name));
        self.record(event.refused(refusal), Answer::Fail(errno))
    }
}
