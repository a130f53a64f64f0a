//! Starting the host's own programs.

use std::io;
use std::os::windows::io::{AsRawHandle, AsSocket};
use std::os::windows::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};

use windows_sys::Win32::Foundation::{HANDLE_FLAG_INHERIT, SetHandleInformation};
use windows_sys::Win32::System::Threading::CREATE_NO_WINDOW;

use crate::local::{self, Socket};
use crate::stdio::{stderr, stdin, stdout};

const LINK_VARIABLE: &str = "HOLDPEN_PARENT";

/// The variables without which the host's programs do not work.
pub const VITAL_VARIABLES: &[&str] = &[
    "PATH",
    "PATHEXT",
    "SystemRoot",
    "SystemDrive",
    "USERPROFILE",
    "APPDATA",
    "LOCALAPPDATA",
    "ProgramData",
    "ProgramFiles",
    "TEMP",
    "TMP",
];

/// With a hidden console of its own, which Ctrl-C does not reach.
pub fn keep_apart(command: &mut Command) -> &mut Command {
    // Otherwise it would hold our streams open, beside those that it is given.
    for stream in [stdin(), stdout(), stderr()] {
        // SAFETY: the call touches no memory.
        unsafe { SetHandleInformation(stream.as_raw_handle(), HANDLE_FLAG_INHERIT, 0) };
    }
    command.creation_flags(CREATE_NO_WINDOW)
}

/// With the processes that it has started.
pub fn kill_group(child: &mut Child) -> io::Result<()> {
    let mut killer = Command::new(system_programs().join("taskkill.exe"));
    let _ = keep_apart(killer.args(["/F", "/T", "/PID", &child.id().to_string()])).output();
    child.kill()
}

pub fn system_programs() -> PathBuf {
    PathBuf::from(std::env::var_os("SystemRoot").unwrap_or_else(|| r"C:\Windows".into())).join("System32")
}

pub fn shell(line: &str) -> Command {
    let mut shell = Command::new(system_programs().join("cmd.exe"));
    // It would look for programs in the current folder first, where a command may write.
    shell.env("NoDefaultCurrentDirectoryInExePath", "1").raw_arg(format!("/d /s /c \"{line}\""));
    shell
}

/// With a socket to it, which it gets from [`link_to_parent`]. Only one with a name tells which process is at its other end.
pub fn start_linked(mut command: Command) -> io::Result<(Child, Socket)> {
    let name = std::env::temp_dir().join(format!("holdpen-{:x}", u64::from_ne_bytes(crate::random()?)));
    let (listener, child) = (local::listen(&name)?, command.env(LINK_VARIABLE, &name).spawn()?);
    let deadline = std::time::Instant::now() + std::time::Duration::from_secs(10);
    let [has_come] = crate::wait::readable([listener.as_socket()], Some(deadline))?;
    std::fs::remove_file(name)?;
    if has_come { Ok((child, listener.accept()?.0)) } else { Err(io::ErrorKind::TimedOut.into()) }
}

pub fn link_to_parent() -> io::Result<Socket> {
    local::connect(std::env::var_os(LINK_VARIABLE).ok_or(io::ErrorKind::NotFound)?.as_ref())
}
