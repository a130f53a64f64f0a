//! Works out which mounts a running command gains by an approval, or by `holdpen allow`.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use holdpen_model::rules::Zone;
use holdpen_model::{Context, Error, RawPath, Result};

use super::compile::compile;
use crate::confinement::{LiveWall, Widening};
use crate::mount_points::{OF_MOUNTS, PointList};
use crate::plan::{Base, MountUpdate, Plan, Right, Source};
use crate::policy::ResolvedPolicy;

/// A host path, and whether it is writable.
type HostMount = (PathBuf, bool);

pub struct LiveMounts {
    mounted: HashSet<HostMount>,
    points: PointList,
    /// Where the Landlock layer, which cannot grow, lets a new mount be written.
    writable: Vec<RawPath>,
}

impl LiveMounts {
    pub fn claim(policy: &ResolvedPolicy, plan: &Plan) -> io::Result<Self> {
        Ok(Self {
            mounted: host_mounts(plan).map(|(_, mount)| mount).collect(),
            writable: plan
                .rules
                .iter()
                .filter(|rule| rule.right == Right::Device)
                .map(|rule| rule.path.clone())
                .collect(),
            points: PointList::claim(&policy.platform().paths, OF_MOUNTS, &points_in_stores(plan))?,
        })
    }
}

impl LiveWall for LiveMounts {
    fn widen(&mut self, widening: &Widening<'_>, apply: &dyn Fn(MountUpdate) -> Result<()>) -> Result<()> {
        let Widening { policy, path, deleted } = *widening;
        if deleted.is_none()
            && policy.zone(path) == Zone::Write
            && !self.writable.iter().any(|top| path.starts_with(top))
        {
            return Err(Error::failed(
                "to gain a writable path outside the home folder, it must have started with --explain or --ask",
            ));
        }
        let plan = compile(policy, Some(path).filter(|path| self.mounted.contains(&(path.into(), false))));
        // The outermost new mount that holds the path. It brings along all that are beneath it.
        let top =
            host_mounts(&plan).find(|(_, mount)| path.starts_with(&mount.0) && !self.mounted.contains(mount));
        let is_beneath = |other: &Path| top.as_ref().is_some_and(|(_, (top, _))| other.starts_with(top));
        let gained: Vec<HostMount> =
            host_mounts(&plan).map(|(_, mount)| mount).filter(|(path, _)| is_beneath(path)).collect();
        let is_link_on_the_way =
            |path: &PathBuf| policy.links_to_approved.contains(path) && !is_beneath(path);
        let links = (0..plan.mounts.len()).filter(|index| is_link_on_the_way(&plan.mounts[*index].path.0));
        let added: Vec<usize> = top.iter().map(|(index, _)| *index).chain(links).collect();
        let gone = deleted.filter(|_| {
            [false, true].map(|writable| self.mounted.remove(&(path.into(), writable))).contains(&true)
        });
        if !added.is_empty() || gone.is_some() {
            self.points.add(&points_in_stores(&plan)).cannot("note the mount points")?;
            let absorbed =
                self.mounted.extract_if(|(path, writable)| *writable && is_beneath(path) && path.is_file());
            let with_inode = |(path, _): HostMount| {
                rustix::fs::lstat(&path).ok().map(|stat| (RawPath(path), (stat.st_dev, stat.st_ino)))
            };
            let absorbed = absorbed.filter_map(with_inode).collect();
            let (gone, identity) =
                (gone.map(|inode| (RawPath::new(path), inode)), policy.platform().identity);
            apply(MountUpdate { plan, identity, added, gone, absorbed })?;
        }
        self.mounted.extend(gained);
        Ok(())
    }
}

/// Each with its index in the plan.
fn host_mounts(plan: &Plan) -> impl Iterator<Item = (usize, HostMount)> {
    plan.mounts.iter().enumerate().filter_map(|(index, mount)| match mount.source {
        Source::Host { writable } => Some((index, (mount.path.0.clone(), writable))),
        _ => None,
    })
}

/// Where on the host the plan's mount points lie, if that is in a private folder that lasts.
fn points_in_stores(plan: &Plan) -> BTreeSet<PathBuf> {
    let stores = plan.mounts.iter().filter_map(|mount| match &mount.source {
        Source::Stored(store) => Some((&mount.path, store)),
        _ => None,
    });
    let stores: Vec<_> = stores.collect();
    let on_host = |path: &Path| {
        stores.iter().rev().find_map(|(top, store)| {
            Some(store.join(path.strip_prefix(top).ok().filter(|rest| *rest != "")?))
        })
    };
    plan.mounts
        .iter()
        .filter(|mount| mount.base == Base::Private)
        .filter_map(|mount| on_host(&mount.path))
        .collect()
}
