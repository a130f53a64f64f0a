//! Making, finding and ending sandboxes.

use std::collections::BTreeMap;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use axum::http::StatusCode;
use holdpen_manager::{Sandbox, Status};
use holdpen_model::policy::QuotaKind;
use holdpen_model::time::Timestamp;
use holdpen_model::{Context, ErrorCode, OrLog};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::caller::Caller;
use super::exchange::{Exchange, Failure, Outcome, as_json};
use super::network::Network;

/// The SDKs turn features on by it.
const ENVD_VERSION: &str = "0.6.4";
/// In seconds.
const USUAL_TIMEOUT: u64 = 300;
/// A sandbox is named with this, its template, and a random word.
pub const NAME_START: &str = "e2b-";
const EMPTY_TEMPLATE: &str = "base";

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct New {
    #[serde(rename = "templateID")]
    template: Option<String>,
    timeout: Option<u64>,
    metadata: Option<BTreeMap<String, String>>,
    env_vars: Option<BTreeMap<String, String>>,
    cpu_count: Option<u64>,
    #[serde(rename = "memoryMB")]
    memory: Option<u64>,
    #[serde(rename = "allow_internet_access")]
    has_internet: Option<bool>,
    network: Option<Network>,
    /// It gets its parent's policy too. From a template, only the files are taken.
    #[serde(skip)]
    is_fork: bool,
    /// Each sandbox needs its access token in any case.
    #[serde(rename = "secure")]
    _secure: Option<bool>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Deserialize)]
struct Timing {
    timeout: Option<u64>,
    count: Option<usize>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

/// An option that is not known is refused too, unless it is turned off.
pub fn refuse_the_rest(options: &Map<String, Value>) -> Outcome {
    let is_off = |value: &Value| {
        [json!(null), json!(false), json!([]), json!({}), json!({ "enabled": false })].contains(value)
    };
    let asked = options.iter().find(|(_, value)| !is_off(value));
    asked.map_or(Ok(()), |(name, _)| {
        Err(Failure::not_offered(&format!("the option {name:.100}; leave it out")))
    })
}

pub fn answer(caller: Caller<'_>, segments: &[&str], exchange: &mut Exchange) -> Outcome {
    let find = |id: &str| caller.call().on(id, |_, sandbox| Ok(sandbox));
    match (&*exchange.method().to_owned(), segments) {
        ("POST", []) => {
            create(&caller, exchange.read()?).and_then(|made| exchange.reply(StatusCode::CREATED, &made))
        }
        ("GET", []) => list(&caller, exchange),
        ("GET", [id]) => exchange.reply(StatusCode::OK, &describe(&caller, &find(id)?)),
        ("DELETE", [id]) => {
            let id = find(id)?.id;
            caller.ask_about(&id, "destroy", json!({ "force": true }))?;
            exchange.no_content()
        }
        ("GET", [id, "metrics"]) => metrics(&caller, &find(id)?, exchange),
        ("POST", [id, "timeout"]) => {
            let timeout =
                exchange.read::<Timing>()?.timeout.ok_or_else(|| Failure::invalid("give a timeout"))?;
            caller.ask_about(id, "update", json!({ "lifetime": lifetime(Some(timeout)) }))?;
            exchange.no_content()
        }
        ("POST", [id, "connect"]) => {
            let (sandbox, Timing { timeout, rest, .. }) = (find(id)?, exchange.read()?);
            refuse_the_rest(&rest)?;
            // It only ever lengthens a life, and gives no end to a workspace that has none.
            let wanted = Timestamp::now().after(Duration::from_millis(lifetime(timeout)));
            if sandbox.policy.settings.expires_at.is_some_and(|end| end < wanted) {
                caller.ask_about(id, "update", json!({ "lifetime": lifetime(timeout) }))?;
            }
            exchange.reply(StatusCode::OK, &describe(&caller, &find(id)?))
        }
        ("POST", [id, "fork"]) => fork(&caller, &find(id)?, exchange.read()?)
            .and_then(|all| exchange.reply(StatusCode::CREATED, &all)),
        ("PUT", [id, "network"]) => {
            exchange.read::<Network>()?.apply(&caller, &find(id)?.id).and_then(|()| exchange.no_content())
        }
        _ => Err(Failure::not_offered(
            "pausing, memory snapshots or envd's logs; use set_timeout to keep a sandbox, and fork to copy its files",
        )),
    }
}

/// In milliseconds, where 0 would be for ever.
fn lifetime(seconds: Option<u64>) -> u64 {
    seconds.unwrap_or(USUAL_TIMEOUT).min(u32::MAX.into()).saturating_mul(1000).max(1)
}

fn template_of(sandbox: &Sandbox) -> Option<&str> {
    Some(sandbox.name.strip_prefix(NAME_START)?.rsplit_once('-')?.0)
}

fn create(caller: &Caller<'_>, asked: New) -> Outcome<Value> {
    refuse_the_rest(&asked.rest)?;
    let template = asked.template.clone().unwrap_or(EMPTY_TEMPLATE.into());
    make(caller, &template, Some(&*template).filter(|name| *name != EMPTY_TEMPLATE), asked)
}

fn make(caller: &Caller<'_>, template: &str, parent: Option<&str>, asked: New) -> Outcome<Value> {
    let word = hex::encode(holdpen_sys::random::<6>().cannot("draw a random number")?);
    let variables: Vec<String> =
        asked.env_vars.iter().flatten().map(|(name, value)| format!("{name}={value}")).collect();
    let params = json!({
        "sessionId": format!("{NAME_START}{template}-{word}"),
        "from": parent,
        "labels": asked.metadata.clone().unwrap_or_default(),
        "lifetime": lifetime(asked.timeout),
        "homeIsWorkspace": true,
    });
    let made = caller.ask("create", params).map_err(|error| match error.code {
        ErrorCode::WorkspaceNotFound => Failure::not_found(format!(
            "there is no template {template:.100}; a template is a workspace of that name, which you prepare with holdpen's own SDK"
        )),
        _ => error.into(),
    })?;
    let id = made["id"].as_str().unwrap_or_default();
    let shaped = shape(caller, id, parent.is_some() && !asked.is_fork, &variables, asked)
        .and_then(|()| Ok(caller.call().on(id, |_, sandbox| Ok(describe(caller, &sandbox)))?));
    shaped.inspect_err(|_| {
        _ = caller.ask_about(id, "destroy", json!({ "force": true })).or_log("destroy a half-made sandbox")
    })
}

/// It starts with the server's policy, and nothing here widens that.
fn shape(caller: &Caller<'_>, id: &str, has_template: bool, variables: &[String], asked: New) -> Outcome {
    if has_template {
        caller.call().with_manager(|manager| manager.renew_policy(id, &caller.front.service.policy))?;
    }
    if !variables.is_empty() {
        caller.ask_about(id, "allow", json!({ "permissions": { "env": variables } }))?;
    }
    let limits =
        [("memory", asked.memory, 1 << 20, "--memory"), ("cpu", asked.cpu_count, 100, "--cpu-percent")];
    for (kind, count, unit, flag) in limits {
        let Some(limit) = count.map(|count| count.saturating_mul(unit)) else { continue };
        if caller.ask_about(id, "info", json!({}))?["quota"][kind].as_u64().is_some_and(|most| limit > most) {
            return Err(Failure::invalid(format!(
                "that is more {kind} than the server gives; start it with a higher {flag}"
            )));
        }
        caller.ask_about(id, "quota", json!({ "quota": { kind: limit } }))?;
    }
    match (asked.network, asked.has_internet) {
        (None, None | Some(true)) => Ok(()),
        (network, has_internet) => Network { has_internet, ..network.unwrap_or_default() }.apply(caller, id),
    }
}

fn fork(caller: &Caller<'_>, parent: &Sandbox, Timing { timeout, count, rest }: Timing) -> Outcome<Value> {
    refuse_the_rest(&rest)?;
    if !super::processes::running(caller, &parent.id)?.is_empty() {
        return Err(Failure::not_offered(
            "a fork of running processes; kill them first, and the files are copied",
        ));
    }
    let one = |_| {
        let asked = New {
            is_fork: true,
            timeout,
            metadata: Some(parent.policy.settings.labels.clone()),
            ..New::default()
        };
        match make(caller, template_of(parent).unwrap_or(EMPTY_TEMPLATE), Some(&parent.id), asked) {
            Ok(sandbox) => json!({ "sandbox": sandbox }),
            Err(Failure { status, message, .. }) => {
                json!({ "error": { "code": status.as_u16(), "message": message } })
            }
        }
    };
    let count = Some(count.unwrap_or(1)).filter(|count| (1..=100).contains(count));
    Ok((0..count.ok_or_else(|| Failure::invalid("give a count from 1 to 100"))?).map(one).collect())
}

/// A limit that is lifted shows as 0.
fn limit(sandbox: &Sandbox, kind: QuotaKind) -> u64 {
    sandbox.policy.quota.get(kind).unwrap_or_default()
}

/// With the keys of each of E2B's descriptions.
fn describe(caller: &Caller<'_>, sandbox: &Sandbox) -> Value {
    let (settings, far) = (&sandbox.policy.settings, Duration::from_millis(lifetime(Some(u64::MAX))));
    json!({
        "sandboxID": sandbox.id,
        "templateID": template_of(sandbox).unwrap_or(&sandbox.name),
        "alias": template_of(sandbox).unwrap_or(&sandbox.name),
        "clientID": "holdpen",
        "envdVersion": ENVD_VERSION,
        "envdAccessToken": caller.front.keys.access_token(caller.tenant.as_ref(), &sandbox.id),
        "domain": caller.front.domain,
        "state": "running",
        "metadata": settings.labels,
        "startedAt": sandbox.created_at,
        "endAt": settings.expires_at.unwrap_or(sandbox.created_at.after(far)),
        "cpuCount": limit(sandbox, QuotaKind::CpuRate).div_ceil(100),
        "memoryMB": limit(sandbox, QuotaKind::Memory) >> 20,
        "diskSizeMB": limit(sandbox, QuotaKind::Storage) >> 20,
        "pausedRetentionSeconds": null,
        "expiresAt": null,
    })
}

fn list(caller: &Caller<'_>, exchange: &mut Exchange) -> Outcome {
    // The SDKs encode each key and value once more than a query needs.
    let decode = |text: &str| url::form_urlencoded::parse(text.as_bytes()).into_owned().collect::<Vec<_>>();
    let again = |text: String| decode(&format!("={text}")).remove(0).1;
    let labels: Vec<_> = decode(&exchange.query("metadata").unwrap_or_default())
        .into_iter()
        .map(|(key, value)| (again(key), again(value)))
        .collect();
    let after = exchange
        .query("startedAfter")
        .map(|time| serde_json::from_value::<Timestamp>(json!(time)))
        .transpose();
    let after = after.map_err(|_| Failure::invalid("startedAfter is not a time"))?;
    let (template, state) = (exchange.query("template"), exchange.query("state"));
    let mut all = caller.call().with_manager(|manager| manager.list(false))?;
    all.retain(|own| template_of(own).is_some());
    if exchange.query("order").as_deref() != Some("asc") {
        all.reverse();
    }
    // The token is the last id of a page. That sandbox keeps its place here, even if it has been killed since.
    let start = exchange
        .query("nextToken")
        .map(|id| {
            all.iter()
                .position(|own| own.id == id)
                .ok_or_else(|| Failure::invalid("the page's token has expired; list again"))
        })
        .transpose()?;
    let mut fitting = all[start.map_or(0, |index| index + 1)..].iter().filter(|own| {
        own.status != Status::Destroyed
            && !own.has_expired()
            && state.as_ref().is_none_or(|state| state.contains("running"))
            && template.as_deref().is_none_or(|name| template_of(own) == Some(name))
            && after.is_none_or(|time| own.created_at >= time)
            && labels.iter().all(|(key, value)| own.policy.settings.labels.get(key) == Some(value))
    });
    let most = exchange.query("limit").and_then(|count| count.parse().ok()).unwrap_or(100);
    let page: Vec<&Sandbox> = fitting.by_ref().take(most.clamp(1, 100)).collect();
    let next = fitting.next().and(page.last()).map(|last| [("x-next-token", last.id.clone())]);
    exchange.respond((next, as_json(StatusCode::OK, &page.iter().map(|own| describe(caller, own)).collect())))
}

/// No history is kept, so there is one sample, of now.
fn metrics(caller: &Caller<'_>, sandbox: &Sandbox, exchange: &mut Exchange) -> Outcome {
    let measure = || {
        caller
            .call()
            .with_manager(|manager| manager.measured(&sandbox.id))
            .map(|own| (own.resource_usage, Instant::now()))
    };
    let (before, began) = measure()?;
    std::thread::sleep(Duration::from_millis(100));
    let (usage, ended) = measure()?;
    let cores = limit(sandbox, QuotaKind::CpuRate).div_ceil(100);
    let busy = usage.cpu_time.saturating_sub(before.cpu_time) as f64 / (ended - began).as_secs_f64() / 10.0;
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    let sample = json!({
        "timestamp": Timestamp::now(),
        "timestampUnix": now,
        "cpuCount": cores,
        "cpuUsedPct": (busy / cores.max(1) as f64).min(100.0),
        "memUsed": usage.memory,
        "memTotal": limit(sandbox, QuotaKind::Memory),
        "memCache": 0,
        "diskUsed": usage.storage,
        "diskTotal": limit(sandbox, QuotaKind::Storage),
    });
    let bound = |name: &str| exchange.query(name).and_then(|time| time.parse::<u64>().ok());
    // A caller's "now" is a moment older than ours.
    let is_wanted = bound("start").is_none_or(|start| start <= now)
        && bound("end").is_none_or(|end| end.saturating_add(2) >= now);
    exchange.reply(StatusCode::OK, &is_wanted.then_some(sample).into_iter().collect())
}
