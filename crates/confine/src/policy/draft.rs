//! A policy while it is being resolved. Each step adds marks, which give the verdicts, and nodes, which tell the
//! wall where those verdicts change.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use holdpen_model::policy::Policy;
use holdpen_model::rules::{FileRules, Mark, Zone};

use super::host_files::{Found, HostFiles};
use super::resolved::{Node, ResolvedPolicy};
use crate::platform::Platform;

/// Links that a sandbox with mounts has in place of the host's folders.
pub const OWN_LINKS: [(&str, &str); 2] = [("/var/tmp", "../tmp"), ("/var/run", "../run")];

pub struct Draft {
    pub policy: ResolvedPolicy,
    pub host: HostFiles,
    /// The writable grants. An earlier command may have put anything there, links too.
    pub writable: BTreeSet<PathBuf>,
}

impl Draft {
    pub fn new(written: &Policy, platform: &Platform, host: HostFiles) -> Self {
        let mut policy = ResolvedPolicy {
            is_strict: written.settings.strict,
            home_is_workspace: written.settings.home_is_workspace,
            agent: written.settings.agent.clone(),
            ..ResolvedPolicy::empty(platform)
        };
        policy.rules.permissions = written.permissions.clone();
        policy.rules.files = FileRules::ignoring_case_in(host.ignoring_case.iter().map(PathBuf::as_path));
        Self { policy, host, writable: BTreeSet::new() }
    }

    pub fn zone(&self, path: &Path) -> Zone {
        self.policy.zone(path)
    }

    pub fn warn(&mut self, warning: String) {
        self.policy.warnings.push(warning);
    }

    pub fn mark(&mut self, path: &Path, mark: Mark) {
        self.policy.rules.files.mark(path, mark);
    }

    /// Marks what was found, and makes it a node if it exists.
    pub fn add(&mut self, found: &Found, mark: Mark) {
        self.mark(&found.real, mark);
        self.add_node(found);
    }

    pub fn add_node(&mut self, found: &Found) {
        let (Some(node), nodes) = (found.node(), &mut self.policy.nodes) else { return };
        // A toolchain may lie beneath one of our own links, which must then give way.
        for (link, _) in OWN_LINKS.into_iter().filter(|(link, _)| found.real.starts_with(link)) {
            if let Some(Node::Link(_)) = nodes.get(Path::new(link)) {
                nodes.remove(Path::new(link));
            }
        }
        nodes.entry(found.real.clone()).or_insert(node);
    }

    /// Makes the host's links that led to it appear inside, so that its path works as it was written.
    pub fn show_links(&mut self, found: &Found) {
        for (link, target) in &found.links {
            self.mark(link, Mark::Link);
            self.policy.nodes.entry(link.clone()).or_insert_with(|| Node::Link(target.clone()));
        }
    }

    /// Keeps a command from pointing those links elsewhere.
    pub fn pin_links(&mut self, found: &Found) {
        for (link, target) in &found.links {
            if self.zone(link).is_granted() {
                self.pin_link(link, target);
            }
        }
    }

    pub fn pin_link(&mut self, link: &Path, target: &Path) {
        self.policy.nodes.entry(link.to_owned()).or_insert_with(|| Node::Link(target.to_owned()));
        self.policy.pins.insert(link.to_owned());
    }

    /// Whether a link on the way lies in a writable grant, where a command could have made it.
    pub fn has_link_in_reach(&self, found: &Found) -> bool {
        found.links.iter().any(|(link, _)| link.ancestors().skip(1).any(|up| self.writable.contains(up)))
    }

    /// Such a link that also leads out of its grant.
    pub fn planted_link<'a>(&self, found: &'a Found) -> Option<&'a Path> {
        let leads_out = |link: &&Path| {
            link.ancestors().skip(1).any(|up| self.writable.contains(up) && !found.real.starts_with(up))
        };
        found.links.iter().map(|(link, _)| link.as_path()).find(leads_out)
    }
}
