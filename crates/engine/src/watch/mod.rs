//! The watch: it records what a command tries, explains refusals, and upholds the guardrails.
//!
//! It opens the wall only for what a person has approved.

mod caller;
mod deputy;
mod files;
mod holds;
mod internet;
mod moves;
mod shapes;
mod sockets;
mod view;
mod wants;
mod weights;

use std::cell::Cell;
use std::collections::{BTreeSet, HashSet};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, mpsc};
use std::{io, thread};

use holdpen_model::audit::{Action, Actor, Details, Event};
use holdpen_model::link::EventSink;
use holdpen_model::policy::{Approval, AuditLevel, Call, PermissionType};
use holdpen_model::rules::{Access, Operation, Rules};
use holdpen_model::text::encode;
use holdpen_model::{RawPath, RawString};
use holdpen_sys::seccomp::{Answer, Listener, Trapped};
use parking_lot::{Mutex, RwLock};
use rustix::io::Errno;

use caller::{Caller, Callers};
pub use deputy::{Aim, Deputy, Duty};
pub use shapes::{Shape, SocketCall};
use view::View;
use wants::Want;

use crate::gateway::Gateway;
use crate::identity::Identity;
use crate::meter::Meter;
use crate::reach::Reach;
use crate::survey::Survey;
use crate::wall::{FilterRules, Points, Refused, call_name};

/// What all commands of one sandbox have in common.
pub struct Shared {
    pub gateway: Arc<Gateway>,
    pub meter: Meter,
    pub identity: Identity,
    /// The Unix sockets that they have bound inside grants.
    pub own_sockets: Mutex<HashSet<PathBuf>>,
}

pub struct Watch {
    /// As at the command's start.
    pub first_survey: Arc<Survey>,
    /// With the approvals since.
    survey: RwLock<Arc<Survey>>,
    /// `None` where no approval can widen the wall.
    pub reach: Option<Mutex<Reach>>,
    pub points: Mutex<Option<Points>>,
    /// `None` where the sandbox has namespaces.
    deputy: Option<Deputy>,
    /// Whether each program start waits for an approval. In a stored sandbox, the command's own covers them.
    holds_starts: bool,
    held: AtomicUsize,
    first_pid: OnceLock<u32>,
    /// The processes whose start was approved.
    trusted: Mutex<HashSet<(u32, u64)>>,
    pub troubles: Mutex<BTreeSet<String>>,
    command_id: u64,
    filter: FilterRules,
    pub shared: Arc<Shared>,
    /// The rules that it has had to uphold where the wall would not have.
    upheld: Mutex<BTreeSet<String>>,
    failure: Mutex<Option<String>>,
}

/// What every trapped call of one command is heard and answered through.
struct Post {
    listener: Arc<Listener>,
    view: View,
    sink: Arc<dyn EventSink>,
}

/// A watch thread that waits for its command to start.
pub struct Watcher {
    watch: Arc<Watch>,
    sink: Arc<dyn EventSink>,
    start: mpsc::Sender<(Listener, View)>,
}

impl Watcher {
    /// Records the refusal, if a rule is why the command's own program did not start.
    pub fn record_failed_start(&self, program: &RawPath) {
        let (survey, command_id) = (&self.watch.first_survey, self.watch.command_id);
        let operation =
            Operation::File { access: Access::Read, path: &survey.locate(program, true), host_only: false };
        let verdict = survey.rules.decide(operation);
        if files::is_guard(&verdict) {
            let details = Details { operation: "exec".into(), command_id, ..Details::default() };
            self.sink.record(
                Event::new(Action::Spawn, encode(program), details).refused(verdict.refusal(operation)),
            );
        }
    }

    /// Records the command's own start, which no filter traps.
    /// Without a listener and a root, that is all that is recorded.
    pub fn begin(self, post: Option<(OwnedFd, OwnedFd)>, pid: u32, program: &RawPath, argv: &[RawString]) {
        let program = encode(program);
        let _ = self.watch.first_pid.set(pid);
        let details = Details {
            operation: "exec".into(),
            command_id: self.watch.command_id,
            actor: Some(Actor { pid, program: program.as_str().into() }),
            argv: argv.iter().map(encode).collect(),
            ..Details::default()
        };
        self.sink.record(Event::new(Action::Spawn, program, details));
        post.map(|(listener, root)| self.start.send((Listener::new(listener), View::new(root))));
    }
}

impl Watch {
    pub fn new(
        command_id: u64,
        survey: Survey,
        filter: FilterRules,
        shared: Arc<Shared>,
        reach: Option<Reach>,
        deputy: Option<Deputy>,
    ) -> Self {
        let survey = Arc::new(survey);
        let holds_starts = !survey.is_stored
            && survey.rules.permissions.ask.types().contains(&PermissionType::CommandExecute);
        let (points, held, first_pid, trusted, troubles, upheld, failure) = Default::default();
        Self {
            first_survey: Arc::clone(&survey),
            survey: RwLock::new(survey),
            reach: reach.map(Mutex::new),
            points,
            deputy,
            holds_starts,
            held,
            first_pid,
            trusted,
            troubles,
            command_id,
            filter,
            shared,
            upheld,
            failure,
        }
    }

    pub fn spawn(self: &Arc<Self>, sink: Arc<dyn EventSink>) -> io::Result<Watcher> {
        let (start, started) = mpsc::channel::<(Listener, View)>();
        let watcher = Watcher { watch: Arc::clone(self), sink: Arc::clone(&sink), start };
        let watch = Arc::clone(self);
        thread::Builder::new().name("watch".into()).spawn(move || {
            let Ok((listener, view)) = started.recv() else { return };
            // Once the listener closes, every trapped call fails.
            if let Err(cause) = watch.serve(&Arc::new(Post { listener: Arc::new(listener), view, sink })) {
                *watch.failure.lock() = Some(format!("the watch failed: {cause}"));
            }
        })?;
        Ok(watcher)
    }

    pub fn guardrails(&self) -> Vec<String> {
        self.first_survey.guardrails.union(&self.upheld.lock()).cloned().collect()
    }

    pub fn failure(&self) -> Option<String> {
        self.failure.lock().clone()
    }

    fn serve(self: &Arc<Self>, post: &Arc<Post>) -> io::Result<()> {
        let mut callers = Callers::new(self.shared.identity);
        while let Some(trapped) = post.listener.receive()? {
            self.shared.meter.stir();
            let caller = callers.get(trapped.thread);
            match self.examine(post, &caller, &trapped, &[]) {
                (_, Some(want)) => self.hold(post, trapped, want),
                (answer, None) => post.listener.answer(trapped.id, answer),
            }
            if matches!(shapes::known(trapped.number).1, Some(Shape::Start { .. })) {
                callers.forget(&caller);
            }
        }
        Ok(())
    }

    /// Also returns the approval that the call must wait for, if any.
    fn examine(
        &self,
        post: &Post,
        caller: &Caller,
        trapped: &Trapped,
        settled: &[(Approval, bool)],
    ) -> (Answer, Option<Want>) {
        let (call, shape) = shapes::known(trapped.number);
        self.with_trap(post, caller, trapped, settled, |trap| {
            let answer = match (self.filter.refusal(trapped, call), shape) {
                (Some(refused), _) => trap.refuse_call(&refused, shape),
                (None, Some(shape)) => {
                    trap.look_into(shape).unwrap_or_else(|errno| trap.unreadable(errno, call))
                }
                (None, None) => Answer::Fail(Errno::NOSYS),
            };
            (answer, trap.wanted.take())
        })
    }

    fn with_trap<T>(
        &self,
        post: &Post,
        caller: &Caller,
        trapped: &Trapped,
        settled: &[(Approval, bool)],
        work: impl FnOnce(&Trap<'_>) -> T,
    ) -> T {
        let (survey, Post { listener, view, sink }) = (Arc::clone(&self.survey.read()), post);
        let (rules, shape, wanted) = (&survey.rules, shapes::known(trapped.number).1, Cell::new(None));
        work(&Trap {
            watch: self,
            survey: &survey,
            shape,
            settled,
            wanted,
            rules,
            view,
            sink,
            listener,
            caller,
            trapped,
        })
    }
}

/// One trapped call.
struct Trap<'a> {
    watch: &'a Watch,
    survey: &'a Survey,
    shape: Option<Shape>,
    /// The answers that it has had.
    settled: &'a [(Approval, bool)],
    wanted: Cell<Option<Want>>,
    rules: &'a Rules,
    view: &'a View,
    sink: &'a Arc<dyn EventSink>,
    listener: &'a Arc<Listener>,
    caller: &'a Caller,
    trapped: &'a Trapped,
}

impl Trap<'_> {
    fn look_into(&self, shape: Shape) -> rustix::io::Result<Answer> {
        match shape {
            Shape::Socket(call) => self.socket_call(call),
            Shape::Deputy(duty) => self.do_duty(duty),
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
    fn record(&self, mut event: Event, answer: Answer) -> Answer {
        self.survey.name_as_on_the_host(&mut event);
        let is_kept = event.action != Action::FileRead || self.rules.permissions.audit == AuditLevel::Full;
        if !is_kept || self.sink.record(event) { answer } else { Answer::Fail(Errno::IO) }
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
