//! The way of one trapped call: the filter's verdict, then decoding, then the policy's verdict, then the broker.

use std::sync::Arc;

use holdpen_confine::Refused;
use holdpen_model::policy::Approval;
use holdpen_trap::{Arguments, CallingThread, Notification, Reply, Syscall, Trap, decode, name_of};

use super::approvals::ApprovalCheck;
use super::events::EventLog;
use super::files::FileCalls;
use super::judgement::{Outcome, Stop};
use super::paths::PathJudge;
use super::sockets::SocketCalls;
use super::state::{Attached, Watch};
use super::{own_process, signals};

/// `answers` are those that a person has already given for this call.
pub fn examine(
    watch: &Watch,
    attached: &Attached,
    notification: &mut Notification,
    thread: &CallingThread,
    answers: &[(Approval, bool)],
) -> Outcome {
    match follow(watch, attached, notification, thread, answers) {
        Ok(reply) => Outcome::Reply(reply),
        Err(Stop::Fail(errno)) => Outcome::Reply(Reply::Fail(errno)),
        Err(Stop::Hold(pending)) => Outcome::Hold(pending),
    }
}

fn follow(
    watch: &Watch,
    Attached { view, sink }: &Attached,
    notification: &mut Notification,
    thread: &CallingThread,
    answers: &[(Approval, bool)],
) -> Result<Reply, Stop> {
    let (policy, trapped) = (&*Arc::clone(&watch.policy.read()), notification.trapped);
    let log = EventLog {
        policy,
        sink: &**sink,
        command_id: watch.command_id,
        thread,
        explanations: watch.explanations.as_ref(),
    };
    let (name, relocate) =
        (name_of(trapped.number).unwrap_or("unknown"), |path: &_, is_whole| policy.relocated(path, is_whole));
    let arguments = Arguments::new(&trapped, thread, view, &relocate);

    if let Some(refused) = Refused::of(&watch.filter, &trapped) {
        if refused.call.is_some()
            && own_process::is_only_target(&watch.filter, name, &trapped.arguments, thread, view)
        {
            return Ok(Reply::Proceed);
        }
        let argv = match (refused.name == "exec").then(|| decode(name, &arguments)) {
            Some(Ok(Syscall::Exec { argv, .. })) => argv,
            _ => Vec::new(),
        };
        return Err(log.refused_call(&refused, argv).into());
    }

    let call = decode(name, &arguments).map_err(|errno| log.unreadable_call(name, errno))?;
    if answers.is_empty() && notification.is_repeat(|| arguments.fingerprint()) {
        return Ok(Reply::Later);
    }
    if let Syscall::Open(open) = &call
        && let Some(refused) = open.how.as_ref().and_then(|_| Refused::of_openat2(&watch.filter, open))
    {
        return Err(log.refused_call(&refused, Vec::new()).into());
    }

    let (trap, broker, services) = (Trap { notification, thread, view }, &*watch.broker, &*watch.services);
    let approvals = ApprovalCheck {
        policy,
        trap,
        call: &call,
        answers,
        programs: &watch.approved_programs,
        upheld: &watch.upheld,
    };
    let judge = PathJudge {
        policy,
        trap,
        broker,
        sink: &**sink,
        approvals: &approvals,
        upheld: &watch.upheld,
        began: watch.began,
    };
    let files = FileCalls {
        judge: &judge,
        log: &log,
        meter: &services.meter,
        own_sockets: &services.own_sockets,
        private_files: &watch.private_files,
    };
    if let Some(reply) = watch.checkout.intercept(&judge, &log, &call) {
        return Ok(reply?);
    }
    match &call {
        Syscall::Bind { .. } | Syscall::Connect { .. } | Syscall::Send { .. } => {
            watch.explanations.iter().for_each(|explanations| explanations.note(thread));
            if let Some(reply) =
                (SocketCalls { files: &files, services, sink, unserved_ports: &watch.unserved_ports })
                    .check(&call)?
            {
                return Ok(reply);
            }
        }
        Syscall::HandleChildren { action } => signals::restart_after_children(trap, *action),
        _ => files.check(&call)?,
    }
    Ok(broker.complete(policy, trap, &call)?)
}
