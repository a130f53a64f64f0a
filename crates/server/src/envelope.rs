//! The JSON-RPC 2.0 form of errors and notifications.

use holdpen_model::{Error, ErrorCode};
use serde_json::{Value, json};

pub const LONGEST_MESSAGE: usize = 64 << 20;
pub const LONGEST_REPLY: usize = 100 << 20;

pub struct Fault {
    number: i32,
    error: Error,
}

impl Fault {
    pub fn parse(cause: &serde_json::Error) -> Self {
        Self { number: -32700, error: Error::invalid(format!("this is not JSON: {cause}")) }
    }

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

    /// For a message or a reply that could not be kept.
    pub fn of_spool(cause: &std::io::Error) -> Self {
        Self::from(match cause.kind() {
            std::io::ErrorKind::FileTooLarge => {
                Error::failed("the reply is longer than 100 MiB; ask for less, or for a file in base64")
            }
            _ => Error::unavailable(format!("cannot keep a large message in the state folder: {cause}")),
        })
    }

    pub fn reply(&self, id: &Value) -> String {
        let Error { code, message } = self.error.shortened();
        json!({ "jsonrpc": "2.0", "id": id, "error": { "code": self.number, "message": message, "data": { "code": code } } }).to_string()
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self { number: if error.code == ErrorCode::ConfigInvalid { -32602 } else { -32000 }, error }
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        fault.error
    }
}

pub fn notification(method: &str, params: &impl serde::Serialize) -> String {
    json!({ "jsonrpc": "2.0", "method": method, "params": params }).to_string()
}
