//! Makes an approval real for a running command: its wall takes in the approved path, and nothing else.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use holdpen_confine::{Extras, LiveWall, Platform, ResolvedPolicy, Widening, resolve};
use holdpen_model::command::Invocation;
use holdpen_model::link::Launch;
use holdpen_model::policy::{Approval, Policy};
use holdpen_model::{Context, Error, OrLog, RawPath, Result};
use holdpen_sys::channel::Channel;
use rustix::io::Errno;
use serde::de::DeserializeOwned;

use crate::init_link::InitLink;
use crate::messages::{HelperRequest, HostChange, ToInit};

/// A command can stop the helper, and gains only a failed call by it.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Widener {
    /// It is kept until the command's last process has ended.
    pub wall: Option<Box<dyn LiveWall>>,
    /// What the policy is resolved again from. `None` where no approval can widen the wall.
    sources: Option<Box<(Policy, Platform, Invocation)>>,
    init: Arc<InitLink>,
    pub mount_namespace: Option<OwnedFd>,
}

impl Widener {
    pub fn new(
        launch: &Launch<'_>,
        policy: &ResolvedPolicy,
        wall: Box<dyn LiveWall>,
        init: Arc<InitLink>,
    ) -> Self {
        let sources = policy
            .can_widen()
            .then(|| Box::new((launch.policy.clone(), policy.platform().clone(), launch.invocation.clone())));
        Self { wall: Some(wall), sources, init, mount_namespace: None }
    }

    /// Makes or deletes the one name, so that the command needs no right to its folder. Returns a handle on it.
    pub fn change_host(&self, path: &Path, change: HostChange) -> rustix::io::Result<OwnedFd> {
        let (_, platform, _) = self.sources.as_deref().ok_or(Errno::ACCESS)?;
        let request =
            HelperRequest::ChangeHost { identity: platform.identity, path: RawPath::new(path), change };
        let (outcome, mut handle) = ask_helper::<Result<(), i32>>(&self.init, &request, &[])
            .or_log("change the host")
            .ok_or(Errno::IO)?;
        outcome.map_err(Errno::from_raw_os_error).and_then(|()| handle.pop().ok_or(Errno::IO))
    }

    /// Returns the wider policy. `named` is the approved path as the command spelt it, and `deleted` the device and
    /// inode that it had, if it is gone.
    pub fn widen(
        &mut self,
        approval: &Approval,
        named: &Path,
        deleted: Option<(u64, u64)>,
    ) -> Result<ResolvedPolicy> {
        let parts = self.sources.as_deref_mut().zip(self.wall.as_mut());
        let ((written, platform, invocation), wall) =
            parts.ok_or_else(|| Error::failed("the command has ended"))?;
        if !written.permissions.is_approved(approval) {
            written.permissions.approved.push(approval.clone());
        }
        let extras =
            Extras { programs: Some(&invocation.programs), approved_as: Some(named), ..Extras::default() };
        let policy = resolve(written, platform, &invocation.caller, extras)?;
        let apply = |update| {
            ask_helper::<Result<()>>(
                &self.init,
                &HelperRequest::UpdateMounts(update),
                self.mount_namespace.as_slice(),
            )?
            .0
        };
        wall.widen(
            &Widening { policy: &policy, path: &approval.path().unwrap_or_default(), deleted },
            &apply,
        )?;
        Ok(policy)
    }
}

fn ask_helper<T: DeserializeOwned>(
    init: &InitLink,
    request: &HelperRequest,
    descriptors: &[OwnedFd],
) -> Result<(T, Vec<OwnedFd>)> {
    let (ours, theirs) = Channel::pair().cannot("open a channel to a helper")?;
    init.tell(&ToInit::Help, &[theirs.into()])?;
    let socket = ours.socket();
    let limited =
        socket.set_read_timeout(Some(PATIENCE)).and_then(|()| socket.set_write_timeout(Some(PATIENCE)));
    let reply =
        limited.and_then(|()| ours.send_with(request, descriptors)).and_then(|()| ours.receive_with());
    reply.cannot("hear from a helper")?.ok_or_else(|| Error::failed("the helper was killed"))
}
