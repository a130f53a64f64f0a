//! From a policy to the wall that enforces it. This crate is the only one that knows how the isolations differ.
//!
//! 1. [`resolve`] lays a policy over the host's files, and gives a [`ResolvedPolicy`], the source of every verdict.
//! 2. A `Confinement` compiles that into a `Plan`: a plain list of mounts and of Landlock rules.
//! 3. The command's parent enters the plan, and starts the command under the [`SyscallFilter`].
//! 4. The confinement's `Broker` makes the calls that the wall cannot judge, in the command's place.
//!
//! Other hosts than Linux have only the first step, to answer questions such as `why`.
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

pub mod addresses;
mod filter;
mod platform;
mod policy;

pub use filter::SyscallFilter;
pub use platform::{Capabilities, Platform};
pub use policy::{Extras, GitConfig, HostPolicy, ResolvedPolicy, query, resolve};

#[cfg(target_os = "linux")]
mod brokered;
#[cfg(target_os = "linux")]
pub mod choose;
#[cfg(target_os = "linux")]
mod confinement;
#[cfg(target_os = "linux")]
mod landlock;
#[cfg(target_os = "linux")]
mod mount_points;
#[cfg(target_os = "linux")]
mod namespaces;
#[cfg(target_os = "linux")]
mod plan;
#[cfg(test)]
#[cfg(target_os = "linux")]
mod plan_tests;
#[cfg(target_os = "linux")]
mod ruleset;

#[cfg(target_os = "linux")]
pub use {
    confinement::{Broker, Confinement, Entered, Fetch, LiveWall, Resource, SetUpError, SpareWall, Widening},
    filter::{Refused, WATCHED_DESCRIPTOR, compile as compile_filter},
    namespaces::apply_mount_update,
    plan::{MountUpdate, Plan, Ruleset},
};
