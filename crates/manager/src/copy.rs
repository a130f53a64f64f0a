//! Copies between the host and a workspace. A command may be swapping links in it meanwhile, so all
//! goes through folder handles, links are copied as links, and nothing is opened that could block.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::path::Path;

use cap_fs_ext::DirExt;
use cap_std::ambient_authority;
use cap_std::fs::Dir;
use holdpen_model::audit::{Action, Draft};
use holdpen_model::sandbox::Sandbox;
use holdpen_model::text::{encode, show};
use holdpen_model::time::Timestamp;
use holdpen_model::{Error, ErrorCode, Result};
use holdpen_sys::handles;
use serde_json::json;

use crate::Manager;

const DEEPEST: usize = 256;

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
        let action = if direction == Direction::In { Action::FileWrite } else { Action::FileRead };
        let details = json!({ "operation": "cp", "hostPath": encode(host) });
        self.store.write(|writer| {
            writer.update(&Sandbox { last_accessed_at: Timestamp::now(), ..writer.sandbox(&sandbox.id)? })?;
            let target: std::path::PathBuf = sandbox.root_path.join(&inner).components().collect();
            writer.append(&sandbox.id, &[Draft::new(action, encode(target), &details)])
        })?;

        let mut copied = Copied::default();
        let mut transfer = || {
            let workspace = Dir::open_ambient_dir(&sandbox.root_path, ambient_authority())?;
            let open_inner = |path: &Path| workspace.open_dir(path);
            let open_host = |path: &Path| Dir::open_ambient_dir(path, ambient_authority());
            match direction {
                Direction::In => {
                    // The user named this path, so a link at its end means what it leads to.
                    let real =
                        if host.is_symlink() { host.canonicalize()? } else { Path::new(".").join(host) };
                    let name = host.file_name().filter(|_| !means_contents(host));
                    copy(&real, name, &open_host, &inner, &open_inner, &mut copied)
                }
                Direction::Out => {
                    let name = inner.file_name().filter(|_| !means_contents(&inner));
                    copy(&inner, name, &open_inner, &Path::new(".").join(host), &open_host, &mut copied)
                }
            }
        };
        transfer().map_err(|cause| {
            let is_missing = cause.kind() == ErrorKind::NotFound;
            let code = if is_missing { ErrorCode::FileNotFound } else { ErrorCode::FileWriteFailed };
            let (inner, host, root) = (show(&inner), show(host), &sandbox.root_path);
            let (from, to) = if direction == Direction::In { (host, inner) } else { (inner, host) };
            let fix = if is_missing {
                "check the source, and the folder that it goes to".into()
            } else {
                format!("a sandbox's path must lie in {root}")
            };
            Error::new(code, format!("cannot copy {from} to {to}: {cause}; {fix}"))
        })?;
        if direction == Direction::In {
            self.charge_storage(&sandbox.id, copied.growth)?;
        }
        Ok(copied.left_out)
    }
}

#[derive(Default)]
struct Copied {
    left_out: Vec<String>,
    /// The bytes written, less those replaced.
    growth: i64,
}

fn means_contents(path: &Path) -> bool {
    matches!(path.as_os_str().as_encoded_bytes(), [.., last, b'.'] if std::path::is_separator(char::from(*last)))
}

type Opener<'a> = &'a dyn Fn(&Path) -> io::Result<Dir>;

/// Without a `name`, the source is a folder whose contents are meant.
fn copy(
    source: &Path,
    name: Option<&OsStr>,
    open_source: Opener<'_>,
    destination: &Path,
    open_destination: Opener<'_>,
    copied: &mut Copied,
) -> io::Result<()> {
    let (from, old_name) = match name.and(source.parent().zip(source.file_name())) {
        Some((folder, name)) => (open_source(folder)?, name),
        None => (open_source(source)?, OsStr::new(".")),
    };
    let (to, new_name) =
        match (open_destination(destination), destination.parent().zip(destination.file_name())) {
            (Ok(folder), _) => (folder, name.unwrap_or(".".as_ref())),
            (Err(cause), _)
                if destination.as_os_str().as_encoded_bytes().ends_with(b"/") && !from.is_dir(old_name) =>
            {
                return Err(cause);
            }
            (Err(_), Some((folder, name))) => (open_destination(folder)?, name),
            (Err(cause), None) => return Err(cause),
        };
    copy_entry((&from, old_name), (&to, new_name), DEEPEST, copied)
}

fn copy_entry(
    (from, old_name): (&Dir, &OsStr),
    (to, new_name): (&Dir, &OsStr),
    depth_left: usize,
    copied: &mut Copied,
) -> io::Result<()> {
    let facts = from.symlink_metadata(old_name)?;
    if facts.is_dir() {
        let depth_left =
            depth_left.checked_sub(1).ok_or_else(|| io::Error::other("it is nested too deeply"))?;
        let from = from.open_dir_nofollow(old_name)?;
        let names: Vec<_> = from.entries()?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<_>>()?;
        to.create_dir(new_name).or_else(|cause| if to.is_dir(new_name) { Ok(()) } else { Err(cause) })?;
        let to = to.open_dir_nofollow(new_name)?;
        return names.iter().try_for_each(|name| copy_entry((&from, name), (&to, name), depth_left, copied));
    }
    let draft = format!(".holdpen-{}", uuid::Uuid::new_v4());
    let written = if facts.is_symlink() {
        from.read_link_contents(old_name).and_then(|target| handles::make_link(to, &target, &draft))
    } else if facts.is_file() {
        let mut old = from.open_with(old_name, &handles::reading())?;
        let mut new = to.open_with(&draft, &handles::creating(Some(&facts)))?;
        io::copy(&mut io::Read::take(&mut old, facts.len()), &mut new).map(drop)
    } else {
        copied.left_out.push(show(old_name));
        return Ok(());
    };
    let size = |name: &OsStr| to.symlink_metadata(name).map_or(0, |facts| handles::bytes_taken(&facts));
    copied.growth += size(draft.as_ref()) - size(new_name);
    written.and_then(|()| to.rename(&draft, to, new_name)).inspect_err(|_| drop(to.remove_file(&draft)))
}
