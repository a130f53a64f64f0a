//! Runs the user's `--on-alert` line on the host. Nothing of the alert enters its command line.

use std::io::{self, Write};
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use holdpen_model::OrLog;
use holdpen_model::command::Caller;
use holdpen_model::policy::{Hook, Permissions};
use holdpen_sys::{child, host};

const PATIENCE: Duration = Duration::from_secs(30);

/// The alert is smaller than a pipe, so a hook that never reads it holds nothing up.
pub fn run(
    Hook { line, folder }: &Hook,
    caller: &Caller,
    permissions: &Permissions,
    alert: &str,
) -> io::Result<()> {
    // A command could have put any program into a folder that it may write, such as an active `.venv/bin`.
    let is_exposed = holdpen_sys::files::lies_in(permissions.writable_paths());
    let search_path = caller.path.iter().filter(|path| !path.ancestors().any(&is_exposed));
    // An empty `PATH` would mean the current folder.
    let search_path =
        std::env::join_paths(search_path.map(|path| path.0.clone()).chain([child::system_programs()]));

    let mut hook = child::shell(line);
    hook.current_dir(if folder.is_dir() { folder } else { Path::new("/") });
    hook.env("HOME", &caller.home).env("PATH", search_path.map_err(io::Error::other)?);
    let mut hook = child::keep_apart(&mut hook).stdin(Stdio::piped()).stdout(io::stderr()).spawn()?;
    if let Some(mut input) = hook.stdin.take() {
        writeln!(input, "{alert}").or_log("pass the alert to --on-alert");
    }
    if !host::ends_by(&mut hook, Instant::now() + PATIENCE)? {
        child::kill_group(&mut hook)?;
        return hook.wait().and(Err(io::Error::other("it took more than 30 s")));
    }
    let status = hook.wait()?;
    status.success().then_some(()).ok_or_else(|| io::Error::other(status.to_string()))
}
