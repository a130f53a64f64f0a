//! Opens, makes, moves and deletes what the policy allows and the ruleset does not cover: a name in a split folder,
//! an approved path, a file of our own making. All else is left to the kernel, where Landlock judges it.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use holdpen_model::rules::{Access, Zone};
use holdpen_sys::no_links;
use holdpen_trap::{Ending, Located, Open, Reply, Syscall, Trap, View};
use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, RenameFlags};
use rustix::io::{Errno, Result};

use super::queries::own_text;
use super::rights::{changeable, may_change};
use super::terminals::Terminals;
use crate::landlock::coverage::Coverage;
use crate::open::{self, NewMode};
use crate::plan::{Plan, Right};
use crate::policy::ResolvedPolicy;

pub struct Files {
    pub coverage: Coverage,
    /// In folded case, where the file system ignores it.
    pins: BTreeSet<PathBuf>,
    terminals: Terminals,
}

impl Files {
    pub fn new(plan: &Plan) -> Self {
        let pins = plan.pins.iter().map(|pin| pin.0.clone()).collect();
        Self { coverage: Coverage::of(&plan.rules), pins, terminals: Terminals::default() }
    }

    pub fn open(&self, policy: &ResolvedPolicy, trap: Trap<'_>, call: &Open) -> Result<Reply> {
        let (at, path, writes) = (&call.at, call.at.real(), call.writes());
        let hand_over = |file| Reply::File { file, closes_on_exec: call.flags.contains(OFlags::CLOEXEC) };
        if let Some(file) = (!writes).then(|| own_text(policy, path)).flatten() {
            return file.map(hand_over);
        }
        let is_allowed =
            || if writes { may_change(policy, path) } else { policy.decide_file(Access::Read, path).allowed };
        if call.how.is_some() && policy.platform().brokers_openat2() {
            let is_device = policy.zone(path) == Zone::Private && path.starts_with("/dev");
            return if is_device || is_allowed() { open::open(trap, call) } else { Err(Errno::NOENT) };
        }
        // Landlock does not judge O_PATH, which gives no access.
        if call.flags.contains(OFlags::PATH) || path.starts_with("/proc") {
            return Ok(Reply::Proceed);
        }
        if let Some(terminal) = self.terminals.open(trap, path, call.flags) {
            return terminal.map(hand_over);
        }
        let is_covered =
            !at.is_moved && self.coverage.covers(path, if writes { Right::Write } else { Right::Read });
        if is_covered || path.starts_with("/dev/pts") || !is_allowed() {
            return Ok(Reply::Proceed);
        }
        match at.named_descriptor().filter(|_| !trap.view.exists(at)) {
            // `/proc/self/fd/N` opens a deleted file again.
            Some(descriptor) => {
                let handle = changeable(policy, trap, descriptor).and_then(plain_file)?;
                let flags = (call.flags | OFlags::CLOEXEC) - OFlags::CREATE;
                trap.act(|| fs::open(no_links::path_to(&handle), flags, Mode::empty())).map(hand_over)
            }
            None => open::open(trap, call),
        }
    }

    /// For a call that adds, moves or removes these names.
    pub fn change_names(
        &self,
        policy: &ResolvedPolicy,
        trap: Trap<'_>,
        call: &Syscall,
        names: &[&Located],
    ) -> Result<Reply> {
        if names.iter().any(|at| at.ending == Ending::Dots) {
            return Ok(Reply::Proceed);
        }
        let takes_away = matches!(call, Syscall::Delete { .. } | Syscall::Rename { .. });
        if takes_away && names.iter().any(|at| self.is_pinned(policy, at.real())) {
            return Err(Errno::BUSY);
        }
        let is_covered = |at: &&Located| !at.is_moved && self.coverage.covers(folder_of(at), Right::Write);
        let is_allowed = |at: &&Located| may_change(policy, at.real()) && may_change(policy, folder_of(at));
        // Landlock refuses what is not allowed, such as a hard link to a file that is only readable.
        if names.iter().all(is_covered) || !names.iter().all(is_allowed) {
            let is_there = matches!(call, Syscall::Make { at, .. } if trap.view.exists(at));
            return if is_there { Err(Errno::EXIST) } else { Ok(Reply::Proceed) };
        }
        // A folder that is split for a glob's match is not pinned. But beneath a rule, that match would be open.
        if takes_away
            && names.iter().any(is_covered)
            && names.iter().any(|at| !is_covered(at) && holds_denied(policy, trap.view, at.real()))
        {
            return Err(Errno::BUSY);
        }
        make_call(policy, trap, call).map(|()| Reply::DONE)
    }

    /// Whether the path is pinned, or holds one that is. With mounts, Linux gives `EBUSY` for the same paths.
    fn is_pinned(&self, policy: &ResolvedPolicy, path: &Path) -> bool {
        let path = policy.files().folded(path);
        self.pins
            .range::<Path, _>((std::ops::Bound::Included(&*path), std::ops::Bound::Unbounded))
            .next()
            .is_some_and(|pin| pin.starts_with(&path))
    }
}

fn folder_of(at: &Located) -> &Path {
    at.real().parent().unwrap_or(at.real())
}

fn plain_file(handle: OwnedFd) -> Result<OwnedFd> {
    (FileType::from_raw_mode(fs::fstat(&handle)?.st_mode) == FileType::RegularFile)
        .then_some(handle)
        .ok_or(Errno::ACCESS)
}

fn holds_denied(policy: &ResolvedPolicy, view: &View, path: &Path) -> bool {
    let may_hold = policy.files().has_globs() && view.kind(path) == Some(FileType::Directory);
    let mut waiting: Vec<PathBuf> = may_hold.then(|| path.to_owned()).into_iter().collect();
    while let Some(folder) = waiting.pop() {
        let Ok(entries) = view.list(&folder) else { return true };
        for (name, is_folder) in entries {
            if policy.zone(&folder.join(&name)) == Zone::Denied {
                return true;
            }
            waiting.extend(is_folder.then(|| folder.join(name)));
        }
    }
    false
}

/// Each name is reached by a handle on its folder, which is opened through no link.
fn make_call(policy: &ResolvedPolicy, trap: Trap<'_>, call: &Syscall) -> Result<()> {
    let on = |at: &Located, work: &dyn Fn(&OwnedFd, &OsStr) -> Result<()>| {
        trap.act(|| trap.view.open_entry(at).and_then(|(folder, name)| work(&folder, &name)))
    };
    match call {
        Syscall::Make { at, is_folder, mode } => {
            let (kind, mode) = (
                FileType::from_raw_mode(if mode & libc::S_IFMT == 0 { libc::S_IFREG } else { *mode }),
                NewMode::of(trap, *mode)?,
            );
            on(at, &|folder, name| {
                match kind {
                    _ if *is_folder => fs::mkdirat(folder, name, mode.requested),
                    FileType::Fifo | FileType::RegularFile => {
                        fs::mknodat(folder, name, kind, mode.requested, 0)
                    }
                    _ => Err(Errno::PERM),
                }?;
                mode.correct(|| no_links::open(folder, name.as_ref()))
            })
        }
        Syscall::Delete { at, is_folder } => on(at, &|folder, name| {
            fs::unlinkat(folder, name, if *is_folder { AtFlags::REMOVEDIR } else { AtFlags::empty() })
        }),
        Syscall::Symlink { target, at } => on(at, &|folder, name| fs::symlinkat(target, folder, name)),
        Syscall::Rename { from, to, flags } => on(from, &|old_folder, old_name| {
            let (folder, name) = trap.view.open_entry(to)?;
            fs::renameat_with(old_folder, old_name, folder, name, RenameFlags::from_bits_retain(*flags))
        }),
        Syscall::Link { from, to } => match from.named_descriptor() {
            // So a file that was made with O_TMPFILE gets its name.
            Some(descriptor) => {
                let handle = changeable(policy, trap, descriptor).and_then(plain_file)?;
                on(to, &|folder, name| {
                    fs::linkat(CWD, no_links::path_to(&handle), folder, name, AtFlags::SYMLINK_FOLLOW)
                })
            }
            None => on(from, &|old_folder, old_name| {
                let (folder, name) = trap.view.open_entry(to)?;
                fs::linkat(old_folder, old_name, folder, name, AtFlags::empty())
            }),
        },
        _ => Err(Errno::NOSYS),
    }
}
