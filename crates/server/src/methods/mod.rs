//! The methods. Each is a function from its params to its result, and the schema comes from those types.

mod commands;
mod files;
mod log;
mod permissions;
mod snapshots;
mod workspaces;

use std::sync::Arc;

use holdpen_manager::{Manager, Request, Sandbox};
use holdpen_model::error::did_you_mean;
use holdpen_model::{Context, Error, Result};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

pub use files::{ReadDir, ReadFile, WriteFile};
pub use workspaces::Workspace;

use crate::envelope::Fault;
use crate::news::EVENTS;
use crate::service::Service;
use crate::session::Session;

pub struct Call<'a> {
    pub service: &'a Arc<Service>,
    pub session: Option<&'a Arc<Session>>,
}

impl Call<'_> {
    /// For a sandbox that is not destroyed.
    fn on<T>(&self, session_id: &str, work: impl FnOnce(&Manager, Sandbox) -> Result<T>) -> Result<T> {
        self.service.with_manager(|manager| work(manager, manager.find_usable(session_id)?))
    }

    fn lasting_session(&self, purpose: &str) -> Result<&Arc<Session>> {
        self.session
            .ok_or_else(|| Error::invalid(format!("{purpose} needs a connection that lasts; use WebSocket")))
    }
}

/// Declares params. A key that is not known is an error, since it may be a rule that was misspelt.
macro_rules! params {
    ($($(#[$note:meta])* pub struct $name:ident { $($fields:tt)* })+) => {$(
        $(#[$note])*
        #[derive(serde::Deserialize, schemars::JsonSchema)]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        pub struct $name { $($fields)* }
    )+};
}

macro_rules! results {
    ($($(#[$note:meta])* pub struct $name:ident { $($fields:tt)* })+) => {$(
        $(#[$note])*
        #[derive(serde::Serialize, schemars::JsonSchema)]
        #[serde(rename_all = "camelCase")]
        pub struct $name { $($fields)* }
    )+};
}
pub(crate) use {params, results};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Nothing {}

params! {
    pub struct Named {
        /// A sandbox's name or id.
        session_id: String,
    }
    pub struct Subscribe {
        /// By default, all.
        events: Option<Vec<String>>,
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Success {
    success: bool,
}

const SUCCESS: Success = Success { success: true };

fn subscribe(call: &Call<'_>, Subscribe { events }: Subscribe) -> Result<Success> {
    let events = events.unwrap_or_else(|| EVENTS.map(String::from).to_vec());
    if let Some(unknown) = events.iter().find(|event| !EVENTS.contains(&event.as_str())) {
        return Err(Error::invalid(format!(
            "there is no notification `{unknown}`; choose from {}",
            EVENTS.join(", ")
        )));
    }
    let session = call.lasting_session("a subscription")?;
    call.service.follow_log()?;
    call.service.tell_news();
    *session.events.lock() = events;
    Ok(SUCCESS)
}

fn unsubscribe(call: &Call<'_>, _: Nothing) -> Result<Success> {
    subscribe(call, Subscribe { events: Some(Vec::new()) })
}

type Method<P, R> = fn(&Call<'_>, P) -> Result<R>;

fn run<P: DeserializeOwned, R: Serialize>(
    method: Method<P, R>,
    call: &Call<'_>,
    params: Value,
) -> Result<String, Fault> {
    let params = match params {
        Value::Null => json!({}),
        Value::Array(list) if list.is_empty() => json!({}),
        Value::Array(mut list) if list.len() == 1 && list[0].is_object() => list.remove(0),
        Value::Object(_) => params,
        _ => return Err(Fault::params("params must be an object".into())),
    };
    let params = serde_path_to_error::deserialize(params)
        .map_err(|error| Fault::params(format!("bad params: {error}")))?;
    let outcome = method(call, params);
    // So a client hears of what its call did before the call returns.
    call.service.tell_news();
    Ok(serde_json::to_string(&outcome?).cannot("write JSON")?)
}

fn describe<P: JsonSchema, R: JsonSchema>(
    _: Method<P, R>,
    [params, results]: &mut [SchemaGenerator; 2],
) -> Value {
    json!({ "params": params.subschema_for::<P>(), "result": results.subschema_for::<R>() })
}

macro_rules! methods {
    ($($name:literal => $method:path,)+) => {
        /// Returns the result as JSON.
        pub fn invoke(call: &Call<'_>, name: &str, params: Value) -> Result<String, Fault> {
            match name {
                $($name => {
                    let began = std::time::Instant::now();
                    let outcome = run($method, call, params);
                    call.service.calls.count($name, outcome.is_err(), began.elapsed());
                    outcome
                })+
                _ => {
                    let shown: String = name.chars().take(100).collect();
                    Err(Fault::method(format!("there is no method `{shown}`{}", did_you_mean(name, [$($name),+]))))
                }
            }
        }

        fn describe_all(generators: &mut [SchemaGenerator; 2]) -> Map<String, Value> {
            Map::from_iter([$(($name.into(), describe($method, generators))),+])
        }
    };
}

methods! {
    "sandbox:create" => workspaces::create,
    "sandbox:destroy" => workspaces::destroy,
    "sandbox:list" => workspaces::list,
    "sandbox:info" => workspaces::info,
    "sandbox:cleanup" => workspaces::cleanup,
    "sandbox:status" => workspaces::status,
    "sandbox:stop" => workspaces::stop,
    "sandbox:resume" => workspaces::resume,
    "sandbox:monitor" => log::monitor,
    "sandbox:allow" => workspaces::allow,
    "sandbox:revoke" => workspaces::revoke,
    "sandbox:quota" => workspaces::quota,
    "sandbox:profiles" => workspaces::profiles,
    "sandbox:doctor" => workspaces::doctor,
    "sandbox:readFile" => files::read_file,
    "sandbox:writeFile" => files::write_file,
    "sandbox:readDir" => files::read_dir,
    "sandbox:copy" => files::copy,
    "sandbox:snapshot" => snapshots::snapshot,
    "sandbox:diff" => snapshots::diff,
    "sandbox:undo" => snapshots::undo,
    "sandbox:execute" => commands::execute,
    "sandbox:spawn" => commands::spawn,
    "sandbox:ps" => commands::ps,
    "sandbox:logs" => commands::logs,
    "sandbox:wait" => commands::wait,
    "sandbox:kill" => commands::kill,
    "sandbox:why" => permissions::why,
    "sandbox:checkPermission" => permissions::check,
    "sandbox:requestPermission" => permissions::request,
    "sandbox:getPendingPermissions" => permissions::pending,
    "sandbox:approvePermission" => permissions::approve,
    "sandbox:denyPermission" => permissions::deny,
    "sandbox:audit" => log::audit,
    "sandbox:verifyAudit" => log::verify,
    "sandbox:pruneAudit" => log::prune,
    "sandbox:auditKey" => log::key,
    "sandbox:subscribe" => subscribe,
    "sandbox:unsubscribe" => unsubscribe,
}

pub fn schema() -> Value {
    let settings = |side: &str| {
        SchemaSettings::draft2020_12()
            .with(|own| own.definitions_path = format!("/$defs/{side}/$defs").into())
    };
    let mut generators =
        [settings("params").into_generator(), settings("results").for_serialize().into_generator()];
    let methods = describe_all(&mut generators);
    let [params, results] = &mut generators;
    let notifications = EVENTS.map(|event| {
        let schema = match event {
            "workspace:created" | "workspace:destroyed" => results.subschema_for::<Workspace>(),
            "execute:start" => results.subschema_for::<commands::Running>(),
            "execute:output" => results.subschema_for::<commands::Output<'_>>(),
            "execute:complete" => results.subschema_for::<commands::Complete<'_>>(),
            "cleanup:complete" => results.subschema_for::<workspaces::Cleaned>(),
            "monitor:alert" => results.subschema_for::<Map<String, Value>>(),
            _ => results.subschema_for::<Request>(),
        };
        (event.to_owned(), schema.to_value())
    });
    json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "holdpen serve",
        "methods": methods,
        "notifications": Map::from_iter(notifications),
        "$defs": { "params": { "$defs": params.definitions() }, "results": { "$defs": results.definitions() } },
    })
}
