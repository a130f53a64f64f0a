//! A client of `holdpen serve --stdio`, and a person who answers requests.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use serde_json::{Value, json};

use super::{World, eventually};

pub struct Rpc {
    server: Child,
    replies: BufReader<ChildStdout>,
}

impl Rpc {
    pub fn start(w: &World, owner: &str) -> Self {
        let mut command = w.command("holdpen");
        command.args(["serve", "--stdio", "--owner", owner]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut server = command.spawn().unwrap();
        Self { replies: BufReader::new(server.stdout.take().unwrap()), server }
    }

    pub fn exchange(&mut self, line: impl AsRef<[u8]>) -> Value {
        self.server.stdin.as_ref().unwrap().write_all(&[line.as_ref(), b"\n"].concat()).unwrap();
        let mut reply = String::new();
        self.replies.read_line(&mut reply).unwrap();
        serde_json::from_str(&reply).unwrap()
    }

    /// The result, or the error's code.
    pub fn call(&mut self, method: &str, params: Value) -> Result<Value, String> {
        let reply = self.exchange(request(method, params));
        reply.get("result").cloned().ok_or_else(|| reply["error"]["data"]["code"].as_str().unwrap().into())
    }

    /// With the `sessionId` `box`.
    pub fn on_box(&mut self, method: &str, mut params: Value) -> Result<Value, String> {
        params["sessionId"] = json!("box");
        self.call(method, params)
    }
}

pub fn request(method: &str, params: Value) -> String {
    json!({ "jsonrpc": "2.0", "id": 1, "method": format!("sandbox:{method}"), "params": params }).to_string()
}

impl Drop for Rpc {
    fn drop(&mut self) {
        let _ = self.server.kill();
        let _ = self.server.wait();
    }
}

impl World {
    pub fn pending(&self) -> Vec<Value> {
        serde_json::from_value(self.sh("holdpen pending --json").ok().json()).unwrap()
    }

    /// Waits for a request, and returns its id. `wanted` is its type and its target, where `$OUT` may stand.
    #[track_caller]
    pub fn request(&self, wanted: &str) -> String {
        eventually("a request came", || !self.pending().is_empty());
        let request = self.pending().remove(0);
        let [kind, target, id] =
            ["type", "target", "id"].map(|key| request[key].as_str().unwrap().to_owned());
        assert_eq!(format!("{kind} {target}"), wanted.replace("$OUT", self.outside.to_str().unwrap()));
        id
    }

    /// `how` is `approve`, `approve --once` or `deny`.
    #[track_caller]
    pub fn answer(&self, how: &str, wanted: &str) {
        self.sh(&format!("holdpen {how} {}", self.request(wanted))).ok();
    }
}
