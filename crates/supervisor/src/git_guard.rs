//! Disables a git setting that runs a program, if a command has got one past the watch.
//!
//! The user may change the same file meanwhile, and that must stay. A racing thread can hide which path a call was
//! for, but not that the call was made. So an edit is the user's if no command has made a call that could cause it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use holdpen_model::audit::{Action, Event};
use holdpen_model::git_config::{FILE_NAMES, has_settings_name, is_git_folder};
use holdpen_model::policy::{Approval, PermissionType};
use holdpen_model::spelling::{fold, owned};
use holdpen_model::text::decode;
use holdpen_model::{OrLog, RawPath, Result};
use holdpen_store::{GIT_HEARTBEAT, GitConfigs, GitFinding, StateHome};
use holdpen_sys::disk::real_path;
use parking_lot::Mutex;

use crate::command::CommandState;

/// Each costs a `stat` at every check.
const MOST_FILES: usize = 3000;
/// A call takes effect well within this time after the watch has let it go on.
const CALL_TIME: Duration = Duration::from_secs(1);
/// The meter reads more often than this near a limit.
const SHORTEST_GAP: Duration = Duration::from_millis(100);

pub struct GitGuard {
    home: StateHome,
    sandbox_id: String,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    commands: BTreeSet<u64>,
    configs: GitConfigs,
    unprotected: Vec<PathBuf>,
    has_written: bool,
    /// When a command last moved, removed or linked any name.
    renamed_at: Option<Instant>,
    checked_at: Option<Instant>,
    saved_at: Option<Instant>,
}

impl GitGuard {
    pub fn new(home: &StateHome, sandbox_id: &str) -> Self {
        Self { home: home.clone(), sandbox_id: sandbox_id.to_owned(), state: Mutex::default() }
    }

    /// Before a command starts, and after an approval: notes the repository at the top of each writable grant.
    pub fn cover(&self, command: &CommandState) -> Result<()> {
        let (permissions, approved) =
            (command.widest_policy().permissions, command.answers.lock().approved().to_vec());
        let approved = approved
            .iter()
            .filter(|given| given.kind == PermissionType::FileWrite)
            .filter_map(Approval::path);
        let state = &mut *self.state.lock();
        state.commands.insert(command.id);
        state.unprotected =
            permissions.file_system.unprotected.iter().map(|path| without_links(path)).collect();
        state.configs.untrack(&state.unprotected);
        let mut has_repository = false;
        for grant in permissions.writable_paths().chain(approved).filter_map(|grant| real_path(grant).ok()) {
            let top = if grant.join("HEAD").is_file() && grant.join("objects").is_dir() {
                grant.clone()
            } else {
                grant.join(".git")
            };
            state.configs.writable.insert(RawPath(grant));
            for folder in with_inner_git_folders(top) {
                has_repository |= state.track_folder(&folder);
            }
        }
        if has_repository { self.save(state).map_err(|cause| self.home.write_error(cause)) } else { Ok(()) }
    }

    /// For each event of a command, before its call goes on.
    pub fn observe(&self, Event { action, target, details, .. }: &Event) {
        // A refusal that was left to the wall is a call that the kernel goes on to make.
        let is_refused_change = details
            .refusal
            .as_ref()
            .is_some_and(|refusal| matches!(&*refusal.kind, "file:write" | "file:delete"));
        if !matches!(action, Action::FileWrite | Action::FileRename | Action::FileDelete)
            && !is_refused_change
        {
            return;
        }
        let state = &mut *self.state.lock();
        state.has_written = true;
        if matches!(&*details.operation, "rename" | "delete" | "link" | "symlink") {
            state.renamed_at = Some(Instant::now());
        }
        let path = PathBuf::from(decode(details.resolved.as_ref().unwrap_or(target)));
        let is_new = match (action, &details.to) {
            (Action::FileRename, Some(to)) => state.track_move(&path, decode(to).as_ref()),
            (Action::FileWrite, _) => state.track_file(&path),
            _ => false,
        };
        if is_new {
            self.save(state).or_log("note a git settings file");
        }
    }

    /// While commands run, and with `is_final` when one has ended.
    pub fn check(&self, is_final: bool) -> Vec<GitFinding> {
        let state = &mut *self.state.lock();
        if state.configs.is_empty()
            || (!is_final && state.checked_at.is_some_and(|time| time.elapsed() < SHORTEST_GAP))
        {
            return Vec::new();
        }
        let since = state.checked_at.replace(Instant::now());
        let has_renamed =
            state.renamed_at.is_some_and(|time| since.is_none_or(|since| time + CALL_TIME >= since));
        // A descriptor that was opened at any time can still write in place.
        let has_written = state.has_written;
        let (findings, has_changed) = state
            .configs
            .check(is_final && has_written, |edit| if edit.is_replaced { has_renamed } else { has_written });
        if has_changed || state.saved_at.is_none_or(|time| time.elapsed() > GIT_HEARTBEAT) {
            self.save(state).or_log("note git's settings");
        }
        findings
    }

    /// For a command that has no process left. Between commands, what happens to the files is the user's doing.
    pub fn release(&self, command_id: u64) {
        let state = &mut *self.state.lock();
        state.commands.remove(&command_id);
        if state.commands.is_empty() && std::mem::take(state).saved_at.is_some() {
            GitConfigs::forget(&self.home, &self.sandbox_id);
        }
    }

    fn save(&self, state: &mut State) -> std::io::Result<()> {
        state.saved_at = Some(Instant::now());
        state.configs.save(&self.home, &self.sandbox_id)
    }
}

/// Each returns whether the record has grown.
impl State {
    fn track(&mut self, file: &Path) -> bool {
        let is_guarded = self.configs.writable.iter().any(|grant| file.starts_with(grant))
            && !self.unprotected.iter().any(|own| folded(file).starts_with(folded(own)));
        is_guarded && self.configs.len() < MOST_FILES && self.configs.track(file)
    }

    fn track_folder(&mut self, folder: &Path) -> bool {
        FILE_NAMES.map(|name| self.track(&folder.join(name))).contains(&true)
    }

    fn track_file(&mut self, path: &Path) -> bool {
        let is_named_so = path.file_name().is_some_and(|name| has_settings_name(&folded(name.as_ref())));
        is_named_so && folded(path).parent().is_some_and(is_git_folder) && self.track(&without_links(path))
    }

    /// A folder becomes a repository by being renamed, and a repository moves with the folders above it.
    fn track_move(&mut self, from: &Path, to: &Path) -> bool {
        let is_git = |path: &Path| folded(path).ends_with(".git");
        if is_git(from) {
            self.track_folder(from);
        }
        let has_moved = self.configs.follow(from, &without_links(to));
        has_moved | self.track_file(to) | (is_git(to) && self.track_folder(&without_links(to)))
    }
}

/// The file system may ignore case.
fn folded(path: &Path) -> PathBuf {
    owned(fold(path.as_os_str().as_encoded_bytes())).into()
}

/// Apart from its last name, which need not exist.
fn without_links(path: &Path) -> PathBuf {
    let resolved =
        path.ancestors().skip(1).find_map(|up| Some(real_path(up).ok()?.join(path.strip_prefix(up).ok()?)));
    resolved.unwrap_or_else(|| path.to_owned())
}

/// The git folder if it exists, and those of its submodules and linked worktrees.
fn with_inner_git_folders(top: PathBuf) -> Vec<PathBuf> {
    let (mut found, mut waiting): (Vec<PathBuf>, Vec<PathBuf>) =
        (Vec::new(), real_path(top).into_iter().collect());
    for _ in 0..MOST_FILES / FILE_NAMES.len() / 2 {
        let Some(folder) = waiting.pop() else { break };
        let is_git_folder = found.is_empty() || folder.join("HEAD").exists();
        // A submodule's name may have several parts.
        let holders = if is_git_folder {
            vec![folder.join("modules"), folder.join("worktrees")]
        } else {
            vec![folder.clone()]
        };
        for entry in holders.iter().filter_map(|holder| holder.read_dir().ok()).flatten().flatten() {
            waiting.extend(entry.file_type().is_ok_and(|kind| kind.is_dir()).then(|| entry.path()));
        }
        found.extend((is_git_folder && folder.is_dir()).then_some(folder));
    }
    found
}
