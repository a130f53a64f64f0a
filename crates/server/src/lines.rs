//! One message a line: on standard input and output, or on a Unix socket.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::{Arc, mpsc};

use holdpen_model::Result;
use holdpen_sys::stdio::{self, Borrowed};

use crate::dispatch;
use crate::envelope::{Fault, LONGEST_MESSAGE};
use crate::service::Service;
use crate::session::{Message, Session};
use crate::spool::Spool;
use crate::threads::spawn;

/// Returns once the client has gone altogether, or has had every reply.
pub fn read(service: &Arc<Service>, session: &Arc<Session>, input: impl Read, output: Borrowed<'_>) {
    let mut input = BufReader::with_capacity(64 << 10, input);
    let refuse = |fault: Fault| session.send(fault.reply(&serde_json::Value::Null).into());
    while let Some(line) = (!session.is_closed())
        .then(|| next_line(&mut input, service.spool(LONGEST_MESSAGE), &refuse))
        .flatten()
    {
        line.into_iter().for_each(|line| dispatch::receive(service, session, line));
    }
    session.finish();
    stdio::await_hang_up(output);
    session.close();
}

/// `None` at the end of the input. The line is left out if it is blank, or has been refused, which is as soon as it is too long.
pub fn next_line(input: &mut impl BufRead, line: Spool, refuse: &dyn Fn(Fault)) -> Option<Option<Spool>> {
    let (mut line, mut is_blank) = (Some(line), true);
    loop {
        let part = match input.fill_buf() {
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => continue,
            Ok(part @ [_, ..]) => part,
            _ => return (!is_blank).then_some(line),
        };
        let end = part.iter().position(|byte| *byte == b'\n');
        let (text, used) = (&part[..end.unwrap_or(part.len())], end.map_or(part.len(), |end| end + 1));
        is_blank &= text.trim_ascii().is_empty();
        if let Some(Err(cause)) = line.as_mut().map(|line| line.write_all(text)) {
            line = None;
            refuse(if cause.kind() == io::ErrorKind::FileTooLarge {
                Fault::too_long()
            } else {
                Fault::of_spool(&cause)
            });
        }
        input.consume(used);
        if end.is_some() {
            return Some(line.filter(|_| !is_blank));
        }
    }
}

pub fn write(session: &Session, output: Borrowed<'_>) {
    let put = |message: Message| {
        let mut last = Vec::new();
        match message {
            Message::Text(text) => last.extend(text.as_bytes()),
            Message::Spooled(spool) => {
                for chunk in spool.into_chunks() {
                    stdio::write_all(output, &std::mem::replace(&mut last, chunk?))?;
                }
            }
        }
        last.push(b'\n');
        stdio::write_all(output, &last)
    };
    while session.next().is_some_and(|message| put(message).is_ok()) {}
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
