//! Without mounts, `HOME` names a private folder elsewhere. What is granted beneath the real home folder is linked
//! into that one, so that `~/NAME` still leads to it.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use holdpen_model::error::allow_missing;
use holdpen_model::rules::{PNPM_SETTINGS, PNPM_STORE};
use holdpen_model::{Context, OrLog, Result};
use holdpen_sys::no_links;

use crate::confinement::{LiveWall, Widening};
use crate::mount_points::{OF_LINKS, PointList, PointMaker};
use crate::plan::MountUpdate;
use crate::policy::{Node, ResolvedPolicy};

/// `None` in a container, which cannot reach the list, and whose home folder no other isolation uses.
pub struct HomeLinks(Option<PointList>);

impl HomeLinks {
    pub fn claim(policy: &ResolvedPolicy) -> io::Result<Self> {
        let platform = policy.platform();
        let Some(private) = &platform.private else { return Ok(Self(None)) };
        // The user's settings are put into the stored home folder, which a command of another user does not get.
        let of_the_agent = policy.agent.copies.iter().map(|copy| &*copy.place);
        let names = [".gitconfig", ".gitconfig-host"].map(Path::new).into_iter().chain(of_the_agent);
        for name in names.filter(|_| private.home != platform.paths.home_store.0) {
            if let Ok(settings) =
                holdpen_sys::files::read_through_no_link(&platform.paths.home_store.join(name), 64 << 20)
            {
                platform
                    .identity
                    .acting(|| Ok(write_new(&private.home.join(name), &settings)))?
                    .or_log("copy settings");
            }
        }
        let has_list = !platform.capabilities.owns_machine;
        let list = has_list
            .then(|| PointList::claim(&platform.paths, OF_LINKS, &places(policy, &private.home)))
            .transpose()?;
        link(policy, &private.home).map(|()| Self(list))
    }
}

impl LiveWall for HomeLinks {
    /// A ruleset cannot grow, so the broker opens the approved path. Only its link is needed here.
    fn widen(
        &mut self,
        Widening { policy, .. }: &Widening<'_>,
        _: &dyn Fn(MountUpdate) -> Result<()>,
    ) -> Result<()> {
        let Some(private) = &policy.platform().private else { return Ok(()) };
        let listed = self.0.as_ref().map_or(Ok(()), |list| list.add(&places(policy, &private.home)));
        listed.and_then(|()| link(policy, &private.home)).cannot("link it into the home folder")
    }
}

/// A command may have left a link there. What it has set in its own copy stays.
fn write_new(file: &Path, text: &[u8]) -> io::Result<()> {
    file.parent().map(std::fs::create_dir_all).transpose()?;
    if file.ends_with(".gitconfig-host") {
        allow_missing(std::fs::remove_file(file))?;
    }
    File::create_new(file)?.write_all(text)
}

fn link(policy: &ResolvedPolicy, home: &Path) -> io::Result<()> {
    let home = no_links::open(rustix::fs::CWD, home)?;
    let maker = PointMaker { root: home.as_fd(), owner: Some(policy.platform().identity) };
    // pnpm would make the folders above its store by their real paths, which are closed.
    if policy.provides(&policy.home.join(PNPM_SETTINGS)) {
        maker.point(PNPM_STORE.as_ref(), true).or_log("make pnpm's store");
    }
    let of_the_agent = policy.agent.links.iter().map(|link| (&*link.place, &*link.host));
    for (name, target) in links(policy).into_iter().chain(of_the_agent) {
        // A command that has spoilt its own home folder still has the real paths.
        maker.link(name, target).or_log("link a grant into the home folder");
    }
    Ok(())
}

fn places(policy: &ResolvedPolicy, home: &Path) -> BTreeSet<PathBuf> {
    links(policy).into_iter().map(|(name, _)| home.join(name)).collect()
}

/// The outermost paths that show beneath the real home folder: each by its name there, and whole.
fn links(policy: &ResolvedPolicy) -> Vec<(&Path, &Path)> {
    let mut links: Vec<(&Path, &Path)> = Vec::new();
    if policy.zone(&policy.home).is_granted() {
        return links;
    }
    for (path, node) in &policy.nodes {
        if let Ok(name) = path.strip_prefix(&policy.home)
            && (policy.zone(path).shows_host() || matches!(node, Node::Link(_) | Node::GrantedSocket))
            && links.last().is_none_or(|(_, outer)| !path.starts_with(outer))
        {
            links.push((name, path));
        }
    }
    links
}
