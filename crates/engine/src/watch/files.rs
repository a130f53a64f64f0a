//! Judges and logs the calls that name files.

use std::path::Path;

use holdpen_model::audit::{Action, Details, Event};
use holdpen_model::risk::HostFile;
use holdpen_model::rules::{Access, Cause, Zone};
use holdpen_model::text::encode;
use holdpen_trap::{Change, Located, Open, Query, Syscall};
use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;

use super::events::EventLog;
use super::judgement::{Judgement, Stop};
use super::own_sockets::OwnSockets;
use super::paths::{Intent, PathJudge};
use super::private_files::PrivateFiles;
use super::{git, moves, storage};
use crate::meter::Meter;

const READ: Intent = Intent::Use(Access::Read);
const WRITE: Intent = Intent::Use(Access::Write);

#[derive(Clone, Copy)]
pub struct FileCalls<'a> {
    pub judge: &'a PathJudge<'a>,
    pub log: &'a EventLog<'a>,
    pub meter: &'a Meter,
    pub own_sockets: &'a OwnSockets,
    pub private_files: &'a PrivateFiles,
}

impl FileCalls<'_> {
    /// `Ok` lets the call go on to the broker.
    pub fn check(&self, call: &Syscall) -> Result<(), Stop> {
        let (judge, details) = (self.judge, |operation| self.log.details(operation));
        // A descriptor that is open on no file, such as a pipe.
        if call.subject().is_some_and(|at| !at.real().is_absolute()) {
            return Ok(());
        }
        match call {
            Syscall::Open(open) => self.open(open),
            Syscall::Exec { at, argv } => {
                let parent = (!at.is_known_missing()).then(|| judge.trap.thread.parent()).flatten();
                self.one(at, READ, Action::Spawn, Details { argv: argv.clone(), parent, ..details("exec") })
            }
            Syscall::Make { at, is_folder, .. } => self.one(
                at,
                Intent::Make,
                Action::FileWrite,
                details(if *is_folder { "mkdir" } else { "mknod" }),
            ),
            Syscall::Delete { at, .. } => {
                self.one(at, Intent::Use(Access::Delete), Action::FileDelete, details("delete"))
            }
            Syscall::Change { at, change } => self.change(at, change),
            Syscall::Rename { from, to, flags } => self.rename(from, to, *flags),
            // libgit2 saves a file by `link`, and goes on to `rename` after this error.
            Syscall::Link { to, .. }
                if judge.policy.git_config(to.real()).is_some() && judge.trap.view.exists(to) =>
            {
                Err(Errno::EXIST.into())
            }
            Syscall::Link { from, to } => {
                self.own_sockets.follow(judge.trap.view, from.real(), to.real());
                let details = Details { to: Some(encode(&from.given)), ..details("link") };
                self.conclude(to, moves::link(judge, from, to), Action::FileWrite, details)
            }
            // `ln -s FILE FOLDER` tries the folder's own name first, and goes on by this error.
            Syscall::Symlink { at, .. }
                if judge.policy.zone(at.real()).is_granted()
                    && judge.trap.view.kind(at.real()) == Some(FileType::Directory) =>
            {
                Err(Errno::EXIST.into())
            }
            Syscall::Symlink { target, at } => self.conclude(
                at,
                moves::symlink(judge, at),
                Action::FileWrite,
                Details { to: Some(encode(target)), ..details("symlink") },
            ),
            Syscall::Stat { at, query }
                if (judge.policy.can_widen() || judge.policy.permissions().explain)
                    && !matches!(query, Query::Other) =>
            {
                self.stat(at)
            }
            Syscall::Allocate { descriptor, mode, start, length } => Ok(storage::before_allocation(
                self.meter,
                judge.trap.thread,
                *descriptor,
                *mode,
                *start,
                *length,
            )?),
            _ => Ok(()),
        }
    }

    fn open(&self, open @ Open { at, flags, .. }: &Open) -> Result<(), Stop> {
        if flags.contains(OFlags::TMPFILE) {
            self.meter.expect_nameless_file();
        }
        if open.writes() {
            let intent = if flags.contains(OFlags::CREATE) { Intent::WriteOrMake } else { WRITE };
            return self.one(at, intent, Action::FileWrite, self.log.details("open"));
        }
        let lists = flags.contains(OFlags::DIRECTORY) && !flags.contains(OFlags::PATH);
        self.one(at, READ, Action::FileRead, self.log.details(if lists { "list" } else { "open" }))
    }

    fn change(&self, at: &Located, change: &Change) -> Result<(), Stop> {
        let details = match change {
            Change::Mode(mode) => {
                Details { mode: Some(format!("{:04o}", mode & 0o7777)), ..self.log.details("chmod") }
            }
            Change::Owner { .. } => self.log.details("chown"),
            Change::Size(_) => self.log.details("truncate"),
            // Not every isolation traps the others, so they are logged only where they are refused.
            _ => {
                return match self.judge.judge(at, WRITE) {
                    Judgement::Allowed | Judgement::Missing => Ok(()),
                    // `touch` tries this after a refused `open`, which has been logged.
                    _ if !self.judge.is_inside(at.real()) => Err(Errno::NOENT.into()),
                    refused => self.conclude(at, refused, Action::FileWrite, self.log.details("attribute")),
                };
            }
        };
        self.one(at, WRITE, Action::FileWrite, details)
    }

    fn rename(&self, from: &Located, to: &Located, flags: u32) -> Result<(), Stop> {
        let exchanges = flags & libc::RENAME_EXCHANGE != 0;
        let (judge, view) = (self.judge, self.judge.trap.view);
        let judgement =
            moves::rename(judge, from, to, exchanges).then(|| moves::out_of_sight(judge, from, to));
        if exchanges {
            self.own_sockets.follow(view, to.real(), from.real());
        }
        self.own_sockets.follow(view, from.real(), to.real());
        if matches!(judgement, Judgement::Allowed) {
            storage::before_change(self.meter, judge.trap, to.real(), "rename")?;
            self.private_files.add(judge.policy, to);
        }
        let replaces = !exchanges && flags & libc::RENAME_NOREPLACE == 0 && !to.is_known_missing();
        let leaves_grants = judge.policy.zone(to.real()) == Zone::Private;
        let details = Details {
            to: Some(encode(&to.given)),
            resolved_to: to.resolved().map(encode),
            exchanges,
            host_file: self.host_file(from.real()).map(|file| HostFile { leaves_grants, ..file }),
            replaced: replaces.then(|| self.host_file(to.real())).flatten(),
            ..self.log.details("rename")
        };
        self.conclude(from, judgement, Action::FileRename, details)
    }

    /// `cp` and `ls` give up after a failed `stat`, so a person is asked already then. It is logged only after a no, or
    /// to explain it to a program that was given this name.
    fn stat(&self, at: &Located) -> Result<(), Stop> {
        // Agents look for package managers in the likes of `/opt` as they start.
        let is_a_search = || {
            !self.judge.policy.agent().is_empty()
                && at.real().iter().count() == 2
                && !self.judge.was_named(at.real())
        };
        if self.judge.is_inside(at.real()) || is_a_search() {
            return Ok(());
        }
        let is_explained = || self.judge.policy.permissions().explain && self.judge.was_named(at.real());
        match self.judge.judge(at, READ) {
            Judgement::Held(pending) => Err(Stop::Hold(pending)),
            refused @ Judgement::Refused { errno: None, .. }
                if !self.judge.approvals.answers.is_empty() || is_explained() =>
            {
                self.conclude(at, refused, Action::FileRead, self.log.details("stat"))
            }
            _ => Ok(()),
        }
    }

    fn one(&self, at: &Located, intent: Intent, action: Action, details: Details) -> Result<(), Stop> {
        let missing = at.is_known_missing()
            && matches!(intent, Intent::Use(_))
            && !self.judge.policy.provides(at.real());
        let changes_contents =
            action == Action::FileWrite && matches!(&*details.operation, "open" | "truncate" | "mknod");
        let judgement = self
            .judge
            .judge(at, intent)
            .then(|| if changes_contents { git::write_in_place(self.judge, at) } else { Judgement::Allowed });
        self.conclude(at, judgement, action, Details { missing, ..details })
    }

    /// Holds an allowed call if `--ask` names its type, and otherwise logs the judgement.
    pub fn conclude(
        &self,
        at: &Located,
        judgement: Judgement,
        action: Action,
        details: Details,
    ) -> Result<(), Stop> {
        let PathJudge { policy, trap, broker, approvals, .. } = *self.judge;
        let access = match action {
            Action::FileWrite | Action::FileRename => Access::Write,
            Action::FileDelete => Access::Delete,
            _ => Access::Read,
        };
        let judgement = judgement.then(|| match action {
            Action::Spawn => approvals.to_start(at, &details.argv),
            Action::Connect => Judgement::Allowed,
            _ => approvals.to_use(at, access),
        });
        let takes_away = matches!(action, Action::FileDelete | Action::FileRename)
            && matches!(judgement, Judgement::Allowed);
        if takes_away {
            self.private_files.remove(policy, at);
        } else if matches!(judgement, Judgement::Allowed)
            && matches!(&*details.operation, "open" | "mkdir")
            && access == Access::Write
        {
            // `mkdir -p` tries every folder on its way.
            if details.operation == "open" || !trap.view.exists(at) {
                self.private_files.add(policy, at);
            }
        }
        let overwrites = action == Action::FileWrite && matches!(&*details.operation, "open" | "truncate");
        let host_file = match judgement {
            Judgement::Allowed if action == Action::FileRename => details.host_file,
            Judgement::Allowed if takes_away || (overwrites && !at.is_known_missing()) => {
                self.host_file(at.real())
            }
            _ => None,
        };
        let mut event = Event::new(
            action,
            encode(&at.given),
            Details { resolved: at.resolved().map(encode), host_file, ..details },
        );
        let errno = match judgement {
            Judgement::Held(pending) => return Err(Stop::Hold(pending)),
            Judgement::Allowed if matches!(action, Action::FileWrite | Action::FileDelete) => {
                storage::before_change(self.meter, trap, at.real(), &event.details.operation).err()
            }
            Judgement::Allowed => None,
            Judgement::Missing => {
                event.details.missing = true;
                None
            }
            Judgement::Refused { refusal, is_probe, errno } => {
                (event.details.probe, event.details.missing) = (is_probe, false);
                event = event.refused(refusal);
                errno.or_else(|| broker.refusal(policy, trap.view, access, at.real()))
            }
        };
        self.log.record(event)?;
        errno.map_or(Ok(()), |errno| Err(errno.into()))
    }

    /// What the monitor needs to tell whose file is about to go.
    fn host_file(&self, path: &Path) -> Option<HostFile> {
        let Cause::WriteGrant(grant) = self.judge.policy.decide_file(Access::Write, path).cause else {
            return None;
        };
        HostFile::of(&path.symlink_metadata().ok()?, grant.iter().count())
    }
}
