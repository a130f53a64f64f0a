//! JSON-RPC 2.0: one message in, and its reply out.

use std::sync::Arc;

use holdpen_model::{Error, ErrorCode};
use serde_json::{Value, json};

use crate::methods::{self, Call};
use crate::service::Service;
use crate::session::Session;

pub const LONGEST_MESSAGE: usize = 64 << 20;
const LONGEST_BATCH: usize = 128;

pub struct Fault {
    number: i32,
    error: Error,
}

impl Fault {
    pub fn request(message: impl Into<String>) -> Self {
        Self { number: -32600, error: Error::invalid(message) }
    }

    pub fn method(message: String) -> Self {
        Self { number: -32601, error: Error::invalid(message) }
    }

    pub fn params(message: String) -> Self {
        Self { number: -32602, error: Error::invalid(message) }
    }

    pub fn too_long() -> Self {
        Self::request("the message is longer than 64 MiB; send a large file in parts, or with sandbox:copy")
    }

    pub fn reply(&self, id: &Value) -> String {
        let Error { code, message }: &Error = &self.error;
        json!({ "jsonrpc": "2.0", "id": id, "error": { "code": self.number, "message": message, "data": { "code": code } } }).to_string()
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self { number: if error.code == ErrorCode::ConfigInvalid { -32602 } else { -32000 }, error }
    }
}

/// `None` where no reply is due. Without a session, nothing can be sent but the reply.
pub fn answer(service: &Arc<Service>, session: Option<&Arc<Session>>, message: &[u8]) -> Option<String> {
    let call = Call { service, session };
    match serde_json::from_slice(message.strip_prefix("\u{feff}".as_bytes()).unwrap_or(message)) {
        Err(cause) => Some(
            Fault { number: -32700, error: Error::invalid(format!("this is not JSON: {cause}")) }
                .reply(&Value::Null),
        ),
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

pub fn notification(method: &str, params: &impl serde::Serialize) -> String {
    json!({ "jsonrpc": "2.0", "method": method, "params": params }).to_string()
}
