//! E2B's API. Each request becomes calls of the JSON-RPC methods, so it has the same policy, log and owners.
//!
//! E2B has one API for sandboxes' lives, and in each sandbox a daemon, envd, for processes and files. One address
//! stands for both here.

mod caller;
mod connect;
mod entries;
mod exchange;
mod files;
mod filesystem;
mod keys;
mod lifecycle;
mod network;
mod previews;
mod processes;
mod watches;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use holdpen_model::{Error, Result};

use crate::http;
use crate::service::Service;
use crate::session::Session;
use exchange::{Exchange, Failure, Outcome};

/// What all requests share.
pub struct Front {
    service: Arc<Service>,
    /// It keeps watchers open between requests.
    session: Arc<Session>,
    keys: keys::Keys,
    started: processes::Started,
    watchers: watches::Watchers,
    /// A sandbox's port is at `PORT-ID.DOMAIN`.
    domain: String,
}

/// Returns what to tell the user.
pub fn listen(service: &Arc<Service>, address: SocketAddr) -> Result<String> {
    if !address.ip().is_loopback() {
        return Err(Error::invalid("--e2b listens on loopback only; use 127.0.0.1:PORT"));
    }
    let (listener, address) = http::bind(address)?;
    let front = Front {
        service: Arc::clone(service),
        session: service.join(),
        keys: keys::Keys::new()?,
        started: Default::default(),
        watchers: Default::default(),
        domain: format!("localhost:{}", previews::listen(service, address.ip())?),
    };
    let key = front.keys.as_a_shell_word().to_owned();
    http::run(listener, Router::new().fallback(answer).with_state(Arc::new(front)), None)?;
    Ok(format!(
        "for E2B's SDKs, set: export E2B_API_URL=http://{address} E2B_SANDBOX_URL=http://{address} E2B_API_KEY={key}"
    ))
}

async fn answer(State(front): State<Arc<Front>>, request: Request) -> Response {
    let (mut exchange, response) = Exchange::new(request);
    let work = move || {
        let outcome = route(&front, &mut exchange);
        exchange.finish(outcome);
    };
    // A pool would make short requests wait behind streams.
    if crate::threads::spawn(work).is_err() {
        return StatusCode::TOO_MANY_REQUESTS.into_response();
    }
    response.await.unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
}

fn route(front: &Front, exchange: &mut Exchange) -> Outcome {
    let path = exchange.path().to_owned();
    let segments: Vec<&str> = path.split('/').filter(|part| !part.is_empty()).collect();
    match segments[..] {
        ["health"] => front.keys.enter(front, exchange)?.check_alive().and_then(|()| exchange.no_content()),
        ["files"] => files::transfer(&front.keys.enter(front, exchange)?, exchange),
        ["process.Process", method] => processes::answer(&front.keys.enter(front, exchange)?, method, exchange),
        ["filesystem.Filesystem", method] => filesystem::answer(&front.keys.enter(front, exchange)?, method, exchange),
        ["sandboxes", ref rest @ ..] | ["v2", "sandboxes", ref rest @ ..] => {
            lifecycle::answer(front.keys.admit(front, exchange)?, rest, exchange)
        }
        _ => front.keys.admit(front, exchange).and(Err(Failure::not_offered(
            "template builds, memory snapshots, volumes and stored secrets; prepare a workspace with its own SDK, and name that as the template",
        ))),
    }
}
