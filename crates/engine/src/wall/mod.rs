//! What the kernel enforces: mounts, Landlock, no privileges, and a seccomp filter.

mod backstop;
mod bpf;
mod filter;
mod generated;
mod grafts;
mod mounts;
mod plan;
mod points;

use std::os::fd::OwnedFd;

use holdpen_model::{Context, Result};
use rustix::process::{DumpableBehavior, Gid, Uid, set_dumpable_behavior};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

pub use filter::{FilterRules, Refused, call_name};
pub use grafts::{Refit, refit};
pub use mounts::{open, open_parent};
pub use plan::{Plan, Source};
pub use points::Points;

use crate::identity::Identity;

/// Puts this process behind the wall, all but the filter. Returns the new root.
pub fn build(plan: &Plan) -> Result<OwnedFd> {
    let root = mounts::enter_new_root(plan)?;
    thread::set_no_new_privs(true).cannot("forbid new privileges")?;
    backstop::apply(plan)?;
    drop_privileges(plan.identity).cannot("drop privileges")?;
    Ok(root)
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
