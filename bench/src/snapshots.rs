//! A repeat snapshot and a `diff` beside `git status`, and a fork beside `cp`, all on one tree.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::scene::{Scene, median};

const FILES: usize = 50_000;
const EDITS: usize = 10;
const ROUNDS: usize = 21;
const FORKS: usize = 7;

fn file(scene: &Scene, number: usize) -> PathBuf {
    scene.project.join(format!("src/{}/{}/{number}.txt", number % 50, number % 1000))
}

/// Also returns the milliseconds.
fn timed(scene: &Scene, line: &str) -> Result<(f64, String)> {
    let start = Instant::now();
    scene.output(line, &[]).map(|said| (start.elapsed().as_secs_f64() * 1000.0, said))
}

fn print<const N: usize>(names: [&str; N], times: [Vec<f64>; N]) {
    let medians = times.map(median);
    for (name, own) in names.iter().zip(medians) {
        println!("  {name:28}{own:9.2} ms {:6.2}x", own / medians[0]);
    }
}

pub fn measure(scene: &Scene) -> Result<()> {
    fs::remove_file(scene.project.join("bench"))?;
    for number in 0..FILES {
        fs::create_dir_all(file(scene, number).with_file_name(""))?;
        fs::write(file(scene, number), format!("line {number}\n").repeat(100))?;
    }
    // Packed, as in a clone.
    let commit = "git init -q && git add -A && git -c user.name=Bench -c user.email=bench@example.test -c gc.auto=0 commit -qm all && git gc -q";
    scene.output("sh -c", &[commit])?;
    snapshots(scene)?;
    forks(scene)
}

fn snapshots(scene: &Scene) -> Result<()> {
    let edit = |round: usize| {
        (0..EDITS).try_for_each(|number| fs::write(file(scene, number * 7), format!("round {round}\n")))
    };
    scene.output("holdpen create box --allow-write .", &[])?;
    let (seconds, first_memory) = scene.cost("snapshot box")?;
    let mut times = [const { Vec::new() }; 4];
    for round in 0..ROUNDS {
        edit(round)?;
        std::thread::sleep(Duration::from_millis(50));
        let lines =
            ["git status --short", "holdpen diff box", "holdpen snapshot box", "holdpen snapshot box"];
        for (own, line) in times.iter_mut().zip(lines) {
            let (taken, said) = timed(scene, line)?;
            let edits = said.lines().filter(|own| own.starts_with(" M ") || own.starts_with("modified"));
            ensure!(line.contains("snapshot") || edits.count() == EDITS, "{said}");
            own.push(taken);
        }
    }
    println!("\n{FILES} files with {EDITS} edited, {ROUNDS} rounds");
    print(["git status", "diff, with patches", "snapshot", "snapshot, with no edit"], times);
    edit(ROUNDS)?;
    let memory = scene.cost("snapshot box")?.1;
    println!("  a snapshot takes {memory:.0} MiB; the first took {first_memory:.0} MiB and {seconds:.1} s");
    scene.output("holdpen destroy box", &[]).map(drop)
}

/// Nothing is removed in between, since ext4 is slow to reuse inodes that it has just freed.
fn forks(scene: &Scene) -> Result<()> {
    let mut times = [const { Vec::new() }; 3];
    for round in 0..FORKS {
        let copy = format!("cp -a --reflink=auto . ../copy-{round}");
        let lines = [&copy, "holdpen run --fork -- true", "holdpen run --fork --isolation landlock -- true"];
        for turn in (0..lines.len()).map(|turn| (turn + round) % lines.len()) {
            scene.output("sync -f .", &[])?;
            times[turn].push(timed(scene, lines[turn])?.0);
        }
    }
    println!("\na copy of them, {FORKS} rounds");
    print(["cp -a --reflink=auto", "run --fork", "run --fork, landlock"], times);
    println!("  a fork takes {:.0} MiB", scene.cost("run --fork -- true")?.1);
    Ok(())
}
