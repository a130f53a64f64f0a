//! What an agent waits for most, as an ordinary user and under both isolations.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Result;
use serde_json::json;

use crate::jobs::{self, SetUp};
use crate::scene::{Scene, median, middle};
use crate::server::{RpcServer, memory_of_each, milliseconds};

const ISOLATIONS: [&str; 2] = ["namespaces", "landlock"];
/// Each job by its name, with its rounds.
type Rows = &'static [(&'static str, usize, &'static [&'static str])];

const SEARCHES: Rows = &[
    ("grep -r", 9, &["grep", "-rl", "Copyright.*Foundation", "."]),
    ("rg", 9, &["rg", "-l", "Copyright.*Foundation", "."]),
    ("git status", 15, &["git", "status", "--short"]),
    ("find", 9, &["find", ".", "-name", "*.h", "-size", "+20k"]),
];

pub fn measure(scene: &Scene) -> Result<()> {
    println!(
        "\n{:24}{:>12}{:>9}{:>12}{:>10}   against the floor",
        "Against bare", "bare", "floor", "namespaces", "landlock"
    );
    let tree = Scene::for_a_user(&scene.holdpen, jobs::repository)?;
    SEARCHES.iter().try_for_each(|(name, rounds, job)| row(&tree, name, *rounds, job))?;
    with_a_busy_core(|| {
        SEARCHES[..3]
            .iter()
            .try_for_each(|(name, rounds, job)| row(&tree, &format!("{name}, busy"), *rounds, job))
    })?;
    let others: [(&str, usize, SetUp); 2] =
        [("300 processes", 15, jobs::processes), ("webpack", 3, jobs::webpack)];
    for (name, rounds, set_up) in others {
        let mut job: &[&str] = &[];
        let own = Scene::for_a_user(&scene.holdpen, |own| set_up(own).map(|words| job = words))?;
        row(&own, name, rounds, job)?;
    }
    measure_start(scene)
}

pub fn measure_start(scene: &Scene) -> Result<()> {
    start(&Scene::for_a_user(&scene.holdpen, |_| Ok(()))?)?;
    ISOLATIONS
        .iter()
        .try_for_each(|isolation| warm(&Scene::for_a_user(&scene.holdpen, |_| Ok(()))?, isolation))
}

/// The median times of the job under each of `others`, and then under each isolation.
fn race(scene: &Scene, rounds: usize, job: &[&str], others: [&str; 2]) -> Result<Vec<f64>> {
    let own = ISOLATIONS.map(|isolation| format!("holdpen run --isolation {isolation} --"));
    let times = scene.as_its_user(|| scene.race(rounds, job, &[others[0], others[1], &own[0], &own[1]]))?;
    Ok(times.iter().map(|times| middle(times)).collect())
}

fn row(scene: &Scene, name: &str, rounds: usize, job: &[&str]) -> Result<()> {
    let times = race(scene, rounds, job, ["", &format!("{} floor", scene.programs.join("bench").display())])?;
    let ratio = |side: usize, base: usize| times[side] / times[base];
    println!(
        "{name:24}{:9.1} ms{:8.2}x{:11.2}x{:9.2}x{:9.2}x{:7.2}x",
        times[0],
        ratio(1, 0),
        ratio(2, 0),
        ratio(3, 0),
        ratio(2, 1),
        ratio(3, 1)
    );
    Ok(())
}

fn with_a_busy_core(work: impl FnOnce() -> Result<()>) -> Result<()> {
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| (0u64..).find(|_| is_done.load(Ordering::Relaxed)));
        let outcome = work();
        is_done.store(true, Ordering::Relaxed);
        outcome
    })
}

fn start(scene: &Scene) -> Result<()> {
    let times = race(scene, 300, &["/bin/true"], ["", &jobs::bubblewrap(scene)])?;
    println!("\nThe start of /bin/true: bare {:.2} ms, and bubblewrap {:.2} ms", times[0], times[1]);
    for (isolation, time) in ISOLATIONS.iter().zip(&times[2..]) {
        println!("  {isolation:22}{time:9.2} ms{:8.2}x bubblewrap", time / times[1]);
    }
    Ok(())
}

fn warm(scene: &Scene, isolation: &str) -> Result<()> {
    let mut server = scene.as_its_user(|| RpcServer::start(scene, &format!("--isolation {isolation}")))?;
    let sandbox = |number: usize| json!({ "sessionId": number.to_string(), "temporary": true });
    let command = |number: usize| json!({ "sessionId": number.to_string(), "command": "/bin/true" });
    server.call_all("create", [sandbox(0)])?;
    println!("\nA warm sandbox:execute of it, under {isolation}");
    // An agent thinks between its commands, and a script does not.
    for (name, pause) in [("after a pause", 10), ("at once", 0)] {
        let rest = || std::thread::sleep(std::time::Duration::from_millis(pause));
        let (mut bare, mut inside) = (Vec::new(), Vec::new());
        scene.as_its_user(|| {
            for _ in 0..300 {
                rest();
                bare.push(milliseconds(|| scene.output("/bin/true", &[]))?);
                rest();
                inside.push(milliseconds(|| server.call_all("execute", [command(0)]))?);
            }
            Ok(())
        })?;
        let (bare, inside) = (median(bare), median(inside));
        println!("  {name:22}{inside:9.2} ms{:8.2}x a bare spawn of {bare:.2} ms", inside / bare);
    }
    server.call_all("create", (1..10).map(sandbox))?;
    for _ in 0..2 {
        server.call_all("execute", (1..10).map(command))?;
    }
    std::thread::sleep(std::time::Duration::from_millis(200));
    // Only root may look into init.
    if rustix::process::geteuid().is_root() {
        println!("  {:22}{:9.1} MiB", "idle, each of ten", memory_of_each(scene, 10)?);
    }
    server.finish()
}
