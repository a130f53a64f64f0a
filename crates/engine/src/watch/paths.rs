//! Judges what a call does to one path, and finds the words and the hint for a refusal.

use std::path::Path;
use std::time::SystemTime;

use holdpen_confine::{Broker, ResolvedPolicy, query};
use holdpen_model::RawPath;
use holdpen_model::link::EventSink;
use holdpen_model::rules::{Access, Cause, Operation, Verdict, Zone, is_optional_cache, is_probe_from};
use holdpen_model::text::show;
use holdpen_trap::{Located, Syscall, Trap};
use rustix::io::Errno;

use super::approvals::ApprovalCheck;
use super::judgement::{Judgement, is_guard};
use super::state::Notes;

#[derive(Clone, Copy, PartialEq)]
pub enum Intent {
    Use(Access),
    /// Writes it, and makes it if it is missing.
    WriteOrMake,
    /// Fails by itself if it exists.
    Make,
}

#[derive(Clone, Copy)]
pub struct PathJudge<'a> {
    pub policy: &'a ResolvedPolicy,
    pub trap: Trap<'a>,
    pub broker: &'a dyn Broker,
    pub sink: &'a dyn EventSink,
    pub approvals: &'a ApprovalCheck<'a>,
    pub upheld: &'a Notes,
    /// A file that is older is not the sandbox's.
    pub began: Option<SystemTime>,
}

impl PathJudge<'_> {
    pub fn judge(&self, located: &Located, intent: Intent) -> Judgement {
        let (policy, path) = (self.policy, located.real());
        let (access, makes) = match intent {
            Intent::Use(access) => (access, false),
            Intent::WriteOrMake | Intent::Make => (Access::Write, true),
        };
        let verdict = policy.decide_file(access, path);
        // A private path is allowed, but the command may have meant a file of the host that it hides.
        let is_private = verdict.cause == Cause::Private && !path.starts_with("/proc");
        if verdict.allowed && !is_private {
            return Judgement::Allowed;
        }
        // From here on the path is refused, or private.
        let exists = self.trap.view.exists(located) && policy.shows(path);
        // The command has its own, or the call will fail by itself with `EEXIST`.
        if exists && (verdict.allowed || intent == Intent::Make) {
            return Judgement::Allowed;
        }
        // A new file needs only its folder.
        let needed = path.parent().filter(|_| makes && !exists).unwrap_or(path);
        let is_inside = exists || (makes && self.is_inside(needed));
        // `../second` is meant to lie beside the project. In a private folder, it would succeed and vanish.
        let leaves_a_grant = is_private
            && makes
            && located.climbs_from.as_ref().is_some_and(|start| policy.zone(start).is_granted());
        if verdict.allowed && !leaves_a_grant && (is_inside || !policy.hides_the_hosts(path)) {
            return Judgement::Allowed;
        }
        // It is judged again as the host's file that the command must have meant.
        let (path, needed) = (&*policy.as_on_the_host(path), &*policy.as_on_the_host(needed));
        let operation = Operation::File { access, path, host_only: is_private };
        let verdict = policy.decide(operation);
        if !is_inside && (verdict.allowed || !self.is_on_host(needed)) {
            return Judgement::Missing;
        }
        if is_inside && is_guard(&verdict) {
            return self.uphold(access, path, &verdict);
        }
        let could_be_probe = access == Access::Read || is_private;
        // `mkdir -p` tries the deepest folder first, and goes on to make those above it.
        let is_a_step = is_private
            && matches!(self.approvals.call, Syscall::Make { is_folder: true, .. })
            && is_hidden_in(policy.home(), path);
        let is_the_agents =
            |top: &RawPath| path.starts_with(top) && (could_be_probe || policy.zone(top) == Zone::Read);
        let is_optional = (could_be_probe && is_probe_from(policy.workspace(), policy.home(), path))
            || is_optional_cache(path)
            || policy.agent().optional.iter().any(is_the_agents);
        let is_probe = !leaves_a_grant && (is_optional || is_a_step) && !self.was_named(path);
        if let Some(pending) = (!is_probe).then(|| self.approvals.to_open(located, access)).flatten() {
            return Judgement::Held(pending);
        }
        let mut refusal = verdict.refusal(operation);
        // What does not exist cannot be granted, so the hint names its folder.
        if needed != path && refusal.has_flag() && !self.is_on_host(path) {
            refusal.hint = match needed == policy.home() {
                true => format!(
                    "{} (create it first: the folder that would hold it is your whole home)",
                    refusal.hint
                ),
                false => {
                    verdict.refusal(Operation::File { access, path: needed, host_only: is_private }).hint
                }
            };
        }
        // From a subfolder, git changes files all over the repository.
        if let Cause::ReadGrant(root) = &verdict.cause
            && policy.workspace().starts_with(root)
            && root.join(".git").exists()
        {
            refusal.hint = verdict.refusal(Operation::File { access, path: root, host_only: false }).hint;
        }
        Judgement::Refused { refusal, is_probe, errno: leaves_a_grant.then_some(Errno::ROFS) }
    }

    /// Refuses the path if a denial or a protection covers it.
    pub fn guard(&self, access: Access, path: &Path) -> Judgement {
        let verdict = self.policy.decide_file(access, path);
        if is_guard(&verdict) { self.uphold(access, path, &verdict) } else { Judgement::Allowed }
    }

    /// Refuses by a rule that the wall may not enforce. If it does not, the result lists the rule as a guardrail.
    pub fn uphold(&self, access: Access, path: &Path, verdict: &Verdict) -> Judgement {
        let is_walled = || self.broker.is_walled(self.trap.view, access, path);
        match &verdict.cause {
            Cause::GitConfig(..) => self.upheld.add("git settings".into()),
            _ if is_walled() => {}
            Cause::Denial(rule) => self.upheld.add(format!("--deny {}", show(rule))),
            Cause::Protected(rule) => self.upheld.add(format!("protected {rule}")),
            _ => self.upheld.add(show(path)),
        }
        Judgement::forbidden(verdict.refusal(Operation::File { access, path, host_only: false }))
    }

    pub fn was_named(&self, path: &Path) -> bool {
        self.trap.thread.was_started_with(path.file_name().unwrap_or_default().as_encoded_bytes())
    }

    /// Whether the command can tell that it is there.
    pub fn is_inside(&self, path: &Path) -> bool {
        self.policy.shows(path) && self.trap.view.kind(path).is_some()
    }

    fn is_on_host(&self, path: &Path) -> bool {
        query::is_on_host(self.policy, path, |path| self.sink.host_has(path))
    }
}

fn is_hidden_in(home: &Path, path: &Path) -> bool {
    path.strip_prefix(home).is_ok_and(|rest| rest.as_os_str().as_encoded_bytes().starts_with(b"."))
}
