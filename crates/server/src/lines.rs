//! One message a line: on standard input and output, or on a Unix socket.

use std::io::{self, BufRead, BufReader, Read};
use std::sync::{Arc, mpsc};

use holdpen_model::{OrLog, Result};
use holdpen_sys::stdio::{self, Borrowed};

use crate::dispatch;
use crate::envelope::{Fault, LONGEST_MESSAGE};
use crate::service::Service;
use crate::session::Session;
use crate::threads::spawn;

/// Returns once the client has gone altogether, or has had every reply.
pub fn read(service: &Arc<Service>, session: &Arc<Session>, input: impl Read, output: Borrowed<'_>) {
    let mut input = BufReader::with_capacity(64 << 10, input);
    while !session.is_closed() {
        let mut line = Vec::new();
        match input.by_ref().take(LONGEST_MESSAGE as u64 + 1).read_until(b'\n', &mut line) {
            Ok(0) | Err(_) => break,
            Ok(length) if length > LONGEST_MESSAGE && !line.ends_with(b"\n") => {
                session.send(Fault::too_long().reply(&serde_json::Value::Null));
                input.skip_until(b'\n').or_log("skip a line that is too long");
            }
            Ok(_) if line.trim_ascii().is_empty() => {}
            Ok(_) => dispatch::receive(service, session, line),
        }
    }
    session.finish();
    stdio::await_hang_up(output);
    session.close();
}

pub fn write(session: &Session, output: Borrowed<'_>) {
    while session.next().is_some_and(|message| stdio::write_all(output, (message + "\n").as_bytes()).is_ok())
    {
    }
}

pub fn serve_stdio(service: Arc<Service>, finish: mpsc::Sender<()>) -> Result<()> {
    let (session, output) = (service.join(), stdio::stdout());
    let own = Arc::clone(&session);
    spawn(move || read(&service, &own, io::stdin(), output))?;
    spawn(move || {
        write(&session, output);
        let _ = finish.send(());
    })
}
