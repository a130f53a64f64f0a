//! Learns what a command needs. It runs behind the wall as any other, and each of its requests gets a yes.

use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use holdpen_model::audit::{Details, Entry};
use holdpen_model::policy::{
    Approval, Ask, AuditLevel, Folders, HostRule, HttpRule, MonitorMode, PermissionType,
};
use holdpen_model::rules::Refusal;
use holdpen_model::text::{decode, encode, printable};
use holdpen_model::{Context, OrLog, Result};
use holdpen_store::Filter;

use super::from_policy::portable;
use super::needs::{Needs, objection};
use super::{CALLS, HOSTS, PolicyDraft, REQUESTS, SOCKETS, UNPROTECTED, WRITE};
use crate::saved::{ProjectFile, SavedPolicies};
use crate::{Backend, Decision, Error, Manager, Sandbox, Sources};

const GLANCE: Duration = Duration::from_millis(4);

/// What was asked for, with the asker's reason.
type Asked = Vec<(Approval, String)>;

pub struct Learner {
    alive: mpsc::Sender<()>,
    thread: JoinHandle<Asked>,
}

impl Learner {
    /// Makes a run ask for all that it lacks, and never be suspended.
    pub fn adjust(sources: &mut Sources) -> Result<()> {
        let given = &mut sources.flags.permissions;
        if given.ask.is_some()
            || matches!(
                sources.backend.unwrap_or(Backend::OF_THIS_HOST),
                Backend::Docker | Backend::Kubernetes | Backend::None
            )
        {
            return Err(Error::invalid(
                "`learn` opens paths while its command runs, and answers by itself; leave out --ask, and use the backend native, firejail or wsl",
            ));
        }
        (given.ask, given.monitor) = (Some(Ask::Outside(true)), Some(MonitorMode::Alert));
        Ok(())
    }

    /// Answers the requests of the command that has this ticket.
    pub fn start(ticket: String) -> Result<Self> {
        let (manager, (alive, heard)) = (Manager::open()?, mpsc::channel());
        let attend = move || {
            let mut asked = Asked::new();
            while heard.recv_timeout(GLANCE) == Err(RecvTimeoutError::Timeout) {
                for request in
                    manager.store.pending_for(&ticket).or_log("read the pending requests").unwrap_or_default()
                {
                    let refusal = match request.approval.path() {
                        Some(path) => objection(&path, &manager.host_env.folders),
                        None => (!request.approval.kind.is_network())
                            .then(|| "only paths and hosts are learnt".into()),
                    };
                    if manager
                        .answer(&request.id, &refusal.map_or(Decision::ApproveOnce, Decision::Deny))
                        .is_ok()
                    {
                        asked.push((request.approval, request.reason.unwrap_or_default()));
                    }
                }
            }
            asked
        };
        Ok(Self { alive, thread: std::thread::Builder::new().spawn(attend).cannot("start a thread")? })
    }

    /// Call it once the command has ended. For a `project`, the draft has only what the saved policy lacks.
    pub fn finish(
        self,
        manager: &Manager,
        sandbox: &Sandbox,
        project: Option<&ProjectFile>,
    ) -> Result<PolicyDraft> {
        drop(self.alive);
        let mut sandbox = sandbox.clone();
        (sandbox.policy.permissions.ask, sandbox.policy.permissions.monitor) = Default::default();
        let mut lessons = Lessons::new(manager, &sandbox, project)?;
        for (Approval { kind, target }, reason) in self.thread.join().unwrap_or_default() {
            lessons.take(
                kind.word(),
                &target,
                reason.split(' ').next().unwrap_or_default(),
                reason.contains("create"),
            );
        }
        let line =
            manager.store.commands(&sandbox.id)?.pop().map(|command| command.command).unwrap_or_default();
        lessons.conclude(manager, false, format!("Learnt from: {line}"))
    }
}

impl Manager {
    /// Its policy, with what would have spared it each refusal in its log.
    #[doc(hidden)]
    pub fn learn_from(&self, sandbox: &Sandbox, project: Option<&ProjectFile>) -> Result<PolicyDraft> {
        if sandbox.policy.permissions.audit == AuditLevel::Off || sandbox.backend() == Backend::None {
            return Err(Error::invalid(
                "its log holds no refusals, since it had `--audit off` or no wall; run it again with a log",
            ));
        }
        let title = format!(
            "The policy of {}, with what it was refused. The command chose what to try, so read each new line.",
            sandbox.name
        );
        Lessons::new(self, sandbox, project)?.conclude(self, true, title)
    }
}

struct Lessons<'a> {
    sandbox: &'a Sandbox,
    folders: Folders,
    draft: PolicyDraft,
    /// What a `run` has without any flag.
    saved: Option<PolicyDraft>,
    paths: Needs,
}

impl<'a> Lessons<'a> {
    fn new(manager: &Manager, sandbox: &'a Sandbox, project: Option<&ProjectFile>) -> Result<Self> {
        let (host_env, mut folders) = (&manager.host_env, manager.host_env.folders_under(sandbox.backend()));
        folders.current = project.map_or(folders.current, |file| file.folder().into());
        let draft_of = |sandbox: &Sandbox| {
            let profiles = sandbox
                .policy
                .settings
                .profiles
                .iter()
                .map(|name| host_env.rules_of(&host_env.profile(name)?));
            Ok::<_, Error>(PolicyDraft::of(sandbox, &profiles.collect::<Result<Vec<_>>>()?, &folders))
        };
        let saved = || {
            let sources =
                Sources { saved: SavedPolicies::find(manager.home(), host_env)?, ..Sources::default() };
            let (policy, _) = crate::run::policy(sources, host_env)?.finish()?;
            draft_of(&Sandbox { policy, one_off: true, ..sandbox.clone() })
        };
        let (draft, saved) = (draft_of(sandbox)?, project.map(|_| saved()).transpose()?);
        Ok(Self { sandbox, draft, saved, folders, paths: Needs::default() })
    }

    fn take(&mut self, kind: &str, target: &str, program: &str, is_new: bool) {
        let path = PathBuf::from(decode(target));
        match kind.parse() {
            Ok(PermissionType::FileRead) => self.paths.add(&path, false, format!("{program} read it")),
            Ok(PermissionType::FileWrite) if is_new && path.exists() => {
                // To make it again takes its folder.
                match path.parent().filter(|folder| objection(folder, &self.folders).is_none()) {
                    Some(folder) => self.paths.add(folder, true, format!("{program} made something in it")),
                    None => {
                        self.paths.add(&path, true, format!("{program} made it; it must exist to be granted"))
                    }
                }
            }
            Ok(PermissionType::FileWrite) => self.paths.add(&path, true, format!("{program} wrote there")),
            Ok(PermissionType::FileDelete) => self.paths.add(
                path.parent().unwrap_or(&path),
                true,
                format!("{program} deleted something in it"),
            ),
            Ok(PermissionType::NetworkRequest) if target.parse::<HttpRule>().is_ok() => {
                self.draft.add(REQUESTS, target.replace('*', "%2A"), "the command sent it", true);
            }
            // A command chooses the name that it looks up, and must not choose a wildcard.
            Ok(kind)
                if kind.opens_a_host()
                    && target.parse::<HostRule>().is_ok_and(|rule| rule.exact().is_some()) =>
            {
                self.draft.add(HOSTS, target, format!("{program} connected to it"), true);
            }
            _ => self.draft.notes.push(format!("No rule can allow {kind} {}.", printable(target))),
        }
    }

    fn take_refusal(&mut self, refusal: &Refusal, program: &str, takes_all: bool) {
        let Refusal { kind, target, hint, .. } = refusal;
        let name = || encode(portable(Path::new(&decode(target)), &self.folders));
        match hint.split(' ').next().unwrap_or_default() {
            "--allow-syscall" => {
                let permissions = &self.sandbox.policy.permissions;
                if permissions.system_calls.denied.is_empty() {
                    self.draft.keep_calls(permissions);
                    self.draft.add(CALLS, target, format!("{program} used it"), true);
                }
            }
            "--allow-socket" => self.draft.add(
                SOCKETS,
                name(),
                format!("{program} tried it, but it gives all that its server can do"),
                false,
            ),
            "--unprotect" => self.draft.add(
                UNPROTECTED,
                name(),
                format!("{program} tried to change it, but the host runs it later"),
                false,
            ),
            "--allow-read" | "--allow-write" | "--allowed-hosts" | "--profile" | "--allow-http"
                if takes_all =>
            {
                self.take(kind, target, program, false)
            }
            _ => {}
        }
    }

    /// Paths and hosts that were refused are taken only with `takes_all`. Otherwise each has been asked about.
    fn conclude(mut self, manager: &Manager, takes_all: bool, title: String) -> Result<PolicyDraft> {
        let mut filter = Filter {
            sandbox_id: Some(self.sandbox.id.clone()),
            denied_only: true,
            limit: Some(100_000),
            ..Filter::default()
        };
        manager.store.read_entries(&mut filter, |Entry { details, .. }| {
            if let Ok(Details { refusal: Some(refusal), actor, probe: false, .. }) =
                serde_json::from_str(details.get())
            {
                let program =
                    actor.as_ref().and_then(|actor| actor.program.rsplit('/').next()).unwrap_or("it");
                self.take_refusal(&refusal, program, takes_all);
            }
            Ok(())
        })?;
        self.paths.write_into(&mut self.draft, &self.folders);
        self.draft.notes.dedup();
        if let Some(saved) = &self.saved {
            return Ok(PolicyDraft { title, ..self.draft.without(saved) });
        }
        // The default grant, with the repository round it, is then the same wherever the file is used.
        let is_default =
            |draft: &mut PolicyDraft| matches!(&draft.list(WRITE)[..], [only] if only.value == ".");
        if is_default(&mut self.draft) || (!self.sandbox.one_off && self.draft.list(WRITE).is_empty()) {
            self.draft.lists.retain(|(key, _)| *key != WRITE);
        }
        Ok(PolicyDraft { title, ..self.draft })
    }
}
