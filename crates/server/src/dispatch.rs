//! Takes one JSON-RPC message to its method, and builds the reply.

use std::io::{Read, Write};
use std::sync::Arc;

use serde_json::Value;

use crate::envelope::{Fault, LONGEST_REPLY};
use crate::methods::{self, Call};
use crate::service::Service;
use crate::session::{Message, Session};
use crate::shape::Shape;
use crate::spool::{MOST_IN_MEMORY, Spool};
use crate::threads::spawn;

const LONGEST_BATCH: usize = 128;
const MOST_VALUES: usize = 200_000;
/// Kept free for the errors that say that results did not fit.
const FOR_ERRORS: usize = 2 << 20;

/// Answers the message on a thread of its own. It blocks only while this client has too many calls open.
pub fn receive(service: &Arc<Service>, session: &Arc<Session>, message: Spool) {
    let length = message.len();
    session.begin_call(length);
    let (own, service) = (Arc::clone(session), Arc::clone(service));
    let work = move || {
        let call = Call::new(&service, Some(&own));
        own.end_call(answer(&call, message), length);
    };
    if let Err(error) = spawn(work) {
        session.end_call(Some(Fault::from(error).reply(&Value::Null).into()), length);
    }
}

/// `None` where no reply is due.
pub fn answer(call: &Call<'_>, message: Spool) -> Option<Message> {
    let mut reply = call.service.spool(LONGEST_REPLY + FOR_ERRORS);
    let outcome = parse(call, message).and_then(|requests| answer_all(call, requests, &mut reply));
    call.keep_only(0);
    match outcome {
        Ok(()) => (reply.len() > 0).then_some(Message::Spooled(reply)),
        Err((fault, id)) => Some(fault.reply(&id).into()),
    }
}

/// With the id to which it is the answer.
type Failure = (Fault, Value);

fn parse(call: &Call<'_>, mut message: Spool) -> Result<Value, Failure> {
    let lost = |cause| (Fault::of_spool(&cause), Value::Null);
    let shape = message.reader().and_then(Shape::of).map_err(lost)?;
    let weight = shape.weigh(MOST_VALUES).map_err(|why| (Fault::request(why), id_in(&mut message)))?;
    if weight > MOST_IN_MEMORY {
        call.hold_request(
            call.service.for_requests.take(weight).map_err(|error| (error.into(), id_in(&mut message)))?,
        );
    }
    let text = message.into_bytes().map_err(lost)?;
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
    serde_json::from_slice(text).map_err(|cause| (Fault::parse(&cause), id_of(text)))
}

/// Of a message that is refused unread, so that its caller does not wait for ever.
pub fn id_in(message: &mut Spool) -> Value {
    message.reader().map_or(Value::Null, id_of)
}

pub fn id_of(text: impl Read) -> Value {
    #[derive(serde::Deserialize)]
    struct Head {
        id: Id,
    }
    /// Any other value may be huge.
    struct Id(Value);
    impl<'de> serde::Deserialize<'de> for Id {
        fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            let text = Box::<serde_json::value::RawValue>::deserialize(deserializer)?;
            Ok(Self(
                Some(text.get())
                    .filter(|text| text.len() < 1000)
                    .and_then(|text| text.parse().ok())
                    .unwrap_or_default(),
            ))
        }
    }
    serde_json::from_reader::<_, Head>(text).map_or(Value::Null, |head| head.id.0)
}

fn answer_all(call: &Call<'_>, requests: Value, reply: &mut Spool) -> Result<(), Failure> {
    let Value::Array(batch) = requests else { return answer_one(call, requests, "", reply) };
    if !(1..=LONGEST_BATCH).contains(&batch.len()) {
        return Err((Fault::request(format!("a batch holds 1 to {LONGEST_BATCH} calls")), Value::Null));
    }
    for request in batch {
        answer_one(call, request, if reply.len() == 0 { "[" } else { "," }, reply)?;
    }
    reply
        .write_all(if reply.len() == 0 { b"" } else { b"]" })
        .map_err(|cause| (Fault::of_spool(&cause), Value::Null))
}

/// Adds its reply, after `separator`, unless none is due.
fn answer_one(
    call: &Call<'_>,
    mut request: Value,
    separator: &str,
    reply: &mut Spool,
) -> Result<(), Failure> {
    let params = request.get_mut("params").map(Value::take).unwrap_or_default();
    let (id, start) = (request.get("id"), reply.len());
    let has_good_id = id.is_none_or(|id| id.is_string() || id.is_number() || id.is_null());
    let (fault, id) = match request["method"].as_str().filter(|_| has_good_id && request["jsonrpc"] == "2.0")
    {
        Some(method) => {
            let head = id.map(|id| format!(r#"{separator}{{"jsonrpc":"2.0","id":{id},"result":"#));
            let outcome =
                methods::invoke(call, method, params, head.as_deref().map(|head| (head, &mut *reply)));
            let is_too_long = || Fault::of_spool(&std::io::ErrorKind::FileTooLarge.into());
            match (
                outcome.and_then(|()| if reply.len() > LONGEST_REPLY { Err(is_too_long()) } else { Ok(()) }),
                id,
            ) {
                (Err(fault), Some(id)) => (fault, id),
                _ => return Ok(()),
            }
        }
        None => {
            let fault = Fault::request(
                r#"a call is {"jsonrpc": "2.0", "id": 1, "method": "sandbox:list", "params": {}}"#,
            );
            (fault, id.filter(|_| has_good_id).unwrap_or(&Value::Null))
        }
    };
    let written = reply.truncate(start).and_then(|()| write!(reply, "{separator}{}", fault.reply(id)));
    written.map_err(|_| (fault, id.clone()))
}
