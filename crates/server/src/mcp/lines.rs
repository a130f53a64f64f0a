//! Stands between standard input and output and the MCP library, which takes lines of any size and any number of calls.

use std::io::{self, BufReader};
use std::sync::{Arc, mpsc};

use holdpen_model::{OrLog, Result};
use holdpen_sys::stdio;
use parking_lot::Mutex;
use rmcp::model::{ClientJsonRpcMessage, JsonRpcMessage};
use serde::Deserialize;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio::runtime::Handle;

use crate::budget::Room;
use crate::dispatch::{id_in, id_of};
use crate::envelope::Fault;
use crate::lines::next_line;
use crate::service::Service;
use crate::shape::Shape;
use crate::spool::Spool;
use crate::threads::spawn;

const LONGEST_LINE: usize = 16 << 20;
const MOST_VALUES: usize = 10_000;
/// The longest reply of a tool that reads.
pub const LONGEST_RESULT: usize = 8 << 20;
const FOR_A_COMMAND: usize = 1 << 20;
const PIPE: usize = 64 << 10;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Head {
    id: Value,
    method: Option<String>,
    params: Option<Params>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Params {
    name: Value,
    /// Of a cancellation.
    request_id: Value,
}

struct Lines {
    service: Arc<Service>,
    runtime: Handle,
    /// The calls whose reply the client has not had, each with the memory that is kept for it.
    open: Mutex<Vec<(Value, Room)>>,
    writing: Mutex<()>,
}

/// Returns the library's input and its output. `finish` hears when it has ended, or the client has gone.
pub fn start(
    service: Arc<Service>,
    runtime: Handle,
    finish: mpsc::Sender<()>,
) -> Result<(DuplexStream, DuplexStream)> {
    let ((input, feed), (output, drain)) = (duplex(PIPE), duplex(PIPE));
    let lines = Arc::new(Lines { service, runtime, open: Mutex::default(), writing: Mutex::default() });
    let own = Arc::clone(&lines);
    spawn(move || own.pass_in(feed))?;
    spawn(move || {
        lines.pass_out(drain).or_log("write to the client");
        let _ = finish.send(());
    })?;
    Ok((input, output))
}

impl Lines {
    fn pass_in(&self, mut feed: DuplexStream) {
        let mut input = BufReader::with_capacity(PIPE, io::stdin());
        let too_long = |_| {
            self.refuse(
                &Fault::request("the message is longer than 16 MiB; write a large file in parts"),
                &Value::Null,
            )
        };
        while let Some(line) = next_line(&mut input, self.service.spool(LONGEST_LINE), &too_long) {
            let Some(text) = line.and_then(|line| self.admit(line)) else { continue };
            if self.runtime.block_on(feed.write_all(&text)).is_err() {
                return;
            }
        }
    }

    /// Waits until there is room for the call and its reply.
    fn admit(&self, mut line: Spool) -> Option<Vec<u8>> {
        let weighed = line.reader().and_then(Shape::of).or_log("read a message")?.weigh(MOST_VALUES);
        let weight = weighed.map_err(|why| self.refuse(&Fault::request(why), &id_in(&mut line))).ok()?;
        let mut text = line.into_bytes().or_log("read a message")?;
        // The library leaves a message that it cannot read without an answer.
        let fault = match serde_json::from_slice::<Value>(&text) {
            Err(cause) => Some(Fault::parse(&cause)),
            Ok(message) if message.get("id").is_none() && message["method"].is_string() => None,
            Ok(message) => ClientJsonRpcMessage::deserialize(&message).ok().filter(|read| {
                matches!(read, JsonRpcMessage::Request(_)) || message.get("method").is_none()
            }).is_none().then(|| Fault::request("this is no request of MCP; give one with `jsonrpc`, `id`, `method` and an object as `params`")),
        };
        if let Some(fault) = fault {
            self.refuse(&fault, &id_of(&text[..]));
            return None;
        }
        let Head { id, method, params } = serde_json::from_slice(&text).unwrap_or_default();
        let Params { name, request_id } = params.unwrap_or_default();
        match method.as_deref() {
            Some("notifications/cancelled") => self.close(&request_id),
            Some(method) if !id.is_null() => {
                let reads = method == "tools/call"
                    && !name.as_str().is_some_and(|name| name.ends_with("_command") || name == "write_file");
                let room = self
                    .service
                    .for_requests
                    .take(weight * 2 + if reads { LONGEST_RESULT * 2 } else { FOR_A_COMMAND });
                let room = room.map_err(|error| self.refuse(&error.into(), &id)).ok()?;
                self.open.lock().push((id, room));
            }
            _ => {}
        }
        text.push(b'\n');
        Some(text)
    }

    fn close(&self, id: &Value) {
        let mut open = self.open.lock();
        open.iter().position(|(own, _)| own == id).map(|index| open.remove(index));
    }

    fn refuse(&self, fault: &Fault, id: &Value) {
        self.write((fault.reply(id) + "\n").as_bytes()).or_log("write to the client");
    }

    fn write(&self, line: &[u8]) -> io::Result<()> {
        let _turn = self.writing.lock();
        stdio::write_all(stdio::stdout(), line)
    }

    fn pass_out(&self, drain: DuplexStream) -> io::Result<()> {
        let mut drain = tokio::io::BufReader::with_capacity(PIPE, drain);
        loop {
            let mut line = Vec::new();
            if self.runtime.block_on(drain.read_until(b'\n', &mut line))? == 0 {
                return Ok(());
            }
            self.write(&line)?;
            if let Ok(Head { id, method: None, .. }) = serde_json::from_slice(&line) {
                self.close(&id);
            }
        }
    }
}
