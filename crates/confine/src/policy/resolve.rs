//! The steps that resolve a policy, in order.

use std::path::Path;

use holdpen_model::command::Caller;
use holdpen_model::policy::Policy;
use holdpen_model::{Error, RawPath, Result};

use super::draft::Draft;
use super::resolved::{Node, ResolvedPolicy};
use super::{approvals, case, denials, devices, grants, guardrails, private, protected, runtime, sockets};
use crate::platform::Platform;

/// What only some uses of a resolved policy need.
#[derive(Clone, Copy, Default)]
pub struct Extras<'a> {
    /// Walks the folders in which a denied glob can match. A verdict needs that only where a match is a link.
    pub finds_glob_matches: bool,
    /// Set where a wall is to be built: the programs that the user named, which join the runtime.
    pub programs: Option<&'a [RawPath]>,
    /// A path that has just been approved, as the command spelt it. The host's links on its way appear inside.
    pub approved_as: Option<&'a Path>,
}

pub fn resolve(
    policy: &Policy,
    platform: &Platform,
    caller: &Caller,
    extras: Extras<'_>,
) -> Result<ResolvedPolicy> {
    if !platform.capabilities.has_wall {
        return Ok(ResolvedPolicy::without_wall(platform));
    }
    let mut whole = Draft::new(policy, platform, case::host_files(policy, platform));
    let draft = &mut whole;
    grants::add_own_folders(draft, caller)?;
    grants::add(draft, policy, caller);
    devices::add(draft, policy);
    denials::add(draft, policy)?;
    private::add(draft);
    approvals::add(draft, policy, extras.approved_as);
    protected::add(draft, policy)?;
    runtime::add(draft, caller, extras.programs.unwrap_or_default());
    devices::add_libraries(draft, policy);
    sockets::add_granted(draft, policy, caller);
    private::add_workspace_alias(draft);
    if extras.finds_glob_matches || extras.programs.is_some() {
        denials::add_glob_matches(draft, policy);
    }
    if extras.programs.is_some() {
        sockets::add_the_hosts(draft)?;
    }
    let single_files = std::mem::take(&mut draft.policy.single_files);
    draft.policy.single_files =
        single_files.into_iter().filter(|file| draft.zone(file).is_granted()).collect();
    let texts = draft.policy.nodes.iter().filter(|(_, node)| matches!(node, Node::Text { .. }));
    draft.policy.provided = texts.map(|(path, _)| path.into()).collect();
    denials::warn_of_idle(draft, policy);
    draft.policy.warnings.extend(caller.warnings.iter().cloned());
    super::git_layout::warn_of_closed_parts(draft);

    let asked_for = guardrails::of_rules(draft, policy);
    if let Some(rule) = asked_for.first().filter(|_| policy.settings.strict && extras.programs.is_some()) {
        return Err(Error::invalid(format!(
            "--strict: only the watch could uphold `{rule}`, and a racing thread may get past it; remove that \
             rule, deny only paths that exist, or leave out --strict"
        )));
    }
    let standing = guardrails::of_the_isolation(draft);
    draft.policy.guardrails = asked_for.into_iter().chain(standing).collect();
    Ok(whole.policy)
}
