//! One question at the user's terminal. The command has a terminal of its own, and nothing is relayed to
//! or from it while the question is open.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use holdpen_model::OrLog;
use holdpen_sys::tty;

use super::screen;

pub const GLANCE: Duration = Duration::from_millis(40);
/// Keys that were meant for the command, and the terminal's replies to it, arrive within this time.
const QUIET: Duration = Duration::from_millis(300);
/// Ends any escape sequence that the command left open.
const END_SEQUENCE: &str = "\x18\x1b\\";
/// Undoes what could hide or disguise our text: colours, character sets, a frozen screen, and lines that do not wrap.
const PLAIN: &str = "\x1b[0m\x0f\x1b(B\x1b[?2026l\x1b[?7h\x1b[?25h\r\n\x1b[J";

/// Under `--ask`, every real prompt shows it. The command cannot read the screen, so it cannot copy it.
pub static MARK: OnceLock<String> = OnceLock::new();

/// `None` where nobody seems to be at one.
pub fn find_terminal() -> Option<File> {
    let is_attended = io::stdin().is_terminal() || io::stderr().is_terminal();
    is_attended.then(tty::open)?.or_log("open the terminal")
}

pub fn is_in_front(terminal: &File) -> bool {
    tty::is_in_front(terminal) == Some(true)
}

/// Asks for a yes. Where standard input is no terminal, a script has already decided.
pub fn confirm(text: &str) -> bool {
    let terminal = io::stdin().is_terminal().then(find_terminal).flatten().filter(is_in_front);
    terminal.is_none_or(|terminal| {
        ask(&terminal, &format!("{text} [y]es, [N]o: "), &|| None)
            .is_ok_and(|line| matches!(line.as_deref(), Some("y" | "yes")))
    })
}

/// Returns the line in lower case, or `None` once `settled` says how the question was settled elsewhere.
pub fn ask(terminal: &File, text: &str, settled: &dyn Fn() -> Option<String>) -> io::Result<Option<String>> {
    let _turn = super::TERMINAL.lock();
    // First, so that what the terminal still reports is dropped with the early keys.
    tty::show(terminal, &format!("{END_SEQUENCE}{}", screen::borrow().take))?;
    let line = tty::with_lines(terminal, QUIET, || converse(terminal, text, settled));
    tty::show(terminal, &screen::borrow().give_back).and(line)?
}

fn converse(terminal: &File, text: &str, settled: &dyn Fn() -> Option<String>) -> io::Result<Option<String>> {
    let mark = MARK.get().map(|mark| format!(" [{mark}]")).unwrap_or_default();
    tty::show(terminal, &format!("{PLAIN}holdpen{mark}: {text}"))?;
    while !tty::has_keys(terminal, Instant::now() + GLANCE)? {
        if let Some(how) = settled() {
            return tty::show(terminal, &format!("({how})\n")).map(|()| None);
        }
    }
    // Only a whole line counts, which no reply of a terminal is.
    let mut line = [0; 4096];
    let length = tty::read(terminal, &mut line)?;
    Ok(Some(String::from_utf8_lossy(&line[..length]).trim().to_lowercase()))
}
