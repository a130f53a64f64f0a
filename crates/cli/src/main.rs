//! Arguments in, text or JSON out.

mod args;
mod attach;
mod commands;
mod diagnostics;
mod print;

use std::ffi::OsString;

#[cfg(target_os = "linux")]
use holdpen_backends::agent;
use holdpen_manager::{daemon, upkeep};
use holdpen_model::command::FAILED_BY_HOLDPEN;
use holdpen_model::{Error, Result};

use args::{Cli, CliCommand};
use print::Printer;

const FEWEST_DESCRIPTORS: u64 = 24;

fn main() {
    let words: Vec<OsString> = std::env::args_os().collect();
    match &words[..] {
        [_, word, id] if word == daemon::WORD => diagnostics::to_supervisor_log(&id.to_string_lossy()),
        _ => diagnostics::to_standard_error(),
    }
    daemon::use_this_program();
    match &words[..] {
        [_, word, id] if word == daemon::WORD => std::process::exit(daemon::main(&id.to_string_lossy())),
        [_, word] if word == holdpen_intercept::WORD => std::process::exit(holdpen_intercept::main()),
        [_, word] if word == upkeep::WORD => std::process::exit(upkeep::main()),
        #[cfg(target_os = "linux")]
        [_, word, method] if word == holdpen_model::file_method::WORD => {
            std::process::exit(holdpen_backends::file_method::main(method))
        }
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
    let status =
        check_descriptors().and_then(|()| commands::dispatch(command, printer)).unwrap_or_else(|error| {
            printer.failure(&error);
            if passes_status { FAILED_BY_HOLDPEN } else { 1 }
        });
    std::process::exit(status);
}

/// With too few, any step may fail, and would blame something else.
fn check_descriptors() -> Result<()> {
    match holdpen_sys::stdio::most_descriptors().filter(|most| *most < FEWEST_DESCRIPTORS) {
        Some(most) => Err(Error::unavailable(format!(
            "only {most} files may be open, and holdpen needs {FEWEST_DESCRIPTORS}; raise `ulimit -n`"
        ))),
        None => Ok(()),
    }
}
