//! What a policy says of a path, given the files that are there now.

use holdpen_confine::{Extras, Platform, ResolvedPolicy, query, resolve};
use holdpen_model::backend::Isolation;
use holdpen_model::command::Caller;
use holdpen_model::policy::{Approval, Policy};
use holdpen_model::rules::{Access, Cause, Operation, Verdict};
use holdpen_model::sandbox::SandboxPaths;
use holdpen_model::{RawPath, Result, git_config};
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub struct Question {
    pub policy: Policy,
    pub paths: SandboxPaths,
    pub caller: Caller,
    /// `None` until `auto` has chosen one.
    pub isolation: Option<Isolation>,
    /// What the file is to be replaced with, where its contents decide.
    pub contents: Option<Vec<u8>>,
    pub access: Access,
    /// A relative one starts in the workspace.
    pub path: RawPath,
}

/// A verdict, in words.
#[derive(Debug, Serialize, Deserialize)]
pub struct Ruling {
    pub allowed: bool,
    pub reason: String,
    pub hint: Option<String>,
    /// Every sandbox may.
    pub is_given: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Finding {
    /// With its links resolved.
    pub real: RawPath,
    pub ruling: Ruling,
    pub is_granted: bool,
    /// What would open it, if it is refused.
    pub opening: Option<Approval>,
}

impl Ruling {
    pub fn of(verdict: &Verdict, operation: Operation<'_>) -> Self {
        Self {
            allowed: verdict.allowed,
            reason: verdict.reason(),
            hint: (!verdict.allowed).then(|| verdict.refusal(operation).hint),
            is_given: matches!(
                verdict.cause,
                Cause::Private | Cause::Runtime | Cause::OnTheWay | Cause::OwnLoopback
            ),
        }
    }
}

impl Question {
    pub fn platform(&self) -> Platform {
        Platform::predicted(
            self.paths.clone(),
            self.isolation,
            self.policy.settings.placement.backend.machine(),
        )
    }

    pub fn resolve(&self, extras: Extras<'_>) -> Result<ResolvedPolicy> {
        resolve(&self.policy, &self.platform(), &self.caller, extras)
    }

    pub(super) fn judge(&self) -> Result<Finding> {
        let policy = self.resolve(Extras { finds_glob_matches: true, ..Extras::default() })?;
        let real = query::locate(&policy, &self.path, self.access != Access::Delete);
        // Without mounts, a command's `/tmp/NAME` is led into its private folder.
        let is_led = real.starts_with("/tmp") || real.starts_with(holdpen_model::policy::WORKSPACE_ALIAS);
        let led = policy.relocated(&real, true).filter(|_| is_led);
        let real = led.map_or(real, |led| query::locate(&policy, &led, self.access != Access::Delete));
        let operation = query::operation(&policy, self.access, &real);
        let verdict =
            match (policy.git_config(&real).filter(|_| self.access == Access::Write), &self.contents) {
                (Some(_), Some(after)) => {
                    let before = holdpen_sys::files::read_through_no_link(&real, git_config::LARGEST_FILE);
                    policy.decide_save(&real, &before.unwrap_or_default(), after)
                }
                (Some(_), None) => Verdict::allow(Cause::GitConfig(RawPath::new(&real), None)),
                (None, _) => policy.decide(operation),
            };
        let opening = (!verdict.allowed && self.contents.is_none())
            .then(|| query::opening(&policy, self.access, &real))
            .flatten();
        Ok(Finding {
            is_granted: policy.zone(&real).is_granted(),
            opening: opening.map(|opening| opening.approval),
            ruling: Ruling::of(&verdict, operation),
            real: RawPath(real),
        })
    }

    pub(super) fn find_folder(&self) -> Result<Option<RawPath>> {
        let real = query::locate(&self.resolve(Extras::default())?, &self.path, true);
        Ok(holdpen_sys::handles::open_folder(&real).is_ok().then_some(RawPath(real)))
    }
}
