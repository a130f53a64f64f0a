//! Finding, changing and removing workspaces.

use std::collections::BTreeMap;
use std::time::Duration;

use holdpen_manager::{Change, Housekeeping, Sandbox, Sources, Status, Usage, doctor};
use holdpen_model::policy::{
    Holder, Layer, PermissionsLayer, PortMapping, Profile, Quota, QuotaKind, QuotaLayer,
};
use holdpen_model::sandbox::Port;
use holdpen_model::units::Unit;
use holdpen_model::{Error, ErrorCode, Result};
use serde_json::{Value, json};

use super::call::{Call, Named, Nothing};
use crate::events;
use crate::macros::{params, results};
use crate::workspace::Workspace;

const WEEK: Duration = Duration::from_secs(7 * 24 * 3600);

params! {
    pub struct Destroy {
        session_id: String,
        /// Even if a command runs in it.
        force: Option<bool>,
    }
    pub struct List {
        /// Also the destroyed ones, and the one-off sandboxes of `holdpen run`.
        all: Option<bool>,
        /// Only those that have all of these.
        labels: Option<BTreeMap<String, String>>,
    }
    pub struct Update {
        session_id: String,
        /// They replace those that it has.
        labels: Option<BTreeMap<String, String>>,
        /// As for `sandbox:create`. 0 lifts it.
        idle_timeout: Option<u64>,
        /// In milliseconds from now. 0 lifts it.
        lifetime: Option<u64>,
    }
    pub struct Publish {
        session_id: String,
        /// On the sandbox's loopback.
        port: std::num::NonZeroU16,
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
        /// Whose sandboxes this caller makes and sees.
        owner: String,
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

pub fn destroy(call: &Call<'_>, Destroy { session_id, force }: Destroy) -> Result<Destroyed> {
    call.on_changes_of(&session_id, |manager, sandbox| {
        // Of a finished `run`, only a fork's copy is left to destroy.
        if !manager.has_copy(&sandbox) {
            sandbox.check_not_destroyed()?;
        }
        manager.repair()?;
        if force != Some(true) && manager.is_busy(&sandbox.id)? {
            return Err(Error::new(
                ErrorCode::CleanupFailed,
                "a command still runs in this workspace; end it, or pass force: true",
            ));
        }
        call.service.kernels.forget(&sandbox.id);
        manager
            .destroy(&sandbox.id)
            .inspect(|_| call.service.streams.close_those_in(&sandbox.id))
            .map(|freed| Destroyed { success: true, freed_space: size(freed), freed_bytes: freed })
    })
}

fn current(call: &Call<'_>, all: bool) -> Result<Vec<Sandbox>> {
    call.with_manager(|manager| {
        manager.repair()?;
        let mut sandboxes = manager.list_measured(all)?;
        sandboxes.retain(|sandbox| all || sandbox.status != Status::Destroyed);
        Ok(sandboxes)
    })
}

pub fn list(call: &Call<'_>, List { all, labels }: List) -> Result<Vec<Workspace>> {
    let fits = |sandbox: &Sandbox| {
        labels.iter().flatten().all(|(key, value)| sandbox.policy.settings.labels.get(key) == Some(value))
    };
    Ok(current(call, all == Some(true))?.into_iter().filter(fits).map(Workspace::new).collect())
}

pub fn update(
    call: &Call<'_>,
    Update { session_id, labels, idle_timeout, lifetime }: Update,
) -> Result<Workspace> {
    call.on(&session_id, |manager, sandbox| {
        manager.update(&sandbox.id, Housekeeping { labels, idle_timeout, lifetime, home_is_workspace: None })
    })
    .map(Workspace::new)
}

pub fn publish(call: &Call<'_>, Publish { session_id, port }: Publish) -> Result<Port> {
    call.on(&session_id, |manager, Sandbox { id, ports, .. }| {
        if ports.iter().all(|own| own.port != port.get()) {
            let mut flags = Layer::default();
            flags.permissions.network.publish = Some(vec![PortMapping { host_port: 0, port: port.get() }]);
            manager.change(&id, Change::Allow, Sources { flags, ..Sources::default() })?;
        }
        let published = manager.sandbox_by_id(&id)?.ports.into_iter().find(|own| own.port == port.get());
        published.ok_or_else(|| Error::failed("another call has just revoked that port"))
    })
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
    let done = call.with_manager(|manager| {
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
    call.service.announce(call.owner(), "cleanup:complete", &cleaned, None);
    Ok(cleaned)
}

pub fn status(call: &Call<'_>, _: Nothing) -> Result<State> {
    let sandboxes = current(call, false)?;
    let total =
        |of: fn(&Usage) -> u64| size(sandboxes.iter().map(|sandbox| of(&sandbox.resource_usage)).sum());
    let backend = call.service.policy.backend.unwrap_or(holdpen_manager::Backend::OF_THIS_HOST);
    Ok(State {
        available: doctor::looks_fit(backend),
        kind: backend.word(),
        platform: std::env::consts::OS,
        active_workspaces: sandboxes.len(),
        total_memory: total(|usage| usage.memory),
        disk_usage: total(|usage| usage.storage),
        version: env!("CARGO_PKG_VERSION"),
        owner: call.owner().into(),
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
    let mut flags = Layer {
        profiles: profiles.unwrap_or_default(),
        permissions: permissions.unwrap_or_default(),
        ..Layer::default()
    };
    call.on(&session_id, |manager, sandbox| {
        // A relative denial starts in the server's folder, as every rule does. An app means its workspace, so it gets both.
        let files = &mut flags.permissions.file_system;
        let mut own = files.denials_from(&sandbox.root_path);
        own.retain(|denial| {
            change == Change::Allow || sandbox.policy.permissions.file_system.denied.contains(denial)
        });
        files.denied.iter_mut().for_each(|denied| denied.append(&mut own));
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
    call.with_manager(|manager| {
        manager.host_env.profile_names().iter().map(|name| manager.host_env.profile(name)).collect()
    })
}

pub fn doctor(call: &Call<'_>, _: Nothing) -> Result<Value> {
    call.with_manager(|manager| manager.refuse_tenant("a look at the host"))?;
    Ok(json!(doctor::diagnose()))
}
