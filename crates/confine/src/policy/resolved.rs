//! The result of resolving a policy. It never changes, and every verdict on a file or a socket comes from it.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use holdpen_model::policy::{Agent, Permissions};
use holdpen_model::rules::{Access, Cause, FileRules, Operation, Rules, Verdict, Zone};
use holdpen_model::{RawPath, git_config};

use crate::platform::{Capabilities, Platform};

/// Something that exists, at which the verdict may change. Mounts and Landlock rules go only on nodes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Node {
    Folder,
    File,
    /// With its target.
    Link(PathBuf),
    Device {
        is_folder: bool,
    },
    /// The user's home folder, which the sandbox's own replaces.
    Home,
    /// `/tmp`, `/dev`, `/proc` or `/run`, which the sandbox's own replace.
    Replaced(&'static str),
    /// The folder that holds the project, where a private folder would show. It holds only what is granted.
    AboveProject,
    /// A private folder of a sandbox without mounts, at its own path.
    PrivateDirectory,
    /// A file whose contents we provide. If it `hides` the host's, that one must be unreadable too.
    Text {
        text: String,
        hides: bool,
    },
    /// A Unix socket of the host that lies in a grant, and must be covered.
    HostSocket,
    GrantedSocket,
}

impl Node {
    pub fn is_folder(&self) -> bool {
        matches!(
            self,
            Self::Folder
                | Self::AboveProject
                | Self::Home
                | Self::PrivateDirectory
                | Self::Replaced(_)
                | Self::Device { is_folder: true }
        )
    }
}

/// A file from which git takes settings, in a writable grant.
#[derive(Clone, Copy, PartialEq)]
pub enum GitConfig {
    /// Of a repository at the top of the grant, which was there at the start.
    OfTheGrant,
    Other,
}

#[derive(Debug)]
pub struct ResolvedPolicy {
    pub(super) rules: Rules,
    pub(super) platform: Platform,
    /// Sorted by path, so a folder comes before all that lies in it.
    pub(crate) nodes: BTreeMap<PathBuf, Node>,
    /// Nodes that may be writable, but not renamed or removed: that would hide a rule's path from the next command.
    pub(crate) pins: HashSet<PathBuf>,
    /// The nodes that only a glob denies. A glob goes on matching when their folder is renamed.
    pub(crate) glob_matches: HashSet<PathBuf>,
    /// The paths of the `Text` nodes. Each read is looked up here, which is quicker than in `nodes`.
    pub(super) provided: BTreeSet<OsString>,
    /// The host's links on the way to the path that has just been approved.
    pub(crate) links_to_approved: Vec<PathBuf>,
    pub(crate) workspace: PathBuf,
    pub(crate) home: PathBuf,
    /// Without mounts, it is kept in the private home folder.
    pub(super) pnpm_store: PathBuf,
    pub(crate) has_denials: bool,
    pub(crate) is_strict: bool,
    pub(super) home_is_workspace: bool,
    /// Without mounts, paths beneath it are led into the workspace.
    pub(super) workspace_alias: Option<&'static Path>,
    pub(crate) agent: Agent,
    pub(super) grants: BTreeSet<PathBuf>,
    /// The granted files whose folder is not writable.
    pub(super) single_files: BTreeSet<PathBuf>,
    pub(super) git_folders: Vec<PathBuf>,
    pub(super) runtime: BTreeSet<PathBuf>,
    pub(super) protected: BTreeSet<PathBuf>,
    pub(super) guardrails: BTreeSet<String>,
    pub(super) warnings: Vec<String>,
}

/// Verdicts.
impl ResolvedPolicy {
    pub fn decide(&self, operation: Operation<'_>) -> Verdict {
        self.rules.decide(operation)
    }

    /// `path` is absolute, and has its links resolved.
    pub fn decide_file(&self, access: Access, path: &Path) -> Verdict {
        self.decide(Operation::File { access, path, host_only: false })
    }

    /// The same, for a file that is saved whole. `before` and `after` are its contents.
    pub fn decide_save(&self, path: &Path, before: &[u8], after: &[u8]) -> Verdict {
        let is_writable = |folder: &Path| self.zone(folder) == Zone::Write;
        let added = self
            .git_config(path)
            .and_then(|_| git_config::added_risks(path, before, after, &is_writable).pop());
        match added {
            Some(setting) => Verdict::deny(Cause::GitConfig(RawPath::new(path), Some(setting.key))),
            None => self.decide_file(Access::Write, path),
        }
    }

    pub fn zone(&self, path: &Path) -> Zone {
        self.rules.files.zone(path)
    }

    /// `None` for any other file, and for one that `--unprotect` names.
    pub fn git_config(&self, path: &Path) -> Option<GitConfig> {
        let files = &self.rules.files;
        let folded = files.folded(path);
        let folder = folded.parent().filter(|_| git_config::has_settings_name(&folded))?;
        let is_of_the_grant = self.git_folders.iter().any(|own| files.folded(own) == folder);
        let is_guarded = (is_of_the_grant || git_config::is_git_folder(folder))
            && self.zone(path) == Zone::Write
            && !files.is_unprotected(path);
        is_guarded.then_some(if is_of_the_grant { GitConfig::OfTheGrant } else { GitConfig::Other })
    }

    /// Whether an approval can open a path while the command runs.
    pub fn can_widen(&self) -> bool {
        self.permissions().may_widen() && self.platform.gains_paths()
    }

    /// Whether we provide the file's contents, so that it exists inside even if the host lacks it.
    pub fn provides(&self, path: &Path) -> bool {
        self.provided.contains(path.as_os_str())
    }

    /// Whether a command may learn that the path exists. With mounts, it can find only such paths.
    pub fn shows(&self, path: &Path) -> bool {
        self.platform.private.is_none()
            || self.decide_file(Access::Read, path).allowed
            || matches!(self.nodes.get(path), Some(Node::Link(_) | Node::GrantedSocket))
            || self.workspace_alias.is_some_and(|alias| alias.starts_with(path))
            || (self.zone(path) == Zone::Denied && path.ancestors().any(|up| self.zone(up).shows_host()))
    }
}

/// What it holds.
impl ResolvedPolicy {
    pub(super) fn empty(platform: &Platform) -> Self {
        Self {
            rules: Rules::default(),
            platform: platform.clone(),
            nodes: BTreeMap::new(),
            pins: HashSet::new(),
            glob_matches: HashSet::new(),
            provided: BTreeSet::new(),
            links_to_approved: Vec::new(),
            workspace: PathBuf::new(),
            home: PathBuf::new(),
            pnpm_store: PathBuf::new(),
            has_denials: false,
            is_strict: false,
            home_is_workspace: false,
            workspace_alias: None,
            agent: Agent::default(),
            grants: BTreeSet::new(),
            single_files: BTreeSet::new(),
            git_folders: Vec::new(),
            runtime: BTreeSet::new(),
            protected: BTreeSet::new(),
            guardrails: BTreeSet::new(),
            warnings: Vec::new(),
        }
    }

    pub(super) fn without_wall(platform: &Platform) -> Self {
        let warning = "the backend none has no wall: the command can do all that you can, and only its start and end are logged";
        Self { warnings: vec![warning.into()], ..Self::empty(platform) }
    }

    pub fn permissions(&self) -> &Permissions {
        &self.rules.permissions
    }

    pub fn files(&self) -> &FileRules {
        &self.rules.files
    }

    pub fn platform(&self) -> &Platform {
        &self.platform
    }

    pub fn capabilities(&self) -> Capabilities {
        self.platform.capabilities
    }

    /// The host paths that are open, without links, each with whether it is writable.
    pub fn granted(&self) -> impl Iterator<Item = (&Path, bool)> {
        let open = self.grants.iter().filter(|grant| self.zone(grant).is_granted());
        open.map(|grant| (grant.as_path(), self.zone(grant) == Zone::Write))
    }

    /// Whether it is a granted file whose folder is not writable.
    pub(crate) fn is_single_file(&self, path: &Path) -> bool {
        self.single_files.contains(path)
    }

    pub(crate) fn has_single_files(&self) -> bool {
        !self.single_files.is_empty()
    }

    pub fn workspace(&self) -> &Path {
        &self.workspace
    }

    pub fn agent(&self) -> &Agent {
        &self.agent
    }

    pub fn is_strict(&self) -> bool {
        self.is_strict
    }

    pub fn granted_sockets(&self) -> &[RawPath] {
        &self.rules.sockets
    }

    pub fn runtime(&self) -> &BTreeSet<PathBuf> {
        &self.runtime
    }

    /// The protected files that exist.
    pub fn protected(&self) -> &BTreeSet<PathBuf> {
        &self.protected
    }

    /// The rules that only the watch upholds.
    pub fn guardrails(&self) -> &BTreeSet<String> {
        &self.guardrails
    }

    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}
