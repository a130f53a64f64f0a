//! The methods. Each is a function from its params to its result, and the schema comes from those types.

mod call;
mod cells;
mod commands;
mod creation;
mod files;
mod log;
mod overview;
mod paths;
mod permissions;
mod processes;
mod snapshots;
mod streams;
mod subscriptions;
mod workspaces;

use holdpen_manager::Request;
use std::io::{BufWriter, Write};

use holdpen_model::Result;
use holdpen_model::error::did_you_mean;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

pub use call::Call;
pub use files::{Encoding, WriteFile};
pub use log::entries_within;

use crate::envelope::Fault;
use crate::events::{self, EVENTS};
use crate::spool::Spool;
use crate::workspace::Workspace;

type Method<P, R> = fn(&Call<'_>, P) -> Result<R>;

fn run<P: DeserializeOwned, R: Serialize>(
    method: Method<P, R>,
    call: &Call<'_>,
    params: Value,
    reply: Option<(&str, &mut Spool)>,
) -> Result<(), Fault> {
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
    events::announce_new(call.service);
    let write = |result: R, (head, spool): (&str, &mut Spool)| {
        let mut text = BufWriter::new(spool);
        text.write_all(head.as_bytes())?;
        serde_json::to_writer(&mut text, &result)?;
        text.write_all(b"}").and_then(|()| text.flush())
    };
    let written = outcome.map(|result| reply.map_or(Ok(()), |reply| write(result, reply)));
    call.free_reply();
    written?.map_err(|cause| Fault::of_spool(&cause))
}

fn describe<P: JsonSchema, R: JsonSchema>(
    _: Method<P, R>,
    [params, results]: &mut [SchemaGenerator; 2],
) -> Value {
    json!({ "params": params.subschema_for::<P>(), "result": results.subschema_for::<R>() })
}

macro_rules! methods {
    ($($name:literal => $method:path,)+) => {
        /// Where a `reply` is due, it writes that start of it, and then the result and the end.
        pub fn invoke(call: &Call<'_>, name: &str, params: Value, reply: Option<(&str, &mut Spool)>) -> Result<(), Fault> {
            match name {
                $($name => {
                    let began = std::time::Instant::now();
                    let outcome = run($method, call, params, reply);
                    call.service.calls.count($name, outcome.is_err(), began.elapsed());
                    outcome
                })+
                _ => {
                    let shown: String = name.chars().take(100).collect();
                    Err(Fault::method(format!("there is no method `{shown}`{}", did_you_mean(&shown, [$($name),+]))))
                }
            }
        }

        fn describe_all(generators: &mut [SchemaGenerator; 2]) -> Map<String, Value> {
            Map::from_iter([$(($name.into(), describe($method, generators))),+])
        }
    };
}

methods! {
    "sandbox:create" => creation::create,
    "sandbox:update" => workspaces::update,
    "sandbox:publish" => workspaces::publish,
    "sandbox:destroy" => workspaces::destroy,
    "sandbox:list" => workspaces::list,
    "sandbox:overview" => overview::overview,
    "sandbox:summary" => overview::summary,
    "sandbox:usage" => overview::usage,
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
    "sandbox:stat" => paths::stat,
    "sandbox:exists" => paths::exists,
    "sandbox:mkdir" => paths::make_folder,
    "sandbox:remove" => paths::remove,
    "sandbox:rename" => paths::rename,
    "sandbox:listFiles" => paths::list,
    "sandbox:upload" => streams::upload,
    "sandbox:download" => streams::download,
    "sandbox:watch" => streams::watch,
    "sandbox:exportAudit" => streams::export_audit,
    "sandbox:readStream" => streams::read,
    "sandbox:writeStream" => streams::write,
    "sandbox:closeStream" => streams::close,
    "sandbox:snapshot" => snapshots::snapshot,
    "sandbox:snapshots" => snapshots::list,
    "sandbox:deleteSnapshot" => snapshots::delete,
    "sandbox:fork" => snapshots::fork,
    "sandbox:apply" => snapshots::apply,
    "sandbox:report" => log::report,
    "sandbox:diff" => snapshots::diff,
    "sandbox:undo" => snapshots::undo,
    "sandbox:execute" => commands::execute,
    "sandbox:spawn" => commands::spawn,
    "sandbox:ps" => commands::ps,
    "sandbox:logs" => commands::logs,
    "sandbox:wait" => commands::wait,
    "sandbox:kill" => processes::kill,
    "sandbox:cancel" => commands::cancel,
    "sandbox:readOutput" => processes::read_output,
    "sandbox:writeInput" => processes::write_input,
    "sandbox:resize" => processes::resize,
    "sandbox:runCode" => cells::run_code,
    "sandbox:interrupt" => cells::interrupt,
    "sandbox:restartKernel" => cells::restart,
    "sandbox:why" => permissions::why,
    "sandbox:checkPermission" => permissions::check,
    "sandbox:requestPermission" => permissions::request,
    "sandbox:getPendingPermissions" => permissions::pending,
    "sandbox:approvePermission" => permissions::approve,
    "sandbox:denyPermission" => permissions::deny,
    "sandbox:audit" => log::audit,
    "sandbox:countAudit" => log::count,
    "sandbox:verifyAudit" => log::verify,
    "sandbox:pruneAudit" => log::prune,
    "sandbox:auditKey" => log::key,
    "sandbox:subscribe" => subscriptions::subscribe,
    "sandbox:unsubscribe" => subscriptions::unsubscribe,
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
