//! Makes an approval or a new grant real for a running command: its wall takes in that path, and nothing else.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use holdpen_confine::{Extras, LiveWall, Platform, ResolvedPolicy, Widening, query, resolve};
use holdpen_model::command::{Caller, Invocation};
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
    /// What the policy is resolved again from.
    written: Policy,
    platform: Platform,
    caller: Caller,
    programs: Vec<RawPath>,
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
        let Invocation { caller, programs, .. } = launch.invocation;
        Self {
            wall: Some(wall),
            written: launch.policy.clone(),
            platform: policy.platform().clone(),
            caller: caller.clone(),
            programs: programs.clone(),
            init,
            mount_namespace: None,
        }
    }

    pub fn gains_paths(&self) -> bool {
        self.platform.gains_paths()
    }

    /// Makes or deletes the one name, so that the command needs no right to its folder. Returns a handle on it.
    pub fn change_host(&self, path: &Path, change: HostChange) -> rustix::io::Result<OwnedFd> {
        let request =
            HelperRequest::ChangeHost { identity: self.platform.identity, path: RawPath::new(path), change };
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
        if !self.written.permissions.is_approved(approval) {
            self.written.permissions.approved.push(approval.clone());
        }
        self.take_in(&approval.path().unwrap_or_default(), named, deleted)
    }

    /// Takes the grants that are new in `now`. Returns the wider policy, and each grant that the command cannot have.
    pub fn allow(&mut self, now: &Policy) -> (Option<ResolvedPolicy>, Vec<String>) {
        let (mut wider, mut lacking) = (None, Vec::new());
        self.written.permissions.network.allowed.clone_from(&now.permissions.network.allowed);
        for (path, is_writable) in now.grants_since(&self.written) {
            let (before, files) = (self.written.clone(), &mut self.written.permissions.file_system);
            if is_writable { &mut files.write } else { &mut files.read }.push(path.clone());
            self.written.settings.own_files.clone_from(&now.settings.own_files);
            let taken = match self.gains_paths() && path.exists() {
                true => self.take_in(&query::on_host(&path), &path, None),
                false if self.gains_paths() => Err(Error::failed("it does not exist")),
                false => Err(Error::failed("a running container can gain no path")),
            };
            match taken {
                Ok(policy) => wider = Some(policy),
                Err(cause) => {
                    self.written = before;
                    lacking.push(format!("{path}: {}", cause.message));
                }
            }
        }
        (wider, lacking)
    }

    fn take_in(&mut self, path: &Path, named: &Path, deleted: Option<(u64, u64)>) -> Result<ResolvedPolicy> {
        let wall = self.wall.as_mut().ok_or_else(|| Error::failed("the command has ended"))?;
        let extras = Extras { programs: Some(&self.programs), approved_as: Some(named), ..Extras::default() };
        let policy = resolve(&self.written, &self.platform, &self.caller, extras)?;
        let apply = |update| {
            let request = HelperRequest::UpdateMounts(update);
            ask_helper::<Result<()>>(&self.init, &request, self.mount_namespace.as_slice())?.0
        };
        wall.widen(&Widening { policy: &policy, path, deleted }, &apply).map(|()| policy)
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
