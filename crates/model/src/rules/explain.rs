//! Verdicts in words: why, and which flag would change one.

use std::path::Path;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::advice::{NO_FLAG, in_place_of_a_grant};
use super::{Access, AddressKind, Cause, Operation, Verdict, credential, is_gpu};
use crate::policy::{HostName, Profile};
use crate::text::{encode, printable, quote};

const READING_ONLY: &str = "is granted for reading only";
const TOP_OF_GRANT: &str = "it is granted, but the folder that holds it is not";
const HOST_BLOCKED: &str = "Network blocked: host not allowed";

/// One refused operation, as a result's `denials` shows it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Refusal {
    #[serde(rename = "type")]
    pub kind: String,
    pub target: String,
    pub message: String,
    pub reason: String,
    pub hint: String,
}

impl Refusal {
    pub fn is_by_protection(&self) -> bool {
        self.hint.starts_with("--unprotect")
    }

    /// A change to a file that the command can see. git reports that, and still succeeds.
    pub fn is_of_a_visible_file(&self) -> bool {
        self.is_by_protection() || self.reason.ends_with(READING_ONLY) || self.reason == TOP_OF_GRANT
    }

    pub fn is_by_denial(&self) -> bool {
        self.hint.starts_with("remove --den")
    }

    /// Such as `Permission denied: file read: /a (no rule allows it)`.
    pub fn summary(&self) -> String {
        let Self { message, target, reason, .. } = self;
        let target = if message.ends_with(target.as_str()) { String::new() } else { format!(": {target}") };
        format!("{message}{target} ({reason})")
    }

    /// Whether `holdpen allow` of its hint would reach a command that is running.
    pub fn can_be_allowed_at_once(&self, gains_paths: bool) -> bool {
        match self.hint.split(' ').next().unwrap_or_default() {
            "--allow-read" | "--allow-write" => gains_paths,
            flag => ["--allowed-hosts", "--profile", "--add-host", "--allow-http", "--allow-foreign-keys"]
                .contains(&flag),
        }
    }

    /// What to tell the program that was refused in this sandbox.
    pub fn advice(&self, id: &str, gains_paths: bool) -> String {
        let hint = &self.hint;
        match () {
            () if self.can_be_allowed_at_once(gains_paths) => {
                format!("the user can allow it from another terminal: holdpen allow {id:.8} {hint}")
            }
            () if hint.starts_with("--") => format!("the user can start holdpen again with {hint}"),
            () if self.is_by_denial() => "the user has denied it on purpose".into(),
            () => hint.clone(),
        }
    }

    pub fn has_flag(&self) -> bool {
        !self.hint.starts_with(NO_FLAG)
    }
}

impl Verdict {
    pub fn reason(&self) -> String {
        match &self.cause {
            Cause::Private => "it lies in a private folder, so the sandbox sees its own copy".into(),
            Cause::Runtime => "it belongs to the read-only runtime".into(),
            Cause::OnTheWay => "it leads to a grant, and lists only what is granted".into(),
            Cause::ReadGrant(rule) if self.allowed => format!("fileSystem.read grants {rule}"),
            Cause::ReadGrant(rule) => format!("{rule} {READING_ONLY}"),
            Cause::WriteGrant(rule) => format!("fileSystem.write grants {rule}"),
            Cause::Denial(rule) => format!("fileSystem.denied lists {}", printable(rule)),
            Cause::SystemFolder(rule) => format!("{rule} is denied apart from the runtime"),
            Cause::Protected(rule) => {
                format!("{rule} is read-only, since it could run code on the host later")
            }
            Cause::GitConfig(_, Some(setting)) => {
                format!("it would set {}, which can make git run a program on the host", printable(setting))
            }
            Cause::GitConfig(_, None) if self.allowed => {
                "`git config` may save it, unless that adds a setting that can run a program".into()
            }
            Cause::GitConfig(_, None) => {
                "it can make git run a program on the host, so only a save by `git config` is let through"
                    .into()
            }
            Cause::State => "it belongs to holdpen's own state".into(),
            Cause::HostRule(rule) => format!("network.allowed lists {rule}"),
            Cause::HostDenial(rule) => format!("network.denied lists {rule}"),
            Cause::OwnLoopback => "it is the sandbox's own loopback, not the host's".into(),
            Cause::Address(kind) => format!("the name leads to {kind}"),
            Cause::NotTcp => "only TCP connections leave the sandbox".into(),
            Cause::TooManyOpen(most) => format!("{most} connections are open already"),
            Cause::Unreadable(what) => (*what).into(),
            Cause::SocketGrant => "network.sockets lists it".into(),
            Cause::CallRule if self.allowed => "systemCalls allows it".into(),
            Cause::CallRuleExcept(uses) => format!("systemCalls allows it, except {uses}"),
            Cause::CallRule => "systemCalls does not allow it".into(),
            Cause::OpensTheWall => "it could open the wall".into(),
            Cause::NoRule => "no rule allows it".into(),
            Cause::TopOfGrant => TOP_OF_GRANT.into(),
            Cause::NotApproved => "--ask holds it, and it is not approved".into(),
        }
    }

    pub fn refusal(&self, operation: Operation<'_>) -> Refusal {
        let (kind, message, target) = match operation {
            Operation::File { access, path, .. } => match access {
                Access::Read => ("file:read", "Permission denied: file read".into(), encode(path)),
                Access::Write => ("file:write", "Permission denied: file write".into(), encode(path)),
                Access::Delete => ("file:delete", "Permission denied: file write".into(), encode(path)),
            },
            Operation::Call { name, .. } => {
                ("system:call", format!("System call denied: {name}"), name.into())
            }
            Operation::Connect { host, port } => {
                ("network:access", HOST_BLOCKED.into(), host.with_port(port))
            }
            Operation::LookUp { name } => ("network:access", HOST_BLOCKED.into(), name.into()),
            Operation::HostSocket { path } => {
                ("network:access", "Network blocked: host socket not allowed".into(), encode(path))
            }
        };
        let hint = self.hint(operation, &target);
        Refusal { kind: kind.into(), target, message, reason: self.reason(), hint }
    }

    fn hint(&self, operation: Operation<'_>, target: &str) -> String {
        let flag = |name: &str, value: &str| format!("{name} {}", quote(&printable(value)));
        let path_flag = |name: &str, path: &Path| flag(name, &encode(path).replace(',', r"\,"));
        if let Operation::File { access, path, .. } = operation
            && let Some(advice) = in_place_of_a_grant(&self.cause, access, path)
        {
            return advice;
        }
        let advice = match (&self.cause, operation) {
            (Cause::State | Cause::OpensTheWall | Cause::Address(AddressKind::Unusable), _) => {
                return NO_FLAG.into();
            }
            (Cause::NotTcp | Cause::TooManyOpen(_) | Cause::Unreadable(_), _) => return NO_FLAG.into(),
            (Cause::TopOfGrant, Operation::File { path, .. }) => {
                path_flag("--allow-write", path.parent().unwrap_or(path))
            }
            (Cause::NotApproved, _) => "run it again, and approve its request".into(),
            (Cause::Denial(rule), _) => format!("remove {}", flag("--deny", rule)),
            (Cause::HostDenial(rule), _) => format!("remove {}", flag("--denied-hosts", &rule.to_string())),
            (Cause::Protected(rule) | Cause::GitConfig(rule, _), _) => path_flag("--unprotect", rule),
            (Cause::Address(_), Operation::Connect { host, .. }) => format!("--add-host {host}:ADDRESS"),
            (_, Operation::File { path, .. }) if is_gpu(path) => "--gpu".into(),
            (_, Operation::File { path, .. })
                if path.starts_with("/dev") && !path.starts_with("/dev/shm") =>
            {
                path_flag("--device", path)
            }
            (_, Operation::File { access: Access::Read, path, .. }) => path_flag("--allow-read", path),
            (_, Operation::File { path, .. }) => path_flag("--allow-write", path),
            (_, Operation::Call { name, .. }) => flag("--allow-syscall", name),
            // A command chooses the name, and must not get us to suggest a wildcard.
            (_, Operation::LookUp { name }) if name.parse::<HostName>().is_err() => return NO_FLAG.into(),
            (_, Operation::Connect { .. } | Operation::LookUp { .. }) => match Profile::covering(target) {
                Some(profile) => flag("--profile", profile),
                None => flag("--allowed-hosts", target),
            },
            (_, Operation::HostSocket { path }) => {
                let grant = path_flag("--allow-socket", path);
                return format!("{grant} (careful: the command gains all that this socket's server can do)");
            }
        };
        match operation {
            Operation::File { path, .. } => match credential(path) {
                Some(what) => format!("{advice} (careful: this is a credential, and may hold {what})"),
                None => advice,
            },
            _ => advice,
        }
    }
}
