//! Starts an engine elsewhere through a program of the host, such as `docker`, whose standard streams lead to it.

use std::env::consts::EXE_SUFFIX;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::Arc;

use holdpen_model::backend::Backend;
use holdpen_model::command::Invocation;
use holdpen_model::link::{Launch, Limits, Process};
use holdpen_model::policy::Policy;
use holdpen_model::text::show;
use holdpen_model::units::{GIB, MIB};
use holdpen_model::{Context, Error, ErrorCode, Result};

pub trait Launcher: Send + Sync {
    fn backend(&self) -> Backend;

    /// A path of the host as the engine's machine spells it.
    fn translate(&self, path: &Path) -> Result<PathBuf> {
        Ok(path.to_owned())
    }

    /// Gets ready for a command, whose rules it may respell. `false` means that the present engine cannot run it.
    fn suits(&self, _policy: &mut Policy, _invocation: &mut Invocation, _is_busy: bool) -> Result<bool> {
        Ok(true)
    }

    /// The program that runs an engine for the command that [`Launcher::suits`] saw last.
    fn command(&self) -> Result<Command>;

    /// A command that the backend carries out itself, in place of the engine.
    fn take_over(&self, _launch: &Launch<'_>, _is_busy: bool) -> Result<Option<Arc<dyn Process>>> {
        Ok(None)
    }

    fn set_limits(&self, _limits: &Limits) {}

    /// No more engines will be asked for.
    fn part(&self) {}
}

/// The limit to give a container whose sandbox has this quota. Reaching it kills the engine too, and then nobody
/// can report the cause, so it lies well above the quota.
pub fn container_memory_limit(limit: u64) -> u64 {
    limit.saturating_mul(2).clamp(256 * MIB, 1 << 49) + GIB
}

/// A backend's own program. It runs outside the wall, so no folder that a command may write is searched,
/// either for it or by it.
#[derive(Clone)]
pub struct Tool {
    path: PathBuf,
    search_path: OsString,
}

impl Tool {
    pub fn search(name: &str, policy: &Policy) -> Option<Self> {
        let is_exposed = holdpen_sys::files::lies_in(policy.permissions.writable_paths());
        // Another sandbox's command may have written these, in a project that this policy does not name.
        let is_a_projects = |up: &Path| {
            [".venv", "venv", "node_modules"].iter().any(|name| up.ends_with(name))
                || up.join("pyvenv.cfg").exists()
        };
        let is_safe = |path: &PathBuf| {
            path.is_absolute() && !path.ancestors().any(|up| is_exposed(up) || is_a_projects(up))
        };
        let folders: Vec<PathBuf> =
            std::env::split_paths(&std::env::var_os("PATH")?).filter(is_safe).collect();
        let name = format!("{}{EXE_SUFFIX}", name.strip_suffix(EXE_SUFFIX).unwrap_or(name));
        let path =
            folders.iter().map(|folder| folder.join(&name)).find(|path| path.is_file() && is_safe(path))?;
        Some(Self { path, search_path: std::env::join_paths(folders).ok()? })
    }

    pub fn find(name: &str, policy: &Policy) -> Result<Self> {
        Self::search(name, policy).ok_or_else(|| {
            let others = crate::alternatives(policy.settings.placement.backend);
            Error::unavailable(format!(
                "`{name}` is not on PATH, outside the writable grants; install it ({others})"
            ))
        })
    }

    pub fn command(&self, arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        let mut command = Command::new(&self.path);
        command.args(arguments).env("PATH", &self.search_path).current_dir("/").stdin(Stdio::null());
        command
    }
}

pub fn output(command: &mut Command) -> Result<Output> {
    // Saving an image copies it.
    let minutes = if command.get_args().next().is_some_and(|word| word == "commit") { 20 } else { 2 };
    holdpen_sys::programs::output_within(command, std::time::Duration::from_secs(minutes * 60))
        .cannot_as(ErrorCode::SandboxUnavailable, format_args!("run {}", show(command.get_program())))
}
