//! Lays a policy over the host's files as they are now. The result is the rules that decide, and the
//! landmarks at which their verdict may change.

mod approvals;
mod denials;
pub mod devices;
mod exposed;
mod git_settings;
mod grants;
mod host;
mod protected;
mod question;
mod runtime;
mod sockets;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use holdpen_model::backend::Machine;
use holdpen_model::command::{Caller, Invocation};
use holdpen_model::policy::Policy;
use holdpen_model::rules::{Mark, Rules, Zone};
use holdpen_model::sandbox::SandboxPaths;
use holdpen_model::text::show;
use holdpen_model::{Error, Result};

use git_settings::GitSettings;
use host::{Found, Host};

use crate::shelter::Shelter;

const OWN_LINKS: [(&str, &str); 2] = [("/var/tmp", "../tmp"), ("/var/run", "../run")];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Landmark {
    Folder,
    File,
    Link(PathBuf),
    Device {
        is_folder: bool,
    },
    Home,
    /// By its name on init's stage.
    Private(&'static str),
    /// A private folder at its own path on the host.
    Sheltered,
    /// By its name in `/etc`.
    Generated(&'static str),
    Text(String),
    HostSocket,
    GrantedSocket,
}

impl Landmark {
    pub fn is_folder(&self) -> bool {
        matches!(
            self,
            Self::Folder | Self::Home | Self::Sheltered | Self::Private(_) | Self::Device { is_folder: true }
        )
    }
}

#[derive(Debug, Default)]
pub struct Survey {
    pub rules: Rules,
    pub warnings: Vec<String>,
    /// The user's rules that the wall cannot hold alone.
    pub guardrails: BTreeSet<String>,
    pub runtime: BTreeSet<PathBuf>,
    /// The protected files that exist.
    pub protected: BTreeSet<PathBuf>,
    pub(crate) workspace: PathBuf,
    pub(crate) landmarks: BTreeMap<PathBuf, Landmark>,
    pub(crate) pins: HashSet<PathBuf>,
    pub(crate) glob_matches: HashSet<PathBuf>,
    /// A path that a running command has read-only. It needs a mount of its own to become writable.
    pub(crate) remounted: Option<PathBuf>,
    pub(crate) has_denials: bool,
    pub(crate) is_stored: bool,
    /// Whether the wall refuses every socket that the command did not bind, whenever it appears.
    pub(crate) landlock_refuses_sockets: bool,
    /// `None` where the sandbox has mounts of its own.
    pub(crate) shelter: Option<Arc<Shelter>>,
    /// The links on the way to the state folder.
    pub(crate) state_links: Vec<PathBuf>,
    home: PathBuf,
    grants: BTreeSet<PathBuf>,
    writable: BTreeSet<PathBuf>,
    git_settings: Vec<GitSettings>,
    host: Host,
}

impl Survey {
    /// Enough to answer questions about the policy. It walks no folder.
    pub fn new(policy: &Policy, paths: &SandboxPaths, caller: &Caller) -> Result<Self> {
        Self::under(policy, paths, caller, None)
    }

    /// The same for a sandbox without namespaces.
    pub fn without_mounts(
        policy: &Policy,
        paths: &SandboxPaths,
        caller: &Caller,
        machine: Machine,
    ) -> Result<Self> {
        let mut survey =
            Self::under(policy, paths, caller, Some(Arc::new(Shelter::lasting(paths, machine))))?;
        survey.add_standing_guardrails();
        Ok(survey)
    }

    fn under(
        policy: &Policy,
        paths: &SandboxPaths,
        caller: &Caller,
        shelter: Option<Arc<Shelter>>,
    ) -> Result<Self> {
        let mut survey = Self { shelter, is_stored: paths.owns_workspace(), ..Self::default() };
        survey.rules.permissions = policy.permissions.clone();
        survey.add_own_folders(paths, caller)?;
        survey.add_grants(policy, caller);
        survey.add_denials(&policy.permissions.file_system.denied)?;
        survey.add_private_folders();
        survey.add_approvals(policy);
        survey.add_held_types(policy);
        survey.add_protections(policy);
        survey.add_runtime(caller);
        survey.add_granted_sockets(&policy.permissions.network.sockets);
        survey.add_rules_within_writable_grants(policy);
        Ok(survey)
    }

    /// Everything that a wall needs.
    pub(crate) fn for_command(
        policy: &Policy,
        paths: &SandboxPaths,
        invocation: &Invocation,
        shelter: Option<Arc<Shelter>>,
    ) -> Result<Self> {
        let mut survey = Self::under(policy, paths, &invocation.caller, shelter)?;
        for program in &invocation.programs {
            survey.add_program(program);
        }
        survey.add_glob_matches(&policy.permissions.file_system.denied);
        survey.landlock_refuses_sockets = !paths.owns_workspace() && crate::probe::landlock_refuses_sockets();
        if !survey.landlock_refuses_sockets && survey.shelter.is_none() {
            survey.add_host_sockets()?;
        }
        if let Some(rule) = survey.guardrails.first().filter(|_| policy.settings.strict) {
            return Err(Error::invalid(format!(
                "--strict: only the watch could uphold `{rule}`, and a racing thread may get past it; remove that \
                 rule, deny only paths that exist, or leave out --strict"
            )));
        }
        survey.add_standing_guardrails();
        Ok(survey)
    }

    pub(crate) fn of_no_wall() -> Self {
        Self { warnings: vec!["the backend none has no wall: the command can do all that you can, and only its start and end are logged".into()], ..Self::default() }
    }

    /// Warnings about git settings that have come to name a program since the survey.
    pub(crate) fn changed_git_settings(&self) -> Vec<String> {
        self.git_settings.iter().flat_map(GitSettings::changes).collect()
    }

    fn zone(&self, path: &Path) -> Zone {
        self.rules.files.zone(path)
    }

    /// Marks what was found, and makes the links that led to it appear inside.
    fn mark(&mut self, found: &Found, mark: Mark) {
        self.rules.files.mark(&found.real, mark);
        self.note(found);
    }

    fn note(&mut self, found: &Found) {
        if let Some(landmark) = found.landmark() {
            // A toolchain may lie beneath one of our own links, which then cannot be.
            for (link, _) in OWN_LINKS.into_iter().filter(|(link, _)| found.real.starts_with(link)) {
                if let Some(Landmark::Link(_)) = self.landmarks.get(Path::new(link)) {
                    self.landmarks.remove(Path::new(link));
                }
            }
            self.landmarks.entry(found.real.clone()).or_insert(landmark);
        }
    }

    fn show_links(&mut self, found: &Found) {
        for (link, target) in &found.links {
            self.rules.files.mark(link, Mark::Link);
            self.landmarks.entry(link.clone()).or_insert_with(|| Landmark::Link(target.clone()));
        }
    }

    /// Keeps a command from pointing the links of a guarded path elsewhere.
    fn pin_links(&mut self, found: &Found) {
        for (link, target) in &found.links {
            if self.zone(link).is_granted() {
                self.landmarks.entry(link.clone()).or_insert_with(|| Landmark::Link(target.clone()));
                self.pins.insert(link.clone());
            }
        }
    }

    fn add_own_folders(&mut self, paths: &SandboxPaths, caller: &Caller) -> Result<()> {
        let (state, workspace) = (self.host.find(&paths.state), self.host.find(&paths.workspace));
        if !paths.owns_workspace() && workspace.real.starts_with(&state.real) {
            let state = show(&state.real);
            return Err(Error::invalid(format!(
                "this folder lies in holdpen's state, {state}; start elsewhere"
            )));
        }
        self.mark(&state, Mark::State);
        self.mark(&workspace, Mark::Workspace);
        if paths.owns_workspace() {
            self.mark(&workspace, Mark::Own);
        }
        let home = self.host.find(&caller.home);
        self.show_links(&workspace);
        self.show_links(&home);
        // Pointing the state's link elsewhere would swap the database and the key.
        for (link, target) in state.links {
            self.landmarks.entry(link.clone()).or_insert(Landmark::Link(target));
            self.state_links.push(link.clone());
            self.pins.insert(link);
        }
        (self.workspace, self.home) = (workspace.real, home.real);
        Ok(())
    }

    fn add_private_folders(&mut self) {
        let staged =
            ["tmp", "dev", "proc", "run"].map(|name| (Path::new("/").join(name), Landmark::Private(name)));
        for (path, landmark) in [(self.home.clone(), Landmark::Home)].into_iter().chain(staged) {
            // There is nothing to mount on, and we create nothing in the user's folders.
            if self.zone(&path).shows_host() && !path.is_dir() {
                continue;
            }
            let is_hidden = self.shelter.is_some() && path != Path::new("/proc");
            self.rules.files.mark(&path, if is_hidden { Mark::Hidden } else { Mark::Private });
            self.landmarks.insert(path, landmark);
        }
        if let Some(shelter) = self.shelter.clone() {
            return self.add_shelter(&shelter);
        }
        for (link, target) in OWN_LINKS {
            self.rules.files.mark(link.as_ref(), Mark::Link);
            if !self.landmarks.keys().any(|other| other.starts_with(link)) {
                self.landmarks.insert(link.into(), Landmark::Link(target.into()));
            }
        }
    }
}
