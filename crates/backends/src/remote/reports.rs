//! Puts what an engine elsewhere says of a command to that command's sink.

use std::collections::HashSet;
use std::io;
use std::sync::{Arc, mpsc};

use holdpen_model::OrLog;
use holdpen_model::link::{Admission, EventSink, Progress, Upstream};
use parking_lot::Mutex;

use super::queue::{Reports, is_passing};
use crate::wire::messages::{Admitted, DIAL_FAILURES, Report};
use crate::wire::{Wire, WireStream, spawn};

type BlockingCall = Box<dyn FnOnce(&Wire, Arc<dyn EventSink>) + Send>;

/// Returns once the command has no process left, or its engine has gone.
pub fn hear(
    wire: &Arc<Wire>,
    reports: Reports,
    sink: &Arc<dyn EventSink>,
    progress_queue: &mpsc::SyncSender<Progress>,
) {
    let questions = Arc::<Mutex<HashSet<u64>>>::default();
    for (number, report) in reports {
        // These may wait for a person, while the command ends or makes other calls.
        let aside = |work: BlockingCall| {
            let (own, sink) = (Arc::clone(wire), Arc::clone(sink));
            spawn(move || work(&own, sink)).unwrap_or_else(|_| wire.reply(number, &()));
        };
        match report {
            Report::Record(mut event, host_file) => {
                event.details.host_file = host_file;
                wire.reply(number, &sink.record(*event));
            }
            Report::HostHas(path) => wire.reply(number, &sink.host_has(&path)),
            Report::TimesOfCommands(folder) => wire.reply(number, &sink.times_of_commands(&folder)),
            Report::LookUp { name, details } => wire.reply(number, &sink.look_up(&name, *details)),
            Report::Admit { host, port, details, stream } => {
                let stream = wire.join_stream(stream);
                aside(Box::new(move |wire, sink| match sink.admit(&host, port, *details) {
                    Admission::Inside => wire.reply(number, &Admitted::Inside),
                    Admission::Refused => wire.reply(number, &Admitted::Refused),
                    Admission::Held(approval) => wire.reply(number, &Admitted::Held(approval)),
                    Admission::Outside(upstream) => {
                        wire.reply(number, &Admitted::Outside);
                        lead_out(stream, upstream).or_log("relay a connection from the engine");
                    }
                }));
            }
            Report::Ask { wanted, reason } => {
                let open = Arc::clone(&questions);
                open.lock().insert(number);
                aside(Box::new(move |wire, sink| {
                    wire.reply(number, &sink.ask(&wanted, &reason, &|| open.lock().contains(&number)));
                    open.lock().remove(&number);
                }));
            }
            Report::Withdraw(question) => drop(questions.lock().remove(&question)),
            Report::Progress(progress) if is_passing(&progress) => drop(progress_queue.try_send(progress)),
            Report::Progress(progress) => drop(progress_queue.send(progress)),
        }
    }
    questions.lock().clear();
}

fn lead_out(stream: WireStream, mut upstream: Box<dyn Upstream>) -> io::Result<()> {
    if let Err(cause) = upstream.dial() {
        let place = DIAL_FAILURES.iter().position(|(kind, _)| *kind == cause.kind()).unwrap_or(0);
        return stream.send(&[place as u8 + 1]);
    }
    let (ours, theirs) = holdpen_sys::tcp::pair()?;
    stream.send(&[0])?;
    spawn(move || stream.carry(&ours))?;
    upstream.relay(theirs);
    Ok(())
}
