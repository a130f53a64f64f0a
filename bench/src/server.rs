//! Many sandboxes at once, through `holdpen serve`.

use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use holdpen_sys::descendants;
use serde_json::{Value, json};

use crate::scene::{Scene, proportional_memory, supervisors};

const COMMANDS_EACH: usize = 10;

pub struct RpcServer {
    pub process: Child,
    replies: Lines<BufReader<ChildStdout>>,
}

impl RpcServer {
    pub fn start(scene: &Scene, flags: &str) -> Result<Self> {
        let mut command = scene.command(&format!("holdpen serve --stdio {flags}"), &[]);
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        Ok(Self { replies: BufReader::new(process.stdout.take().context("no output")?).lines(), process })
    }

    /// Its temporary sandboxes go with its input.
    pub fn finish(mut self) -> Result<()> {
        self.process.stdin.take();
        self.replies.for_each(drop);
        Ok(self.process.wait().map(drop)?)
    }

    /// Sends every call before it reads a reply.
    pub fn call_all(&mut self, method: &str, all: impl IntoIterator<Item = Value>) -> Result<Vec<Value>> {
        let call = |params| {
            format!(
                "{}\n",
                json!({ "jsonrpc": "2.0", "id": 1, "method": format!("sandbox:{method}"), "params": params })
            )
        };
        let calls: Vec<String> = all.into_iter().map(call).collect();
        self.process.stdin.as_ref().context("no input")?.write_all(calls.concat().as_bytes())?;
        let result = |line: std::io::Result<String>| {
            let reply: Value = serde_json::from_str(&line?)?;
            ensure!(
                reply["error"].is_null() && reply["result"]["exitCode"].as_i64().unwrap_or(0) == 0,
                "{reply}"
            );
            Ok(reply["result"].clone())
        };
        self.replies.by_ref().take(calls.len()).map(result).collect()
    }
}

pub fn milliseconds<T>(work: impl FnOnce() -> Result<T>) -> Result<f64> {
    let start = Instant::now();
    work().map(|_| start.elapsed().as_secs_f64() * 1000.0)
}

pub fn measure(scene: &Scene) -> Result<()> {
    [10, 100, 500].into_iter().try_for_each(|count| {
        let own = Scene::new(&scene.holdpen)?;
        let mut server = RpcServer::start(&own, "")?;
        let measured = many(&own, &mut server, count);
        server.finish().and(measured)
    })
}

pub fn many(scene: &Scene, server: &mut RpcServer, count: usize) -> Result<()> {
    let each = |params: Value| {
        (0..count).map(move |number| {
            let mut params = params.clone();
            params["sessionId"] = json!(number.to_string());
            params
        })
    };
    let work = json!({ "command": "sh", "args": ["-c", "echo $HOLDPEN_SANDBOX >>notes && tail -n1 notes"] });
    let round = |server: &mut RpcServer| {
        let results = server.call_all("execute", each(work.clone()))?;
        ensure!(results.iter().all(|one| one["stdout"].as_str().map(str::trim) == one["sandboxId"].as_str()));
        Ok(())
    };
    let first = milliseconds(|| {
        server.call_all("create", each(json!({ "temporary": true }))).and_then(|_| round(server))
    })?;
    let rest = milliseconds(|| (0..COMMANDS_EACH).try_for_each(|_| round(server)))?;
    println!("\n{count} sandboxes at once");
    println!("  made, with a first command in each: {first:.0} ms");
    println!("  then {:.0} commands a second", (count * COMMANDS_EACH) as f64 / rest * 1000.0);
    let (each, own) = (memory_of_each(scene, count)?, proportional_memory(server.process.id())?);
    println!("  proportional memory: {each:.1} MiB each, and {own:.1} MiB for the server");
    Ok(())
}

/// In MiB, of each live sandbox's supervisor and all processes beneath it.
pub fn memory_of_each(scene: &Scene, count: usize) -> Result<f64> {
    let supervisors = supervisors(scene)?;
    ensure!(supervisors.len() == count, "only {} are live", supervisors.len());
    let processes = descendants::with_all_beneath(&descendants::open_proc()?, supervisors);
    Ok(processes.into_iter().map(proportional_memory).sum::<Result<f64>>()? / count as f64)
}
