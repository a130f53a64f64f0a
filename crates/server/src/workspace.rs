//! A sandbox as results and notifications show it.

use std::collections::BTreeMap;

use holdpen_manager::{Changed, Manager, Sandbox, WorkspaceFolders};
use holdpen_model::time::Timestamp;

use crate::macros::results;

results! {
    pub struct Workspace {
        #[serde(flatten)]
        sandbox: Sandbox,
        session_id: String,
        sandbox_type: &'static str,
        /// Of the backend `docker`, from `sandbox:create` and `sandbox:info`.
        #[serde(skip_serializing_if = "Option::is_none")]
        container_id: Option<String>,
        /// From `sandbox:allow` and `sandbox:revoke`: what of the change a running command does not get.
        #[serde(skip_serializing_if = "Option::is_none")]
        warnings: Option<Vec<String>>,
        labels: BTreeMap<String, String>,
        /// When it will be destroyed.
        #[serde(skip_serializing_if = "Option::is_none")]
        expires_at: Option<Timestamp>,
        #[serde(flatten)]
        folders: WorkspaceFolders,
    }
}

impl Workspace {
    pub fn detailed(manager: &Manager, sandbox: Sandbox) -> Self {
        Self { container_id: manager.container_id(&sandbox), ..Self::new(sandbox) }
    }

    pub fn changed(Changed { sandbox, unapplied, warnings }: Changed) -> Self {
        Self {
            warnings: Some([unapplied, warnings].concat()).filter(|all| !all.is_empty()),
            ..Self::new(sandbox)
        }
    }

    pub fn new(sandbox: Sandbox) -> Self {
        Self {
            session_id: sandbox.name.clone(),
            sandbox_type: sandbox.backend().word(),
            container_id: None,
            warnings: None,
            labels: sandbox.policy.settings.labels.clone(),
            expires_at: sandbox.policy.settings.expires_at,
            folders: WorkspaceFolders::of(&sandbox.root_path),
            sandbox,
        }
    }
}
