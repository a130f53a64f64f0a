//! The engine in a pod, with the workspace in a volume claim. Nothing without our labels is ever changed.

mod api;
mod objects;
mod pod;
mod readiness;
mod registry;

use std::path::Path;
use std::time::{Duration, Instant};

use holdpen_model::backend::{Cluster, POD_WORKSPACE};
use holdpen_model::policy::Policy;
use holdpen_model::sandbox::Sandbox;
use holdpen_model::text::show;
use holdpen_model::{Error, Result};
use serde_json::Value;

pub use api::PROGRAM;
use api::{Api, CLAIMS, PODS, text};
pub use objects::pod_name;
use objects::{SANDBOX_LABEL, STATE_LABEL};
pub use pod::Pod;
use registry::Registry;

const REMOVAL_TIME: Duration = Duration::from_secs(60);

/// How much of a sandbox is still wanted.
#[derive(Clone, Copy, PartialEq)]
pub enum Wanted {
    Everything,
    Files,
    Nothing,
}

fn api_of(policy: &Policy) -> Result<Api> {
    Api::of(policy, &policy.settings.placement.cluster)
}

pub fn find_cluster(policy: &Policy) -> Result<Cluster> {
    api_of(policy)?.pin()
}

/// A rule that was shown and could not be upheld would be worse than none.
pub fn check_rules(policy: &Policy) -> Result<()> {
    let (files, sockets) = (&policy.permissions.file_system, &policy.permissions.network.sockets);
    let is_outside = |path: &Path| !path.starts_with(POD_WORKSPACE) || path.iter().any(|name| name == "..");
    if let Some(path) = files.read.iter().chain(&files.write).chain(sockets).find(|path| is_outside(path)) {
        return Err(Error::invalid(format!(
            "a pod runs on another machine, so it can have no host path such as {path}; `holdpen cp` it into the workspace, {POD_WORKSPACE}"
        )));
    }
    if policy.settings.snapshot { Err(no_snapshots()) } else { Ok(()) }
}

pub fn no_snapshots() -> Error {
    Error::invalid(
        "a pod's workspace is not on this machine, so it has no snapshots; use --no-snapshot, and `holdpen cp` or a VolumeSnapshot of its claim",
    )
}

fn find_own(api: &Api, kind: &str, sandbox_id: &str) -> Result<Option<Value>> {
    let name = if kind == PODS { pod_name(sandbox_id) } else { objects::claim_name(sandbox_id) };
    Ok(api.find(kind, &name)?.filter(|object| object["metadata"]["labels"][SANDBOX_LABEL] == sandbox_id))
}

fn await_removal(api: &Api, kind: &str, object: &Value) -> Result<()> {
    let (began, name) = (Instant::now(), text(&object["metadata"]["name"]));
    let is_same = |now: &Value| now["metadata"]["uid"] == object["metadata"]["uid"];
    while let Some(now) = api.find(kind, name)?.filter(is_same) {
        // To force it could leave two pods writing to one volume.
        let left = REMOVAL_TIME.checked_sub(began.elapsed()).ok_or_else(|| {
            Error::unavailable(format!(
                "{name} does not end; its node may be lost, so see `kubectl describe {kind} {name}`"
            ))
        })?;
        let watch = api.watch(kind, &now, REMOVAL_TIME)?;
        if std::iter::from_fn(|| watch.states.recv_timeout(left).ok()).any(|state| state.is_null()) {
            break;
        }
        std::thread::sleep(Duration::from_millis(200));
    }
    Ok(())
}

/// Returns once it is gone.
pub fn release(sandbox: &Sandbox, keeps_files: bool) -> Result<()> {
    let api = api_of(&sandbox.policy)?;
    let mut going = Vec::new();
    for kind in [PODS].into_iter().chain((!keeps_files).then_some(CLAIMS)) {
        if let Some(object) = find_own(&api, kind, &sandbox.id)? {
            api.delete(kind, &object).map(|()| going.push((kind, object)))?;
        }
    }
    going.iter().try_for_each(|(kind, object)| await_removal(&api, kind, object))
}

/// Removes what this state folder has made and no longer wants. Returns why some of it stays.
pub fn sweep(state: &Path, wanted: &dyn Fn(&str) -> Wanted) -> Vec<Error> {
    let registry = Registry::of(state);
    let Ok(state_id) = registry.state_id() else { return Vec::new() };
    let sweep_one = |cluster: &Cluster| {
        let api = Api::of(&Policy::default(), cluster)?;
        for (kind, name_of) in [(PODS, pod_name as fn(&str) -> String), (CLAIMS, objects::claim_name)] {
            for object in api.list(kind, &format!("labelSelector={STATE_LABEL}={state_id}"))? {
                let id = text(&object["metadata"]["labels"][SANDBOX_LABEL]);
                // A copy that someone has made has the labels, but not the name.
                let is_ours = uuid::Uuid::try_parse(id).is_ok() && object["metadata"]["name"] == name_of(id);
                if is_ours && matches!((wanted(id), kind), (Wanted::Nothing, _) | (Wanted::Files, PODS)) {
                    api.delete(kind, &object)?;
                }
            }
        }
        Ok(())
    };
    let failures =
        registry.places().into_iter().filter_map(|(note, cluster)| Some((note, sweep_one(&cluster).err()?)));
    failures
        .map(|(note, error): (_, Error)| {
            error.within(format_args!("the cluster of {} (remove that file if it is gone)", show(&note)))
        })
        .collect()
}
