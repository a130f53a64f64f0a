//! What a policy says of a path, given the files that are there now.

use holdpen_engine::Survey;
use holdpen_model::backend::Machine;
use holdpen_model::command::Caller;
use holdpen_model::policy::{Approval, Policy};
use holdpen_model::rules::{Access, Cause, Operation, Verdict};
use holdpen_model::sandbox::SandboxPaths;
use holdpen_model::{RawPath, Result};
use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub struct Question {
    pub policy: Policy,
    pub paths: SandboxPaths,
    pub caller: Caller,
    /// Where a sandbox without mounts runs.
    pub exposed_on: Option<Machine>,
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
    pub fn survey(&self) -> Result<Survey> {
        match self.exposed_on {
            Some(machine) => Survey::without_mounts(&self.policy, &self.paths, &self.caller, machine),
            None => Survey::new(&self.policy, &self.paths, &self.caller),
        }
    }

    pub(super) fn judge(&self) -> Result<Finding> {
        let mut survey = self.survey()?;
        survey.follow_globs(&self.policy);
        let real = survey.locate(&self.path, self.access != Access::Delete);
        let operation = survey.operation(&self.paths, self.access, &real);
        let ruling = Ruling::of(&survey.rules.decide(operation), operation);
        let opening = (!ruling.allowed).then(|| survey.opening(self.access, &real)).flatten();
        Ok(Finding {
            is_granted: survey.rules.files.zone(&real).is_granted(),
            opening: opening.map(|opening| opening.approval),
            real: RawPath(real),
            ruling,
        })
    }

    pub(super) fn find_folder(&self) -> Result<Option<RawPath>> {
        let real = self.survey()?.locate(&self.path, true);
        Ok(holdpen_sys::handles::open_folder(&real).is_ok().then_some(RawPath(real)))
    }
}
