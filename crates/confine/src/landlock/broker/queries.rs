//! Makes `stat` agree with `open`. A tool that sees a file and cannot open it gives up, where it would
//! do without one that is absent. Only names depend on this, and a racing thread may learn one.

use std::io::Write;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use holdpen_model::rules::{Access, Zone};
use holdpen_sys::no_links;
use holdpen_trap::{Located, Query, Reply, Trap, errno_of};
use rustix::fs::{self, MemfdFlags, Mode, OFlags};
use rustix::io::{Errno, Result};

use crate::brokered::status::describe;
use crate::policy::{Node, ResolvedPolicy};

pub fn answer(policy: &ResolvedPolicy, trap: Trap<'_>, at: &Located, query: Query) -> Result<Reply> {
    let path = at.real();
    if at.descriptor.is_some() || path.as_os_str().as_encoded_bytes().ends_with(b" (deleted)") {
        return Ok(Reply::Proceed);
    }
    let is_refused = |access| !policy.decide_file(access, path).allowed && trap.view.exists(at);
    match (query, own_text(policy, path)) {
        _ if !policy.shows(path) => Err(Errno::NOENT),
        (Query::Access { mode: 1.. }, _) if policy.zone(path) == Zone::Denied && trap.view.exists(at) => {
            Err(Errno::ACCESS)
        }
        (Query::Access { mode }, _) if mode & libc::W_OK != 0 && is_refused(Access::Write) => {
            Err(Errno::ROFS)
        }
        (_, Some(file)) => describe(trap, &file?, query),
        (_, None) if at.is_moved() => describe(trap, &trap.view.open(path)?, query),
        (_, None) => Ok(Reply::Proceed),
    }
}

/// One that was entered as `/tmp/NAME` keeps that name. Else `realpath` would give two paths for it, and a tool that
/// checks that a file lies beneath it would drop every file.
pub fn current_folder(policy: &ResolvedPolicy, trap: Trap<'_>, buffer: u64, room: u32) -> Result<Reply> {
    let real = trap.thread.path_of(libc::AT_FDCWD).unwrap_or_default();
    let known = policy.as_on_the_host(&real);
    let link: PathBuf = known.iter().take(3).collect();
    let was_entered_so =
        || link.read_link().is_ok_and(|target| target.is_absolute() && real.starts_with(target));
    if known == real || !known.starts_with("/tmp") || !was_entered_so() || !real.exists() {
        return Ok(Reply::Proceed);
    }
    let text = [known.as_os_str().as_encoded_bytes(), b"\0"].concat();
    if text.len() > room as usize {
        return Err(Errno::RANGE);
    }
    trap.write_back(buffer, &text).map(|()| Reply::Return(text.len()))
}

/// A read-only file in memory, for a path whose contents we provide, such as `/etc/hosts`.
pub fn own_text(policy: &ResolvedPolicy, path: &Path) -> Option<Result<OwnedFd>> {
    let Some(Node::Text { text, .. }) = policy.nodes.get(path) else { return None };
    let make = || {
        let mut file = std::fs::File::from(fs::memfd_create("holdpen", MemfdFlags::CLOEXEC)?);
        file.write_all(holdpen_model::text::decode(text).as_encoded_bytes()).map_err(errno_of)?;
        fs::fchmod(&file, Mode::from_raw_mode(0o444))?;
        fs::open(no_links::path_to(&file.into()), OFlags::CLOEXEC, Mode::empty())
    };
    Some(make())
}
