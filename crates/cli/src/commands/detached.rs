//! `ps`, `logs`, `wait` and `kill`.

use std::time::Duration;

use holdpen_manager::Manager;
use holdpen_manager::logs::{Tail, collect};
use holdpen_model::Result;
use holdpen_model::command::CommandStatus;
use holdpen_sys::stdio::{self, write_all};
use serde_json::json;

use super::outcome;
use crate::args::CommandId;
use crate::attach::Outcome;
use crate::print::{Printer, table, warn, written};

const GLANCE: Duration = Duration::from_millis(50);

pub fn ps(manager: &Manager, id: &str, printer: Printer) -> Result<i32> {
    let commands = manager.commands(&manager.find(id)?.id)?;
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
    manager.kill(&manager.find_to_end(&of.id)?.id, of.command, signal)?;
    printer.result(&json!({ "success": true }), String::new)
}

pub fn wait(manager: &Manager, of: &CommandId, printer: Printer) -> Result<i32> {
    let id = manager.find(&of.id)?.id;
    let result = manager.wait(&id, of.command)?;
    let [output, errors] = if printer.json { collect(manager, &id, of.command)? } else { Default::default() };
    outcome::conclude(&Outcome { result, output, errors, said: Vec::new() }, false, 0, printer)
}

pub fn logs(manager: &Manager, of: &CommandId, follow: bool, printer: Printer) -> Result<i32> {
    let id = manager.find_usable(&of.id)?.id;
    let mut tails =
        ["out", "tty", "err"].map(|name| Tail::new(manager.home().command_log(&id, of.command, name)));
    if !manager.command(&id, of.command)?.detached {
        warn("this command was not detached, so its output went to its caller");
    }
    if tails.iter().any(Tail::is_cut) {
        warn("the start of this output is gone; only its last 8 to 16 MiB are kept");
    }
    loop {
        manager.repair()?;
        let status = manager.command(&id, of.command)?.status;
        if !printer.json {
            let streams = [stdio::stdout(), stdio::stdout(), stdio::stderr()];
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
    let truncated = output.is_cut || errors.is_cut;
    printer.result(
        &json!({ "stdout": output.text(), "stderr": errors.text(), "truncated": truncated }),
        String::new,
    )
}
