//! Says what a policy would do with an operation, by asking the function that enforcement asks.

use std::path::Path;

use holdpen_engine::Survey;
use holdpen_model::policy::{Call, CallName, Host, PermissionType};
use holdpen_model::rules::{Access, Operation};
use holdpen_model::sandbox::Sandbox;
use holdpen_model::text::{decode, show};
use holdpen_model::{Result, line};
use serde::Serialize;

use crate::Manager;

#[derive(Clone, Debug, Serialize)]
pub struct Answer {
    pub allowed: bool,
    pub reason: String,
    /// The flag that would allow it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
}

impl Answer {
    fn plain(allowed: bool, reason: impl Into<String>) -> Self {
        Self { allowed, reason: reason.into(), hint: None }
    }

    fn of(survey: &Survey, operation: Operation<'_>) -> Self {
        let verdict = survey.rules.decide(operation);
        let hint = (!verdict.allowed).then(|| verdict.refusal(operation).hint);
        Self { allowed: verdict.allowed, reason: verdict.reason(), hint }
    }
}

impl Manager {
    /// The sandbox's policy, laid over the host's files as they are now.
    pub fn survey(&self, sandbox: &Sandbox) -> Result<Survey> {
        let caller =
            self.surroundings.caller(self.surroundings.registries(&sandbox.policy.settings.profiles));
        Survey::new(&sandbox.policy, &self.home().site(sandbox), &caller)
    }

    /// `kind` is a permission type, or `system:call`. A relative path starts in the workspace.
    pub fn why(&self, sandbox: &Sandbox, kind: &str, target: &str) -> Result<Answer> {
        let mut survey = self.survey(sandbox)?;
        if kind == "system:call" {
            let call = match target.parse()? {
                CallName::Single(name) => Call::named(name),
                CallName::Group(group) => Call::allowable().find(|call| call.group == Some(group)),
            };
            return Ok(Answer::of(&survey, Operation::Call { name: target, call }));
        }
        let mut file = |access: Access, path: &Path| {
            survey.follow_globs(&sandbox.policy);
            let home = &self.surroundings.folders.home;
            let path = path.strip_prefix("~").map_or_else(|_| path.to_owned(), |rest| home.join(rest));
            let path = survey.locate(&path, access != Access::Delete);
            Answer::of(&survey, survey.operation(&self.home().site(sandbox), access, &path))
        };
        let raw = decode(target);
        Ok(match kind.parse()? {
            PermissionType::FileRead => file(Access::Read, raw.as_ref()),
            PermissionType::FileWrite => file(Access::Write, raw.as_ref()),
            PermissionType::FileDelete => file(Access::Delete, raw.as_ref()),
            PermissionType::CommandExecute => {
                let name = line::arguments(&raw).into_iter().next().unwrap_or_default();
                let has_folder = name.as_encoded_bytes().contains(&b'/');
                match if has_folder {
                    Some(name.clone().into())
                } else {
                    self.surroundings.find_program(&name)
                } {
                    Some(program) => file(Access::Read, &program),
                    None => Answer::plain(false, format!("{} is not on PATH", show(&name))),
                }
            }
            PermissionType::NetworkAccess | PermissionType::NetworkDownload => {
                let (host, port) = Host::parse_address(target)?;
                Answer::of(&survey, Operation::Connect { host: &host, port })
            }
            PermissionType::InstallNpm | PermissionType::InstallPython => Answer::plain(
                true,
                "installs are allowed; the network rules decide which registry is reached",
            ),
            PermissionType::InstallSystem => Answer::plain(false, "the system's folders are read-only"),
        })
    }
}
