//! Starting the host's own programs.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, kill_process_group};

use crate::local::Socket;

/// The variables without which the host's programs do not work.
pub const VITAL_VARIABLES: &[&str] = &["PATH", "HOME"];

/// In a group of its own, which Ctrl-C does not reach.
pub fn keep_apart(command: &mut Command) -> &mut Command {
    command.process_group(0)
}

/// For one that was kept apart.
pub fn kill_group(child: &mut Child) -> io::Result<()> {
    Ok(kill_process_group(Pid::from_child(child), Signal::KILL)?)
}

pub fn system_programs() -> PathBuf {
    "/usr/bin".into()
}

pub fn shell(line: &str) -> Command {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", "--", line]);
    shell
}

/// With a socket to it, which it gets from [`link_to_parent`].
pub fn start_linked(mut command: Command) -> io::Result<(Child, Socket)> {
    let (ours, theirs) = crate::local::pair()?;
    Ok((command.stdin(OwnedFd::from(theirs)).spawn()?, ours))
}

pub fn link_to_parent() -> io::Result<Socket> {
    io::stdin().as_fd().try_clone_to_owned().map(Socket::from)
}
