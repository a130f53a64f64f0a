//! Many runs, and many live sandboxes under mixed work. It fails if anything is left over, or memory grows.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::scene::{Scene, proportional_memory, supervisors};
use crate::server::RpcServer;

const RUNS: usize = 10_000;
const SANDBOXES: usize = 200;
const ROUNDS: usize = 30;
/// By then every cache is warm.
const SETTLED: usize = 10;

const RUN_LINES: [&str; 5] = [
    "holdpen run --json -- sh -c",
    "holdpen run --json --memory 200 -- sh -c",
    "holdpen run --json --isolation landlock -- sh -c",
    "holdpen run --json --allowed-hosts api.test -- sh -c",
    "holdpen run --json --timeout 1ms -- sh -c",
];
const WORK: [&str; 4] = [
    "echo x >>file && rm file",
    "sleep 0.01 & cat /etc/shadow; getent hosts refused.test; wait",
    "head -c 200000 /dev/zero | tr '\\0' x",
    "mkdir -p a/b && touch a/b/c && rm -r a; (sleep 0.05 >/dev/null 2>&1 &)",
];

fn count(folder: impl AsRef<Path>) -> usize {
    fs::read_dir(folder).map_or(0, Iterator::count)
}

/// What this machine has of each kind of thing that a sandbox could leave.
fn census(scene: &Scene) -> Result<String> {
    let script = r#"echo "processes $(find /proc/[0-9]*/exe -lname "$0" 2>/dev/null | wc -l)," \
        "mounts $(wc -l </proc/self/mountinfo), cgroups $(find /sys/fs/cgroup -name 'holdpen-*' 2>/dev/null | wc -l)," \
        "files $(find /tmp/holdpen-* "$1/live" "$1/sandboxes" "$1/making" -mindepth 1 2>/dev/null | wc -l)""#;
    let (holdpen, state) = (scene.holdpen.to_string_lossy(), scene.state.to_string_lossy());
    scene.output("sh -c", &[script, &holdpen, &state]).map(|line| line.trim().to_owned())
}

pub fn measure(scene: &Scene) -> Result<()> {
    let before = census(scene)?;
    runs(scene)?;
    live(scene)?;
    scene.output("holdpen audit verify", &[])?;
    std::thread::sleep(Duration::from_secs(1));
    let after = census(scene)?;
    println!("  on the machine before: {before}\n  and afterwards:        {after}");
    ensure!(before == after, "something is left over");
    Ok(())
}

fn runs(scene: &Scene) -> Result<()> {
    println!("\n{RUNS} runs, two at a time");
    for part in 0..5 {
        let began = Instant::now();
        let half = || {
            (0..RUNS / 10).try_for_each(|number| {
                let (line, work) = (RUN_LINES[number % RUN_LINES.len()], WORK[number % WORK.len()]);
                let result: Value =
                    serde_json::from_str(&scene.output(line, &[&format!("cd $(mktemp -d) && {work}")])?)?;
                ensure!(
                    result["exitCode"] == 0 || result["timedOut"] == true,
                    "{line} {work}: {}",
                    result["error"]
                );
                Ok(())
            })
        };
        std::thread::scope(|scope| {
            let other = scope.spawn(half);
            half().and(other.join().unwrap_or_else(|_| Err(anyhow::anyhow!("a thread panicked"))))
        })?;
        let (time, (_, peak)) = (began.elapsed().as_secs_f64(), scene.cost("run -- /bin/true")?);
        println!("  fifth {}: {time:5.1} s, and a run then peaks at {peak:.1} MiB", part + 1);
    }
    Ok(())
}

fn live(scene: &Scene) -> Result<()> {
    let mut server = RpcServer::start(scene, "")?;
    let each = |params: &dyn Fn(usize) -> Value| {
        let named = |number: usize| {
            let mut params = params(number);
            params["sessionId"] = json!(number.to_string());
            params
        };
        (0..SANDBOXES).map(named).collect::<Vec<_>>()
    };
    server
        .call_all("create", each(&|_| json!({ "temporary": true, "permissions": { "monitor": "alert" } })))?;
    server.call_all("spawn", each(&|_| json!({ "command": "sleep", "args": ["900"] })))?;
    println!("{SANDBOXES} live sandboxes, {ROUNDS} rounds of a command, a write and a listing in each");
    let mut readings = Vec::new();
    for round in 1..=ROUNDS {
        server.call_all(
            "execute",
            each(&|number| json!({ "command": "sh", "args": ["-c", WORK[(number + round) % WORK.len()]] })),
        )?;
        server.call_all("writeFile", each(&|_| json!({ "path": "note", "content": round.to_string() })))?;
        server.call_all("readDir", each(&|_| json!({ "path": "." })))?;
        if round % SETTLED == 0 {
            std::thread::sleep(Duration::from_secs(1));
            let keepers = supervisors(scene)?;
            let memory =
                keepers.iter().map(|pid| proportional_memory(*pid)).sum::<Result<f64>>()? / SANDBOXES as f64;
            let descriptors = keepers.iter().map(|pid| count(format!("/proc/{pid}/fd"))).sum::<usize>();
            let (own, own_descriptors) = (
                proportional_memory(server.process.id())?,
                count(format!("/proc/{}/fd", server.process.id())),
            );
            println!(
                "  round {round}: a supervisor has {memory:.2} MiB, and all have {descriptors} descriptors; the server has {own:.0} MiB and {own_descriptors}"
            );
            readings.push((memory, descriptors));
        }
    }
    server.finish()?;
    let is_flat = readings
        .windows(2)
        .next_back()
        .is_some_and(|last| last[1].0 < last[0].0 * 1.1 && last[1].1 <= last[0].1);
    ensure!(is_flat, "memory or descriptors grow");
    Ok(())
}
