//! Holds an owner who has only a token to the server's policy.

use std::path::Path;
use std::sync::Arc;

use holdpen_model::policy::{Approval, Ceiling, Defaults, EnvValues, Policy, PolicyBuilder};
use holdpen_model::{Error, ErrorCode, Result};

use crate::{Backend, Manager, Sandbox, Sources};

impl Manager {
    /// From now on it acts for this owner. With `ceiling`, no policy gets wider than the one that those sources give.
    #[doc(hidden)]
    pub fn act_for(&mut self, owner: &str, ceiling: Option<Arc<Sources>>) {
        self.host_env.is_for_a_tenant = ceiling.is_some();
        (self.owner, self.ceiling) = (Some(owner.into()), ceiling);
    }

    /// For what reaches the host, or the record of what a sandbox has done.
    #[doc(hidden)]
    pub fn refuse_tenant(&self, what: &str) -> Result<()> {
        self.ceiling.as_ref().map_or(Ok(()), |_| Err(refusal(what)))
    }

    /// `None` where the caller is the server's own user.
    pub(crate) fn ceiling<'a>(&self, sandbox: &'a Sandbox) -> Result<Option<Ceiling<'a>>> {
        let Some(sources) = &self.ceiling else { return Ok(None) };
        let policy = self.server_policy(sources, &sandbox.root_path)?;
        Ok(Some(Ceiling { policy, workspace: &sandbox.root_path }))
    }

    /// So that a mistake in it stops the server, and not each of its callers.
    #[doc(hidden)]
    pub fn check_server_policy(&self, sources: &Sources) -> Result<()> {
        self.server_policy(sources, &self.home().sandboxes())
            .and_then(|policy| crate::secrets::check_rules(&policy))
    }

    /// For a fork in which nothing has run yet: it keeps its files, and gets the policy that a new workspace would.
    #[doc(hidden)]
    pub fn renew_policy(&self, id: &str, sources: &Sources) -> Result<()> {
        let renew = |sandbox: &mut Sandbox| {
            let folders = self.host_env.folders_under(sandbox.backend());
            let mut builder = PolicyBuilder::new(Defaults::Workspace, &sandbox.root_path, folders);
            sources.clone().with_registries().build(&mut builder, &self.host_env)?;
            let (mut policy, values) = builder.finish()?;
            holdpen_backends::settle(&mut policy)?;
            let (old, new) = (std::mem::take(&mut sandbox.policy.settings), &mut policy.settings);
            // What it has installed fits only the machine that it was prepared on.
            if old.placement.backend != new.placement.backend {
                return Err(Error::invalid(format!(
                    "it was prepared under the backend {}; prepare it under this server's",
                    old.placement.backend
                )));
            }
            (new.layout, new.fork, new.labels, new.expires_at, new.home_is_workspace) =
                (old.layout, old.fork, old.labels, old.expires_at, old.home_is_workspace);
            (sandbox.policy, sandbox.ports) = (policy, Vec::new());
            holdpen_supervisor::reserve_ports(sandbox).and_then(|()| self.save_values(id, &values))
        };
        self.edit(id, renew).map(drop)
    }

    fn server_policy(&self, sources: &Sources, workspace: &Path) -> Result<Policy> {
        let folders = self.host_env.folders_under(sources.backend.unwrap_or(Backend::OF_THIS_HOST));
        let mut builder = PolicyBuilder::new(Defaults::Workspace, workspace, folders);
        sources.clone().with_registries().build(&mut builder, &self.host_env)?;
        Ok(builder.finish()?.0)
    }

    /// What the server's user has already given it may stay.
    pub(crate) fn check_ceiling(
        &self,
        sandbox: &Sandbox,
        values: &EnvValues,
        before: Option<(&Policy, &EnvValues)>,
    ) -> Result<()> {
        let Some(ceiling) = self.ceiling(sandbox)? else { return Ok(()) };
        let given = before.map(|(policy, values)| ceiling.excess(policy, values)).unwrap_or_default();
        let mut excess = ceiling.excess(&sandbox.policy, values).into_iter();
        excess.find(|own| !given.contains(own)).map_or(Ok(()), |what| Err(refusal(&what)))
    }

    pub(crate) fn check_approval(&self, sandbox: &Sandbox, wanted: &Approval) -> Result<()> {
        match self.ceiling(sandbox)?.is_none_or(|ceiling| ceiling.admits(wanted)) {
            true => Ok(()),
            false => Err(refusal(&format!("approving this {}", wanted.kind))),
        }
    }
}

fn refusal(what: &str) -> Error {
    Error::new(
        ErrorCode::PermissionDenied,
        format!("an owner's token does not allow {what}; ask whoever runs the server"),
    )
}
