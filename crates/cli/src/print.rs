//! Everything that holdpen says. Text from outside stays text on the terminal.

use std::io::{self, ErrorKind};

use comfy_table::{Table, presets};
use holdpen_model::text::{printable, printable_json};
use holdpen_model::{Context, Error, OrLog, Result};
use holdpen_sys::stdio::write_all;
use serde::Serialize;
use serde_json::json;

#[derive(Clone, Copy)]
pub struct Printer {
    pub json: bool,
}

impl Printer {
    /// Prints `value` for programs, or `text` for people. Returns the exit status.
    pub fn result(self, value: &impl Serialize, text: impl FnOnce() -> String) -> Result<i32> {
        let mut text = if self.json { pretty(value)? } else { text() };
        text.extend((!text.is_empty()).then_some('\n'));
        written(write_all(io::stdout(), text.as_bytes())).map(|()| 0)
    }

    pub fn failure(self, error: &Error) {
        let error = &error.shortened();
        say(&error.message);
        self.result(&json!({ "error": error }), String::new).or_log("print the error as JSON");
    }
}

pub fn pretty(value: &impl Serialize) -> Result<String> {
    serde_json::to_string_pretty(value).map(printable_json).cannot("write JSON")
}

/// A reader that has gone, such as `head`, ends us quietly, as it does any filter.
pub fn written(outcome: io::Result<()>) -> Result<()> {
    if outcome.as_ref().is_err_and(|cause| cause.kind() == ErrorKind::BrokenPipe) {
        std::process::exit(128 + holdpen_sys::signals::SIGPIPE);
    }
    outcome.cannot("write the output")
}

/// holdpen's own words go to standard error.
pub fn say(text: &str) {
    // A terminal that is relayed to a command does not go back to the margin by itself.
    let is_raw = holdpen_sys::tty::is_raw(io::stderr());
    let end = if is_raw { "\r\n" } else { "\n" };
    let _ = write_all(io::stderr(), format!("holdpen: {}{end}", printable(text)).as_bytes());
}

/// For lines that are harmless already, and name their speaker themselves.
pub fn say_lines(lines: impl Iterator<Item = String>) {
    let _ = write_all(io::stderr(), lines.map(|line| line + "\n").collect::<String>().as_bytes());
}

pub fn warn(text: &str) {
    say(&format!("warning: {text}"));
}

/// Such as `1 path` or `2 paths`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Aligned columns. An empty header is left out.
pub fn table<const N: usize>(header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    if header.iter().any(|title| !title.is_empty()) {
        table.set_header(header);
    }
    for row in rows {
        table.add_row(row.map(|cell| printable(&cell).into_owned()));
    }
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt()
}
