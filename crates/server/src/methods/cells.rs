//! Python cells that share their variables.

use std::time::{Duration, Instant};

use holdpen_manager::{Manager, Sandbox, Stream};
use holdpen_model::{Context, Error, Result};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::call::{Call, Named, SUCCESS, Success};
use super::commands::{Output, Running, tell};
use crate::macros::{params, results};

const INSTALL_TIME: Duration = Duration::from_secs(600);
const GLANCE: Duration = Duration::from_millis(50);
/// After an interrupt. The kernel's keeper gives up sooner, unless a cell has stopped that too.
const LAST_WORDS: Duration = Duration::from_secs(15);
/// A cell can write to the keeper's output too.
const MOST_BYTES: usize = 16 << 20;

params! {
    pub struct RunCode {
        session_id: String,
        code: String,
        /// In milliseconds, after which it is interrupted; 0 is no limit. By default the sandbox's own.
        timeout: Option<u64>,
        /// As for `sandbox:execute`.
        execution_id: Option<String>,
    }
}

results! {
    #[derive(Default)]
    pub struct Cell {
        /// What it has displayed, and its value. Each is by media type, with images in base64.
        results: Vec<Map<String, Value>>,
        stdout: String,
        stderr: String,
        #[serde(skip_serializing_if = "Option::is_none")]
        error: Option<CellError>,
        execution_count: Option<u64>,
        /// The kernel was started for this cell, so no earlier variable exists.
        is_new_kernel: bool,
        timed_out: bool,
        truncated: bool,
    }
    #[derive(Deserialize)]
    pub struct CellError {
        name: String,
        value: String,
        traceback: String,
    }
}

#[derive(Deserialize)]
struct Line {
    id: String,
    #[serde(flatten)]
    news: News,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum News {
    Count(u64),
    Stdout(String),
    Stderr(String),
    Result(Map<String, Value>),
    Error(CellError),
    Truncated(bool),
    /// With whether the kernel lives.
    Done(bool),
}

pub fn run_code(call: &Call<'_>, asked: RunCode) -> Result<Cell> {
    call.on(&asked.session_id, |manager, sandbox| {
        sandbox.check_active()?;
        let cancellation = call.service.cancellations.register(&sandbox.id, asked.execution_id.as_deref());
        let (kernel, is_new_kernel) = call.service.kernels.find_or_start(manager, &sandbox)?;
        if cancellation.own.is_set() {
            return Err(Error::failed("it was cancelled before it started"));
        }
        let id =
            format!("{:016x}", u64::from_ne_bytes(holdpen_sys::random().cannot("draw a random number")?));
        let send =
            |message: Value| manager.feed(&sandbox.id, kernel, format!("{message}\n").as_bytes(), false);
        let mut offset =
            manager.read_output(&sandbox.id, kernel, [u64::MAX; 2], Duration::ZERO)?.pieces[0].end;
        send(json!({ "id": id, "code": asked.code })).map_err(|_| end_of(manager, &sandbox, kernel))?;

        let of = Running::new(&sandbox, kernel, asked.execution_id.clone());
        let timeout = asked.timeout.or(sandbox.policy.settings.timeout).filter(|span| *span > 0);
        let timeout = timeout.into_iter().chain(call.longest_command()).min().map(Duration::from_millis);
        let (mut cell, mut unread, mut size) = (Cell { is_new_kernel, ..Cell::default() }, Vec::new(), 0);
        let (mut spent, mut interrupted_at, called_at) = (Duration::ZERO, None, Instant::now());
        loop {
            let began = Instant::now();
            let output = manager.read_output(&sandbox.id, kernel, [offset, u64::MAX], GLANCE)?;
            offset = output.pieces[0].end;
            unread.extend(&output.pieces[0].content.0);
            let whole = unread.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
            for text in unread.drain(..whole).as_slice().split(|byte| *byte == b'\n') {
                let Some(Line { news, .. }) =
                    serde_json::from_slice(text).ok().filter(|line: &Line| line.id == id)
                else {
                    continue;
                };
                size += text.len();
                match cell.take(news, |stream, data| {
                    tell(call, &of, "execute:output", &Output { of: &of, stream, data })
                }) {
                    Some(true) => return Ok(cell),
                    Some(false) => return manager.kill(&sandbox.id, kernel, None).map(|()| cell),
                    None => {}
                }
            }
            // Its time stands still while the kernel is installed, and while a person is asked.
            let is_installing =
                is_new_kernel && cell.execution_count.is_none() && called_at.elapsed() < INSTALL_TIME;
            if !is_installing && manager.pending(Some(&sandbox.id))?.is_empty() {
                spent += began.elapsed();
            }
            cell.timed_out |= interrupted_at.is_none() && timeout.is_some_and(|most| spent >= most);
            if output.is_done {
                return Err(end_of(manager, &sandbox, kernel));
            } else if size + unread.len() > MOST_BYTES
                || interrupted_at
                    .is_some_and(|at: Instant| at.elapsed() > LAST_WORDS && cell.execution_count.is_some())
            {
                manager.kill(&sandbox.id, kernel, None)?;
                return Err(Error::failed(
                    "the kernel no longer answers as it should, so it was ended, and its variables are gone",
                ));
            } else if interrupted_at.is_none() && (cell.timed_out || cancellation.own.is_set()) {
                interrupted_at = Some(Instant::now());
                send(json!({ "id": id }))?;
            } else if interrupted_at.is_some()
                && cell.execution_count.is_none()
                && output.pieces[0].content.0.is_empty()
            {
                // It is still behind another cell, or the install, and will be left out.
                let (name, value) = ("KeyboardInterrupt".into(), "it was interrupted before it began".into());
                return Ok(Cell { error: Some(CellError { name, value, traceback: String::new() }), ..cell });
            }
        }
    })
}

impl Cell {
    /// At the cell's end, returns whether the kernel lives.
    fn take(&mut self, news: News, tell: impl Fn(Stream, &str)) -> Option<bool> {
        match news {
            News::Count(count) => self.execution_count = Some(count),
            News::Stdout(text) => {
                tell(Stream::Stdout, &text);
                self.stdout += &text;
            }
            News::Stderr(text) => {
                tell(Stream::Stderr, &text);
                self.stderr += &text;
            }
            News::Result(bundle) => self.results.push(bundle),
            News::Error(error) => self.error = Some(error),
            News::Truncated(is_cut) => self.truncated = is_cut,
            News::Done(lives) => return Some(lives),
        }
        None
    }
}

fn end_of(manager: &Manager, sandbox: &Sandbox, kernel: u64) -> Error {
    let last_words = || {
        let result = manager.wait(&sandbox.id, kernel)?;
        let [_, errors] = holdpen_manager::logs::collect(manager, &sandbox.id, kernel)?;
        let said = errors.text();
        Ok(result.error.unwrap_or_else(|| {
            said[said.ceil_char_boundary(said.len().saturating_sub(1000))..].trim().into()
        }))
    };
    let why = last_words().unwrap_or_else(|error: Error| error.message);
    Error::failed(
        format!("the kernel has ended, and the next cell starts a new one: {why}").trim_end_matches(": "),
    )
}

/// Every cell that runs or waits.
pub fn interrupt(call: &Call<'_>, Named { session_id }: Named) -> Result<Success> {
    call.on(&session_id, |manager, Sandbox { id, .. }| {
        let kernel = call.service.kernels.find(manager, &id)?;
        kernel
            .map_or(Ok(()), |kernel| manager.feed(&id, kernel, b"{\"id\": null}\n", false))
            .map(|()| SUCCESS)
    })
}

/// The next cell starts a new one.
pub fn restart(call: &Call<'_>, Named { session_id }: Named) -> Result<Success> {
    call.on(&session_id, |manager, Sandbox { id, .. }| {
        let kernel = call.service.kernels.find(manager, &id)?;
        kernel.map_or(Ok(()), |kernel| manager.kill(&id, kernel, None)).map(|()| SUCCESS)
    })
}
