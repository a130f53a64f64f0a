//! Opens, makes, moves and deletes what the policy allows and the ruleset does not cover: a name in a split folder,
//! an approved path, a file of our own making. All else is left to the kernel, where Landlock judges it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use holdpen_model::rules::Zone;
use holdpen_sys::no_links;
use holdpen_trap::{Ending, Located, Open, Reply, Syscall, Trap, View};
use rustix::fs::{self, FileType, Mode, OFlags};
use rustix::io::{Errno, Result};

use super::queries::own_text;
use super::terminals::Terminals;
use crate::brokered::rights::{changeable, is_own_device, may_change, may_read, plain_file};
use crate::brokered::{names, open};
use crate::landlock::coverage::Coverage;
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
        let is_allowed = || if writes { may_change(policy, path) } else { may_read(policy, path) };
        if call.how.is_some() && policy.platform().brokers_openat2() {
            let is_host_only = policy.zone(path) == Zone::Private && !is_allowed();
            return match is_own_device(path) || is_allowed() {
                true => open::open(trap, call),
                false => Err(if is_host_only { Errno::NOSYS } else { Errno::NOENT }),
            };
        }
        // Whoever opens `/tmp` to go on from there to a grant needs the host's.
        if at.given == Path::new("/tmp")
            && !writes
            && policy.granted().any(|(grant, _)| grant.starts_with("/tmp"))
            && at.is_moved()
        {
            return fs::open("/tmp", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty()).map(hand_over);
        }
        // Landlock does not judge O_PATH, which gives no access.
        if (call.flags.contains(OFlags::PATH) && !at.is_moved()) || path.starts_with("/proc") {
            return Ok(Reply::Proceed);
        }
        if let Some(terminal) = self.terminals.open(trap, path, call.flags) {
            return terminal.map(hand_over);
        }
        let is_covered =
            !at.is_moved() && self.coverage.covers(path, if writes { Right::Write } else { Right::Read });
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
        let is_covered = |at: &&Located| !at.is_moved() && self.coverage.covers(folder_of(at), Right::Write);
        let is_allowed = |at: &&Located| may_change(policy, at.real()) && may_change(policy, folder_of(at));
        // Landlock refuses what is not allowed, such as a hard link to a file that is only readable.
        if names.iter().all(is_covered) || !names.iter().all(is_allowed) {
            let is_there = matches!(call, Syscall::Make { at, .. } if trap.view.exists(at));
            // Left to the kernel, a name that is kept elsewhere would mean the host's.
            let is_moved = names.iter().any(|at| at.is_moved());
            return if is_there {
                Err(Errno::EXIST)
            } else if is_moved {
                Err(Errno::XDEV)
            } else {
                Ok(Reply::Proceed)
            };
        }
        // A folder that holds a glob's match may be renamed, but not into a folder that has a Landlock rule: the rule
        // would then cover the match too.
        if takes_away
            && names.iter().any(is_covered)
            && names.iter().any(|at| !is_covered(at) && holds_denied(policy, trap.view, at.real()))
        {
            return Err(Errno::BUSY);
        }
        names::change(policy, trap, call).map(|()| Reply::DONE)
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
