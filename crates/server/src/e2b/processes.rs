//! envd's service for processes. A `pid` is the number of a detached command.

use std::collections::BTreeMap;
use std::time::Instant;

use axum::http::StatusCode;
use holdpen_model::command::{CommandRecord, CommandStatus};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::caller::{Caller, Inside, own_path};
use super::connect::{self, Incoming};
use super::exchange::{Exchange, Failure, Outcome};

/// In milliseconds.
const GLANCE: u64 = 200;
const MOST_REMEMBERED: usize = 4096;
const LONGEST_REMEMBERED: usize = 16 << 10;

/// By sandbox and `pid`, as its caller described it. The log has only a command's line, with secrets hidden.
#[derive(Default)]
pub struct Started(Mutex<BTreeMap<(String, u64), Start>>);

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Config {
    cmd: String,
    args: Vec<String>,
    envs: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cwd: Option<String>,
}

#[derive(Clone, Deserialize)]
struct Start {
    process: Config,
    pty: Option<Pty>,
    tag: Option<String>,
    stdin: Option<bool>,
}

#[derive(Clone, Copy, Deserialize)]
struct Pty {
    size: Size,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
struct Size {
    cols: u16,
    rows: u16,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Selector {
    Pid(u64),
    Tag(String),
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Input {
    Stdin(String),
    Pty(String),
}

/// Each request about a running process has some of these.
#[derive(Deserialize)]
struct About {
    process: Option<Selector>,
    input: Option<Input>,
    pty: Option<Pty>,
    signal: Option<Value>,
}

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum InputEvent {
    Start(About),
    Data(About),
    Keepalive {},
}

pub fn answer(inside: &Inside<'_>, method: &str, exchange: &mut Exchange) -> Outcome {
    match method {
        "Start" => return start(inside, connect::first(exchange)?, exchange),
        "Connect" => {
            let pid = find(inside, connect::first::<About>(exchange)?.process)?;
            let past = inside.ask(
                "readOutput",
                json!({ "commandId": pid, "stdoutOffset": u64::MAX, "stderrOffset": u64::MAX, "wait": 0 }),
            )?;
            let is_terminal = recall(inside, pid).is_some_and(|own| own.pty.is_some());
            return follow(
                inside,
                pid,
                is_terminal,
                ["stdout", "stderr"].map(|name| past[name]["end"].clone()),
                exchange,
            );
        }
        "StreamInput" => return stream_input(inside, exchange),
        "List" => return exchange.reply(StatusCode::OK, &list(inside)?),
        _ => {}
    }
    let About { process, input, pty, signal } = exchange.read()?;
    let pid = find(inside, process)?;
    match (method, pty, signal.as_ref().and_then(Value::as_str)) {
        ("SendInput", ..) => feed(inside, pid, input)?,
        ("CloseStdin", ..) => inside.ask("writeInput", json!({ "commandId": pid, "close": true }))?,
        ("Update", Some(Pty { size }), _) => {
            inside.ask("resize", json!({ "commandId": pid, "rows": size.rows, "columns": size.cols }))?
        }
        ("SendSignal", _, Some("SIGNAL_SIGKILL")) => inside.ask("kill", json!({ "commandId": pid }))?,
        ("SendSignal", _, Some("SIGNAL_SIGTERM")) => {
            inside.ask("kill", json!({ "commandId": pid, "signal": "TERM" }))?
        }
        _ => return Err(Failure::not_offered(&format!("this call of {method:.100}"))),
    };
    exchange.reply(StatusCode::OK, &json!({}))
}

/// Each with its line.
pub fn running(caller: &Caller<'_>, id: &str) -> Outcome<BTreeMap<u64, String>> {
    let all = caller.call().on(id, |manager, sandbox| manager.commands(&sandbox.id))?;
    let is_running = |own: &CommandRecord| own.detached && own.status == CommandStatus::Running;
    Ok(all.into_iter().filter(is_running).map(|own| (own.command_id, own.command)).collect())
}

fn recall(inside: &Inside<'_>, pid: u64) -> Option<Start> {
    inside.caller.front.started.0.lock().get(&(inside.id.clone(), pid)).cloned()
}

fn remember(inside: &Inside<'_>, pid: u64, mut asked: Start) {
    if json!([asked.process, asked.tag]).to_string().len() > LONGEST_REMEMBERED {
        (asked.process, asked.tag) = (Config::default(), None);
    }
    let mut all = inside.caller.front.started.0.lock();
    if all.len() >= MOST_REMEMBERED {
        all.pop_first();
    }
    all.insert((inside.id.clone(), pid), asked);
}

fn list(inside: &Inside<'_>) -> Outcome<Value> {
    inside.check_alive()?;
    let describe = |(pid, line)| match recall(inside, pid).filter(|own| !own.process.cmd.is_empty()) {
        Some(own) => json!({ "pid": pid, "config": own.process, "tag": own.tag }),
        None => json!({ "pid": pid, "config": { "cmd": line } }),
    };
    Ok(
        json!({ "processes": running(&inside.caller, &inside.id)?.into_iter().map(describe).collect::<Value>() }),
    )
}

fn find(inside: &Inside<'_>, selector: Option<Selector>) -> Outcome<u64> {
    inside.check_alive()?;
    let found = match selector.ok_or_else(|| Failure::invalid("name a process"))? {
        Selector::Pid(pid) => inside
            .caller
            .call()
            .with_manager(|manager| manager.command(&inside.id, pid))
            .ok()
            .filter(|own| own.detached && own.result.is_none())
            .map(|_| pid),
        Selector::Tag(tag) => running(&inside.caller, &inside.id)?
            .into_keys()
            .find(|pid| recall(inside, *pid).is_some_and(|own| own.tag.as_ref() == Some(&tag))),
    };
    found.ok_or_else(|| Failure::not_found("no such process is running"))
}

fn feed(inside: &Inside<'_>, pid: u64, input: Option<Input>) -> Outcome<Value> {
    let content = input.map(|(Input::Stdin(content) | Input::Pty(content))| content);
    inside.ask("writeInput", json!({ "commandId": pid, "content": content }))
}

fn stream_input(inside: &Inside<'_>, exchange: &mut Exchange) -> Outcome {
    let (mut incoming, mut pid) = (Incoming::default(), None);
    while let Some(event) = incoming.next(exchange)? {
        match event {
            InputEvent::Start(about) => pid = Some(find(inside, about.process)?),
            InputEvent::Data(about) => {
                drop(feed(inside, pid.ok_or_else(|| Failure::invalid("name a process first"))?, about.input)?)
            }
            InputEvent::Keepalive {} => {}
        }
    }
    connect::send(exchange, &json!({}))
}

fn start(inside: &Inside<'_>, asked: Start, exchange: &mut Exchange) -> Outcome {
    let Config { cmd, args, envs, cwd } = &asked.process;
    // A login shell reads /etc/profile, which would take the workspace's programs off the PATH.
    let flags = if cmd == "/bin/bash" {
        args.iter().take_while(|word| ["-i", "-l"].contains(&word.as_str())).count()
    } else {
        0
    };
    let args: Vec<&String> =
        args[..flags].iter().filter(|word| *word != "-l").chain(&args[flags..]).collect();
    let cwd = cwd.as_deref().map(own_path).filter(|path| *path != ".");
    if let Some(path) = cwd
        && inside.ask("exists", json!({ "path": format!("{path}/.") }))?["exists"] == false
    {
        return Err(Failure::invalid(format!("cwd '{path:.1000}' does not exist")));
    }
    let wanted = exchange
        .header("connect-timeout-ms")
        .and_then(|time| time.parse::<u64>().ok())
        .filter(|time| *time > 0);
    let spell = inside.spelling()?;
    let (cmd, args) = (spell(cmd), args.into_iter().map(|word| spell(word)).collect::<Vec<_>>());
    let envs: BTreeMap<&String, String> = envs.iter().map(|(name, value)| (name, spell(value))).collect();
    let options = json!({
        "cwd": cwd,
        "env": envs,
        "timeout": wanted.into_iter().chain(inside.caller.front.service.policy.timeout.flatten()).min(),
        "stdin": asked.pty.is_none() && asked.stdin != Some(false),
        "terminal": asked.pty.map(|Pty { size }| json!({ "rows": size.rows, "columns": size.cols })),
    });
    let started = inside.ask("spawn", json!({ "command": cmd, "args": args, "options": options }))?;
    let (pid, is_terminal) = (started["commandId"].as_u64().unwrap_or_default(), asked.pty.is_some());
    remember(inside, pid, asked);
    follow(inside, pid, is_terminal, [json!(0), json!(0)], exchange)
}

/// The process goes on if the client leaves.
fn follow(
    inside: &Inside<'_>,
    pid: u64,
    is_terminal: bool,
    mut offsets: [Value; 2],
    exchange: &mut Exchange,
) -> Outcome {
    connect::send(exchange, &json!({ "event": { "start": { "pid": pid } } }))?;
    let (mut last_beat, mut has_exited) = (Instant::now(), false);
    while !exchange.has_lost_client() {
        let wait = if has_exited { 0 } else { GLANCE };
        let output = inside.ask(
            "readOutput",
            json!({ "commandId": pid, "stdoutOffset": offsets[0], "stderrOffset": offsets[1], "wait": wait }),
        )?;
        let mut was_silent = true;
        for (name, offset) in ["stdout", "stderr"].into_iter().zip(&mut offsets) {
            let piece = &output[name];
            if piece["skipped"] != 0 && !is_terminal {
                let message = "the output was not read for ten seconds, and only 8 MiB of it are kept; send it to a file, and read that";
                return Err(Failure::new(StatusCode::INTERNAL_SERVER_ERROR, "data_loss", message));
            } else if piece["content"] != "" {
                connect::send(
                    exchange,
                    &json!({ "event": { "data": { (if is_terminal { "pty" } else { name }): piece["content"] } } }),
                )?;
                (*offset, was_silent) = (piece["end"].clone(), false);
            }
        }
        // What it has left in the background may keep its output open.
        if output["done"] == true || (has_exited && was_silent) {
            return end(inside, pid, exchange);
        }
        has_exited |= was_silent && find(inside, Some(Selector::Pid(pid))).is_err();
        connect::keep_alive(exchange, &mut last_beat, &json!({ "event": { "keepalive": {} } }))?;
    }
    Ok(())
}

fn end(inside: &Inside<'_>, pid: u64, exchange: &mut Exchange) -> Outcome {
    inside.caller.front.started.0.lock().remove(&(inside.id.clone(), pid));
    let result = inside.caller.call().with_manager(|manager| manager.wait(&inside.id, pid));
    let result = inside.check_alive().and_then(|()| Ok(result?))?;
    if result.timed_out {
        return Err(Failure::new(
            StatusCode::GATEWAY_TIMEOUT,
            "deadline_exceeded",
            "the command was ended at its timeout",
        ));
    }
    let status = format!("exit status {}", result.exit_code);
    // To the command, a refusal is only a missing file or host.
    let flag = |hint: &str| {
        if hint.starts_with("--allow") {
            format!("; the server's flag for that is {hint}")
        } else {
            String::new()
        }
    };
    let refusals = result.denials.iter().map(|own| format!("holdpen: {}{}", own.summary(), flag(&own.hint)));
    let notes: Vec<String> =
        refusals.chain(result.error.iter().map(|why| format!("holdpen: {why}"))).collect();
    if result.exit_code != 0 && !notes.is_empty() {
        let text = holdpen_model::bytes::Base64((notes.join("\n") + "\n").into());
        connect::send(exchange, &json!({ "event": { "data": { "stderr": text } } }))?;
    }
    let error = (result.exit_code != 0).then(|| result.error.unwrap_or(status.clone()));
    connect::send(
        exchange,
        &json!({ "event": { "end": { "exitCode": result.exit_code, "exited": true, "status": status, "error": error } } }),
    )
}
