//! Runs the user's `--on-alert` line on the host. Nothing of the alert enters its command line.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use holdpen_model::command::Caller;
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open};

const PATIENCE: Duration = Duration::from_secs(30);

/// The alert is smaller than a pipe, so a hook that never reads it holds nothing up.
pub fn run(line: &str, folder: &Path, caller: &Caller, alert: &str) -> io::Result<()> {
    let mut hook = Command::new("/bin/sh");
    hook.args(["-c", "--", line]).current_dir(if folder.is_dir() { folder } else { "/".as_ref() });
    hook.env("HOME", &caller.home).env("PATH", std::env::join_paths(&caller.path).map_err(io::Error::other)?);
    let mut hook = hook.process_group(0).stdin(Stdio::piped()).stdout(io::stderr()).spawn()?;
    let _ = hook.stdin.take().map(|mut input| writeln!(input, "{alert}"));
    let pid = Pid::from_child(&hook);
    if holdpen_sys::wait::readable(
        [pidfd_open(pid, PidfdFlags::empty())?.as_fd()],
        Some(Instant::now() + PATIENCE),
    )? == [false]
    {
        kill_process_group(pid, Signal::KILL)?;
        return hook.wait().and(Err(io::Error::other("it took more than 30 s")));
    }
    let status = hook.wait()?;
    status.success().then_some(()).ok_or_else(|| io::Error::other(status.to_string()))
}
