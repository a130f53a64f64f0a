//! Takes one JSON-RPC message to its method, and builds the reply.

use std::sync::Arc;

use serde_json::Value;

use crate::envelope::Fault;
use crate::methods::{self, Call};
use crate::service::Service;
use crate::session::Session;
use crate::threads::spawn;

const LONGEST_BATCH: usize = 128;

/// Answers the message on a thread of its own. It blocks only while this client has too many calls open.
pub fn receive(service: &Arc<Service>, session: &Arc<Session>, message: Vec<u8>) {
    let length = message.len();
    session.begin_call(length);
    let (own, service) = (Arc::clone(session), Arc::clone(service));
    if let Err(error) = spawn(move || own.end_call(answer(&service, Some(&own), &message), length)) {
        session.end_call(Some(Fault::from(error).reply(&Value::Null)), length);
    }
}

/// `None` where no reply is due. Without a session, nothing can be sent but the reply.
pub fn answer(service: &Arc<Service>, session: Option<&Arc<Session>>, message: &[u8]) -> Option<String> {
    let call = Call { service, session };
    match serde_json::from_slice(message.strip_prefix("\u{feff}".as_bytes()).unwrap_or(message)) {
        Err(cause) => Some(Fault::parse(&cause).reply(&Value::Null)),
        Ok(Value::Array(batch)) if !(1..=LONGEST_BATCH).contains(&batch.len()) => {
            Some(Fault::request(format!("a batch holds 1 to {LONGEST_BATCH} calls")).reply(&Value::Null))
        }
        Ok(Value::Array(batch)) => {
            let replies: Vec<String> =
                batch.into_iter().filter_map(|request| answer_one(&call, request)).collect();
            (!replies.is_empty()).then(|| format!("[{}]", replies.join(",")))
        }
        Ok(request) => answer_one(&call, request),
    }
}

fn answer_one(call: &Call<'_>, mut request: Value) -> Option<String> {
    let params = request.get_mut("params").map(Value::take).unwrap_or_default();
    let id = request.get("id");
    let has_good_id = id.is_none_or(|id| id.is_string() || id.is_number() || id.is_null());
    let Some(method) = request["method"].as_str().filter(|_| has_good_id && request["jsonrpc"] == "2.0")
    else {
        let fault = Fault::request(
            r#"a call is {"jsonrpc": "2.0", "id": 1, "method": "sandbox:list", "params": {}}"#,
        );
        return Some(fault.reply(id.filter(|_| has_good_id).unwrap_or(&Value::Null)));
    };
    let outcome = methods::invoke(call, method, params);
    id.map(|id| match outcome {
        Ok(result) => format!(r#"{{"jsonrpc":"2.0","id":{id},"result":{result}}}"#),
        Err(fault) => fault.reply(id),
    })
}
