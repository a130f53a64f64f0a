//! Judges and records the calls that name files.

use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use holdpen_model::audit::{Action, Details, Event};
use holdpen_model::risk::HostFile;
use holdpen_model::rules::{Access, Cause, Operation, Refusal, Verdict, Zone, is_optional_setting};
use holdpen_model::text::{encode, show};
use holdpen_sys::seccomp::Answer;
use rustix::fs::OFlags;
use rustix::io::{Errno, Result};

use super::Trap;
use super::caller::LONGEST_PATH;
use super::shapes::{self, Follow, PathAt, Shape};
use super::view::Located;

/// What a call does to one path.
#[derive(Clone, Copy, PartialEq)]
pub enum Intent {
    Use(Access),
    /// Writes it, and makes it if it is missing.
    WriteOrMake,
    /// Fails by itself if it exists.
    Make,
}

pub enum Judgement {
    Allowed,
    /// Not allowed, but there is nothing to be refused.
    Missing,
    /// It is judged again once a person has answered.
    Held,
    Refused {
        refusal: Refusal,
        is_probe: bool,
        answer: Answer,
    },
}

impl Judgement {
    /// The first refusal among two.
    pub fn then(self, next: impl FnOnce() -> Self) -> Self {
        if matches!(self, Self::Allowed) { next() } else { self }
    }
}

impl Trap<'_> {
    pub(super) fn file_call(&self, shape: Shape) -> Result<Answer> {
        let (write, delete) = (Intent::Use(Access::Write), Intent::Use(Access::Delete));
        match shape {
            Shape::Open { path, flags } => self.open(path, self.argument(flags)),
            Shape::Creat => self.open(shapes::plain(0), (libc::O_CREAT | libc::O_WRONLY) as u64),
            Shape::OpenHow => self.open(shapes::at(0), self.caller.word(self.argument(2))?),
            Shape::Make { path, operation } => {
                self.one(path, false, Intent::Make, Action::FileWrite, self.details(operation))
            }
            Shape::Delete { path } => {
                self.one(path, false, delete, Action::FileDelete, self.details("delete"))
            }
            Shape::Change { path, operation, follow, mode } => {
                let follow = self.follows(follow);
                let mode = mode.map(|mode| format!("{:04o}", self.argument(mode) & 0o7777));
                self.one(path, follow, write, Action::FileWrite, Details { mode, ..self.details(operation) })
            }
            Shape::Start { path, argv } => {
                let details =
                    Details { argv: self.caller.arguments(self.argument(argv))?, ..self.details("exec") };
                self.one(path, true, Intent::Use(Access::Read), Action::Spawn, details)
            }
            Shape::Rename { from, to, flags } => {
                self.rename(from, to, flags.map_or(0, |flags| self.argument(flags)))
            }
            Shape::Link { from, to, flags } => {
                self.link(from, to, flags.map_or(0, |flags| self.argument(flags)))
            }
            Shape::Symlink { to } => self.symlink(to),
            Shape::Allocate => self.allocate(),
            Shape::Look { path, .. } => match self.look(path) {
                None if self.watch.deputy.is_some() => self.look_without_mounts(path),
                answer => Ok(answer.unwrap_or(Answer::Proceed)),
            },
            Shape::Socket(_) | Shape::Deputy(_) => Err(Errno::NOSYS),
        }
    }

    pub(super) fn follows(&self, follow: Follow) -> bool {
        match follow {
            Follow::ByFlags(flags) => self.argument(flags) as i32 & libc::AT_SYMLINK_NOFOLLOW == 0,
            fixed => matches!(fixed, Follow::Always),
        }
    }

    /// Logged only where it has led to a question.
    fn look(&self, path: PathAt) -> Option<Answer> {
        self.watch.reach.as_ref()?;
        let located = self.locate(path, true).ok()??;
        match self.judge(&located, Intent::Use(Access::Read)) {
            Judgement::Held => Some(Answer::Later),
            refused @ Judgement::Refused { answer: Answer::Proceed, .. } if !self.settled.is_empty() => {
                Some(self.conclude(&located, refused, Action::FileRead, self.details("stat")))
            }
            _ => None,
        }
    }

    fn open(&self, path: PathAt, flags: u64) -> Result<Answer> {
        let flags = OFlags::from_bits_retain(flags as u32);
        let writes = flags.intersects(OFlags::WRONLY | OFlags::RDWR | OFlags::TRUNC);
        let (intent, action) = match () {
            () if flags.contains(OFlags::PATH) => (Intent::Use(Access::Read), Action::FileRead),
            () if flags.contains(OFlags::CREATE) => (Intent::WriteOrMake, Action::FileWrite),
            () if writes => (Intent::Use(Access::Write), Action::FileWrite),
            () => (Intent::Use(Access::Read), Action::FileRead),
        };
        if flags.contains(OFlags::TMPFILE) {
            self.watch.shared.meter.expect_nameless_file();
        }
        let follow = !flags.contains(OFlags::NOFOLLOW) && !flags.contains(OFlags::CREATE | OFlags::EXCL);
        let lists =
            flags.contains(OFlags::DIRECTORY) && !flags.contains(OFlags::PATH) && action == Action::FileRead;
        self.one(path, follow, intent, action, self.details(if lists { "list" } else { "open" }))
    }

    fn one(
        &self,
        path: PathAt,
        follow: bool,
        intent: Intent,
        action: Action,
        details: Details,
    ) -> Result<Answer> {
        let Some(located) = self.locate(path, follow)? else {
            return self.see_through(Answer::Proceed, &Located::nowhere(), None);
        };
        let missing = located.is_known_missing()
            && matches!(intent, Intent::Use(_))
            && self.survey.stand_in(located.real()).is_none();
        self.see_through(
            self.conclude(&located, self.judge(&located, intent), action, Details { missing, ..details }),
            &located,
            None,
        )
    }

    pub(super) fn locate(&self, path: PathAt, follow: bool) -> Result<Option<Located>> {
        let folder = path.folder.map_or(libc::AT_FDCWD, |folder| self.argument(folder) as i32);
        let name = path.name.map(|name| self.caller.string(self.argument(name), LONGEST_PATH)).transpose()?;
        let located = self.view.locate(self.caller, folder, &name.unwrap_or_else(OsString::new), follow)?;
        Ok(located.map(|located| match self.survey.moved(located.real()) {
            Some(place) => located.moved_to(place),
            None => located,
        }))
    }

    /// Whether the command can tell that it is there.
    pub(super) fn is_inside(&self, path: &Path) -> bool {
        self.survey.shows(path) && self.view.kind(path).is_some()
    }

    fn is_on_host(&self, path: &Path) -> bool {
        let is_here =
            !path.symlink_metadata().is_err_and(|error| error.kind() != std::io::ErrorKind::PermissionDenied);
        let is_contained = self.survey.shelter.as_ref().is_some_and(|shelter| shelter.owns_machine);
        let is_the_images = || {
            matches!(self.rules.files.zone(path), Zone::Runtime | Zone::SystemFolder)
                || path.starts_with("/dev")
        };
        is_here || (is_contained && !is_the_images() && self.sink.host_has(path))
    }

    pub(super) fn conclude(
        &self,
        located: &Located,
        judgement: Judgement,
        action: Action,
        details: Details,
    ) -> Answer {
        let judgement = judgement.then(|| match action {
            Action::FileRead => self.want_inside(located, Access::Read),
            Action::FileWrite | Action::FileRename => self.want_inside(located, Access::Write),
            Action::FileDelete => self.want_inside(located, Access::Delete),
            Action::Spawn => self.want_start(located, &details.argv),
            _ => Judgement::Allowed,
        });
        let takes_away = matches!(action, Action::FileDelete | Action::FileRename)
            && matches!(judgement, Judgement::Allowed);
        let host_file = takes_away.then(|| self.host_file(located.real())).flatten();
        let details = Details { resolved: located.resolved().map(encode), host_file, ..details };
        let mut event = Event::new(action, encode(&located.given), details);
        match judgement {
            Judgement::Allowed if matches!(action, Action::FileWrite | Action::FileDelete) => {
                let answer = self.weigh(located.real(), &event.details.operation);
                self.record(event, answer)
            }
            Judgement::Allowed => self.record(event, Answer::Proceed),
            Judgement::Held => Answer::Later,
            Judgement::Missing => {
                event.details.missing = true;
                self.record(event, Answer::Proceed)
            }
            Judgement::Refused { refusal, is_probe, answer } => {
                (event.details.probe, event.details.missing) = (is_probe, false);
                let answer = if answer == Answer::Proceed {
                    self.as_the_wall_would(located.real(), action)
                } else {
                    answer
                };
                self.record(event.refused(refusal), answer)
            }
        }
    }

    fn host_file(&self, path: &Path) -> Option<HostFile> {
        let Cause::WriteGrant(grant) = self.verdict(Access::Write, path).cause else { return None };
        let facts = path.symlink_metadata().ok()?;
        // Where no birth is recorded, the last change is the nearest that a command cannot set back.
        let changed = || {
            UNIX_EPOCH.checked_add(Duration::new(facts.ctime().try_into().ok()?, facts.ctime_nsec() as u32))
        };
        let born = facts.created().ok().or_else(changed)?.into();
        Some(HostFile { born, is_folder: facts.is_dir(), grant_depth: grant.iter().count() })
    }

    pub(super) fn verdict(&self, access: Access, path: &Path) -> Verdict {
        self.rules.decide(Operation::File { access, path, host_only: false })
    }

    pub(super) fn judge(&self, located: &Located, intent: Intent) -> Judgement {
        let path = located.real();
        let (access, makes) = match intent {
            Intent::Use(access) => (access, false),
            Intent::WriteOrMake | Intent::Make => (Access::Write, true),
        };
        let verdict = self.verdict(access, path);
        let is_private = verdict.cause == Cause::Private && !path.starts_with("/proc");
        if verdict.allowed && !is_private {
            return Judgement::Allowed;
        }
        let exists = self.view.exists(located) && self.survey.shows(path);
        if exists && (verdict.allowed || intent == Intent::Make) {
            return Judgement::Allowed;
        }
        // A new file needs only its folder.
        let needed = path.parent().filter(|_| makes && !exists).unwrap_or(path);
        let is_inside = exists || (makes && self.is_inside(needed));
        if verdict.allowed && (is_inside || !self.survey.hides_the_hosts(path)) {
            return Judgement::Allowed;
        }
        let (path, needed) = (&*self.survey.as_on_the_host(path), &*self.survey.as_on_the_host(needed));
        let operation = Operation::File { access, path, host_only: is_private };
        let verdict = self.rules.decide(operation);
        if !is_inside && (verdict.allowed || !self.is_on_host(needed)) {
            return Judgement::Missing;
        }
        if is_inside && is_guard(&verdict) {
            return self.uphold(access, path, &verdict);
        }
        // The wall refuses this one, in the way that programs expect: it is absent, or read-only.
        let could_be_probe =
            access == Access::Read || is_private || path.iter().any(|name| name == "__pycache__");
        let was_named =
            || self.caller.was_started_with(path.file_name().unwrap_or_default().as_encoded_bytes());
        let is_probe = could_be_probe && is_optional_setting(path) && !was_named();
        let held = (!is_probe).then(|| self.want_outside(located, access)).flatten();
        held.unwrap_or_else(|| {
            let mut refusal = verdict.refusal(operation);
            // What does not exist cannot be granted.
            if needed != path && !self.is_on_host(path) {
                refusal.hint =
                    verdict.refusal(Operation::File { access, path: needed, host_only: is_private }).hint;
            }
            Judgement::Refused { refusal, is_probe, answer: Answer::Proceed }
        })
    }

    /// Refuses by a denial or a protection, which the wall may not cover.
    pub(super) fn uphold(&self, access: Access, path: &Path, verdict: &Verdict) -> Judgement {
        let is_walled = match &self.watch.deputy {
            Some(deputy) => !deputy.coverage.covers(path, access != Access::Read),
            None => self.view.is_walled(path, access == Access::Read),
        };
        if !is_walled {
            let mut upheld = self.watch.upheld.lock();
            let rule = match &verdict.cause {
                Cause::Denial(rule) => format!("--deny {}", show(rule)),
                Cause::Protected(rule) => format!("protected {rule}"),
                _ => show(path),
            };
            if upheld.len() < 100 {
                upheld.insert(rule);
            }
        }
        let refusal = verdict.refusal(Operation::File { access, path, host_only: false });
        Judgement::Refused { refusal, is_probe: false, answer: Answer::Fail(Errno::ACCESS) }
    }
}

/// Whether the refusal rests on a denial or a protection, and not on the lack of a grant.
pub fn is_guard(verdict: &Verdict) -> bool {
    !verdict.allowed && matches!(verdict.cause, Cause::Denial(_) | Cause::Protected(_))
}
