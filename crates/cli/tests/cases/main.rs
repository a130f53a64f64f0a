//! The real binary on the real kernel. Each case runs as root and as an ordinary user.
#![allow(clippy::unwrap_used)]

#[macro_use]
mod support;

mod agents;
mod approval_prompt;
mod approval_types;
mod approvals;
mod audit_chain;
mod audit_log;
mod backends;
mod bad_input;
mod choice;
mod conformance;
mod corpus;
mod cpython;
mod diagnostics;
mod docker;
mod faults;
mod files;
mod git_settings;
mod guides;
mod importing;
mod installation;
mod isolation;
mod kubernetes;
mod landlock;
mod learning;
mod letter_case;
mod lifecycle;
mod monitor;
mod network;
mod network_input;
mod network_setup;
mod planted;
mod policy;
mod processes;
mod profiles;
mod quota_commands;
mod quotas;
mod races;
mod refusals;
mod registries;
mod releases;
mod rpc_files;
mod rpc_server;
mod sampling;
mod sdks;
mod snapshots;
mod split_folders;
mod supervisor_socket;
mod system_calls;
mod terminal;
mod toolchains;
mod wall_property;
mod work;
