//! Making, changing and removing workspaces.

use std::collections::BTreeMap;
use std::time::Duration;

use holdpen_manager::{Change, Manager, Sandbox, Sources, Status, Usage, doctor};
use holdpen_model::policy::{
    Ask, Holder, Layer, PermissionsLayer, Profile, Quota, QuotaKind, QuotaLayer, switch_or_types,
};
use holdpen_model::units::Unit;
use holdpen_model::{Error, ErrorCode, Result};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::call::{Call, Named, Nothing};
use crate::events;
use crate::macros::{params, results};
use crate::workspace::Workspace;

const WEEK: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Platform {
    Darwin,
    Win32,
    Linux,
}

params! {
    pub struct Create {
        /// Its name.
        session_id: String,
        /// Accepted on any host, and not used.
        #[serde(rename = "platform")]
        _platform: Option<Platform>,
        /// The backend: `native`, `docker`, `kubernetes`, `firejail`, `wsl` or `none`.
        sandbox_type: Option<String>,
        /// `auto`, `namespaces` or `landlock`.
        isolation: Option<String>,
        /// For `docker` and `kubernetes`.
        image: Option<String>,
        /// For `kubernetes`, as are the next two.
        namespace: Option<String>,
        storage_class: Option<String>,
        runtime_class_name: Option<String>,
        /// For `wsl`.
        distribution: Option<String>,
        /// Such as `2g`.
        memory_limit: Option<String>,
        disk_quota: Option<String>,
        #[serde(default)]
        #[schemars(!default)]
        permissions: Option<PermissionsLayer>,
        quota: Option<QuotaLayer>,
        #[serde(default, deserialize_with = "switch_or_types")]
        ask: Option<Ask>,
        profiles: Option<Vec<String>>,
        /// In milliseconds.
        ask_timeout: Option<u64>,
        strict: Option<bool>,
        /// Destroy it when this connection ends.
        temporary: Option<bool>,
    }
    pub struct Destroy {
        session_id: String,
        /// Even if a command runs in it.
        force: Option<bool>,
    }
    pub struct List {
        /// Also the destroyed ones, and the one-off sandboxes of `holdpen run`.
        all: Option<bool>,
    }
    pub struct Cleanup {
        /// Every idle one, however lately it was used.
        all: Option<bool>,
    }
    pub struct Rules {
        session_id: String,
        permissions: Option<PermissionsLayer>,
        profiles: Option<Vec<String>>,
    }
    pub struct SetQuota {
        session_id: String,
        quota: Option<QuotaLayer>,
        /// Count the lifetime figures from zero again.
        reset: Option<bool>,
    }
}

results! {
    pub struct Destroyed {
        success: bool,
        freed_space: String,
        freed_bytes: u64,
    }
    pub struct Cleaned {
        deleted_count: usize,
        freed_space: String,
        freed_bytes: u64,
        errors: Vec<String>,
    }
    pub struct State {
        available: bool,
        #[serde(rename = "type")]
        kind: &'static str,
        platform: &'static str,
        active_workspaces: usize,
        /// What the workspaces use now.
        total_memory: String,
        disk_usage: String,
        version: &'static str,
    }
    pub struct Quotas {
        id: String,
        quota: Quota,
        resource_usage: Usage,
        quota_held_by: BTreeMap<QuotaKind, Holder>,
    }
}

fn size(bytes: u64) -> String {
    Unit::Size(1).format(bytes).replace("iB", "B")
}

pub fn create(call: &Call<'_>, asked: Create) -> Result<Workspace> {
    let backend = asked
        .sandbox_type
        .map(|word| word.parse())
        .transpose()
        .map_err(|error: Error| Error::unavailable(error.message))?;
    let isolation = asked.isolation.filter(|word| word != "auto").map(|word| word.parse()).transpose()?;
    let (mut permissions, mut quota) = (asked.permissions.unwrap_or_default(), QuotaLayer::default());
    permissions.ask = asked.ask.or(permissions.ask);
    for (key, kind, text) in [
        ("memoryLimit", QuotaKind::Memory, asked.memory_limit),
        ("diskQuota", QuotaKind::Storage, asked.disk_quota),
    ] {
        let limit =
            text.map(|text| kind.unit().parse_limit(&text)).transpose().map_err(|error| error.within(key))?;
        quota.0.extend(limit.map(|limit| (kind, limit)));
    }
    quota.0.extend(asked.quota.unwrap_or_default().0);
    let usual = call.service.placement.clone();
    if let Some(own) = usual.backend.filter(|own| backend.is_some_and(|backend| backend != *own)) {
        return Err(Error::invalid(format!("this server has only the backend {own}; leave out sandboxType")));
    }
    let sources = Sources {
        document: Some(Layer { profiles: Vec::new(), permissions, quota }),
        flags: Layer { profiles: asked.profiles.unwrap_or_default(), ..Layer::default() },
        ask_timeout: asked.ask_timeout,
        strict: asked.strict == Some(true),
        backend: backend.or(usual.backend),
        isolation: isolation.or(usual.isolation),
        image: asked.image.or(usual.image),
        distribution: asked.distribution.or(usual.distribution),
        namespace: asked.namespace.or(usual.namespace),
        storage_class: asked.storage_class.or(usual.storage_class),
        runtime_class: asked.runtime_class_name.or(usual.runtime_class),
        ..usual
    };
    make(call, asked.temporary == Some(true), |manager| manager.create_workspace(&asked.session_id, sources))
}

/// A temporary one goes when the caller's connection does.
pub fn make(
    call: &Call<'_>,
    is_temporary: bool,
    make: impl FnOnce(&Manager) -> Result<Sandbox>,
) -> Result<Workspace> {
    let keeper = is_temporary.then(|| call.lasting_session("a temporary workspace")).transpose()?;
    let busy = call.service.exit.read();
    let sandbox = call.service.with_manager(make)?;
    keeper.iter().try_for_each(|session| call.service.make_temporary(session, &sandbox.id))?;
    drop(busy);
    // Its client has gone meanwhile.
    keeper.filter(|session| session.is_closed()).into_iter().for_each(|session| call.service.leave(session));
    call.service.with_manager(|manager| Ok(Workspace::detailed(manager, sandbox)))
}

pub fn destroy(call: &Call<'_>, Destroy { session_id, force }: Destroy) -> Result<Destroyed> {
    call.on(&session_id, |manager, sandbox| {
        manager.repair()?;
        if force != Some(true) && manager.is_busy(&sandbox.id)? {
            return Err(Error::new(
                ErrorCode::CleanupFailed,
                "a command still runs in this workspace; end it, or pass force: true",
            ));
        }
        manager.destroy(&sandbox.id).map(|freed| Destroyed {
            success: true,
            freed_space: size(freed),
            freed_bytes: freed,
        })
    })
}

fn current(call: &Call<'_>, all: bool) -> Result<Vec<Sandbox>> {
    call.service.with_manager(|manager| {
        manager.repair()?;
        let mut sandboxes = manager.list_measured(all)?;
        sandboxes.retain(|sandbox| all || sandbox.status != Status::Destroyed);
        Ok(sandboxes)
    })
}

pub fn list(call: &Call<'_>, List { all }: List) -> Result<Vec<Workspace>> {
    Ok(current(call, all == Some(true))?.into_iter().map(Workspace::new).collect())
}

pub fn info(call: &Call<'_>, Named { session_id }: Named) -> Result<Option<Workspace>> {
    match call
        .on(&session_id, |manager, sandbox| Ok(Workspace::detailed(manager, manager.measured(&sandbox.id)?)))
    {
        Err(error) if error.code == ErrorCode::WorkspaceNotFound => Ok(None),
        found => found.map(Some),
    }
}

pub fn cleanup(call: &Call<'_>, Cleanup { all }: Cleanup) -> Result<Cleaned> {
    let done = call.service.with_manager(|manager| {
        manager.repair()?;
        manager.cleanup(if all == Some(true) { Duration::ZERO } else { WEEK })
    })?;
    let cleaned = Cleaned {
        deleted_count: done.destroyed.len(),
        freed_space: size(done.freed_bytes),
        freed_bytes: done.freed_bytes,
        errors: done.errors,
    };
    events::announce_new(call.service);
    call.service.announce("cleanup:complete", &cleaned, None);
    Ok(cleaned)
}

pub fn status(call: &Call<'_>, _: Nothing) -> Result<State> {
    let sandboxes = current(call, false)?;
    let total =
        |of: fn(&Usage) -> u64| size(sandboxes.iter().map(|sandbox| of(&sandbox.resource_usage)).sum());
    let backend = call.service.placement.backend.unwrap_or(holdpen_manager::Backend::OF_THIS_HOST);
    Ok(State {
        available: doctor::looks_fit(backend),
        kind: backend.word(),
        platform: std::env::consts::OS,
        active_workspaces: sandboxes.len(),
        total_memory: total(|usage| usage.memory),
        disk_usage: total(|usage| usage.storage),
        version: env!("CARGO_PKG_VERSION"),
    })
}

pub fn stop(call: &Call<'_>, Named { session_id }: Named) -> Result<Workspace> {
    call.on(&session_id, |manager, Sandbox { id, .. }| {
        manager.stop(&id).and_then(|()| manager.sandbox_by_id(&id))
    })
    .map(Workspace::new)
}

pub fn resume(call: &Call<'_>, Named { session_id }: Named) -> Result<Workspace> {
    call.on(&session_id, |manager, sandbox| manager.resume(&sandbox.id)).map(Workspace::new)
}

fn change(
    call: &Call<'_>,
    Rules { session_id, permissions, profiles }: Rules,
    change: Change,
) -> Result<Workspace> {
    let flags = Layer {
        profiles: profiles.unwrap_or_default(),
        permissions: permissions.unwrap_or_default(),
        ..Layer::default()
    };
    call.on(&session_id, |manager, sandbox| {
        manager.change_in_detail(&sandbox.id, change, Sources { flags, ..Sources::default() })
    })
    .map(Workspace::changed)
}

pub fn allow(call: &Call<'_>, rules: Rules) -> Result<Workspace> {
    change(call, rules, Change::Allow)
}

pub fn revoke(call: &Call<'_>, rules: Rules) -> Result<Workspace> {
    change(call, rules, Change::Revoke)
}

pub fn quota(call: &Call<'_>, SetQuota { session_id, quota, reset }: SetQuota) -> Result<Quotas> {
    call.on(&session_id, |manager, Sandbox { id, .. }| {
        if quota.is_some() || reset == Some(true) {
            manager.set_quota(&id, &quota.unwrap_or_default(), reset == Some(true))?;
        }
        let (quota_held_by, sandbox) = (manager.quota_holders(&id)?, manager.measured(&id)?);
        Ok(Quotas { id, quota: sandbox.policy.quota, resource_usage: sandbox.resource_usage, quota_held_by })
    })
}

pub fn profiles(call: &Call<'_>, _: Nothing) -> Result<Vec<Profile>> {
    call.service.with_manager(|manager| {
        manager.host_env.profile_names().iter().map(|name| manager.host_env.profile(name)).collect()
    })
}

pub fn doctor(_: &Call<'_>, _: Nothing) -> Result<Value> {
    Ok(json!(doctor::diagnose()))
}
