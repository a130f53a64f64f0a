//! What the kernel enforces: any mounts, Landlock, no privileges, and a seccomp filter.

mod backstop;
mod bpf;
mod filter;
mod generated;
mod grafts;
mod misuses;
mod mounts;
mod plan;
mod points;
mod ruleset;

use std::os::fd::OwnedFd;

use holdpen_model::{Context, Result};
use rustix::process::{DumpableBehavior, Gid, Uid, set_dumpable_behavior};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

pub use filter::{FilterRules, Refused, call_name};
pub use generated::contents as generated;
pub use grafts::{Refit, refit};
pub use mounts::{open, open_parent};
pub use plan::{Plan, Source};
pub use points::Points;
pub use ruleset::{Coverage, keep_signals_in};

use crate::identity::Identity;

/// All of a command's wall but the filter.
#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub enum Wall {
    Mounts(Plan),
    /// Without rules, the container is the wall.
    Ruleset {
        identity: Identity,
        rules: Option<ruleset::Rules>,
    },
    None,
}

impl Wall {
    /// Takes this process's privileges, and gives it its root, which it returns.
    pub fn enter(&self) -> Result<Option<OwnedFd>> {
        let (root, identity) = match self {
            Self::Mounts(plan) => (mounts::enter_new_root(plan)?, plan.identity),
            Self::Ruleset { identity, .. } => {
                (open(rustix::fs::CWD, "/".as_ref()).cannot("open the root")?, *identity)
            }
            Self::None => return Ok(None),
        };
        thread::set_no_new_privs(true).cannot("forbid new privileges")?;
        if let Self::Mounts(plan) = self {
            backstop::apply(plan)?;
        }
        drop_privileges(identity).cannot("drop privileges").map(|()| Some(root))
    }

    /// A ruleset comes last, since it would refuse the making of the command's terminal.
    pub fn close(&self, terminal: Option<&OwnedFd>) -> Result<()> {
        match self {
            Self::Ruleset { rules: Some(rules), .. } => ruleset::apply(rules, terminal),
            _ => Ok(()),
        }
    }
}

pub fn drop_privileges(identity: Identity) -> rustix::io::Result<()> {
    if identity.switches {
        let (user, group) = (Uid::from_raw(identity.user), Gid::from_raw(identity.group));
        // A container may have forbidden `setgroups`, and then there may be none to drop.
        if !rustix::process::getgroups()?.is_empty() {
            thread::set_thread_groups(&[])?;
        }
        thread::set_thread_res_gid(group, group, group)?;
        thread::set_thread_res_uid(user, user, user)?;
    }
    let none = CapabilitySet::empty();
    thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    // A change of user resets this to the host's default.
    set_dumpable_behavior(DumpableBehavior::NotDumpable)
}
