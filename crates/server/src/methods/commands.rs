//! Running commands.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use holdpen_manager::{Captured, CommandResult, Finished, Job, Manager, Sandbox, Stream, Within, logs};
use holdpen_model::command::{CommandRecord, CommandStatus, Terminal, Wiring};
use holdpen_model::{Context, Error, ErrorCode, OrLog, RawPath, Result, line};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::call::{Call, Named, SUCCESS, Success};
use super::files::Encoding;
use crate::envelope::notification;
use crate::macros::{params, results};
use crate::shape;

/// An output is in memory as bytes, and twice as text, which can be longer.
const COPIES: usize = 5;

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Stdio {
    Pipe,
    /// The output goes to the server's standard error.
    Inherit,
}

params! {
    pub struct Execute {
        session_id: String,
        /// A program, or with `shell` a line.
        command: String,
        args: Option<Vec<String>>,
        options: Option<Options>,
    }
    #[derive(Default)]
    pub struct Options {
        /// Absolute, or from the workspace or `~`. It is made if it is missing.
        cwd: Option<RawPath>,
        env: Option<BTreeMap<String, String>>,
        /// In milliseconds; 0 is no limit.
        timeout: Option<u64>,
        stdio: Option<Stdio>,
        /// Its standard input.
        input: Option<String>,
        /// `base64` for an `input` that is not text.
        input_encoding: Option<Encoding>,
        /// Any text. The caller then gets this command's notifications, with it, even without a subscription.
        execution_id: Option<String>,
        /// The `executionId` is only for `sandbox:cancel`, and brings no notifications.
        quiet: Option<bool>,
        /// `command` is a line for `/bin/sh`.
        shell: Option<bool>,
        /// For `sandbox:spawn`: its input stays open for `sandbox:writeInput`.
        stdin: Option<bool>,
        /// For `sandbox:spawn`: its three streams are a terminal.
        terminal: Option<TerminalSize>,
    }
    pub struct Numbered {
        session_id: String,
        command_id: u64,
    }
    pub struct Wait {
        session_id: String,
        command_id: u64,
        /// After so many milliseconds it fails with `WAIT_TIMED_OUT`. The command goes on.
        timeout: Option<u64>,
    }
    pub struct Cancel {
        session_id: String,
        /// Of a call to `sandbox:execute`, whose command is killed, or to `sandbox:runCode`, whose cell is interrupted.
        execution_id: String,
    }
    #[derive(Clone, Copy)]
    pub struct TerminalSize {
        rows: u16,
        columns: u16,
    }
}

results! {
    pub struct Running {
        session_id: String,
        sandbox_id: String,
        command_id: u64,
        #[serde(skip_serializing_if = "Option::is_none")]
        execution_id: Option<String>,
        /// Its `cwd`, if that was missing and has been made.
        #[serde(skip_serializing_if = "Option::is_none")]
        created_cwd: Option<RawPath>,
        #[serde(skip)]
        owner: String,
    }
    pub struct Executed {
        #[serde(flatten)]
        finished: Finished,
        /// Its `cwd`, if that was missing and has been made.
        #[serde(skip_serializing_if = "Option::is_none")]
        created_cwd: Option<RawPath>,
    }
    pub struct Logs {
        stdout: String,
        stderr: String,
        truncated: bool,
    }
}

#[derive(Serialize, JsonSchema)]
pub struct Output<'a> {
    #[serde(flatten)]
    pub of: &'a Running,
    pub stream: Stream,
    pub data: &'a str,
}

impl Running {
    pub fn new(sandbox: &Sandbox, command_id: u64, execution_id: Option<String>) -> Self {
        let Sandbox { id, name, owner, .. } = sandbox;
        Self {
            session_id: name.clone(),
            sandbox_id: id.clone(),
            command_id,
            execution_id,
            created_cwd: None,
            owner: owner.clone(),
        }
    }
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Complete<'a> {
    session_id: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    execution_id: Option<&'a str>,
    #[serde(flatten)]
    result: &'a CommandResult,
}

/// With its `cwd`, if that has been made.
fn job(
    call: &Call<'_>,
    manager: &Manager,
    sandbox: &Sandbox,
    asked: &Execute,
    options: &Options,
) -> Result<(Job, Option<RawPath>)> {
    let (env, args) = (options.env.iter().flatten(), asked.args.as_deref().unwrap_or_default());
    if asked.command.is_empty() || env.clone().any(|(name, _)| name.is_empty() || name.contains('=')) {
        return Err(Error::invalid("the command or the name of a variable is empty, or that name holds `=`"));
    }
    let argv = match options.shell {
        Some(true) if args.is_empty() => line::arguments(asked.command.as_ref()),
        Some(true) => return Err(Error::invalid("a shell line takes no `args`; put them into the line")),
        _ => [&asked.command].into_iter().chain(args).map(Into::into).collect(),
    };
    let enter = |cwd: &RawPath| {
        // A relative one must stay in the workspace, which released programs rely on.
        let is_relative = !cwd.has_root() && !cwd.starts_with("~");
        manager.enter_folder(sandbox, if is_relative { Within::Workspace } else { Within::Grants }, cwd)
    };
    let cwd = options.cwd.as_ref().map(enter).transpose()?;
    let created = cwd.as_ref().filter(|(_, is_new)| *is_new).map(|(folder, _)| RawPath::new(folder));
    let terminal = options.terminal.map(|TerminalSize { rows, columns }| Terminal {
        streams: [true; 3],
        rows,
        columns,
        modes: Vec::new(),
        has_keyboard: true,
    });
    let timeout = options.timeout.map(|timeout| (timeout > 0).then_some(timeout));
    let job = Job {
        argv,
        cwd: cwd.map(|(folder, _)| folder),
        env: env.map(|(name, value)| (name.clone(), Some(value.into()))).collect(),
        timeout: call
            .longest_command()
            .map_or(timeout, |most| Some(Some(timeout.flatten().unwrap_or(most).min(most)))),
        wiring: Wiring { terminal, keeps_input: options.stdin == Some(true), ..Wiring::default() },
        ..Job::default()
    };
    manager.root_npm_in_its_project(sandbox, &job).map(|()| (job, created))
}

/// The caller's own notifications wait for it, so that a slow reader slows its command and loses nothing.
pub fn tell(call: &Call<'_>, of: &Running, event: &str, params: &impl Serialize) {
    if let Some(session) = call.session.filter(|session| of.execution_id.is_some() || session.wants(event)) {
        session.send(notification(event, params).into());
    }
    call.service.announce(&of.owner, event, params, call.session);
}

pub fn execute(call: &Call<'_>, mut asked: Execute) -> Result<Executed> {
    let mut options = asked.options.take().unwrap_or_default();
    let lacks_input = options.input.is_none();
    let input = Encoding::decode(options.input_encoding, options.input.take().unwrap_or_default())?;
    if options.stdin.is_some() || options.terminal.is_some() {
        return Err(Error::invalid(
            "`stdin` and `terminal` are for sandbox:spawn; give this one its `input`",
        ));
    }
    let (execution, of, _registration) = call.on(&asked.session_id, |manager, sandbox| {
        let registration = call.service.cancellations.register(&sandbox.id, options.execution_id.as_deref());
        let (cancellation, (job, created_cwd)) =
            (&registration.own, job(call, manager, &sandbox, &asked, &options)?);
        if cancellation.is_set() {
            return Err(Error::failed("it was cancelled before it started"));
        }
        let wiring = Wiring { lacks_input, ..job.wiring };
        let execution =
            manager.start(&sandbox, Job { cancel: Some(Arc::clone(&cancellation.flag)), wiring, ..job })?;
        cancellation.note_start(execution.command_id());
        if cancellation.is_set() {
            manager.kill(&sandbox.id, execution.command_id(), None)?;
        }
        let of = Running {
            created_cwd,
            ..Running::new(
                &sandbox,
                execution.command_id(),
                options.execution_id.clone().filter(|_| options.quiet != Some(true)),
            )
        };
        Ok((execution, of, registration))
    })?;
    call.keep_only(input.len());
    tell(call, &of, "execute:start", &of);
    let mut outputs = [(); 2].map(|()| (call.service.spool(Captured::MOST), false));
    // A character may be split between two reads.
    let mut decoders = [(); 2].map(|()| encoding_rs::UTF_8.new_decoder_without_bom_handling());
    let mut pass_on = |stream: Stream, bytes: &[u8]| {
        let mut data = String::with_capacity(bytes.len() * 3 + 16);
        let _ = decoders[stream as usize].decode_to_string(bytes, &mut data, bytes.is_empty());
        if !data.is_empty() {
            tell(call, &of, "execute:output", &Output { of: &of, stream, data: &data });
        }
        if options.stdio == Some(Stdio::Inherit) {
            holdpen_sys::stdio::write_all(std::io::stderr(), bytes)
                .or_log("pass a command's output to standard error");
        } else if let (kept, is_cut @ false) = &mut outputs[stream as usize] {
            let room = kept.room();
            *is_cut = kept.write_all(&bytes[..bytes.len().min(room)]).is_err() || bytes.len() > room;
        }
    };
    let result = execution.follow(&input, &mut pass_on)?;
    [Stream::Stdout, Stream::Stderr].into_iter().for_each(|stream| pass_on(stream, &[]));
    let complete =
        Complete { session_id: &of.session_id, execution_id: of.execution_id.as_deref(), result: &result };
    tell(call, &of, "execute:complete", &complete);
    call.make_room((outputs[0].0.len() + outputs[1].0.len()) * COPIES)?;
    let [output, errors] =
        outputs.map(|(kept, is_cut)| kept.into_bytes().map(|bytes| fitted(Captured { bytes, is_cut })));
    let finished =
        Finished::new(result, &output.cannot("read the output")?, &errors.cannot("read the output")?);
    Ok(Executed { finished, created_cwd: of.created_cwd })
}

pub fn cancel(call: &Call<'_>, Cancel { session_id, execution_id }: Cancel) -> Result<Success> {
    call.on(&session_id, |manager, Sandbox { id, .. }| {
        call.service
            .cancellations
            .cancel(&id, &execution_id, |command| manager.kill(&id, command, None))
            .map(|()| SUCCESS)
    })
}

/// JSON spells a control character in six bytes.
fn fitted(mut output: Captured) -> Captured {
    let length = shape::fitting(&output.bytes, Captured::MOST * 2);
    output.is_cut |= length < output.bytes.len();
    output.bytes.truncate(length);
    output
}

fn collect(call: &Call<'_>, manager: &Manager, id: &str, command: u64) -> Result<[Captured; 2]> {
    call.make_room(logs::length(manager, id, command) * COPIES)?;
    logs::collect(manager, id, command).map(|both| both.map(fitted))
}

pub fn spawn(call: &Call<'_>, mut asked: Execute) -> Result<Running> {
    let options = asked.options.take().unwrap_or_default();
    if options.input.is_some() || options.stdio.is_some() || options.execution_id.is_some() {
        return Err(Error::invalid(
            "a detached command takes no input, stdio or executionId; use sandbox:writeInput and sandbox:readOutput",
        ));
    }
    call.on(&asked.session_id, |manager, sandbox| {
        let (mut job, created_cwd) = job(call, manager, &sandbox, &asked, &options)?;
        // The server may have no terminal of its own, or another kind.
        if job.wiring.terminal.is_some() {
            job.env.insert(0, ("TERM".into(), Some("xterm-256color".into())));
        }
        let (command, _) = manager.exec(&sandbox, job, true)?;
        Ok(Running { created_cwd, ..Running::new(&sandbox, command.command_id, None) })
    })
}

pub fn ps(call: &Call<'_>, Named { session_id }: Named) -> Result<Vec<CommandRecord>> {
    call.with_manager(|manager| {
        manager.repair()?;
        manager.commands(&manager.find(&session_id)?.id)
    })
}

pub fn logs(call: &Call<'_>, Numbered { session_id, command_id }: Numbered) -> Result<Logs> {
    call.on(&session_id, |manager, Sandbox { id, .. }| {
        manager.command(&id, command_id)?;
        let [output, errors] = collect(call, manager, &id, command_id)?;
        Ok(Logs { stdout: output.text(), stderr: errors.text(), truncated: output.is_cut || errors.is_cut })
    })
}

pub fn wait(call: &Call<'_>, Wait { session_id, command_id, timeout }: Wait) -> Result<Finished> {
    call.on(&session_id, |manager, Sandbox { id, .. }| {
        let began = Instant::now();
        while let Some(most) = timeout.map(Duration::from_millis)
            && manager.command(&id, command_id)?.status == CommandStatus::Running
            && manager.is_busy(&id)?
        {
            let left = most.checked_sub(began.elapsed());
            let left = left.ok_or_else(|| {
                Error::new(
                    ErrorCode::WaitTimedOut,
                    format!("command {command_id} still runs; wait again, or kill it"),
                )
            })?;
            std::thread::sleep(left.min(Duration::from_millis(20)));
        }
        let result = manager.wait(&id, command_id)?;
        // Its last output may still be on the way to its log.
        if manager.command(&id, command_id)?.status == CommandStatus::Exited {
            manager.read_output(&id, command_id, [u64::MAX; 2], Duration::from_secs(1))?;
        }
        collect(call, manager, &id, command_id)
            .map(|[output, errors]| Finished::new(result, &output, &errors))
    })
}
