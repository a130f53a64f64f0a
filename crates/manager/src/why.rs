//! Says what a policy would do with an operation, by asking the functions that enforcement asks.

use std::path::{Path, PathBuf};

use holdpen_backends::file_ops::{FileOperation, Finding, Question, Ruling};
use holdpen_confine::{Extras, HostPolicy, SyscallFilter};
use holdpen_model::audit::{Action, Draft};
use holdpen_model::backend::{Machine, WorkspaceKind};
use holdpen_model::policy::{Approval, Denial, Host, PermissionType, Permissions};
use holdpen_model::rules::{Access, HttpRequest, HttpVerdict, Operation, Verdict};
use holdpen_model::sandbox::Sandbox;
use holdpen_model::text::{decode, encode, quote, show};
use holdpen_model::{Context, Error, RawPath, Result, line};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{Backend, Isolation, Manager};

/// The verdict on one operation.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[non_exhaustive]
pub struct Answer {
    /// Whether it would go through now, without a question.
    pub allowed: bool,
    /// The rule that decides, in words.
    pub reason: String,
    /// The flag that would allow it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hint: Option<String>,
    /// The approval that would allow it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub needs: Option<Approval>,
    /// Whose word it rests on.
    #[serde(skip)]
    pub authority: Authority,
}

/// Who allows an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Authority {
    /// Every sandbox may.
    System,
    /// A person has approved it.
    User,
    /// A rule allows it.
    Policy,
}

impl Answer {
    fn plain(allowed: bool, reason: impl Into<String>) -> Self {
        Self { allowed, reason: reason.into(), hint: None, needs: None, authority: Authority::Policy }
    }

    fn of(verdict: &Verdict, operation: Operation<'_>) -> Self {
        Self::ruled(Ruling::of(verdict, operation))
    }

    fn ruled(Ruling { allowed, reason, hint, is_given }: Ruling) -> Self {
        Self {
            hint,
            authority: if is_given { Authority::System } else { Authority::Policy },
            ..Self::plain(allowed, reason)
        }
    }

    fn approved() -> Self {
        Self { authority: Authority::User, ..Self::plain(true, "it has been approved") }
    }

    fn held(wanted: Approval) -> Self {
        let reason = match wanted.kind {
            PermissionType::InstallSystem => {
                "system packages need an approval, and only the backend docker can install them"
            }
            _ => "it is held until it is approved",
        };
        Self { needs: Some(wanted), ..Self::plain(false, reason) }
    }

    /// For what the rules allow, and only `--ask=TYPE` may hold.
    fn unless_held(self, permissions: &Permissions, wanted: Approval) -> Self {
        match () {
            () if permissions.holds(&wanted) => Self::held(wanted),
            () if permissions.is_approved(&wanted) => Self::approved(),
            () => self,
        }
    }
}

/// What a sandbox's policy comes to, laid over the host's files as they are now.
#[doc(hidden)]
#[derive(Default)]
pub struct PolicySummary {
    pub runtime: Vec<RawPath>,
    pub protected: Vec<RawPath>,
    pub guardrails: Vec<String>,
    pub warnings: Vec<String>,
}

impl Manager {
    #[doc(hidden)]
    pub fn summarise_policy(&self, sandbox: &Sandbox) -> Result<PolicySummary> {
        if sandbox.backend().workspace_kind() == WorkspaceKind::Pod {
            // To look at a pod's files would start it, so this has only what its last command found.
            let guardrails = self.store.last_result(&sandbox.id).map(|result| result.guardrails);
            return Ok(PolicySummary {
                guardrails: guardrails.unwrap_or_default(),
                ..PolicySummary::default()
            });
        }
        let question = self.question(sandbox, Access::Read, ".".as_ref());
        let policy = question.resolve(Extras { finds_glob_matches: true, ..Extras::default() })?;
        Ok(PolicySummary {
            runtime: policy.runtime().iter().map(RawPath::new).collect(),
            protected: policy.protected().iter().map(RawPath::new).collect(),
            guardrails: policy.guardrails().iter().cloned().collect(),
            warnings: policy
                .warnings()
                .iter()
                .cloned()
                .chain(denials_beside_the_workspace(sandbox))
                .collect(),
        })
    }

    pub(crate) fn question(&self, sandbox: &Sandbox, access: Access, path: &Path) -> Box<Question> {
        let mut policy = sandbox.policy.clone();
        policy.permissions.approved.append(&mut policy.settings.approved_once);
        Box::new(Question {
            caller: self.host_env.caller(sandbox, self.host_env.registries(&policy.settings.profiles)),
            paths: self.home().paths(sandbox),
            // The file methods keep to the policy even where commands have no wall.
            isolation: self.isolation(sandbox).filter(|_| sandbox.backend() != Backend::None),
            contents: None,
            path: RawPath::new(path),
            policy,
            access,
        })
    }

    /// The one that it keeps, or else the one that its last command had.
    #[doc(hidden)]
    pub fn isolation(&self, sandbox: &Sandbox) -> Option<Isolation> {
        let last = || self.store.last_result(&sandbox.id).map(|result| result.isolation);
        let in_a_container = (sandbox.backend().machine() == Machine::Own).then_some(Isolation::Landlock);
        sandbox.isolation().or_else(last).or(in_a_container)
    }

    /// As [`Manager::why`], and logs the question.
    pub fn check(&self, sandbox: &Sandbox, kind: PermissionType, target: &str) -> Result<Answer> {
        let answer = self.why(sandbox, kind.word(), target)?;
        let details = serde_json::json!({ "type": kind, "allowed": answer.allowed, "reason": answer.reason });
        self.store.write(|writer| {
            writer.append(&sandbox.id, &[Draft::new(Action::PermissionCheck, target, &details)])
        })?;
        Ok(answer)
    }

    /// The verdict that enforcement would give. `kind` is a [`PermissionType`]'s word, or `system:call`.
    /// A relative path starts in the workspace.
    pub fn why(&self, sandbox: &Sandbox, kind: &str, target: &str) -> Result<Answer> {
        let answer = self.judge(sandbox, kind, target)?;
        // These would show a tenant where the host's links lead.
        let is_its_own = |wanted| self.check_approval(sandbox, wanted).is_ok();
        Ok(match self.ceiling.is_none() || answer.allowed || answer.needs.as_ref().is_some_and(is_its_own) {
            true => answer,
            false => Answer::plain(false, "the policy does not allow it"),
        })
    }

    fn judge(&self, sandbox: &Sandbox, kind: &str, target: &str) -> Result<Answer> {
        if target.trim().is_empty() || target.len() > 128 << 10 || target.contains('\0') {
            return Err(Error::invalid("the target is empty, longer than 128 KiB or holds NUL; correct it"));
        }
        if sandbox.backend() == Backend::None {
            return Ok(Answer {
                authority: Authority::System,
                ..Answer::plain(true, "the backend none has no wall")
            });
        }
        let sandbox = &*self.with_profiles_known(sandbox)?;
        if kind == "system:call" {
            return self.judge_call(sandbox, target);
        }
        let kind: PermissionType = kind.parse()?;
        let permissions = self.question(sandbox, Access::Read, ".".as_ref()).policy.permissions;
        if let Some(access) = kind.access() {
            let path = PathBuf::from(decode(target));
            let path = path
                .strip_prefix("~")
                .map_or_else(|_| path.clone(), |rest| self.host_env.folders.home.join(rest));
            Ok(self.judge_file(sandbox, access, &path, None)?.2)
        } else if kind == PermissionType::NetworkRequest {
            Ok(judge_request(&permissions, &target.parse()?))
        } else if kind.is_network() {
            let (host, port) = Host::parse_address(target)?;
            let mut answer = judge_host(&permissions, &host, port);
            // Either type opens the host, and the asker knows its request by its own.
            answer.needs.iter_mut().for_each(|needed| needed.kind = kind);
            Ok(answer)
        } else if kind == PermissionType::CommandExecute {
            self.judge_command(sandbox, &permissions, target)
        } else {
            let usual = Answer::plain(
                true,
                "installs are allowed; the network rules decide which registry is reached",
            );
            Ok(usual.unless_held(&permissions, Approval { kind, target: target.into() }))
        }
    }

    fn judge_call(&self, sandbox: &Sandbox, target: &str) -> Result<Answer> {
        let name = target.parse()?;
        // The filter differs between isolations, and `auto` chooses one when the sandbox first starts.
        let mut sandbox = sandbox.clone();
        if self.isolation(&sandbox).is_none() && self.quota_holders(&sandbox.id).is_ok() {
            sandbox = self.store.sandbox(&sandbox.id)?;
        }
        let question = self.question(&sandbox, Access::Read, ".".as_ref());
        let filter = SyscallFilter::of_calls(&question.policy.permissions.system_calls, &question.platform());
        let (verdict, call) = filter.decide(name);
        Ok(Answer::of(&verdict, Operation::Call { name: target, call }))
    }

    /// Also returns the path with its links resolved, and whether a grant holds it.
    /// `contents` is what the file is to be replaced with, where that decides.
    pub(crate) fn judge_file(
        &self,
        sandbox: &Sandbox,
        access: Access,
        path: &Path,
        contents: Option<&[u8]>,
    ) -> Result<(RawPath, bool, Answer)> {
        let mut question = self.question(sandbox, access, path);
        question.contents = contents.map(<[u8]>::to_vec);
        let permissions = question.policy.permissions.clone();
        let found: Result<Finding> =
            self.runner(sandbox).run(FileOperation::Judge(question))?.cannot("judge the path")?;
        let Finding { real, ruling, is_granted, opening } = found?;
        let answer = Answer::ruled(ruling);
        let answer = match opening {
            Some(wanted) if permissions.is_approved(&wanted) => Answer::approved(),
            None if answer.allowed && is_granted => {
                answer.unless_held(&permissions, Approval::of_file(access, &real))
            }
            needs => Answer { needs, ..answer },
        };
        Ok((real, is_granted, answer))
    }

    fn judge_command(&self, sandbox: &Sandbox, permissions: &Permissions, target: &str) -> Result<Answer> {
        let words = line::words(&decode(target));
        let name = words.first().cloned().unwrap_or_default();
        let program = match name.as_encoded_bytes().contains(&b'/') {
            true => Some(name.clone().into()),
            false => self
                .host_env
                .search_path(sandbox, &sandbox.root_path)
                .map(|folder| folder.join(&name))
                .find(|path| path.is_file()),
        };
        match program {
            // Only its engine knows what another machine has.
            None if sandbox.backend().machine() != Machine::Host => {}
            None => return Ok(Answer::plain(false, format!("{} is not on PATH", show(&name)))),
            Some(program) => {
                let (_, is_granted, readable) = self.judge_file(sandbox, Access::Read, &program, None)?;
                // Starting a program is no read that `--ask=file:read` holds.
                if !readable.allowed && !is_granted {
                    return Ok(readable);
                }
            }
        }
        let argv: Vec<String> = words.iter().map(encode).collect();
        let answer =
            Answer::plain(true, "commands are allowed").unless_held(permissions, Approval::of_command(&argv));
        Ok(permissions
            .to_install(&argv)
            .into_iter()
            .next()
            .filter(|_| answer.allowed)
            .map_or(answer, Answer::held))
    }
}

fn judge_host(permissions: &Permissions, host: &Host, port: Option<u16>) -> Answer {
    let operation = Operation::Connect { host, port };
    let by_rule = HostPolicy::as_written(permissions).decide(host, port);
    match permissions.to_connect(host, port, &[]) {
        Some(wanted) if by_rule.allowed => Answer::held(wanted),
        None if by_rule.allowed => Answer::of(&by_rule, operation),
        _ if HostPolicy::resolve(permissions, &[]).decide(host, port).allowed => Answer::approved(),
        needs => Answer { needs, ..Answer::of(&by_rule, operation) },
    }
}

fn judge_request(permissions: &Permissions, request: &HttpRequest) -> Answer {
    let (of_the_host, wanted) =
        (judge_host(permissions, &request.host, Some(request.port)), request.approval());
    let verdict = permissions.network.decide_request(request);
    let refused = |needs| Answer {
        hint: Some(verdict.refusal(request).hint),
        needs,
        ..Answer::plain(false, verdict.reason())
    };
    match verdict {
        _ if !of_the_host.allowed || !permissions.network.has_http_rules(&request.host, request.port) => {
            of_the_host
        }
        HttpVerdict::Unlisted if permissions.is_approved(&wanted) => Answer::approved(),
        HttpVerdict::Unlisted => refused(Some(wanted)),
        _ if verdict.is_allowed() => Answer::plain(true, verdict.reason()).unless_held(permissions, wanted),
        _ => refused(None),
    }
}

/// `create --deny .env` names the caller's `.env`, and a stored sandbox has a workspace of its own.
fn denials_beside_the_workspace(sandbox: &Sandbox) -> impl Iterator<Item = String> {
    let files = &sandbox.policy.permissions.file_system;
    files.denied.iter().filter_map(move |denial| {
        let Denial::Path(path) = denial else { return None };
        let name = path
            .strip_prefix(&sandbox.origin)
            .ok()
            .filter(|_| !sandbox.one_off && sandbox.origin.parent().is_some())?;
        let is_near_a_grant = files
            .read
            .iter()
            .chain(&files.write)
            .any(|grant| path.starts_with(grant) || grant.starts_with(path));
        (!is_near_a_grant).then(|| {
            format!(
                "--deny {} names a host path that is not granted; for the workspace, write --deny {}",
                show(path),
                quote(&format!("**/{}", show(name)))
            )
        })
    })
}
