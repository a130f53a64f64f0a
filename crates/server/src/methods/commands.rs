//! Running commands.

use std::collections::BTreeMap;
use std::io::Write;

use holdpen_manager::{Captured, CommandResult, Finished, Job, Manager, Sandbox, Stream, logs};
use holdpen_model::command::CommandRecord;
use holdpen_model::{Context, Error, OrLog, RawPath, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::call::{Call, Named, SUCCESS, Success};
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
        /// A program. No shell is used.
        command: String,
        args: Option<Vec<String>>,
        options: Option<Options>,
    }
    #[derive(Default)]
    pub struct Options {
        /// In the workspace. It is made if it is missing.
        cwd: Option<RawPath>,
        env: Option<BTreeMap<String, String>>,
        /// In milliseconds; 0 is no limit.
        timeout: Option<u64>,
        stdio: Option<Stdio>,
        /// Its standard input.
        input: Option<String>,
        /// Any text. The caller then gets this command's notifications, with it, even without a subscription.
        execution_id: Option<String>,
    }
    pub struct Numbered {
        session_id: String,
        command_id: u64,
    }
    pub struct Kill {
        session_id: String,
        command_id: u64,
        /// Only send this signal to its process group.
        signal: Option<u8>,
    }
}

results! {
    pub struct Running {
        session_id: String,
        sandbox_id: String,
        command_id: u64,
        #[serde(skip_serializing_if = "Option::is_none")]
        execution_id: Option<String>,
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
    of: &'a Running,
    stream: Stream,
    data: &'a str,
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

fn job(manager: &Manager, sandbox: &Sandbox, asked: &Execute, options: &Options) -> Result<Job> {
    let env = options.env.iter().flatten();
    if asked.command.is_empty() || env.clone().any(|(name, _)| name.is_empty() || name.contains('=')) {
        return Err(Error::invalid("the command or the name of a variable is empty, or that name holds `=`"));
    }
    Ok(Job {
        argv: [&asked.command].into_iter().chain(asked.args.iter().flatten()).map(Into::into).collect(),
        cwd: options.cwd.as_ref().map(|cwd| manager.working_folder(sandbox, cwd)).transpose()?,
        env: env.map(|(name, value)| (name.clone(), Some(value.into()))).collect(),
        timeout: options.timeout.map(|timeout| (timeout > 0).then_some(timeout)),
        ..Job::default()
    })
}

/// The caller's own notifications wait for it, so that a slow reader slows its command and loses nothing.
fn tell(call: &Call<'_>, of: &Running, event: &str, params: &impl Serialize) {
    if let Some(session) = call.session.filter(|session| of.execution_id.is_some() || session.wants(event)) {
        session.send(notification(event, params).into());
    }
    call.service.announce(event, params, call.session);
}

pub fn execute(call: &Call<'_>, mut asked: Execute) -> Result<Finished> {
    let options = asked.options.take().unwrap_or_default();
    let (execution, Sandbox { id, name, .. }) = call.on(&asked.session_id, |manager, sandbox| {
        Ok((manager.start(&sandbox, job(manager, &sandbox, &asked, &options)?)?, sandbox))
    })?;
    let of = Running {
        session_id: name,
        sandbox_id: id,
        command_id: execution.command_id(),
        execution_id: options.execution_id,
    };
    let input = options.input.unwrap_or_default();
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
    let result = execution.follow(input.as_bytes(), &mut pass_on)?;
    [Stream::Stdout, Stream::Stderr].into_iter().for_each(|stream| pass_on(stream, &[]));
    let complete =
        Complete { session_id: &of.session_id, execution_id: of.execution_id.as_deref(), result: &result };
    tell(call, &of, "execute:complete", &complete);
    call.make_room((outputs[0].0.len() + outputs[1].0.len()) * COPIES)?;
    let [output, errors] =
        outputs.map(|(kept, is_cut)| kept.into_bytes().map(|bytes| fitted(Captured { bytes, is_cut })));
    Ok(Finished::new(result, &output.cannot("read the output")?, &errors.cannot("read the output")?))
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
            "a detached command takes only cwd, env and timeout; read its output with sandbox:logs",
        ));
    }
    call.on(&asked.session_id, |manager, sandbox| {
        let (command, _) = manager.exec(&sandbox, job(manager, &sandbox, &asked, &options)?, true)?;
        Ok(Running {
            session_id: sandbox.name,
            sandbox_id: sandbox.id,
            command_id: command.command_id,
            execution_id: None,
        })
    })
}

pub fn ps(call: &Call<'_>, Named { session_id }: Named) -> Result<Vec<CommandRecord>> {
    call.service.with_manager(|manager| {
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

pub fn wait(call: &Call<'_>, Numbered { session_id, command_id }: Numbered) -> Result<Finished> {
    call.on(&session_id, |manager, Sandbox { id, .. }| {
        let result = manager.wait(&id, command_id)?;
        collect(call, manager, &id, command_id)
            .map(|[output, errors]| Finished::new(result, &output, &errors))
    })
}

pub fn kill(call: &Call<'_>, Kill { session_id, command_id, signal }: Kill) -> Result<Success> {
    call.on(&session_id, |manager, sandbox| manager.kill(&sandbox.id, command_id, signal.map(i32::from)))
        .map(|()| SUCCESS)
}
