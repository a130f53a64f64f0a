//! Reads and writes a sandbox's files under its policy. A path is resolved and judged first, and then opened
//! through no link at all.

use std::io;
use std::path::{Path, PathBuf};

use holdpen_backends::file_ops::{FileOperation, Listed};
use holdpen_model::audit::{Action, Details, Draft, Event};
use holdpen_model::file_method::{FileFacts, FileKind, FileMethod};
use holdpen_model::policy::{MonitorMode, QuotaKind};
use holdpen_model::request::RequestStatus;
use holdpen_model::risk::HostFile;
use holdpen_model::rules::{Access, Refusal};
use holdpen_model::sandbox::Sandbox;
use holdpen_model::text::{encode, show};
use holdpen_model::time::Timestamp;
use holdpen_model::{Error, ErrorCode, RawPath, Result, git_config, spelling};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

use crate::{Answer, Authority, Backend, Manager};

const LARGEST_READ: usize = 46 << 20;

/// How far the path of a file method may lead. A relative one starts in the workspace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Within {
    /// No link or `..` leads out of the workspace.
    Workspace,
    /// Also the host paths that the policy grants, and the sandbox's own `/tmp` and home folder.
    Grants,
}

/// One entry of a folder. A link is shown as itself.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct FileInfo {
    /// A byte that is not UTF-8 is U+FFFD and two hex digits.
    pub name: String,
    /// Whether it is a folder.
    pub is_directory: bool,
    /// In bytes.
    pub size: u64,
    /// When its contents last changed.
    pub modified_at: Timestamp,
}

impl Manager {
    /// A plain file of at most 46 MiB.
    pub fn read_file(&self, sandbox: &Sandbox, within: Within, path: &Path) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.read_file_into(sandbox, within, path, &mut bytes).map(|()| bytes)
    }

    #[doc(hidden)]
    pub fn read_file_into(
        &self,
        sandbox: &Sandbox,
        within: Within,
        path: &Path,
        sink: &mut (impl io::Write + Send),
    ) -> Result<()> {
        if self.is_private(sandbox, within, path)? {
            let download = FileMethod::Download { path: RawPath::new(path), archive: None };
            return self.open_file_stream(sandbox, &download)?.read_all(LARGEST_READ, sink);
        }
        let real = self.clear(sandbox, within, Access::Read, path, "readFile")?;
        let read = self.runner(sandbox).run_with(FileOperation::Read(real), &mut io::empty(), sink)?;
        read.map_err(|cause| file_error(ErrorCode::FileNotFound, "read", path, &cause))
    }

    /// By name.
    pub fn read_dir(&self, sandbox: &Sandbox, within: Within, path: &Path) -> Result<Vec<FileInfo>> {
        if self.is_private(sandbox, within, path)? {
            let listed: Vec<FileFacts> =
                self.file_method(sandbox, &FileMethod::List { path: RawPath::new(path), depth: 1 })?;
            let info = |FileFacts { path, kind, size, modified_at, .. }| FileInfo {
                name: encode(path),
                is_directory: kind == FileKind::Folder,
                size,
                modified_at,
            };
            return Ok(listed.into_iter().map(info).collect());
        }
        let real = self.clear(sandbox, within, Access::Read, path, "readDir")?;
        let listed = self.runner(sandbox).run::<Vec<Listed>>(FileOperation::List(real))?;
        let info = |Listed { name, is_folder, size, modified_at }| FileInfo {
            name,
            is_directory: is_folder,
            size,
            modified_at: modified_at.into(),
        };
        Ok(listed
            .map_err(|cause| file_error(ErrorCode::FileNotFound, "list", path, &cause))?
            .into_iter()
            .map(info)
            .collect())
    }

    /// Makes the folders above it, and replaces it in one step. It counts against the storage quota.
    pub fn write_file(&self, sandbox: &Sandbox, within: Within, path: &Path, bytes: &[u8]) -> Result<()> {
        sandbox.check_active()?;
        if self.is_private(sandbox, within, path)? {
            let upload = FileMethod::Upload { path: RawPath::new(path), archive: None, mode: None };
            let mut stream = self.open_file_stream(sandbox, &upload)?;
            return stream.write(bytes).and_then(|()| stream.commit());
        }
        let real = self.clear(sandbox, within, Access::Write, path, "writeFile")?;
        self.clear_contents(sandbox, &real, bytes)?;
        // It may have waited for an approval meanwhile.
        self.store.sandbox(&sandbox.id)?.check_active()?;
        let runner = self.runner(sandbox);
        let old: u64 = runner.run(FileOperation::Length(real.clone()))?.unwrap_or(0);
        let used = (sandbox.resource_usage.storage + bytes.len() as u64).saturating_sub(old);
        if let Some(limit) = sandbox
            .policy
            .quota
            .get(QuotaKind::Storage)
            .filter(|limit| used > *limit && bytes.len() as u64 > old)
        {
            let details = json!({ "limit": limit, "used": used });
            self.store.write(|writer| {
                writer.append(&sandbox.id, &[Draft::new(Action::QuotaExceeded, "storage", &details)])
            })?;
            return Err(Error::new(ErrorCode::QuotaExceeded, QuotaKind::Storage.breach(limit, used)));
        }
        let replace = FileOperation::Replace { path: real, length: bytes.len() as u64, mode: 0o644 };
        let growth = self
            .writer(sandbox)?
            .run_with(replace, &mut &*bytes, &mut io::sink())?
            .map_err(|cause| file_error(ErrorCode::FileWriteFailed, "write", path, &cause))
            .map_err(|error| match error.code {
                // Released programs expect this code from `writeFile`.
                ErrorCode::IsADirectory => Error { code: ErrorCode::FileWriteFailed, ..error },
                _ => error,
            })?;
        self.charge_storage(&sandbox.id, growth)
    }

    /// A folder of the workspace for a command to start in. It is made if it is missing.
    pub fn working_folder(&self, sandbox: &Sandbox, path: &Path) -> Result<PathBuf> {
        self.enter_folder(sandbox, Within::Workspace, path).map(|(folder, _)| folder)
    }

    /// The same, and whether it has been made.
    #[doc(hidden)]
    pub fn enter_folder(&self, sandbox: &Sandbox, within: Within, path: &Path) -> Result<(PathBuf, bool)> {
        if self.is_private(sandbox, within, path)? {
            let path =
                path.strip_prefix("~").map_or(path.into(), |rest| self.host_env.folders.home.join(rest));
            return self
                .file_method(sandbox, &FileMethod::MakeFolder(RawPath::new(&path)))
                .map(|is_new| (path, is_new));
        }
        let (runner, question) = (self.runner(sandbox), self.question(sandbox, Access::Write, path));
        let found: Result<Option<RawPath>> =
            runner.run(FileOperation::FindFolder(question))?.unwrap_or(Ok(None));
        if let Some(real) = found? {
            let is_in_reach = || {
                self.judge_file(sandbox, Access::Read, path, None)
                    .is_ok_and(|(_, is_granted, answer)| is_granted || answer.allowed)
            };
            if real.starts_with(&sandbox.root_path) || (within == Within::Grants && is_in_reach()) {
                return Ok((real.0, false));
            }
        }
        let real = self.clear(sandbox, within, Access::Write, path, "mkdir")?;
        self.writer(sandbox)?
            .run(FileOperation::MakeFolder(real.clone()))?
            .map(|()| (real.0, true))
            .map_err(|cause| file_error(ErrorCode::FileWriteFailed, "make", path, &cause))
    }

    /// Whether it lies in a folder that the sandbox has for itself, which only a process inside can see.
    fn is_private(&self, sandbox: &Sandbox, within: Within, path: &Path) -> Result<bool> {
        let is_odd = path.as_os_str().len() >= 4096 || path.as_os_str().as_encoded_bytes().contains(&0);
        if within == Within::Workspace
            || is_odd
            || path.starts_with(&sandbox.root_path)
            || sandbox.backend() == Backend::None
        {
            return Ok(false);
        } else if path.starts_with("~") || !path.has_root() {
            return Ok(path.starts_with("~"));
        }
        let (_, is_granted, answer) = self.judge_file(sandbox, Access::Write, path, None)?;
        Ok(answer.allowed && !is_granted && answer.authority == Authority::System)
    }

    /// For a method that first looks at a file's facts. To a command, one outside the grants only seems missing.
    pub(crate) fn clear_look(&self, sandbox: &Sandbox, access: Access, path: &Path) -> Result<()> {
        let folder = path.parent().filter(|folder| *folder != "").unwrap_or(".".as_ref());
        let is_readable = |path| {
            self.judge_file(sandbox, Access::Read, path, None).is_ok_and(|(.., answer)| answer.allowed)
        };
        if sandbox.backend() == Backend::None
            || path.starts_with("~")
            || is_readable(folder)
            || is_readable(path)
        {
            return Ok(());
        }
        self.clear(sandbox, Within::Grants, access, path, "stat").map(drop)
    }

    /// Judges and logs the operation, and returns the resolved path. Under `ask` it waits for an answer.
    fn clear(
        &self,
        sandbox: &Sandbox,
        within: Within,
        access: Access,
        path: &Path,
        operation: &str,
    ) -> Result<RawPath> {
        if path.as_os_str().len() >= 4096 || path.as_os_str().as_encoded_bytes().contains(&0) {
            return Err(Error::invalid("the path is longer than 4,095 bytes or holds NUL; correct it"));
        }
        let (real, is_granted, Answer { allowed, mut reason, needs, hint, .. }) =
            self.judge_file(sandbox, access, path, None)?;
        if holdpen_sys::disk::is_misleading(&real) || holdpen_sys::disk::is_misleading(path) {
            return Err(Error::invalid(format!(
                "Windows would take {} for another file or a device; rename it",
                show(path)
            )));
        }

        let is_near = real.starts_with(&sandbox.root_path) || (within == Within::Grants && is_granted);
        let mut allowed = allowed && is_near;
        if let Some(wanted) = needs.filter(|_| is_near && sandbox.policy.permissions.ask.is_on()) {
            let request = self.request(sandbox, &wanted, Some(operation))?;
            allowed = self.await_answer(&request)?.status == RequestStatus::Approved;
            self.spend_once(&sandbox.id, &wanted)?;
        } else if !is_near {
            reason = format!(
                "it lies outside the {}",
                if within == Within::Grants { "grants" } else { "workspace" }
            );
        }
        let (kind, word, action) = match access {
            Access::Read => ("file:read", "read", Action::FileRead),
            _ => ("file:write", "write", Action::FileWrite),
        };
        let message = format!("Permission denied: file {word}");
        let draft = match allowed {
            true => Draft::new(action, encode(&real), &json!({ "operation": operation })),
            false => {
                let details =
                    json!({ "operation": operation, "type": kind, "message": message, "reason": reason });
                Draft::new(Action::PermissionDenied, encode(&real), &details)
            }
        };
        self.store.write(|writer| {
            writer.update(&Sandbox { last_accessed_at: Timestamp::now(), ..writer.sandbox(&sandbox.id)? })?;
            writer.append(&sandbox.id, &[draft])
        })?;
        let refusal = (!allowed).then(|| Refusal {
            kind: kind.into(),
            target: encode(&real),
            message: message.clone(),
            reason: reason.clone(),
            hint: hint.unwrap_or_default(),
        });
        self.score(sandbox, action, &real, refusal)?;
        allowed.then_some(real).ok_or_else(|| {
            Error::new(ErrorCode::PermissionDenied, format!("{message}: {} ({reason})", show(path)))
        })
    }

    /// Shows the monitor an operation, as it would see a command's.
    fn score(&self, sandbox: &Sandbox, action: Action, real: &Path, refusal: Option<Refusal>) -> Result<()> {
        // Nothing that is allowed in its own workspace is worth a point, or the start of a supervisor.
        let is_harmless = refusal.is_none() && real.starts_with(&sandbox.root_path);
        if is_harmless || sandbox.one_off || sandbox.policy.permissions.monitor == MonitorMode::Off {
            return Ok(());
        }
        let grants = sandbox
            .policy
            .permissions
            .writable_paths()
            .filter_map(|grant| holdpen_sys::disk::real_path(grant).ok());
        let depth = grants.filter(|grant| real.starts_with(grant)).map(|grant| grant.iter().count()).max();
        let is_written = action == Action::FileWrite && refusal.is_none();
        let host_file = depth
            .filter(|_| is_written)
            .and_then(|depth| HostFile::of(&real.symlink_metadata().ok()?, depth));
        let event = Event::new(
            action,
            encode(real),
            Details { operation: "open".into(), host_file, ..Details::default() },
        );
        let caller = self.host_env.caller(sandbox, Default::default());
        self.wake(sandbox)?.score(refusal.into_iter().fold(event, Event::refused), caller)
    }

    /// A file of git's settings is judged by what it would hold too, as when a command saves it.
    fn clear_contents(&self, sandbox: &Sandbox, real: &Path, bytes: &[u8]) -> Result<()> {
        // The name may be spelt in any letter case, so only the policy can say for sure that it is none.
        let name = spelling::fold(real.file_name().unwrap_or_default().as_encoded_bytes());
        if git_config::FILE_NAMES.iter().all(|known| known.as_bytes() != name) {
            return Ok(());
        }
        let Answer { allowed, reason, hint, .. } =
            self.judge_file(sandbox, Access::Write, real, Some(bytes))?.2;
        if allowed {
            return Ok(());
        }
        let message = "Permission denied: file write";
        let details = json!({ "operation": "writeFile", "type": "file:write", "message": message, "reason": reason, "hint": hint });
        self.store.write(|writer| {
            writer.append(&sandbox.id, &[Draft::new(Action::PermissionDenied, encode(real), &details)])
        })?;
        let fix = hint.map(|hint| format!("; allow it with {hint}")).unwrap_or_default();
        Err(Error::new(ErrorCode::PermissionDenied, format!("{message}: {} ({reason}){fix}", show(real))))
    }

    fn spend_once(&self, id: &str, approval: &holdpen_model::policy::Approval) -> Result<()> {
        self.store.write(|writer| {
            let mut sandbox = writer.sandbox(id)?;
            sandbox.policy.settings.approved_once.retain(|given| given != approval);
            writer.update(&sandbox)
        })
    }
}

fn file_error(code: ErrorCode, verb: &str, path: &Path, cause: &io::Error) -> Error {
    Error::new(
        ErrorCode::of_file(cause.kind()).unwrap_or(code),
        format!("cannot {verb} {}: {cause}", show(path)),
    )
}
