//! Tells whether a trapped call needs an approval under `--ask`, and for what.

use std::path::Path;

use holdpen_confine::{ResolvedPolicy, query};
use holdpen_model::policy::{Approval, PermissionType};
use holdpen_model::rules::{Access, Cause, Operation, Verdict, Zone};
use holdpen_model::text::{encode, show};
use holdpen_trap::{Located, Syscall, Trap};
use rustix::fs::OFlags;

use super::judgement::{Judgement, OnApproval, PendingApproval};
use super::state::{ApprovedPrograms, Notes};

pub struct ApprovalCheck<'a> {
    pub policy: &'a ResolvedPolicy,
    pub trap: Trap<'a>,
    pub call: &'a Syscall,
    /// Those that this call has had.
    pub answers: &'a [(Approval, bool)],
    pub programs: &'a ApprovedPrograms,
    pub upheld: &'a Notes,
}

impl ApprovalCheck<'_> {
    /// `None` if it has been asked for this call already.
    fn ask(
        &self,
        approval: Approval,
        what: &str,
        named: &Path,
        action: OnApproval,
    ) -> Option<PendingApproval> {
        let actor = &self.trap.thread.actor;
        let reason =
            format!("{} (pid {}) {what}", actor.program.rsplit('/').next().unwrap_or_default(), actor.pid);
        self.answer_to(&approval).is_none().then(|| PendingApproval {
            approval,
            reason,
            named: named.to_owned(),
            action,
        })
    }

    fn answer_to(&self, approval: &Approval) -> Option<bool> {
        self.answers.iter().find(|(asked, _)| asked == approval).map(|(_, is_approved)| *is_approved)
    }

    fn holds_home(&self, folder: &Path) -> bool {
        self.policy.home().starts_with(folder)
    }

    pub fn to_connect(&self, approval: Approval) -> Option<PendingApproval> {
        self.ask(approval, "wants to connect", "".as_ref(), OnApproval::Nothing)
    }

    /// For a path that the wall refuses. `None` leaves it at that.
    pub fn to_open(&self, located: &Located, access: Access) -> Option<PendingApproval> {
        // A descriptor stays on the mount that it was opened on, so no approval would change it.
        if !self.policy.can_widen() || located.descriptor.is_some() {
            return None;
        }
        let path = &*self.policy.as_on_the_host(located.real());
        let opening = query::opening(self.policy, access, path).filter(|own| !self.holds_home(&own.real))?;
        let makes_a_name = matches!(
            self.call,
            Syscall::Rename { .. }
                | Syscall::Link { .. }
                | Syscall::Symlink { .. }
                | Syscall::Make { .. }
                | Syscall::Bind { .. }
        );
        let (what, action) = match (self.call, opening.exists) {
            (Syscall::Delete { is_folder, .. }, true) => {
                ("wants to delete it".into(), OnApproval::Delete { is_folder: *is_folder })
            }
            (Syscall::Open(open), false) if open.flags.contains(OFlags::CREATE) => {
                ("wants to create it".into(), OnApproval::MakeFile { flags: open.flags, mode: open.mode })
            }
            (Syscall::Make { is_folder: true, mode, .. }, false) => {
                ("wants to create this folder".into(), OnApproval::MakeFolder { mode: *mode })
            }
            (_, exists) if access != Access::Read && (makes_a_name || !exists) => {
                query::opening(self.policy, Access::Write, path)?;
                let folder = query::opening(self.policy, Access::Write, path.parent()?)
                    .filter(|folder| folder.exists)?;
                // A file that is granted alone can be saved by a rename too.
                if self.holds_home(&folder.real) {
                    let is_saved = opening.real.is_file()
                        && matches!(self.call, Syscall::Rename { to, .. } if to.real() == located.real());
                    return is_saved.then(|| {
                        self.ask(opening.approval, "wants to replace it", path, OnApproval::Nothing)
                    })?;
                }
                let what = format!("needs the whole folder, to make or move {}", show(path.file_name()?));
                return self.ask(folder.approval, &what, path, OnApproval::Nothing);
            }
            (_, false) => return None,
            _ if opening.real != path => {
                (format!("wants it, by way of the link {}", show(path)), OnApproval::Nothing)
            }
            _ if access == Access::Read => ("wants to read it".into(), OnApproval::Nothing),
            _ => ("wants to change it".into(), OnApproval::Nothing),
        };
        self.ask(opening.approval, &what, path, action)
    }

    /// Where each approved folder is a mount, no name moves between two of them. For two that lie side by side, the
    /// folder round them is asked for. After a no, the call fails as between two disks.
    pub fn to_move(&self, from: &Path, to: &Path) -> Option<PendingApproval> {
        if !self.policy.can_widen() || !self.policy.capabilities().separates_grants {
            return None;
        }
        let common = from.ancestors().find(|up| to.starts_with(up))?;
        let is_in_approved = |path: &Path| {
            let top = path.ancestors().skip(1).find(|up| up.parent() == Some(common));
            top.is_some_and(|top| {
                self.policy.permissions().is_approved(&Approval::of_file(Access::Write, top))
            })
        };
        let is_apart = !self.holds_home(common)
            && self.policy.zone(common) != Zone::Write
            && is_in_approved(from)
            && is_in_approved(to);
        let opening = is_apart.then(|| query::opening(self.policy, Access::Write, common))??;
        self.ask(
            opening.approval,
            "needs the whole folder, to move a file within it",
            common,
            OnApproval::Nothing,
        )
    }

    /// For a path that the policy allows, which `--ask=TYPE` may hold all the same. The runtime and the private
    /// folders are never held, or no program could start.
    pub fn to_use(&self, located: &Located, access: Access) -> Judgement {
        let (path, permissions) = (located.real(), self.policy.permissions());
        if permissions.ask.types().is_empty() || !self.policy.zone(path).is_granted() {
            return Judgement::Allowed;
        }
        let wanted = Approval::of_file(access, path);
        let is_there = access == Access::Write || self.trap.view.exists(located);
        if !permissions.holds(&wanted) || !is_there || self.answer_to(&wanted) == Some(true) {
            return Judgement::Allowed;
        }
        let refusal =
            || Verdict::deny(Cause::NotApproved).refusal(Operation::File { access, path, host_only: false });
        self.ask(wanted, "is held by --ask", path, OnApproval::Nothing)
            .map_or_else(|| Judgement::forbidden(refusal()), Judgement::Held)
    }

    /// For a program that the policy lets the caller read.
    pub fn to_start(&self, program: &Located, argv: &[String]) -> Judgement {
        let (policy, permissions) = (self.policy, self.policy.permissions());
        // The caller chooses the first argument freely, so a person is shown the program's own name.
        let is_the_systems = policy.zone(program.real()) == Zone::Runtime
            && matches!(policy.zone(&program.given), Zone::Runtime | Zone::Outside);
        let name = program
            .given
            .file_name()
            .filter(|_| is_the_systems)
            .map_or_else(|| encode(&program.given), encode);
        let argv: Vec<String> = [name].into_iter().chain(argv.iter().skip(1).cloned()).collect();
        // In a stored sandbox, the approval of the command covers all that it starts.
        let holds_starts = !policy.platform().paths.owns_workspace()
            && permissions.ask.types().contains(&PermissionType::CommandExecute);
        let itself = holds_starts.then(|| Approval::of_command(&argv));
        let itself = itself.filter(|own| permissions.holds(own) && !self.programs.covers(self.trap.thread));
        let installs = permissions.to_install(&argv).into_iter().map(|wanted| (wanted, OnApproval::Nothing));
        let mut needed = itself.map(|own| (own, OnApproval::TrustCaller)).into_iter().chain(installs);
        let lacking = needed.find(|(wanted, _)| self.answer_to(wanted) != Some(true));
        let Some((wanted, action)) = lacking.filter(|_| self.trap.view.exists(program)) else {
            return Judgement::Allowed;
        };
        if let Some(pending) = self.ask(wanted.clone(), "wants to start it", "".as_ref(), action) {
            return Judgement::Held(pending);
        }
        if wanted.kind == PermissionType::InstallSystem {
            self.upheld.add(wanted.kind.word().into());
        }
        Judgement::forbidden(wanted.refusal(false))
    }
}
