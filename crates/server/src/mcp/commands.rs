//! The tools that run commands.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use holdpen_manager::{CommandResult, Job, Manager, Sandbox};
use holdpen_model::{Error, Result, line};
use parking_lot::Mutex;
use rmcp::model::CallToolResult;
use serde_json::json;
use tokio::sync::oneshot;

use super::{LONGEST_TEXT, text, text_and_data};
use crate::macros::params;

const LONGEST_WAIT: u64 = 50_000;
/// Output that has paused for so long is taken for all that there is now.
const PAUSE: Duration = Duration::from_millis(200);

/// How far each background command's outputs have been read.
pub type Offsets = Mutex<BTreeMap<u64, [u64; 2]>>;

params! {
    pub struct Run {
        /// A line for /bin/sh.
        command: String,
        /// The folder to start in: relative to the workspace, or absolute.
        cwd: Option<String>,
        /// In milliseconds. It cannot be longer than the sandbox's own.
        timeout: Option<u64>,
    }
    pub struct Start {
        /// A line for /bin/sh.
        command: String,
        /// The folder to start in: relative to the workspace, or absolute.
        cwd: Option<String>,
    }
    pub struct Read {
        /// From start_command.
        id: u64,
        /// For how many milliseconds to wait for new output: 1,000 by default, and 50,000 at most.
        wait: Option<u64>,
    }
    pub struct Stop {
        /// From start_command.
        id: u64,
    }
}

pub fn published(sandbox: &Sandbox) -> Vec<String> {
    sandbox.ports.iter().map(|own| format!("The user reaches port {} at {}.", own.port, own.url)).collect()
}

fn job(command: &str, cwd: Option<String>) -> Job {
    Job { argv: line::arguments(command.as_ref()), cwd: cwd.map(Into::into), ..Job::default() }
        .without_input()
}

pub fn run(
    manager: &Manager,
    sandbox: &Sandbox,
    asked: Run,
    started: oneshot::Sender<u64>,
) -> Result<CallToolResult> {
    let timeout = asked.timeout.into_iter().chain(sandbox.policy.settings.timeout).min();
    let execution =
        manager.start(sandbox, Job { timeout: Some(timeout), ..job(&asked.command, asked.cwd) })?;
    let _ = started.send(execution.command_id());
    let mut outputs = [Ends::default(), Ends::default()];
    let result = execution.follow(b"", |stream, bytes| outputs[stream as usize].push(bytes))?;
    let [stdout, stderr] = outputs.map(Ends::into_text);
    let words = [printed(&stdout, &stderr), ending(&result)].concat().join("\n");
    let mut reply = text_and_data(
        words,
        json!({
            "exitCode": result.exit_code,
            "stdout": stdout,
            "stderr": stderr,
            "timedOut": result.timed_out,
            "denials": result.denials,
            "alerts": result.alerts,
            "error": result.error,
        }),
    );
    reply.is_error = Some(result.exit_code != 0);
    Ok(reply)
}

fn printed(stdout: &str, stderr: &str) -> Vec<String> {
    let parts =
        [("", stdout), ("[standard error]\n", stderr)].into_iter().filter(|(_, text)| !text.is_empty());
    parts.map(|(title, text)| format!("{title}{}", text.strip_suffix('\n').unwrap_or(text))).collect()
}

fn ending(result: &CommandResult) -> Vec<String> {
    let refusals = result
        .denials
        .iter()
        .map(|own| format!("refused: {}; the user can allow it with: {}", own.summary(), own.hint));
    let late = result.timed_out.then(|| "it has timed out; use start_command for a long one".into());
    let notes = refusals.chain(result.alerts.iter().cloned()).chain(result.error.clone()).chain(late);
    notes.chain([format!("exit code {}", result.exit_code)]).map(|note| format!("[{note}]")).collect()
}

pub fn start(
    manager: &Manager,
    sandbox: &Sandbox,
    asked: Start,
    offsets: &Offsets,
) -> Result<CallToolResult> {
    let id = manager.exec(sandbox, job(&asked.command, asked.cwd), true)?.0.command_id;
    let mut lines = news(manager, sandbox, id, Duration::from_secs(1), offsets)?;
    lines.extend(published(sandbox));
    Ok(text(format!("Started command {id}.\n{}", lines.join("\n"))))
}

pub fn read(
    manager: &Manager,
    sandbox: &Sandbox,
    Read { id, wait }: Read,
    offsets: &Offsets,
) -> Result<CallToolResult> {
    let patience = Duration::from_millis(wait.unwrap_or(1000).min(LONGEST_WAIT));
    news(manager, sandbox, id, patience, offsets).map(|lines| text(lines.join("\n")))
}

pub fn stop(
    manager: &Manager,
    sandbox: &Sandbox,
    Stop { id }: Stop,
    offsets: &Offsets,
) -> Result<CallToolResult> {
    check_detached(manager, sandbox, id).and_then(|()| manager.kill(&sandbox.id, id, None))?;
    news(manager, sandbox, id, PAUSE, offsets).map(|lines| text(lines.join("\n")))
}

fn check_detached(manager: &Manager, sandbox: &Sandbox, id: u64) -> Result<()> {
    let is_detached = manager.command(&sandbox.id, id).is_ok_and(|own| own.detached);
    is_detached.then_some(()).ok_or_else(|| {
        Error::invalid(format!("no background command has the id {id}; start_command gives one"))
    })
}

fn news(
    manager: &Manager,
    sandbox: &Sandbox,
    id: u64,
    mut patience: Duration,
    offsets: &Offsets,
) -> Result<Vec<String>> {
    check_detached(manager, sandbox, id)?;
    let (mut read, mut outputs) =
        (offsets.lock().get(&id).copied().unwrap_or_default(), [Ends::default(), Ends::default()]);
    let deadline = Instant::now() + patience + PAUSE * 10;
    loop {
        let (output, before) = (manager.read_output(&sandbox.id, id, read, patience)?, read);
        for (index, piece) in output.pieces.iter().enumerate() {
            outputs[index].left_out += piece.skipped as usize;
            outputs[index].push(&piece.content.0);
            read[index] = piece.end;
        }
        if output.is_done || read == before || Instant::now() > deadline {
            break;
        }
        patience = PAUSE;
    }
    offsets.lock().insert(id, read);
    let [stdout, stderr] = outputs.map(Ends::into_text);
    let state = manager
        .command(&sandbox.id, id)?
        .result
        .map_or_else(|| vec!["[still running]".into()], |result| ending(&result));
    Ok([printed(&stdout, &stderr), state].concat())
}

/// The start and the end of an output.
#[derive(Default)]
struct Ends {
    start: Vec<u8>,
    end: VecDeque<u8>,
    left_out: usize,
}

impl Ends {
    fn push(&mut self, bytes: &[u8]) {
        let (start, rest) = bytes.split_at(bytes.len().min(LONGEST_TEXT / 2 - self.start.len()));
        self.start.extend(start);
        self.end.extend(rest);
        self.left_out += self.end.drain(..self.end.len().saturating_sub(LONGEST_TEXT / 2)).len();
    }

    fn into_text(mut self) -> String {
        if self.left_out > 0 {
            self.start.extend(format!("\n[{} bytes left out]\n", self.left_out).bytes());
        }
        self.start.extend(self.end);
        String::from_utf8_lossy(&self.start).into_owned()
    }
}
