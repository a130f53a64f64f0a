//! Keeps one call waiting, on a thread of its own, while a person decides. Then it judges the call afresh.

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use holdpen_sys::seccomp::{Answer, Trapped};
use rustix::fs::{self, Mode, OFlags};
use rustix::io::{Errno, Result};

use super::caller::{Caller, Callers};
use super::wants::{Deed, Want};
use super::{Post, Watch};
use crate::orders::HostChange;

/// Past this many waiting calls of one command, the answer is no.
const MOST_HELD: usize = 256;
/// A call asks once for each package that it names, and a racing thread could keep it asking.
const MOST_QUESTIONS: usize = 1024;

/// What the watch has already done in the kernel's place.
enum Done {
    Nothing,
    Everything,
    Opened { file: OwnedFd, closes_on_exec: bool },
}

impl Watch {
    pub(super) fn hold(self: &Arc<Self>, post: &Arc<Post>, trapped: Trapped, want: Want) {
        let (watch, own_post, refused) =
            (Arc::clone(self), Arc::clone(post), [(want.approval.clone(), false)]);
        let wait = move || {
            let answer = watch.settle(&own_post, &trapped, want).unwrap_or_else(Answer::Fail);
            own_post.listener.answer(trapped.id, answer);
            watch.held.fetch_sub(1, Ordering::Relaxed);
        };
        if self.held.fetch_add(1, Ordering::Relaxed) >= MOST_HELD
            || std::thread::Builder::new().spawn(wait).is_err()
        {
            self.held.fetch_sub(1, Ordering::Relaxed);
            let (answer, again) = self.examine(
                post,
                &Callers::new(self.shared.identity).get(trapped.thread),
                &trapped,
                &refused,
            );
            post.listener.answer(trapped.id, again.map_or(answer, |_| Answer::Fail(Errno::ACCESS)));
        }
    }

    fn settle(&self, post: &Post, trapped: &Trapped, mut want: Want) -> Result<Answer> {
        let (caller, mut settled, mut done) =
            (Callers::new(self.shared.identity).get(trapped.thread), Vec::new(), Done::Nothing);
        let is_waiting = || post.listener.is_waiting(trapped.id);
        while settled.len() < MOST_QUESTIONS {
            let is_approved = post.sink.ask(&want.approval, &want.reason, &is_waiting);
            if !is_waiting() {
                return Err(Errno::INTR);
            }
            if is_approved && let Deed::Delete { .. } = want.deed {
                let is_logged =
                    self.with_trap(post, &caller, trapped, &[], |trap| trap.announce_deletion(&want.named));
                return if is_logged {
                    self.carry_out(post, &caller, &want).map(|_| Answer::Succeed)
                } else {
                    Err(Errno::IO)
                };
            }
            if is_approved {
                done = self.carry_out(post, &caller, &want)?;
            }
            settled.push((want.approval, is_approved));
            match (self.examine(post, &caller, trapped, &settled), &done) {
                ((_, Some(next)), _) => want = next,
                // The deputy finds that it has been made already.
                ((Answer::Proceed | Answer::Fail(Errno::EXIST), _), Done::Everything) => {
                    return Ok(Answer::Succeed);
                }
                (
                    (Answer::Proceed | Answer::Fail(Errno::EXIST), _),
                    Done::Opened { file, closes_on_exec },
                ) => {
                    return post
                        .listener
                        .answer_with(trapped.id, file, *closes_on_exec)
                        .map(|()| Answer::Later);
                }
                ((answer, _), _) => return Ok(answer),
            }
        }
        Err(Errno::ACCESS)
    }

    fn carry_out(&self, post: &Post, caller: &Caller, want: &Want) -> Result<Done> {
        if want.deed == Deed::TrustCaller && Some(&caller.actor.pid) != self.first_pid.get() {
            self.trusted.lock().extend(caller.lineage().next());
        }
        let Some((real, reach)) = want.approval.path().zip(self.reach.as_ref()) else {
            return Ok(Done::Nothing);
        };
        let mut reach = reach.lock();
        let umask = reach.umask();
        let permitted = |mode: u32| mode & 0o777 & !umask;
        let change = match want.deed {
            Deed::MakeFile { .. } => Some(HostChange::MakeFile),
            Deed::MakeFolder { mode } => Some(HostChange::MakeFolder { mode: permitted(mode) }),
            Deed::Delete { is_folder } => Some(HostChange::Delete { is_folder }),
            Deed::Nothing | Deed::TrustCaller => None,
        };
        let changed = match change.map(|change| reach.change_host(&real, change)) {
            // Another thread has made it meanwhile.
            Some(Err(Errno::EXIST)) | None => None,
            Some(handle) => Some(inode(&handle?)?),
        };
        let deleted = changed.filter(|_| matches!(want.deed, Deed::Delete { .. }));
        let survey = reach.widen(&want.approval, &want.named, deleted, self.points.lock().as_ref()).map_err(
            |cause| {
                self.troubles.lock().insert(format!("an approval could not take effect: {cause}"));
                Errno::ACCESS
            },
        )?;
        *self.survey.write() = Arc::new(survey);
        match (want.deed, changed) {
            // The kernel would now fail an O_EXCL. The file is opened on the sandbox's own mount.
            (Deed::MakeFile { flags, mode }, Some(made)) => {
                let handle = post
                    .view
                    .open(&real, false)
                    .and_then(|handle| (inode(&handle)? == made).then_some(handle).ok_or(Errno::ACCESS))?;
                let flags = OFlags::from_bits_retain(flags);
                let kept = flags & (OFlags::RWMODE | OFlags::APPEND | OFlags::NONBLOCK | OFlags::SYNC);
                let file = fs::open(
                    format!("/proc/self/fd/{}", handle.as_raw_fd()),
                    kept | OFlags::CLOEXEC,
                    Mode::empty(),
                )?;
                fs::fchmod(&file, Mode::from_raw_mode(permitted(mode)))?;
                Ok(Done::Opened { file, closes_on_exec: flags.contains(OFlags::CLOEXEC) })
            }
            (_, Some(_)) => Ok(Done::Everything),
            (_, None) => Ok(Done::Nothing),
        }
    }

    /// Whether an approved program is the caller, or one of its ancestors.
    pub(super) fn trusts(&self, caller: &Caller) -> bool {
        let trusted = self.trusted.lock();
        !trusted.is_empty() && caller.lineage().any(|process| trusted.contains(&process))
    }
}

fn inode(handle: &OwnedFd) -> Result<(u64, u64)> {
    fs::fstat(handle).map(|facts| (facts.st_dev, facts.st_ino))
}
