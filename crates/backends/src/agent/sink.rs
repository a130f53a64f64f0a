//! Stands in for a command's sink, which is at the other end of the wire.

use std::io;
use std::net::TcpStream;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use holdpen_model::RawPath;
use holdpen_model::audit::{Action, Details, Event};
use holdpen_model::link::{Admission, EventSink, Upstream};
use holdpen_model::policy::{Approval, Host, HostName};
use serde::de::DeserializeOwned;

use crate::wire::messages::{Admitted, DIAL_FAILURES, Report};
use crate::wire::{Wire, WireStream};

/// An allowed read changes nothing, so only one in so many waits for the log to keep up.
const READS_AHEAD: u64 = 256;

pub struct Reporter {
    wire: Arc<Wire>,
    command: u64,
    reads: AtomicU64,
}

impl Reporter {
    pub fn new(wire: &Arc<Wire>, command: u64) -> Self {
        Self { wire: Arc::clone(wire), command, reads: AtomicU64::new(0) }
    }

    /// `None` counts as a refusal.
    fn call<T: DeserializeOwned>(&self, report: Report) -> Option<T> {
        self.wire.call(&(self.command, report))
    }
}

impl EventSink for Reporter {
    fn record(&self, event: Event) -> bool {
        let goes_ahead = event.action == Action::FileRead
            && self.reads.fetch_add(1, Ordering::Relaxed) % READS_AHEAD < READS_AHEAD - 1;
        let host_file = event.details.host_file;
        let report = Report::Record(Box::new(event), host_file);
        if goes_ahead {
            self.wire.tell(&(self.command, report));
            return self.wire.is_open();
        }
        self.call(report) == Some(true)
    }

    fn host_has(&self, path: &Path) -> bool {
        self.call(Report::HostHas(RawPath::new(path))) == Some(true)
    }

    fn times_of_commands(&self, folder: &Path) -> Option<Vec<(SystemTime, SystemTime)>> {
        self.call(Report::TimesOfCommands(RawPath::new(folder)))?
    }

    fn look_up(&self, name: &str, details: Details) -> Option<HostName> {
        self.call(Report::LookUp { name: name.into(), details: Box::new(details) })?
    }

    fn admit(self: Arc<Self>, host: &Host, port: u16, details: Details) -> Admission {
        let stream = self.wire.open_stream();
        match self.call(Report::Admit {
            host: host.clone(),
            port,
            details: Box::new(details),
            stream: stream.number,
        }) {
            Some(Admitted::Inside) => Admission::Inside,
            Some(Admitted::Held(approval)) => Admission::Held(approval),
            Some(Admitted::Outside) => Admission::Outside(Box::new(WayOut(stream))),
            Some(Admitted::Refused) | None => Admission::Refused,
        }
    }

    fn ask(&self, wanted: &Approval, reason: &str, is_wanted: &dyn Fn() -> bool) -> bool {
        let question =
            self.wire.begin(&(self.command, Report::Ask { wanted: wanted.clone(), reason: reason.into() }));
        question.wait_while(is_wanted).unwrap_or_else(|| {
            self.wire.tell(&(self.command, Report::Withdraw(question.number)));
            false
        })
    }
}

struct WayOut(WireStream);

impl Upstream for WayOut {
    fn dial(&mut self) -> io::Result<()> {
        match self.0.receive(|outcome| Ok(outcome.first().copied()))?.flatten() {
            Some(0) => Ok(()),
            failure => {
                let known = failure.and_then(|place| DIAL_FAILURES.get(usize::from(place) - 1));
                Err(io::Error::from_raw_os_error(known.unwrap_or(&DIAL_FAILURES[0]).1))
            }
        }
    }

    fn relay(&mut self, inner: TcpStream) {
        self.0.carry(&inner);
    }
}
