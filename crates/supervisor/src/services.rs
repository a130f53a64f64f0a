//! The parts of a supervisor that its commands use, wired together.

use std::sync::Arc;

use holdpen_model::policy::Hook;

use crate::behaviour::Behaviour;
use crate::network::Gateway;
use crate::quotas::Quotas;
use crate::sandbox::SandboxState;

#[derive(Clone)]
pub struct Services {
    pub sandbox: Arc<SandboxState>,
    pub behaviour: Arc<Behaviour>,
    pub quotas: Arc<Quotas>,
    pub gateway: Arc<Gateway>,
}

impl Services {
    pub fn new(sandbox: SandboxState, on_alert: Option<Hook>) -> Self {
        let sandbox = Arc::new(sandbox);
        let behaviour = Arc::new(Behaviour::new(Arc::clone(&sandbox), on_alert));
        let quotas = Arc::new(Quotas::new(Arc::clone(&sandbox), Arc::clone(&behaviour)));
        let gateway = Arc::new(Gateway::new(Arc::clone(&sandbox)));
        Self { sandbox, behaviour, quotas, gateway }
    }

    pub fn catch_up(&self) {
        crate::events::catch_up(&self.sandbox, &self.behaviour);
    }
}
