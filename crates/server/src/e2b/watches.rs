//! envd's watchers: one that streams, and one that is polled.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use axum::http::StatusCode;
use holdpen_model::bytes::Base64;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};

use super::caller::{Inside, own_path, shown_path};
use super::exchange::{Exchange, Failure, Outcome, parse};
use super::{connect, entries};

/// Those that are polled, by their sandbox and their stream.
#[derive(Default)]
pub struct Watchers(Mutex<BTreeMap<(String, String), Shared>>);

type Shared = Arc<Mutex<Watcher>>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Asked {
    path: String,
    recursive: bool,
    include_entry: bool,
    watcher_id: String,
}

struct Watcher {
    asked: Asked,
    stream: String,
    /// The start of a line that has not come whole.
    rest: Vec<u8>,
}

pub fn answer(inside: &Inside<'_>, method: &str, exchange: &mut Exchange) -> Outcome {
    if method == "WatchDir" {
        let mut watcher = Watcher::start(inside, connect::first(exchange)?)?;
        return watcher.follow(inside, exchange).and(watcher.stop(inside));
    }
    let (asked, front) = (exchange.read::<Asked>()?, inside.caller.front);
    let key = (inside.id.clone(), asked.watcher_id.clone());
    let missing = || Failure::not_found("no such watcher is open");
    let reply = match method {
        "CreateWatcher" => {
            let watcher = Watcher::start(inside, asked)?;
            let (stream, mut all) = (watcher.stream.clone(), front.watchers.0.lock());
            all.retain(|(_, stream), _| front.service.streams.is_open(stream));
            all.insert((key.0, stream.clone()), Arc::new(Mutex::new(watcher)));
            json!({ "watcherId": stream })
        }
        "GetWatcherEvents" => {
            let watcher = front.watchers.0.lock().get(&key).cloned().ok_or_else(missing)?;
            // The events of a call that has just returned may still be on their way.
            json!({ "events": watcher.lock().read(inside, 50)? })
        }
        "RemoveWatcher" => {
            let watcher = front.watchers.0.lock().remove(&key).ok_or_else(missing)?;
            watcher.lock().stop(inside).map(|()| json!({}))?
        }
        _ => return Err(Failure::not_offered(&format!("the call {method:.100}"))),
    };
    exchange.reply(StatusCode::OK, &reply)
}

impl Watcher {
    fn start(inside: &Inside<'_>, asked: Asked) -> Outcome<Self> {
        let opened =
            inside.ask("watch", json!({ "path": own_path(&asked.path), "recursive": asked.recursive }))?;
        Ok(Self { asked, stream: opened["streamId"].as_str().unwrap_or_default().into(), rest: Vec::new() })
    }

    fn stop(&self, inside: &Inside<'_>) -> Outcome {
        inside.ask("closeStream", json!({ "streamId": self.stream })).map(drop)
    }

    fn follow(&mut self, inside: &Inside<'_>, exchange: &mut Exchange) -> Outcome {
        connect::send(exchange, &json!({ "start": {} }))?;
        let mut last_beat = Instant::now();
        while !exchange.has_lost_client() {
            self.read(inside, 500)?
                .iter()
                .try_for_each(|event| connect::send(exchange, &json!({ "filesystem": event })))?;
            connect::keep_alive(exchange, &mut last_beat, &json!({ "keepalive": {} }))?;
        }
        Ok(())
    }

    /// It waits so many milliseconds for the first.
    fn read(&mut self, inside: &Inside<'_>, wait: u64) -> Outcome<Vec<Value>> {
        let mut piece = inside.ask("readStream", json!({ "streamId": self.stream, "wait": wait }))?;
        if piece["done"] == true {
            return Err(Failure::not_found("the watched folder has gone"));
        }
        self.rest.extend(serde_json::from_value::<Base64>(piece["content"].take()).unwrap_or_default().0);
        let whole = self.rest.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
        let lines: Vec<u8> = self.rest.drain(..whole).collect();
        lines
            .split_inclusive(|byte| *byte == b'\n')
            .map(|line| self.translate(inside, &parse(line)?))
            .collect()
    }

    fn translate(&self, inside: &Inside<'_>, event: &Value) -> Outcome<Value> {
        let kind = match event["type"].as_str() {
            Some("created") => "EVENT_TYPE_CREATE",
            Some("modified") => "EVENT_TYPE_WRITE",
            Some("removed") => "EVENT_TYPE_REMOVE",
            _ => {
                return Err(Failure::new(
                    StatusCode::INTERNAL_SERVER_ERROR,
                    "data_loss",
                    "events were lost; list the folder, and watch it again",
                ));
            }
        };
        let name = event["path"].as_str().unwrap_or_default();
        let entry = self
            .asked
            .include_entry
            .then(|| entries::stat(inside, &format!("{}/{name}", shown_path(&self.asked.path).0)).ok());
        Ok(json!({ "name": name, "type": kind, "entry": entry }))
    }
}
