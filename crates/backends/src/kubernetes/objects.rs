//! A sandbox's pod and claim, as the cluster is told of them. The pod passes the `restricted` standard.

use holdpen_model::backend::{Cluster, POD_FILES, POD_LENT, POD_OWN};
use holdpen_model::policy::QuotaKind;
use holdpen_model::sandbox::Sandbox;
use holdpen_model::units::GIB;
use serde_json::{Value, json};

/// It has Node, Python and git.
const DEFAULT_IMAGE: &str = "docker.io/library/node:22-bookworm";
const DEFAULT_USER: u32 = 1000;

pub const SANDBOX_LABEL: &str = "holdpen/sandbox";
/// Its value names one state folder, so that no server removes another's.
pub const STATE_LABEL: &str = "holdpen/state";
/// The bytes of its limit on memory.
pub const MEMORY_NOTE: &str = "holdpen/memory";
pub const MAIN: &str = "sandbox";
/// It puts the engine in place, where the main container can only read it.
pub const FIRST: &str = "engine";

/// Takes the image's own engine if that is of this version, and otherwise waits for ours.
const AWAIT_ENGINE: &str = r#"mkdir -p "$3" || exit
own=$(command -v holdpen) && [ "$("$own" --version)" = "$2" ] && exec cp "$own" "$1"
trap 'exit 1' TERM; tries=0
until [ -e "$1" ]; do
  tries=$((tries + 1)); [ $tries -lt 3000 ] || { echo "no engine was sent" >&2; exit 1; }
  sleep 0.1 || sleep 1 || exit
done"#;
/// A transfer that was cut must not pass for the engine.
pub const RECEIVE_ENGINE: &str =
    r#"cat >"$1.$$" && [ $(wc -c <"$1.$$") = "$2" ] && chmod 755 "$1.$$" && mv "$1.$$" "$1""#;

pub fn engine_path() -> String {
    format!("{POD_OWN}/holdpen")
}

pub fn pod_name(sandbox_id: &str) -> String {
    format!("holdpen-{sandbox_id}")
}

/// As Kubernetes itself names the claim of a pod's volume.
pub fn claim_name(sandbox_id: &str) -> String {
    pod_name(sandbox_id) + "-files"
}

pub struct Objects<'a> {
    pub sandbox: &'a Sandbox,
    pub cluster: &'a Cluster,
    pub state_id: &'a str,
}

impl Objects<'_> {
    fn labels(&self) -> Value {
        json!({ "app.kubernetes.io/managed-by": "holdpen", SANDBOX_LABEL: self.sandbox.id, STATE_LABEL: self.state_id })
    }

    /// The meter holds the quota on storage. The volume has room beyond it, so that the meter comes first.
    fn claim_spec(&self) -> Value {
        let size =
            self.sandbox.policy.quota.get(QuotaKind::Storage).map_or(10, |limit| limit.div_ceil(GIB) + 1);
        json!({
            "accessModes": ["ReadWriteOnce"],
            "storageClassName": self.cluster.storage_class,
            "resources": { "requests": { "storage": format!("{size}Gi") } },
        })
    }

    pub fn claim(&self) -> Value {
        let metadata = json!({ "name": claim_name(&self.sandbox.id), "labels": self.labels() });
        json!({ "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": self.claim_spec() })
    }

    fn files(&self) -> Value {
        match (self.sandbox.one_off, &self.cluster.storage_class) {
            (false, _) => {
                json!({ "name": "files", "persistentVolumeClaim": { "claimName": claim_name(&self.sandbox.id) } })
            }
            (true, None) => json!({ "name": "files", "emptyDir": {} }),
            (true, Some(_)) => {
                let template = json!({ "metadata": { "labels": self.labels() }, "spec": self.claim_spec() });
                json!({ "name": "files", "ephemeral": { "volumeClaimTemplate": template } })
            }
        }
    }

    pub fn pod(&self, container_memory_limit: Option<u64>) -> Value {
        let image = self.sandbox.policy.settings.placement.image.as_deref().unwrap_or(DEFAULT_IMAGE);
        let (engine, user) = (engine_path(), self.cluster.user.unwrap_or(DEFAULT_USER));
        let mut resources = json!({ "requests": { "cpu": "50m", "memory": "128Mi" } });
        if let Some(bytes) = container_memory_limit {
            resources["limits"] = json!({ "memory": bytes.to_string() });
        }
        let container = |name: &str, image: &str, command: Value, mounts: Value| {
            json!({
                "name": name, "image": image, "command": command, "workingDir": "/", "volumeMounts": mounts,
                "resources": resources, "terminationMessagePolicy": "FallbackToLogsOnError",
                "securityContext": {
                    "allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": { "drop": ["ALL"] },
                },
            })
        };
        // The kubelet would make it as root.
        let tmp = format!("{POD_FILES}/tmp");
        let first_mounts =
            json!([{ "name": "engine", "mountPath": POD_OWN }, { "name": "files", "mountPath": POD_FILES }]);
        let (source, plant) = match &self.cluster.engine_image {
            Some(own) => (own.as_str(), json!(["holdpen", crate::PLANT_WORD, engine, tmp])),
            None => (
                image,
                json!([
                    "/bin/sh",
                    "-c",
                    escaped(AWAIT_ENGINE),
                    "sh",
                    engine,
                    concat!("holdpen ", env!("CARGO_PKG_VERSION")),
                    tmp
                ]),
            ),
        };
        let idle = if self.sandbox.one_off { crate::IDLE_ONCE_WORD } else { crate::IDLE_WORD };
        let mounts = json!([
            { "name": "engine", "mountPath": POD_OWN, "readOnly": true },
            { "name": "lent", "mountPath": POD_LENT },
            { "name": "files", "mountPath": POD_FILES },
            { "name": "files", "mountPath": "/tmp", "subPath": "tmp" },
            { "name": "shm", "mountPath": "/dev/shm" },
        ]);
        json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "name": pod_name(&self.sandbox.id), "labels": self.labels(),
                "annotations": { MEMORY_NOTE: container_memory_limit.map(|bytes| bytes.to_string()).unwrap_or_default() },
            },
            "spec": {
                "restartPolicy": "Never", "terminationGracePeriodSeconds": 2, "hostname": "sandbox",
                "automountServiceAccountToken": false, "enableServiceLinks": false,
                "runtimeClassName": self.cluster.runtime_class, "nodeSelector": { "kubernetes.io/os": "linux" },
                "securityContext": {
                    "runAsNonRoot": true, "runAsUser": user, "runAsGroup": user, "fsGroup": user,
                    // Otherwise each start would make every file writable by its group.
                    "fsGroupChangePolicy": "OnRootMismatch", "seccompProfile": { "type": "RuntimeDefault" },
                },
                "initContainers": [container(FIRST, source, plant, first_mounts)],
                "containers": [container(MAIN, image, json!([engine, idle]), mounts)],
                "volumes": [
                    self.files(),
                    { "name": "engine", "emptyDir": {} },
                    { "name": "lent", "emptyDir": {} },
                    { "name": "shm", "emptyDir": { "medium": "Memory", "sizeLimit": "1Gi" } },
                ],
            },
        })
    }
}

/// The kubelet expands `$(NAME)` in a command, and reads `$$` as `$`.
fn escaped(script: &str) -> String {
    script.replace('$', "$$")
}
