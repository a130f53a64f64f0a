//! A health check, and figures in Prometheus's text format. Neither names a sandbox, so neither needs a token.

use std::fmt::{Display, Write};
use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use holdpen_manager::{Manager, Status, Usage};
use holdpen_model::{Context, OrLog, Result};

use crate::http;
use crate::service::Service;

pub fn listen(service: &Arc<Service>, address: SocketAddr) -> Result<SocketAddr> {
    let (listener, address) = http::bind(address)?;
    // Without its database the server can do nothing. A cluster that is down is no reason to restart it.
    let health =
        |State(service)| answer(service, |_, manager| manager.check_database().map(|()| "ok\n".into()));
    let routes = axum::Router::new()
        .route("/healthz", get(health))
        .route("/metrics", get(|State(service)| answer(service, figures)));
    http::run(listener, routes.with_state(Arc::clone(service)), None).map(|()| address)
}

async fn answer(service: Arc<Service>, write: fn(&Service, &Manager) -> Result<String>) -> Response {
    let written =
        tokio::task::spawn_blocking(move || service.with_manager(|manager| write(&service, manager))).await;
    match written.cannot("answer").flatten().or_log("answer a health or metrics request") {
        Some(text) => {
            ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response()
        }
        None => (StatusCode::SERVICE_UNAVAILABLE, "the state folder cannot be read\n").into_response(),
    }
}

struct Page(String);

impl Page {
    /// Each sample is a label, which may be empty, and a value.
    fn add<V: Display>(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (String, V)>) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let _ = writeln!(self.0, "# HELP holdpen_{name} {help}\n# TYPE holdpen_{name} {kind}");
        samples.into_iter().for_each(|(label, value)| _ = writeln!(self.0, "holdpen_{name}{label} {value}"));
    }

    fn add_one(&mut self, name: &str, help: &str, value: impl Display) {
        self.add(name, help, [(String::new(), value)]);
    }
}

fn figures(service: &Service, manager: &Manager) -> Result<String> {
    let (mut page, mut sandboxes) = (Page(String::new()), manager.list(false)?);
    sandboxes.retain(|sandbox| sandbox.status != Status::Destroyed);
    let count = |status| {
        (
            format!("{{status=\"{status}\"}}"),
            sandboxes.iter().filter(|sandbox| sandbox.status == status).count(),
        )
    };
    page.add(
        "sandboxes",
        "Sandboxes that are not destroyed.",
        [Status::Active, Status::Suspended].map(count),
    );
    let live: std::collections::HashSet<String> = manager.home().leased_ids().into_iter().collect();
    page.add_one(
        "live_sandboxes",
        "Those that have a supervisor now.",
        sandboxes.iter().filter(|sandbox| live.contains(&sandbox.id)).count(),
    );
    let sum = |of: fn(&Usage) -> u64| {
        sandboxes.iter().map(|sandbox| of(&sandbox.resource_usage)).fold(0, u64::saturating_add)
    };
    page.add_one("memory_bytes", "The memory that they used when last saved.", sum(|usage| usage.memory));
    page.add_one("storage_bytes", "The storage that they used when last saved.", sum(|usage| usage.storage));
    page.add_one("pending_requests", "Requests that wait for an answer.", manager.pending(None)?.len());
    page.add_one(
        "database_bytes",
        "The size of the database.",
        manager.home().database().metadata().map_or(0, |metadata| metadata.len()),
    );

    let calls = service.calls.by_method();
    let each = || calls.iter().map(|(method, own)| (format!("{{method=\"{method}\"}}"), own));
    page.add("calls_total", "Calls that were answered.", each().map(|(label, own)| (label, own.calls)));
    page.add(
        "failed_calls_total",
        "Calls that were answered with an error.",
        each().map(|(label, own)| (label, own.failures)),
    );
    page.add(
        "call_seconds_total",
        "The time that calls took.",
        each().map(|(label, own)| (label, own.time.as_secs_f64())),
    );
    Ok(page.0)
}
