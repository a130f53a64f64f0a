//! `ps`, `logs`, `wait` and `kill`.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use holdpen_manager::Manager;
use holdpen_model::Result;
use holdpen_model::command::CommandStatus;
use holdpen_sys::wait::write_all;
use serde_json::json;

use super::outcome;
use crate::args::CommandId;
use crate::attach::{Captured, Outcome};
use crate::print::{Printer, table, warn, written};

const GLANCE: Duration = Duration::from_millis(50);

pub fn ps(manager: &Manager, id: &str, printer: Printer) -> Result<i32> {
    let commands = manager.store.commands(&manager.find(id)?.id)?;
    printer.result(&commands, || {
        let rows = commands.iter().map(|one| {
            let code = one.exit_code.map(|code| code.to_string()).unwrap_or_default();
            [
                one.command_id.to_string(),
                one.status.to_string(),
                code,
                one.started_at.to_string(),
                one.command.clone(),
            ]
        });
        table(["COMMAND", "STATUS", "EXIT", "STARTED", "LINE"], rows)
    })
}

pub fn kill(manager: &Manager, of: &CommandId, signal: Option<i32>, printer: Printer) -> Result<i32> {
    manager.kill(&manager.find_usable(&of.id)?.id, of.command, signal)?;
    printer.result(&json!({ "success": true }), String::new)
}

pub fn wait(manager: &Manager, of: &CommandId, printer: Printer) -> Result<i32> {
    let id = manager.find(&of.id)?.id;
    let result = manager.wait(&id, of.command)?;
    let [output, errors] = if printer.json { collect(manager, &id, of.command)? } else { Default::default() };
    outcome::conclude(&Outcome { result, output, errors }, 0, printer)
}

pub fn logs(manager: &Manager, of: &CommandId, follow: bool, printer: Printer) -> Result<i32> {
    let id = manager.find_usable(&of.id)?.id;
    let mut tails =
        ["out", "tty", "err"].map(|name| Tail::new(manager.home().command_log(&id, of.command, name)));
    if tails.iter().any(Tail::is_cut) {
        warn("the start of this output is gone; only its last 8 to 16 MiB are kept");
    }
    loop {
        manager.store.repair_all()?;
        let status = manager.store.command(&id, of.command)?.status;
        if !printer.json {
            let streams = [rustix::stdio::stdout(), rustix::stdio::stdout(), rustix::stdio::stderr()];
            for (tail, stream) in tails.iter_mut().zip(streams) {
                written(tail.advance(|bytes| write_all(stream, bytes)))?;
            }
        }
        if !follow || matches!(status, CommandStatus::Exited | CommandStatus::Lost) {
            break;
        }
        std::thread::sleep(GLANCE);
    }
    let [output, errors] = if printer.json { collect(manager, &id, of.command)? } else { Default::default() };
    let text = |captured: &Captured| String::from_utf8_lossy(&captured.bytes).into_owned();
    let truncated = output.is_cut || errors.is_cut;
    printer.result(
        &json!({ "stdout": text(&output), "stderr": text(&errors), "truncated": truncated }),
        String::new,
    )
}

fn collect(manager: &Manager, id: &str, command: u64) -> Result<[Captured; 2]> {
    let mut both = [Captured::default(), Captured::default()];
    for (name, index) in [("out", 0), ("tty", 0), ("err", 1)] {
        let mut tail = Tail::new(manager.home().command_log(id, command, name));
        both[index].is_cut |= tail.is_cut();
        written(tail.advance(|bytes| {
            both[index].push(bytes);
            Ok(())
        }))?;
    }
    Ok(both)
}

/// Reads a log that is rotated as it grows.
struct Tail {
    path: PathBuf,
    open: Option<File>,
}

impl Tail {
    fn new(path: PathBuf) -> Self {
        Self { open: File::open(path.with_added_extension("1")).ok(), path }
    }

    fn is_cut(&self) -> bool {
        self.path.with_added_extension("cut").exists()
    }

    fn advance(&mut self, mut each: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        let inode = |file: &File| file.metadata().ok().map(|facts| facts.ino());
        loop {
            // Looked for first: once there is a newer part, the open one is complete.
            let newer =
                File::open(&self.path).ok().filter(|new| inode(new) != self.open.as_ref().and_then(inode));
            let mut bytes = Vec::new();
            self.open.as_mut().map(|file| file.read_to_end(&mut bytes)).transpose()?;
            each(&bytes)?;
            match newer {
                Some(newer) => self.open = Some(newer),
                None => return Ok(()),
            }
        }
    }
}
