//! A setting such as `core.fsmonitor` makes the host's git run a program. git saves its settings by renaming a new
//! file over the old, so they cannot be read-only. Instead that new file is read first.
//!
//! This is a guardrail. The supervisor disables a setting that gets past it.

use std::path::Path;

use holdpen_confine::GitConfig;
use holdpen_model::rules::{Access, Cause, Verdict};
use holdpen_model::{RawPath, git_config};
use holdpen_sys::{files, no_links};
use holdpen_trap::Located;

use super::judgement::Judgement;
use super::paths::PathJudge;

pub fn save(judge: &PathJudge<'_>, from: &Path, to: &Path) -> Judgement {
    if judge.policy.git_config(to).is_none() || judge.trap.view.kind(from).is_none() {
        return Judgement::Allowed;
    }
    let read = |path| {
        let handle = judge.trap.view.open(path).ok()?;
        files::read_regular(no_links::path_to(&handle).as_ref(), git_config::LARGEST_FILE).ok()
    };
    let Some(after) = read(from) else { return refuse(judge, to) };
    match judge.policy.decide_save(to, &read(to).unwrap_or_default(), &after) {
        verdict if verdict.allowed => Judgement::Allowed,
        verdict => judge.uphold(Access::Write, to, &verdict),
    }
}

/// What is written in place is never seen. Only a new one may be written so, as when a repository is copied.
pub fn write_in_place(judge: &PathJudge<'_>, at: &Located) -> Judgement {
    match judge.policy.git_config(at.real()) {
        Some(kind) if kind == GitConfig::OfTheGrant || judge.trap.view.exists(at) => refuse(judge, at.real()),
        _ => Judgement::Allowed,
    }
}

/// Through a link, it could be written by a name that is not checked.
pub fn second_name(judge: &PathJudge<'_>, path: &Path) -> Judgement {
    judge.policy.git_config(path).map_or(Judgement::Allowed, |_| refuse(judge, path))
}

fn refuse(judge: &PathJudge<'_>, path: &Path) -> Judgement {
    judge.uphold(Access::Write, path, &Verdict::deny(Cause::GitConfig(RawPath::new(path), None)))
}
