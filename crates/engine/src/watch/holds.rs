//! Keeps one call waiting, on a thread of its own, while a person decides. Then it judges the call afresh.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use holdpen_model::audit::{Action, Event};
use holdpen_model::text::encode;
use holdpen_sys::no_links;
use holdpen_trap::{CallingThread, Notification, Reply, ThreadCache};
use rustix::fs::{self, Mode, OFlags};
use rustix::io::{Errno, Result};

use super::dispatch::examine;
use super::events::EventLog;
use super::judgement::{OnApproval, Outcome, PendingApproval};
use super::state::{Attached, Watch};
use crate::messages::HostChange;

/// Past this many waiting calls of one command, the answer is no.
const MOST_HELD: usize = 256;
/// A call asks once for each package that it names, and a racing thread could keep it asking.
const MOST_QUESTIONS: usize = 1024;

struct HeldCall<'a> {
    watch: &'a Watch,
    attached: &'a Attached,
    notification: Notification,
    thread: &'a CallingThread,
}

pub fn hold(
    watch: &Arc<Watch>,
    attached: &Arc<Attached>,
    mut notification: Notification,
    pending: PendingApproval,
) {
    let (identity, id) = (watch.first_policy.platform().identity, notification.trapped.thread);
    let (own_watch, own_attached, refused) =
        (Arc::clone(watch), Arc::clone(attached), [(pending.approval.clone(), false)]);
    let wait = move |notification: &Notification| {
        let thread = &ThreadCache::new(identity).get(id);
        let reply = HeldCall {
            watch: &own_watch,
            attached: &own_attached,
            notification: notification.clone(),
            thread,
        }
        .settle(pending);
        own_watch.held.fetch_sub(1, Ordering::Relaxed);
        reply
    };
    if watch.held.fetch_add(1, Ordering::Relaxed) >= MOST_HELD || notification.reply_later(wait).is_err() {
        watch.held.fetch_sub(1, Ordering::Relaxed);
        let reply = match examine(
            watch,
            attached,
            &mut notification,
            &ThreadCache::new(identity).get(id),
            &refused,
        ) {
            Outcome::Reply(reply) => reply,
            Outcome::Hold(_) => Reply::Fail(Errno::ACCESS),
        };
        notification.reply(reply);
    }
}

impl HeldCall<'_> {
    fn settle(mut self, mut pending: PendingApproval) -> Result<Reply> {
        // The reply that is due, once the watch has made the file or folder in the kernel's place.
        let (mut answers, mut done) = (Vec::new(), None);
        while answers.len() < MOST_QUESTIONS {
            let is_approved = self
                .attached
                .sink
                .ask(&pending.approval, &pending.reason, &|| self.notification.is_waiting());
            if !self.notification.is_waiting() {
                return Err(Errno::INTR);
            }
            if is_approved && let OnApproval::Delete { .. } = pending.action {
                let (policy, sink) = (&self.watch.first_policy, &*self.attached.sink);
                let log = EventLog {
                    policy,
                    sink,
                    command_id: self.watch.command_id,
                    thread: self.thread,
                    explanations: None,
                };
                log.record(Event::new(Action::FileDelete, encode(&pending.named), log.details("delete")))?;
                return self.carry_out(&pending).map(|_| Reply::DONE);
            }
            if is_approved {
                done = self.carry_out(&pending)?;
            }
            answers.push((pending.approval, is_approved));
            match examine(self.watch, self.attached, &mut self.notification, self.thread, &answers) {
                Outcome::Hold(next) => pending = next,
                // The kernel, or the broker, would find that it is there already.
                Outcome::Reply(reply @ (Reply::Proceed | Reply::Fail(Errno::EXIST))) => {
                    return Ok(done.unwrap_or(reply));
                }
                Outcome::Reply(reply) => return Ok(reply),
            }
        }
        Err(Errno::ACCESS)
    }

    /// Makes or deletes the approved path if that was asked for, and widens the wall.
    fn carry_out(&self, pending: &PendingApproval) -> Result<Option<Reply>> {
        let Self { watch, thread, .. } = *self;
        if pending.action == OnApproval::TrustCaller {
            watch.approved_programs.add(thread);
        }
        let Some(real) = pending.approval.path().filter(|_| watch.first_policy.can_widen()) else {
            return Ok(None);
        };
        let umask = thread.umask()?;
        let permitted = |mode: u32| mode & 0o777 & !umask;
        let change = match pending.action {
            OnApproval::MakeFile { .. } => Some(HostChange::MakeFile),
            OnApproval::MakeFolder { mode } => Some(HostChange::MakeFolder { mode: permitted(mode) }),
            OnApproval::Delete { is_folder } => Some(HostChange::Delete { is_folder }),
            OnApproval::Nothing | OnApproval::TrustCaller => None,
        };
        self.notification.commit()?;
        let mut widener = watch.widener.lock();
        let changed = match change.map(|change| widener.change_host(&real, change)) {
            // Another thread has made it meanwhile.
            Some(Err(Errno::EXIST)) | None => None,
            Some(handle) => Some(inode(&handle?)?),
        };
        let deleted = changed.filter(|_| matches!(pending.action, OnApproval::Delete { .. }));
        let wider = widener.widen(&pending.approval, &pending.named, deleted).map_err(|cause| {
            watch.warnings.add(format!("an approval could not take effect: {cause}"));
            Errno::ACCESS
        })?;
        *watch.policy.write() = Arc::new(wider);
        let (OnApproval::MakeFile { flags, mode }, Some(made)) = (pending.action, changed) else {
            return Ok(changed.map(|_| Reply::DONE));
        };
        // The kernel would now fail an O_EXCL. The file is opened as the command sees it, so that it is on its mount.
        let handle = self
            .attached
            .view
            .open(&real)
            .and_then(|handle| (inode(&handle)? == made).then_some(handle).ok_or(Errno::ACCESS))?;
        let kept = flags & (OFlags::RWMODE | OFlags::APPEND | OFlags::NONBLOCK | OFlags::SYNC);
        let file = fs::open(no_links::path_to(&handle), kept | OFlags::CLOEXEC, Mode::empty())?;
        fs::fchmod(&file, Mode::from_raw_mode(permitted(mode)))?;
        Ok(Some(Reply::File { file, closes_on_exec: flags.contains(OFlags::CLOEXEC) }))
    }
}

fn inode(handle: &OwnedFd) -> Result<(u64, u64)> {
    fs::fstat(handle).map(|metadata| (metadata.st_dev, metadata.st_ino))
}
