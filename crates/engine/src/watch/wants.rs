//! Tells which trapped calls need an approval, and for what.

use std::path::{Path, PathBuf};

use holdpen_model::audit::{Action, Event};
use holdpen_model::policy::Approval;
use holdpen_model::rules::{Access, Cause, Operation, Verdict, Zone};
use holdpen_model::text::{encode, show};
use holdpen_sys::seccomp::Answer;
use rustix::io::Errno;

use super::files::Judgement;
use super::view::Located;
use super::{Shape, Trap};

pub struct Want {
    pub approval: Approval,
    pub reason: String,
    /// The path as the command spelt it.
    pub named: PathBuf,
    pub deed: Deed,
}

/// What the watch does after a yes, besides widening the wall.
#[derive(Clone, Copy, PartialEq)]
pub enum Deed {
    Nothing,
    MakeFile {
        flags: u32,
        mode: u32,
    },
    MakeFolder {
        mode: u32,
    },
    Delete {
        is_folder: bool,
    },
    /// Takes what the caller goes on to start as approved too.
    TrustCaller,
}

impl Trap<'_> {
    fn want(&self, approval: Approval, what: &str, named: &Path, deed: Deed) -> Judgement {
        let program = self.caller.actor.program.rsplit('/').next().unwrap_or_default();
        let reason = format!("{program} (pid {}) {what}", self.caller.actor.pid);
        self.wanted.set(Some(Want { approval, reason, named: named.to_owned(), deed }));
        Judgement::Held
    }

    /// `None` until it has been asked for this call.
    fn answer_to(&self, approval: &Approval) -> Option<bool> {
        self.settled.iter().find(|(asked, _)| asked == approval).map(|(_, is_approved)| *is_approved)
    }

    pub(super) fn want_host(&self, approval: Approval) -> Answer {
        if self.answer_to(&approval).is_some() {
            return Answer::Fail(Errno::NETUNREACH);
        }
        self.want(approval, "wants to connect", "".as_ref(), Deed::Nothing);
        Answer::Later
    }

    /// For a path that the wall refuses. `None` leaves it at that.
    pub(super) fn want_outside(&self, located: &Located, access: Access) -> Option<Judgement> {
        // A descriptor stays on the mount that it was opened on.
        if self.watch.reach.is_none() || located.is_descriptor {
            return None;
        }
        let path = &*self.survey.as_on_the_host(located.real());
        let mut opening = self.survey.opening(access, path)?;
        let number = |index: usize| self.argument(index) as u32;
        let (what, deed) = match (self.shape?, opening.exists) {
            (Shape::Delete { path }, true) => {
                let by_flag = path.folder.is_some() && number(2) & libc::AT_REMOVEDIR as u32 != 0;
                let is_folder = by_flag || crate::wall::call_name(self.trapped.number) == Some("rmdir");
                ("wants to delete it".into(), Deed::Delete { is_folder })
            }
            (Shape::Open { flags, .. }, false) if number(flags) & libc::O_CREAT as u32 != 0 => (
                "wants to create it".into(),
                Deed::MakeFile { flags: number(flags), mode: number(flags + 1) },
            ),
            (Shape::Creat, false) => (
                "wants to create it".into(),
                Deed::MakeFile { flags: libc::O_WRONLY as u32, mode: number(1) },
            ),
            (Shape::Make { path, operation: "mkdir" }, false) => {
                ("wants to create this folder".into(), Deed::MakeFolder { mode: number(path.name? + 1) })
            }
            (
                Shape::Rename { .. }
                | Shape::Link { .. }
                | Shape::Symlink { .. }
                | Shape::Make { .. }
                | Shape::Socket(_),
                _,
            )
            | (_, false)
                if access != Access::Read =>
            {
                self.survey.opening(Access::Write, path)?;
                opening =
                    self.survey.opening(Access::Write, path.parent()?).filter(|folder| folder.exists)?;
                (
                    format!("needs the whole folder, to make or move {}", show(path.file_name()?)),
                    Deed::Nothing,
                )
            }
            (_, true) if opening.real != path => {
                (format!("wants it, by way of the link {}", show(path)), Deed::Nothing)
            }
            (_, true) => (
                if access == Access::Read { "wants to read it" } else { "wants to change it" }.into(),
                Deed::Nothing,
            ),
            (_, false) => return None,
        };
        match self.answer_to(&opening.approval) {
            None => Some(self.want(opening.approval, &what, path, deed)),
            Some(_) => None,
        }
    }

    /// Each approved folder is a mount, and no name moves between mounts. For two that lie side by side, the
    /// folder round them is asked for. After a no, the call fails as between two disks.
    pub(super) fn want_common_folder(&self, from: &Located, to: &Located) -> Judgement {
        let (from, to) = (from.real(), to.real());
        let wanted = || {
            self.watch.reach.as_ref().filter(|_| self.survey.shelter.is_none())?;
            let common = from.ancestors().find(|up| to.starts_with(up))?;
            let is_in_approved = |path: &Path| {
                let top = path.ancestors().skip(1).find(|up| up.parent() == Some(common));
                top.is_some_and(|top| {
                    self.rules.permissions.is_approved(&Approval::of_file(Access::Write, top))
                })
            };
            let is_apart =
                self.rules.files.zone(common) != Zone::Write && is_in_approved(from) && is_in_approved(to);
            let opening = is_apart.then(|| self.survey.opening(Access::Write, common))??;
            let what = "needs the whole folder, to move a file within it";
            self.answer_to(&opening.approval)
                .is_none()
                .then(|| self.want(opening.approval, what, common, Deed::Nothing))
        };
        wanted().unwrap_or(Judgement::Allowed)
    }

    /// For a path that the rules allow.
    pub(super) fn want_inside(&self, located: &Located, access: Access) -> Judgement {
        let path = located.real();
        let wanted = self
            .survey
            .held_file(access, path)
            .filter(|_| access == Access::Write || self.view.exists(located));
        match wanted.map(|wanted| (self.answer_to(&wanted), wanted)) {
            None | Some((Some(true), _)) => Judgement::Allowed,
            Some((None, wanted)) => self.want(wanted, "is held by --ask", path, Deed::Nothing),
            Some((Some(false), _)) => {
                let refusal = Verdict::deny(Cause::NotApproved).refusal(Operation::File {
                    access,
                    path,
                    host_only: false,
                });
                Judgement::Refused { refusal, is_probe: false, answer: Answer::Fail(Errno::ACCESS) }
            }
        }
    }

    /// For a program that the rules let the caller read.
    pub(super) fn want_start(&self, program: &Located, argv: &[String]) -> Judgement {
        let permissions = &self.rules.permissions;
        // The caller chooses the first argument freely, so a person is shown the program's own name.
        let zone = |path: &Path| self.rules.files.zone(path);
        let name = match program.given.file_name() {
            Some(name)
                if zone(program.real()) == Zone::Runtime
                    && matches!(zone(&program.given), Zone::Runtime | Zone::Outside) =>
            {
                encode(name)
            }
            _ => encode(&program.given),
        };
        let argv: Vec<String> = [name].into_iter().chain(argv.iter().skip(1).cloned()).collect();
        let itself = self.watch.holds_starts.then(|| Approval::of_command(&argv));
        let itself = itself.filter(|own| permissions.holds(own) && !self.watch.trusts(self.caller));
        let installs = permissions.to_install(&argv).into_iter().map(|wanted| (wanted, Deed::Nothing));
        let mut needed = itself.map(|own| (own, Deed::TrustCaller)).into_iter().chain(installs);
        match needed
            .find(|(wanted, _)| self.answer_to(wanted) != Some(true))
            .filter(|_| self.view.exists(program))
        {
            None => Judgement::Allowed,
            Some((wanted, deed)) if self.answer_to(&wanted).is_none() => {
                self.want(wanted, "wants to start it", "".as_ref(), deed)
            }
            Some((wanted, _)) => {
                if wanted.kind == holdpen_model::policy::PermissionType::InstallSystem {
                    self.watch.upheld.lock().insert(wanted.kind.word().into());
                }
                Judgement::Refused {
                    refusal: wanted.refusal(),
                    is_probe: false,
                    answer: Answer::Fail(Errno::ACCESS),
                }
            }
        }
    }

    /// Logs a deletion that the watch is about to make. `false` means that it must not.
    pub(super) fn announce_deletion(&self, path: &Path) -> bool {
        self.sink.record(Event::new(Action::FileDelete, encode(path), self.details("delete")))
    }
}
