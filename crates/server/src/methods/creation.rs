//! Making workspaces.

use std::collections::BTreeMap;

use holdpen_manager::{Backend, Change, Housekeeping, Isolation, Manager, Sandbox, Sources};
use holdpen_model::policy::{
    Ask, FilesLayer, Layer, PermissionsLayer, QuotaKind, QuotaLayer, switch_or_types,
};
use holdpen_model::{Error, OrLog, Result};
use schemars::JsonSchema;
use serde::Deserialize;

use super::call::Call;
use crate::macros::params;
use crate::workspace::Workspace;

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
        /// Start as a fork of this workspace. The rules and quotas that are given here are added to its own.
        from: Option<String>,
        labels: Option<BTreeMap<String, String>>,
        /// Stop its commands when nobody has used it for so many milliseconds. Its files stay.
        idle_timeout: Option<u64>,
        /// Destroy it after so many milliseconds.
        lifetime: Option<u64>,
        /// The workspace is also `~` and `/home/user`, as in a hosted sandbox.
        home_is_workspace: Option<bool>,
    }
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
    let usual = call.service.policy.without_rules();
    if let Some(own) = usual.backend.filter(|own| backend.is_some_and(|backend| backend != *own)) {
        return Err(Error::invalid(format!("this server has only the backend {own}; leave out sandboxType")));
    }
    // To ask for nothing is no rule, and SDKs say it in any case.
    permissions.ask.take_if(|ask| {
        !ask.is_on() && (asked.from.is_some() || backend.or(usual.backend) == Some(Backend::None))
    });
    let is_elsewhere = backend.is_some_and(|own| own != usual.backend.unwrap_or(Backend::OF_THIS_HOST))
        || isolation.is_some_and(|own| Some(own) != usual.isolation.or(Some(Isolation::Namespaces)))
        || [
            (&asked.image, &usual.image),
            (&asked.distribution, &usual.distribution),
            (&asked.namespace, &usual.namespace),
            (&asked.storage_class, &usual.storage_class),
            (&asked.runtime_class_name, &usual.runtime_class),
        ]
        .iter()
        .any(|(own, usual)| own.is_some() && own != usual);
    let housekeeping = Housekeeping {
        labels: asked.labels,
        idle_timeout: asked.idle_timeout,
        lifetime: asked.lifetime,
        home_is_workspace: asked.home_is_workspace,
    };
    housekeeping.check()?;
    let usual = if asked.from.is_some() {
        Sources::default()
    } else {
        Sources { base: Some(Box::new(Sources::clone(&call.service.policy))), ..usual }
    };
    let files = permissions.file_system.clone();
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
    make(call, asked.temporary == Some(true), |manager| {
        if is_elsewhere {
            manager.refuse_tenant("another backend, isolation or image than the server's")?;
        }
        let (sandbox, additions) = match &asked.from {
            Some(parent) => (manager.fork(&manager.find_usable(parent)?, &asked.session_id)?, Some(sources)),
            None => (manager.create_workspace(&asked.session_id, sources)?, None),
        };
        let id = sandbox.id.clone();
        let changed = additions.map_or(Ok(sandbox), |sources| manager.change(&id, Change::Allow, sources));
        changed
            .and_then(|sandbox| deny_in_workspace(manager, sandbox, &files))
            .and_then(
                |sandbox| {
                    if housekeeping.is_empty() { Ok(sandbox) } else { manager.update(&id, housekeeping) }
                },
            )
            .inspect_err(|_| _ = manager.destroy(&id).or_log("destroy a half-made sandbox"))
    })
}

/// As `sandbox:allow` does.
fn deny_in_workspace(manager: &Manager, sandbox: Sandbox, files: &FilesLayer) -> Result<Sandbox> {
    let (mut flags, denied) = (Layer::default(), files.denials_from(&sandbox.root_path));
    if denied.is_empty() {
        return Ok(sandbox);
    }
    flags.permissions.file_system.denied = Some(denied);
    manager.change(&sandbox.id, Change::Allow, Sources { flags, ..Sources::default() })
}

/// A temporary one goes when the caller's connection does.
pub fn make(
    call: &Call<'_>,
    is_temporary: bool,
    make: impl FnOnce(&Manager) -> Result<Sandbox>,
) -> Result<Workspace> {
    let keeper = is_temporary.then(|| call.lasting_session("a temporary workspace")).transpose()?;
    let busy = call.service.exit.read();
    let sandbox = call.with_manager(make)?;
    keeper.iter().try_for_each(|session| call.service.make_temporary(session, &sandbox.id))?;
    drop(busy);
    // Its client has gone meanwhile.
    keeper.filter(|session| session.is_closed()).into_iter().for_each(|session| call.service.leave(session));
    call.with_manager(|manager| Ok(Workspace::detailed(manager, sandbox)))
}
