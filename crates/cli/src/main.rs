//! Arguments in, text or JSON out.

mod args;
mod attach;
mod commands;
mod diagnostics;
mod print;

use std::ffi::OsString;

#[cfg(target_os = "linux")]
use holdpen_backends::agent;
use holdpen_manager::daemon;
use holdpen_model::command::FAILED_BY_HOLDPEN;

use args::{Cli, CliCommand};
use print::Printer;

fn main() {
    let words: Vec<OsString> = std::env::args_os().collect();
    match &words[..] {
        [_, word, id] if word == daemon::WORD => diagnostics::to_supervisor_log(&id.to_string_lossy()),
        _ => diagnostics::to_standard_error(),
    }
    daemon::use_this_program();
    match &words[..] {
        [_, word, id] if word == daemon::WORD => std::process::exit(daemon::main(&id.to_string_lossy())),
        #[cfg(target_os = "linux")]
        [_, word] if word == agent::WORD => std::process::exit(agent::main()),
        #[cfg(target_os = "linux")]
        [_, word] if word == agent::IDLE_WORD || word == agent::IDLE_ONCE_WORD => {
            std::process::exit(agent::idle(word == agent::IDLE_ONCE_WORD))
        }
        #[cfg(target_os = "linux")]
        [_, word, target, folder] if word == agent::PLANT_WORD => {
            std::process::exit(agent::plant(target.as_ref(), folder.as_ref()))
        }
        _ => holdpen_backends::on_progress(print::say),
    }
    let Cli { json, command } = Cli::read(words);
    // These two leave the low statuses to their command.
    let passes_status =
        !json && matches!(command, CliCommand::Run(_) | CliCommand::Exec(_) | CliCommand::Wait(_));
    let printer = Printer { json };
    let status = commands::dispatch(command, printer).unwrap_or_else(|error| {
        printer.failure(&error);
        if passes_status { FAILED_BY_HOLDPEN } else { 1 }
    });
    std::process::exit(status);
}
