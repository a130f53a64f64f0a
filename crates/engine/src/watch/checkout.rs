//! Lets git check out a protected file, such as `.vscode/settings.json`, in a version that is older than the sandbox.
//!
//! git deletes the file, creates it, writes it, and calls `fstat`. Here the deletion waits, the new file is one in
//! memory, and at the `fstat` its text is looked up in the history. Only then is the real file written, in place, so
//! that the wall round it stays.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use holdpen_confine::WATCHED_DESCRIPTOR;
use holdpen_model::OrLog;
use holdpen_model::audit::{Action, Event};
use holdpen_model::rules::{Access, Cause, Operation, PROTECTED_NAMES, Zone};
use holdpen_model::text::{decode, encode};
use holdpen_sys::{files, no_links, status};
use holdpen_trap::{Located, Query, Reply, Syscall, errno_of};
use parking_lot::Mutex;
use rustix::fs::{self, AtFlags, CWD, MemfdFlags, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};

use super::events::EventLog;
use super::paths::PathJudge;
use crate::git_history::History;

const LARGEST_FILE: u64 = 4 << 20;

#[derive(Default)]
pub struct Checkout {
    /// They are read at git's first call, before it can move a ref.
    histories: OnceLock<Vec<History>>,
    pending: Mutex<Option<Pending>>,
}

/// A file that git takes for deleted, or for written anew.
struct Pending {
    pid: u32,
    path: PathBuf,
    /// With the mode that git asked for.
    draft: Option<(File, u32)>,
}

impl Checkout {
    /// `None` for a call that goes its usual way.
    pub fn intercept(
        &self,
        judge: &PathJudge<'_>,
        log: &EventLog<'_>,
        call: &Syscall,
    ) -> Option<Result<Reply>> {
        let (policy, actor) = (judge.policy, &judge.trap.thread.actor);
        let is_git =
            actor.program.ends_with("/git") && policy.zone(decode(&actor.program).as_ref()) == Zone::Runtime;
        let since = judge.began.filter(|_| is_git && policy.permissions().ask.types().is_empty())?;
        self.histories.get_or_init(|| {
            let writable = policy.granted().filter(|(_, is_writable)| *is_writable).take(16);
            writable.filter_map(|(grant, _)| History::around(grant, since)).collect()
        });
        let (step, mut pending) = (Step { checkout: self, judge, log }, self.pending.lock());
        let is_for = |pending: &Pending, at: &Located| pending.path == at.real() && pending.draft.is_none();
        let is_replaced = matches!((call, &*pending), (Syscall::Open(open), Some(own)) if open.writes() && is_for(own, &open.at));
        // Between those steps git reads its objects, and makes no other change.
        let only_reads = match call {
            Syscall::Open(open) => !open.writes(),
            Syscall::Stat { at, .. } => at.descriptor != Some(WATCHED_DESCRIPTOR),
            other => other.subject().is_none(),
        };
        let has_died = |own: &mut Pending| {
            own.pid != actor.pid && judge.trap.view.kind(Path::new(&format!("/proc/{}", own.pid))).is_none()
        };
        pending.take_if(has_died);
        if let Some(done) = pending.take_if(|own| own.pid == actor.pid && !only_reads)
            && !is_replaced
        {
            let written = step.finish(done);
            if let (Some(file), Syscall::Stat { at, query }) = (written, call)
                && at.descriptor == Some(WATCHED_DESCRIPTOR)
            {
                return Some(step.describe(&file, *query));
            }
        }
        let at =
            call.subject().filter(|at| !only_reads && pending.is_none() && step.may_be_tracked(at.real()))?;
        let (path, pid) = (at.real().to_owned(), actor.pid);
        match call {
            // Text that no commit has is never lost.
            Syscall::Delete { is_folder: false, .. } => {
                let text = files::read_through_no_link(&path, LARGEST_FILE).ok()?;
                step.history_has(&path, Some(&text), false)
                    .then(|| *pending = Some(Pending { pid, path, draft: None }))?;
                Some(Ok(Reply::DONE))
            }
            Syscall::Delete { .. } => Some(Err(Errno::NOTEMPTY)),
            Syscall::Make { is_folder: true, mode, .. } if step.history_has(&path, None, true) => {
                let made = step.on_the_host(&path, |folder, name| {
                    fs::mkdirat(folder, name, Mode::from_raw_mode(mode & 0o777))
                });
                Some(made.map(|()| Reply::DONE))
            }
            Syscall::Open(open)
                if open.flags.contains(OFlags::CREATE | OFlags::EXCL)
                    && (is_replaced || !judge.trap.view.exists(at)) =>
            {
                judge.trap.thread.handle(WATCHED_DESCRIPTOR).is_err().then_some(())?;
                let mut hand_over = || {
                    let draft = judge.trap.act(|| fs::memfd_create("checkout", MemfdFlags::CLOEXEC))?;
                    let mode = open.mode & 0o777 & !judge.trap.thread.umask()?;
                    judge.trap.notification.put(&draft, WATCHED_DESCRIPTOR, true)?;
                    *pending = Some(Pending { pid, path: path.clone(), draft: Some((draft.into(), mode)) });
                    Ok(Reply::Return(WATCHED_DESCRIPTOR as usize))
                };
                Some(hand_over())
            }
            _ => None,
        }
    }
}

/// One trapped call of git.
struct Step<'a> {
    checkout: &'a Checkout,
    judge: &'a PathJudge<'a>,
    log: &'a EventLog<'a>,
}

impl Step<'_> {
    /// Hooks and the policy's own files are protected too, and stay out of this.
    fn may_be_tracked(&self, path: &Path) -> bool {
        let verdict = self.judge.policy.decide_file(Access::Write, path);
        matches!(verdict.cause, Cause::Protected(rule) if PROTECTED_NAMES.iter().any(|name| rule.ends_with(name)))
    }

    /// With `only_the_users`, a ref does not count if it was written while another sandbox could write there.
    fn history_has(&self, path: &Path, text: Option<&[u8]>, only_the_users: bool) -> bool {
        let thread = self.judge.trap.thread;
        let around = self
            .checkout
            .histories
            .get()
            .into_iter()
            .flatten()
            .filter(|history| path.starts_with(&history.root));
        let nearest = around.max_by_key(|history| history.root.as_os_str().len());
        let Some(history) = nearest else { return false };
        let doubted =
            if only_the_users { self.judge.sink.times_of_commands(&history.root) } else { Some(Vec::new()) };
        let git = PathBuf::from(decode(&thread.actor.program));
        doubted.is_some_and(|doubted| history.has(&git, thread.identity(), &doubted, path, text))
    }

    fn on_the_host<T>(
        &self,
        path: &Path,
        work: impl FnOnce(std::os::fd::OwnedFd, &Path) -> Result<T>,
    ) -> Result<T> {
        self.judge
            .trap
            .thread
            .identity()
            .acting(|| no_links::open_parent(CWD, path).and_then(|(folder, name)| work(folder, name)))
    }

    /// Makes the change real, or logs its refusal. Returns the file that it wrote.
    fn finish(&self, Pending { path, draft, .. }: Pending) -> Option<File> {
        let (policy, access) =
            (self.judge.policy, if draft.is_some() { Access::Write } else { Access::Delete });
        let action = if draft.is_some() { Action::FileWrite } else { Action::FileDelete };
        let event = Event::new(action, encode(&path), self.log.details("checkout"));
        let text = draft
            .as_ref()
            .and_then(|(draft, _)| contents(draft))
            .filter(|text| self.history_has(&path, Some(text), true));
        // A name that is deleted loses any mount that is on it, which --strict does not accept.
        if text.is_none() && (draft.is_some() || policy.is_strict()) {
            let refusal = policy.decide_file(access, &path).refusal(Operation::File {
                access,
                path: &path,
                host_only: false,
            });
            self.log.record(event.refused(refusal)).or_log("log a refused checkout");
            return None;
        }
        self.log.record(event).ok()?;
        let Some((text, (_, mode))) = text.zip(draft) else {
            return self
                .on_the_host(&path, |folder, name| fs::unlinkat(folder, name, AtFlags::empty()))
                .or_log("delete a protected file")
                .and(None);
        };
        let write = |folder, name: &Path| {
            let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC | OFlags::NONBLOCK | OFlags::CLOEXEC;
            let mut file = File::from(fs::openat2(
                folder,
                name,
                flags,
                Mode::from_raw_mode(mode),
                ResolveFlags::NO_SYMLINKS,
            )?);
            file.write_all(&text).map_err(errno_of)?;
            fs::fchmod(&file, Mode::from_raw_mode(mode)).map(|()| file)
        };
        self.on_the_host(&path, write).or_log("write a protected file")
    }

    /// git keeps these figures in its index, and would take the real file for changed if they were the draft's.
    fn describe(&self, file: &File, query: Query) -> Result<Reply> {
        let (buffer, bytes) = match query {
            Query::Stat { buffer } => (buffer, status::stat(file)),
            Query::Statx { buffer, mask } => (buffer, status::statx(file, mask)),
            _ => return Ok(Reply::Proceed),
        };
        self.judge.trap.write_back(buffer, &bytes.map_err(errno_of)?).map(|()| Reply::DONE)
    }
}

fn contents(draft: &File) -> Option<Vec<u8>> {
    let mut text =
        vec![0; Some(draft.metadata().ok()?.len()).filter(|length| *length <= LARGEST_FILE)? as usize];
    draft.read_exact_at(&mut text, 0).ok().map(|()| text)
}
