//! Makes an approval real for a running command: its wall takes in the path, and nothing else.

use std::collections::HashSet;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use holdpen_model::command::Invocation;
use holdpen_model::link::Launch;
use holdpen_model::policy::{Approval, Policy};
use holdpen_model::sandbox::SandboxPaths;
use holdpen_model::{Context, Error, RawPath, Result};
use holdpen_sys::channel::Channel;
use rustix::io::Errno;
use serde::de::DeserializeOwned;

use crate::identity::Identity;
use crate::init_link::InitLink;
use crate::orders::{Chore, HostChange, ToInit};
use crate::shelter::Shelter;
use crate::survey::Survey;
use crate::wall::{Plan, Points, Refit, Source, Wall};

/// A command can stop the helper, and gains only a failed call by it.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Reach {
    policy: Policy,
    paths: SandboxPaths,
    invocation: Invocation,
    identity: Identity,
    init: Arc<InitLink>,
    shelter: Option<Arc<Shelter>>,
    /// The host paths in the command's wall, each with whether it is writable.
    mounted: HashSet<(PathBuf, bool)>,
    /// The command's mount namespace, once it has started.
    pub namespace: Option<OwnedFd>,
}

fn host_mounts(plan: &Plan) -> impl Iterator<Item = (usize, (PathBuf, bool))> {
    plan.steps.iter().enumerate().filter_map(|(index, step)| match step.source {
        Source::Host { writable } => Some((index, (step.path.0.clone(), writable))),
        _ => None,
    })
}

impl Reach {
    pub fn new(
        launch: &Launch<'_>,
        paths: &SandboxPaths,
        survey: &Survey,
        wall: &Wall,
        identity: Identity,
        init: Arc<InitLink>,
    ) -> Self {
        let plan = if let Wall::Mounts(plan) = wall { Some(plan) } else { None };
        Self {
            policy: launch.policy.clone(),
            paths: paths.clone(),
            invocation: launch.invocation.clone(),
            identity,
            init,
            shelter: survey.shelter.clone(),
            mounted: plan.into_iter().flat_map(host_mounts).map(|(_, mount)| mount).collect(),
            namespace: None,
        }
    }

    pub fn umask(&self) -> u32 {
        self.invocation.caller.umask
    }

    /// Makes or deletes the one name, so that the command needs no right to its folder.
    pub fn change_host(&self, path: &Path, change: HostChange) -> rustix::io::Result<OwnedFd> {
        let chore = Chore::OnHost { identity: self.identity, path: RawPath::new(path), change };
        let (outcome, mut handle) = self.delegate::<Result<(), i32>>(&chore, &[]).map_err(|_| Errno::IO)?;
        outcome.map_err(Errno::from_raw_os_error).and_then(|()| handle.pop().ok_or(Errno::IO))
    }

    /// Returns the survey of the wider wall. `named` is the approved path as the command spelt it, and
    /// `deleted` the device and inode that it had, if it is gone.
    pub fn widen(
        &mut self,
        approval: &Approval,
        named: &Path,
        deleted: Option<(u64, u64)>,
        points: Option<&Points>,
    ) -> Result<Survey> {
        let permissions = &mut self.policy.permissions;
        if !permissions.is_approved(approval) {
            permissions.approved.push(approval.clone());
        }
        let real = approval.path().unwrap_or_default();
        let mut survey =
            Survey::for_command(&self.policy, &self.paths, &self.invocation, self.shelter.clone())?;
        let links = survey.show_way(named);
        // A ruleset cannot grow, so the deputy opens the path for the command.
        if self.shelter.is_some() {
            return Points::link(&self.paths, &survey, self.identity, points)
                .cannot("link it into the home folder")
                .map(|_| survey);
        }
        survey.remounted = Some(real.clone()).filter(|real| self.mounted.contains(&(real.clone(), false)));
        let plan = Plan::new(&survey, &self.paths, self.identity, &self.invocation.caller);
        let top =
            host_mounts(&plan).find(|(_, mount)| real.starts_with(&mount.0) && !self.mounted.contains(mount));
        let is_beneath = |path: &Path| top.as_ref().is_some_and(|(_, (top, _))| path.starts_with(top));
        let added: Vec<_> =
            host_mounts(&plan).map(|(_, mount)| mount).filter(|(path, _)| is_beneath(path)).collect();
        let on_the_way = plan
            .steps
            .iter()
            .enumerate()
            .filter(|(_, step)| links.contains(&step.path.0) && !is_beneath(&step.path));
        let grafts: Vec<usize> =
            top.iter().map(|(index, _)| *index).chain(on_the_way.map(|(index, _)| index)).collect();
        let was_mounted = deleted.is_some()
            && [false, true].map(|writable| self.mounted.remove(&(real.clone(), writable))).contains(&true);
        if !grafts.is_empty() || was_mounted {
            points.map(|points| points.add(&plan)).transpose().cannot("note the mount points")?;
            let gone = deleted.filter(|_| was_mounted).map(|inode| (RawPath(real), inode));
            let absorbed =
                self.mounted.extract_if(|mount| mount.1 && is_beneath(&mount.0) && mount.0.is_file());
            let absorbed = absorbed.filter_map(|(path, _)| {
                let facts = rustix::fs::lstat(&path).ok()?;
                Some((RawPath(path), (facts.st_dev, facts.st_ino)))
            });
            let absorbed = absorbed.collect();
            self.delegate::<Result<()>>(
                &Chore::Refit(Refit { plan, grafts, gone, absorbed }),
                self.namespace.as_slice(),
            )?
            .0?;
        }
        self.mounted.extend(added);
        Ok(survey)
    }

    fn delegate<T: DeserializeOwned>(
        &self,
        chore: &Chore,
        descriptors: &[OwnedFd],
    ) -> Result<(T, Vec<OwnedFd>)> {
        let (ours, theirs) = Channel::pair().cannot("open a channel to a helper")?;
        self.init.tell(&ToInit::Help, &[theirs.into()])?;
        let socket = ours.socket();
        let limited =
            socket.set_read_timeout(Some(PATIENCE)).and_then(|()| socket.set_write_timeout(Some(PATIENCE)));
        let reply =
            limited.and_then(|()| ours.send_with(chore, descriptors)).and_then(|()| ours.receive_with());
        reply.cannot("hear from a helper")?.ok_or_else(|| Error::failed("the helper was killed"))
    }
}
