//! Reads and writes a sandbox's files from the host, under its policy. A command may be swapping links
//! meanwhile. So a path is resolved and judged first, and then opened by handles, through no link at all.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use cap_fs_ext::DirExt;
use cap_std::fs::Dir;
use holdpen_model::audit::{Action, Draft};
use holdpen_model::policy::QuotaKind;
use holdpen_model::request::RequestStatus;
use holdpen_model::rules::Access;
use holdpen_model::sandbox::Sandbox;
use holdpen_model::text::{encode, show};
use holdpen_model::time::Timestamp;
use holdpen_model::{Error, ErrorCode, Result};
use holdpen_sys::handles::{self, open_folder};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;

use crate::{Answer, Manager};

/// As base64, this much still fits a message of the server.
const LARGEST_READ: u64 = 46 << 20;
const MOST_LISTED: usize = 200_000;

/// How far the path of a file method may lead. A relative one starts in the workspace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Within {
    /// No link or `..` leads out of the workspace.
    Workspace,
    /// Also the host paths that the policy grants.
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
        let real = self.clear(sandbox, within, Access::Read, path, "readFile")?;
        let read = || {
            let file = open(&real)?;
            let (facts, mut bytes) = (file.metadata()?, Vec::new());
            if facts.is_dir() {
                return Err(io::Error::other("it is a folder; list it"));
            } else if !facts.is_file() || facts.len() > LARGEST_READ {
                return Err(io::Error::other(
                    "it is not a plain file of at most 46 MiB; copy a larger one out",
                ));
            }
            file.take(LARGEST_READ).read_to_end(&mut bytes).map(|_| bytes)
        };
        read().map_err(|cause| trouble(ErrorCode::FileNotFound, "read", path, &cause))
    }

    /// By name.
    pub fn read_dir(&self, sandbox: &Sandbox, within: Within, path: &Path) -> Result<Vec<FileInfo>> {
        let real = self.clear(sandbox, within, Access::Read, path, "readDir")?;
        list(&real).map_err(|cause| trouble(ErrorCode::FileNotFound, "list", path, &cause))
    }

    /// Makes the folders above it, and replaces it in one step. It counts against the storage quota.
    pub fn write_file(&self, sandbox: &Sandbox, within: Within, path: &Path, bytes: &[u8]) -> Result<()> {
        sandbox.check_active()?;
        let real = self.clear(sandbox, within, Access::Write, path, "writeFile")?;
        // It may have waited for an approval meanwhile.
        self.store.sandbox(&sandbox.id)?.check_active()?;
        let old = real.symlink_metadata().map_or(0, |facts| facts.len());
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
        let growth = replace(&real, bytes)
            .map_err(|cause| trouble(ErrorCode::FileWriteFailed, "write", path, &cause))?;
        self.charge_storage(&sandbox.id, growth)
    }

    /// A folder of the workspace for a command to start in. It is made if it is missing.
    pub fn working_folder(&self, sandbox: &Sandbox, path: &Path) -> Result<PathBuf> {
        let real = self.survey(sandbox)?.locate(path, true);
        if real.starts_with(&sandbox.root_path) && open_folder(&real).is_ok() {
            return Ok(real);
        }
        let real = self.clear(sandbox, Within::Workspace, Access::Write, path, "mkdir")?;
        make_folder(&real)
            .map(|_| real)
            .map_err(|cause| trouble(ErrorCode::FileWriteFailed, "make", path, &cause))
    }

    /// Judges and logs the operation, and returns the resolved path. Under `ask` it waits for an answer.
    fn clear(
        &self,
        sandbox: &Sandbox,
        within: Within,
        access: Access,
        path: &Path,
        operation: &str,
    ) -> Result<PathBuf> {
        if path.as_os_str().len() >= 4096 || path.as_os_str().as_encoded_bytes().contains(&0) {
            return Err(Error::invalid("the path is longer than 4,095 bytes or holds NUL; correct it"));
        }
        let mut survey = self.survey(sandbox)?;
        let (real, Answer { allowed, mut reason, needs, .. }) =
            self.judge_file(sandbox, &mut survey, access, path);
        if holdpen_sys::disk::is_misleading(&real) || holdpen_sys::disk::is_misleading(path) {
            return Err(Error::invalid(format!(
                "Windows would take {} for another file or a device; rename it",
                show(path)
            )));
        }
        let is_granted = survey.rules.files.zone(&real).is_granted();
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
        allowed.then_some(real).ok_or_else(|| {
            Error::new(ErrorCode::PermissionDenied, format!("{message}: {} ({reason})", show(path)))
        })
    }

    fn spend_once(&self, id: &str, approval: &holdpen_model::policy::Approval) -> Result<()> {
        self.store.write(|writer| {
            let mut sandbox = writer.sandbox(id)?;
            sandbox.policy.settings.approved_once.retain(|given| given != approval);
            writer.update(&sandbox)
        })
    }
}

fn trouble(code: ErrorCode, verb: &str, path: &Path, cause: &io::Error) -> Error {
    Error::new(code, format!("cannot {verb} {}: {cause}", show(path)))
}

fn open(real: &Path) -> io::Result<File> {
    let (folder, name) = real.parent().zip(real.file_name()).unwrap_or((real, ".".as_ref()));
    Ok(open_folder(folder)?.open_with(name, &handles::reading())?.into_std())
}

fn make_folder(real: &Path) -> io::Result<Dir> {
    let mut nearest = real.ancestors().map(|up| (up, open_folder(up)));
    let (top, opened) = nearest
        .find(|(_, opened)| !opened.as_ref().is_err_and(|cause| cause.kind() == ErrorKind::NotFound))
        .ok_or(ErrorKind::NotFound)?;
    real.iter().skip(top.iter().count()).try_fold(opened?, |folder, name| {
        match handles::make_folder(&folder, name.as_ref()) {
            Err(cause) if cause.kind() != ErrorKind::AlreadyExists => Err(cause),
            _ => folder.open_dir_nofollow(name),
        }
    })
}

/// Returns the bytes that the disk has gained.
fn replace(real: &Path, bytes: &[u8]) -> io::Result<i64> {
    let (parent, name) = real.parent().zip(real.file_name()).ok_or(ErrorKind::InvalidInput)?;
    let (folder, draft) = (make_folder(parent)?, format!(".holdpen-{}", uuid::Uuid::new_v4()));
    let old = folder.symlink_metadata(name).ok();
    let mut file = folder.open_with(&draft, &handles::creating(old.as_ref().filter(|old| old.is_file())))?;
    let written = file
        .write_all(bytes)
        .and_then(|()| file.sync_data())
        .and_then(|()| folder.rename(&draft, &folder, name));
    written.inspect_err(|_| _ = folder.remove_file(&draft))?;
    Ok(handles::bytes_taken(&file.metadata()?) - old.as_ref().map_or(0, handles::bytes_taken))
}

fn list(real: &Path) -> io::Result<Vec<FileInfo>> {
    let mut files = Vec::new();
    for entry in open_folder(real)?.entries()? {
        let entry = entry?;
        let Ok(facts) = entry.metadata() else { continue };
        if files.len() >= MOST_LISTED {
            return Err(io::Error::other("it has more than 200,000 entries; list it with a command"));
        }
        files.push(FileInfo {
            name: encode(entry.file_name()),
            is_directory: facts.is_dir(),
            size: facts.len(),
            modified_at: facts.modified().map_or(UNIX_EPOCH, |time| time.into_std().max(UNIX_EPOCH)).into(),
        });
    }
    files.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(files)
}
