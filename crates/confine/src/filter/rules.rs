//! Which system calls one command may make. Both the BPF program and `why` are made from this.

use holdpen_model::policy::{AuditLevel, Call, CallName, SystemCalls};
use holdpen_model::rules::{Cause, Verdict};

use super::arguments::{ARGUMENT_RULES, ArgumentRule, When};
use crate::platform::{Capabilities, Platform};
use crate::policy::ResolvedPolicy;

#[derive(Clone, Debug, PartialEq)]
pub struct SyscallFilter {
    calls: SystemCalls,
    started_by_root: bool,
    pub(super) capabilities: Capabilities,
    /// Otherwise only the opens for writing are trapped.
    pub(super) traps_reads: bool,
    /// `stat` and its kin.
    pub(super) traps_queries: bool,
    /// Even the `lstat` of a name in a folder that is open, which is how programs walk a tree.
    pub(super) traps_walks: bool,
    pub(super) traps_allocations: bool,
}

impl SyscallFilter {
    pub fn new(policy: &ResolvedPolicy, limits_storage: bool) -> Self {
        let (permissions, capabilities) = (policy.permissions(), policy.capabilities());
        // The broker must hide what mounts would, a `stat` may be what a person is asked or told about, and the host may
        // replace a single file.
        let traps_queries = !capabilities.has_mounts
            || permissions.may_widen()
            || permissions.explain
            || policy.has_single_files();
        // Opening the folder was judged, and gave the one that is meant. But with a grant in it, `/tmp` is the host's.
        let opens_hosts_tmp =
            !capabilities.has_mounts && policy.granted().any(|(grant, _)| grant.starts_with("/tmp"));
        let traps_walks =
            permissions.may_widen() || policy.is_strict() || policy.has_single_files() || opens_hosts_tmp;
        // The state folder may be reached by another spelling, which only the watch refuses.
        let guards_reads = policy.has_denials || policy.files().ignores_case(&policy.platform().paths.state);
        Self {
            traps_reads: traps_queries || guards_reads || permissions.audit == AuditLevel::Full,
            traps_queries,
            traps_walks,
            traps_allocations: limits_storage,
            ..Self::of_calls(&permissions.system_calls, policy.platform())
        }
    }

    /// Enough to say which calls are allowed, which needs no look at any file.
    pub fn of_calls(calls: &SystemCalls, platform: &Platform) -> Self {
        Self {
            calls: calls.clone(),
            started_by_root: platform.identity.started_by_root,
            capabilities: platform.capabilities,
            traps_reads: false,
            traps_queries: false,
            traps_walks: false,
            traps_allocations: false,
        }
    }

    /// The verdict on a call or a group, and the call that it is for. A group stands for its first call.
    pub fn decide(&self, name: CallName) -> (Verdict, Option<Call>) {
        let call = match name {
            CallName::Single(name) => Call::named(name),
            CallName::Group(group) => Call::allowable().find(|call| call.group == Some(group)),
        };
        let Some(call) = call else { return (Verdict::deny(Cause::OpensTheWall), None) };
        if !self.calls.allows(call) {
            return (Verdict::deny(Cause::CallRule), Some(call));
        }
        // The watch holds `openat2` to the rules of `openat`, once it has copied the flags.
        let rules: Vec<_> =
            self.argument_rules(if call.name == "openat2" { "openat" } else { call.name }).collect();
        // Programs call `unshare` to make namespaces, so what is left of it is no use to them.
        if call.name == "unshare" || rules.iter().any(|rule| rule.tests.is_empty()) {
            return (Verdict::deny(Cause::OpensTheWall), None);
        }
        let mut exceptions: Vec<&str> = Vec::new();
        for rule in rules {
            exceptions.extend((!exceptions.contains(&rule.exception)).then_some(rule.exception));
        }
        let cause = if exceptions.is_empty() {
            Cause::CallRule
        } else {
            Cause::CallRuleExcept(exceptions.join(", or "))
        };
        (Verdict::allow(cause), Some(call))
    }

    /// `clone` always passes here, since a thread is no `fork`. An argument rule refuses the rest of it.
    pub(super) fn allows(&self, call: Call) -> bool {
        call.name == "clone" || self.calls.allows(call)
    }

    /// Whether a program may use `ptrace` to stop its own threads, which is no more than a signal does.
    pub fn lets_programs_stop_themselves(&self) -> bool {
        !self
            .calls
            .denied
            .iter()
            .any(|name| matches!(name, CallName::Group("ptrace") | CallName::Single("ptrace")))
    }

    /// Those that are in force for this call.
    pub(super) fn argument_rules(&self, call: &'static str) -> impl Iterator<Item = &'static ArgumentRule> {
        ARGUMENT_RULES.iter().filter(move |rule| {
            rule.calls.contains(&call)
                && match rule.when {
                    When::Always => true,
                    When::StartedByRoot => self.started_by_root,
                    When::WithoutMounts => !self.capabilities.has_mounts,
                    When::AmongOthers => !self.capabilities.has_mounts && !self.capabilities.owns_machine,
                    When::Without(needed) => !Call::named(needed).is_some_and(|call| self.calls.allows(call)),
                }
        })
    }
}
