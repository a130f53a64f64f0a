//! The input, the output, the terminal and the signals of a detached command.

use holdpen_manager::{Piece, Sandbox};
use holdpen_model::bytes::Base64;
use holdpen_model::{Error, Result};
use serde::Deserialize;

use super::call::{Call, SUCCESS, Success, patience};
use crate::macros::{params, results};

/// By their numbers on Linux, where every command runs.
const SIGNALS: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP TSTP \
    TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";

#[derive(Deserialize)]
#[serde(untagged, expecting = "a signal's name, such as SIGTERM, or its number")]
enum Signal {
    Number(u8),
    Name(String),
}

params! {
    pub struct Kill {
        session_id: String,
        command_id: u64,
        /// Only send this signal to its process group: a number, or a name such as `SIGTERM`.
        #[schemars(with = "Option<u8>", extend("type" = ["integer", "string", "null"]))]
        signal: Option<Signal>,
    }
    pub struct ReadOutput {
        session_id: String,
        command_id: u64,
        /// In bytes from the command's start. One past the end means the end.
        stdout_offset: Option<u64>,
        stderr_offset: Option<u64>,
        /// For how many milliseconds it waits for something to come: 10,000 by default, and 60,000 at most.
        wait: Option<u64>,
    }
    pub struct WriteInput {
        session_id: String,
        command_id: u64,
        content: Option<Base64>,
        /// End the input. A terminal gets Ctrl-D.
        close: Option<bool>,
    }
    pub struct Resize {
        session_id: String,
        command_id: u64,
        rows: u16,
        columns: u16,
    }
}

results! {
    pub struct OutputPiece {
        content: Base64,
        /// The offset for the next call.
        end: u64,
        /// How many bytes before these are no longer kept.
        skipped: u64,
    }
    pub struct Outputs {
        /// With a terminal, all comes here.
        stdout: OutputPiece,
        stderr: OutputPiece,
        /// Nothing comes after these.
        done: bool,
    }
}

impl Signal {
    fn number(self) -> Result<i32> {
        let name = match self {
            Self::Number(number) => return Ok(number.into()),
            Self::Name(name) => name.to_ascii_uppercase(),
        };
        let known =
            (1..).zip(SIGNALS.split_whitespace()).find(|(_, own)| *own == name.trim_start_matches("SIG"));
        known.map(|(number, _)| number).ok_or_else(|| {
            Error::invalid(format!("there is no signal `{name:.20}`; name one such as SIGTERM"))
        })
    }
}

pub fn kill(call: &Call<'_>, Kill { session_id, command_id, signal }: Kill) -> Result<Success> {
    let signal = signal.map(Signal::number).transpose()?;
    call.on(&session_id, |manager, sandbox| manager.kill(&sandbox.id, command_id, signal)).map(|()| SUCCESS)
}

pub fn read_output(call: &Call<'_>, asked: ReadOutput) -> Result<Outputs> {
    call.on(&asked.session_id, |manager, Sandbox { id, .. }| {
        if !manager.command(&id, asked.command_id)?.detached {
            return Err(Error::invalid(
                "that command's output went to its caller; only that of sandbox:spawn is kept",
            ));
        }
        let offsets = [asked.stdout_offset, asked.stderr_offset].map(Option::unwrap_or_default);
        let output = manager.read_output(&id, asked.command_id, offsets, patience(asked.wait))?;
        let [stdout, stderr] =
            output.pieces.map(|Piece { content, end, skipped }| OutputPiece { content, end, skipped });
        Ok(Outputs { stdout, stderr, done: output.is_done })
    })
}

pub fn write_input(
    call: &Call<'_>,
    WriteInput { session_id, command_id, content, close }: WriteInput,
) -> Result<Success> {
    call.on(&session_id, |manager, sandbox| {
        manager.feed(&sandbox.id, command_id, &content.unwrap_or_default().0, close == Some(true))
    })
    .map(|()| SUCCESS)
}

pub fn resize(call: &Call<'_>, Resize { session_id, command_id, rows, columns }: Resize) -> Result<Success> {
    call.on(&session_id, |manager, sandbox| manager.resize(&sandbox.id, command_id, rows, columns))
        .map(|()| SUCCESS)
}
