//! envd's service for paths.

use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::json;

use super::caller::{Inside, own_path, shown_path};
use super::entries::{describe, stat};
use super::exchange::{Exchange, Failure, Outcome};
use super::watches;

/// Each request has some of these.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Asked {
    path: String,
    depth: usize,
    source: String,
    destination: String,
}

pub fn answer(inside: &Inside<'_>, method: &str, exchange: &mut Exchange) -> Outcome {
    if method.contains("Watch") {
        return watches::answer(inside, method, exchange);
    }
    let Asked { path, depth, source, destination } = exchange.read()?;
    let at = json!({ "path": own_path(&path) });
    let reply = match method {
        "Stat" => match stat(inside, &path) {
            // For `exists`, a path beneath a file is missing too.
            Err(failure)
                if failure.status == StatusCode::BAD_REQUEST
                    && inside.ask("exists", at)?["exists"] == false =>
            {
                return Err(Failure::not_found(failure.message));
            }
            entry => json!({ "entry": entry? }),
        },
        "MakeDir" if inside.ask("mkdir", at.clone())?["created"] == true => {
            json!({ "entry": stat(inside, &path)? })
        }
        "MakeDir" => {
            return Err(Failure::new(StatusCode::CONFLICT, "already_exists", "that folder exists already"));
        }
        "Move" => {
            inside.ask("rename", json!({ "path": own_path(&source), "newPath": own_path(&destination) }))?;
            json!({ "entry": stat(inside, &destination)? })
        }
        "Remove" => match inside.ask("remove", json!({ "path": own_path(&path), "recursive": true })) {
            Err(failure) if failure.status != StatusCode::NOT_FOUND => return Err(failure),
            _ => json!({}),
        },
        "ListDir" => {
            let mut listed =
                inside.ask("listFiles", json!({ "path": own_path(&path), "depth": depth.max(1) }))?;
            let top = shown_path(&path).0;
            let entries = listed["files"].as_array_mut().into_iter().flatten().map(|facts| {
                describe(&format!("{top}/{}", facts["path"].as_str().unwrap_or_default()), facts.take())
            });
            json!({ "entries": entries.collect::<Outcome<Vec<_>>>()? })
        }
        _ => return Err(Failure::not_offered(&format!("the call {method:.100}"))),
    };
    exchange.reply(StatusCode::OK, &reply)
}
