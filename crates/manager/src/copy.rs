//! Copies between the host and a workspace: one side packs the tree, and the other unpacks it.

use std::io::{self, BufReader, BufWriter, ErrorKind};
use std::path::{Path, PathBuf};

use holdpen_backends::file_ops::{End, FileOperation, Runner, Unpacked};
use holdpen_model::audit::{Action, Draft};
use holdpen_model::sandbox::Sandbox;
use holdpen_model::text::{encode, show};
use holdpen_model::time::Timestamp;
use holdpen_model::{Context, Error, ErrorCode, RawPath, RawString, Result};
use serde_json::json;

use crate::Manager;

/// Which way a copy goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the host to the workspace.
    In,
    /// From the workspace to the host.
    Out,
}

impl Manager {
    /// As `cp -r`. `inner` is relative to the workspace, or absolute within it. Returns the names of
    /// the special files that it left out.
    pub fn copy(
        &self,
        sandbox: &Sandbox,
        direction: Direction,
        inner: &Path,
        host: &Path,
    ) -> Result<Vec<String>> {
        let inner = inner.strip_prefix(&sandbox.root_path).unwrap_or(inner);
        let inner = Path::new(".").join(inner);
        self.check_host_side(sandbox, direction, &inner, host)?;
        let action = if direction == Direction::In { Action::FileWrite } else { Action::FileRead };
        let details = json!({ "operation": "cp", "hostPath": encode(host) });
        self.store.write(|writer| {
            writer.update(&Sandbox { last_accessed_at: Timestamp::now(), ..writer.sandbox(&sandbox.id)? })?;
            let target: PathBuf = sandbox.root_path.join(&inner).components().collect();
            writer.append(&sandbox.id, &[Draft::new(action, encode(target), &details)])
        })?;

        let runner = if direction == Direction::In { self.writer(sandbox)? } else { self.runner(sandbox) };
        let copied = transfer(&runner, &sandbox.root_path, direction, &inner, host)?.map_err(|cause| {
            let is_missing = cause.kind() == ErrorKind::NotFound;
            let code = if is_missing { ErrorCode::FileNotFound } else { ErrorCode::FileWriteFailed };
            let (inner, host, root) = (show(&inner), show(host), &sandbox.root_path);
            let (from, to) = if direction == Direction::In { (host, inner) } else { (inner, host) };
            let fix = if is_missing {
                "check the source, and the folder that it goes to".into()
            } else {
                format!("`cp` reaches only the sandbox's workspace, so its path must lie in {root}")
            };
            Error::new(code, format!("cannot copy {from} to {to}: {cause}; {fix}"))
        })?;
        if direction == Direction::In {
            self.charge_storage(&sandbox.id, copied.growth)?;
        }
        Ok(copied.left_out)
    }

    /// holdpen's own folders hold every owner's workspace, the log's key and the user's policy.
    fn check_host_side(
        &self,
        sandbox: &Sandbox,
        direction: Direction,
        inner: &Path,
        host: &Path,
    ) -> Result<()> {
        let name = inner
            .file_name()
            .filter(|_| direction == Direction::Out && host.is_dir() && !means_contents(inner));
        let path = resolved(&self.host_env.folders.current.join(host).join(name.unwrap_or_default()));
        let within_own = path.strip_prefix(resolved(&self.home().sandboxes())).ok().is_some_and(|rest| {
            let mut names = rest.iter().map(|name| name.to_str().unwrap_or_default());
            let other = names.next().and_then(|id| self.store.sandbox(id).ok());
            names.next() == Some("workspace") && other.is_some_and(|other| other.owner == sandbox.owner)
        });
        let settings = Some(self.host_env.own_settings()).filter(|_| direction == Direction::Out);
        let mut guarded = [self.home().root().into()].into_iter().chain(settings).map(|own| resolved(&own));
        match guarded.find(|own| !within_own && (path.starts_with(own) || own.starts_with(&path))) {
            None => Ok(()),
            Some(own) => Err(Error::new(
                ErrorCode::PermissionDenied,
                format!(
                    "a copy of {} would reach {}, which is holdpen's own; name a folder beside that",
                    show(&path),
                    show(&own)
                ),
            )),
        }
    }
}

/// With the links of the part that exists followed.
fn resolved(path: &Path) -> PathBuf {
    let real = |up: &Path| Some(holdpen_sys::disk::real_path(up).ok()?.join(path.strip_prefix(up).ok()?));
    path.ancestors().find_map(real).unwrap_or_else(|| path.into())
}

fn means_contents(path: &Path) -> bool {
    matches!(path.as_os_str().as_encoded_bytes(), [.., last, b'.'] if std::path::is_separator(char::from(*last)))
}

/// `runner` does the workspace's side.
pub(crate) fn transfer(
    runner: &Runner<'_>,
    workspace: &Path,
    direction: Direction,
    inner: &Path,
    host: &Path,
) -> Result<io::Result<Unpacked>> {
    let named = if direction == Direction::In { host } else { inner };
    let name = named.file_name().filter(|_| !means_contents(named)).map(RawString::new);
    // The user named this path, so a link at its end means what it leads to.
    let real = (direction == Direction::In && host.is_symlink()).then(|| host.canonicalize());
    let outside = match real.unwrap_or_else(|| Ok(Path::new(".").join(host))) {
        Ok(path) => End { root: None, path: RawPath(path) },
        Err(cause) => return Ok(Err(cause)),
    };
    let inside = End { root: Some(RawPath::new(workspace)), path: RawPath::new(inner) };
    let (source, destination) =
        if direction == Direction::In { (outside, inside) } else { (inside, outside) };
    let ((input, output), is_whole) = (io::pipe().cannot("make a pipe")?, name.is_some());
    let pack = move |by: &Runner<'_>| {
        by.run_with::<()>(
            FileOperation::Pack { source, is_whole },
            &mut io::empty(),
            &mut BufWriter::new(output),
        )
    };
    let unpack = move |by: &Runner<'_>| {
        by.run_with(FileOperation::Unpack { destination, name }, &mut BufReader::new(input), &mut io::sink())
    };
    let (packed, unpacked) = match direction {
        Direction::In => beside(pack, || unpack(runner))?,
        Direction::Out => beside(unpack, || pack(runner)).map(|(unpacked, packed)| (packed, unpacked))?,
    };
    // When one side fails, the other only sees its pipe close.
    match (packed?, unpacked?) {
        (Err(cause), _) if cause.kind() != ErrorKind::BrokenPipe => Ok(Err(cause)),
        (_, unpacked) => Ok(unpacked),
    }
}

fn beside<H: Send + 'static, T>(
    here: impl FnOnce(&Runner<'_>) -> H + Send + 'static,
    there: impl FnOnce() -> T,
) -> Result<(H, T)> {
    let thread = std::thread::Builder::new().spawn(|| here(&Runner::Here)).cannot("start a thread")?;
    let theirs = there();
    Ok((thread.join().map_err(|_| Error::failed("the copy broke off"))?, theirs))
}
