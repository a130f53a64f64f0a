//! Makes a command's standard streams inside the sandbox. No descriptor of the host ever enters:
//! through one a command could reopen, change or leave by the file behind it.

use std::io;
use std::os::fd::OwnedFd;

use holdpen_model::command::{Terminal, Wiring};
use holdpen_model::link::Streams;
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout, stdout};
use rustix::termios::{Winsize, tcsetwinsize};

/// Sets this process's standard streams. Returns their outer ends, and the terminal's inner end.
pub fn open(wiring: &Wiring) -> io::Result<(Streams, Option<OwnedFd>)> {
    let (outer_terminal, terminal) = wiring.terminal.as_ref().map(open_terminal).transpose()?.unzip();
    let mut outer = Streams { terminal: outer_terminal, ..Streams::default() };
    let on_terminal =
        |index: usize| terminal.as_ref().filter(|_| wiring.terminal.iter().any(|t| t.streams[index]));
    let pipe = || pipe_with(PipeFlags::CLOEXEC);

    match on_terminal(0) {
        Some(terminal) => dup2_stdin(terminal)?,
        None if wiring.lacks_input => dup2_stdin(std::fs::File::open("/dev/null")?)?,
        None => outer.input = Some(pipe().and_then(|(read, write)| dup2_stdin(read).map(|()| write))?),
    }
    match on_terminal(1) {
        Some(terminal) => dup2_stdout(terminal)?,
        None => outer.output = Some(pipe().and_then(|(read, write)| dup2_stdout(write).map(|()| read))?),
    }
    match on_terminal(2) {
        Some(terminal) => dup2_stderr(terminal)?,
        None if wiring.joined_output => dup2_stderr(stdout())?,
        None => outer.errors = Some(pipe().and_then(|(read, write)| dup2_stderr(write).map(|()| read))?),
    }
    Ok((outer, terminal))
}

fn open_terminal(wanted: &Terminal) -> io::Result<(OwnedFd, OwnedFd)> {
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let outer = openpt(flags)?;
    unlockpt(&outer)?;
    let inner = ioctl_tiocgptpeer(&outer, flags)?;
    holdpen_sys::terminal::write_modes(&inner, &wanted.modes)?;
    resize(&inner, wanted.rows, wanted.columns)?;
    rustix::process::ioctl_tiocsctty(&inner)?;
    Ok((outer, inner))
}

pub fn resize(terminal: &OwnedFd, rows: u16, columns: u16) -> io::Result<()> {
    Ok(tcsetwinsize(terminal, Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 })?)
}
