//! A repeat snapshot and a `diff`, beside `git status` on the same tree.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::scene::{Scene, median};

const FILES: usize = 50_000;
const EDITS: usize = 10;
const ROUNDS: usize = 21;

pub fn measure(scene: &Scene) -> Result<()> {
    let file =
        |number: usize| scene.project.join(format!("src/{}/{}/{number}.txt", number % 50, number % 1000));
    for number in 0..FILES {
        fs::create_dir_all(file(number).with_file_name(""))?;
        fs::write(file(number), format!("line {number}\n").repeat(100))?;
    }
    let commit = "git init -q && git add -A && git -c user.name=Bench -c user.email=bench@example.test -c gc.auto=0 commit -qm all";
    scene.output("sh -c", &[commit])?;
    // The repository's own 50,000 objects are no part of what git looks through, so they lie outside the grant.
    scene.output("holdpen create box --allow-write src", &[])?;
    let time = |line: &str| {
        let start = Instant::now();
        scene.output(line, &[]).map(|said| (start.elapsed().as_secs_f64() * 1000.0, said))
    };
    let (first, _) = time("holdpen snapshot box")?;
    let mut times = [const { Vec::new() }; 4];
    for round in 0..ROUNDS {
        (0..EDITS).try_for_each(|number| fs::write(file(number * 7), format!("round {round}\n")))?;
        std::thread::sleep(Duration::from_millis(50));
        for (own, line) in times.iter_mut().zip([
            "git status --short",
            "holdpen diff box",
            "holdpen snapshot box",
            "holdpen snapshot box",
        ]) {
            let (taken, said) = time(line)?;
            ensure!(
                line.contains("snapshot")
                    || said
                        .lines()
                        .filter(|line| line.starts_with([' ', 'm']) && line.ends_with(".txt")
                            || line.starts_with("modified"))
                        .count()
                        == EDITS,
                "{said}"
            );
            own.push(taken);
        }
    }
    let medians = times.map(median);
    println!(
        "\n{FILES} files with {EDITS} edited, {ROUNDS} rounds; the first snapshot took {:.1} s",
        first / 1000.0
    );
    for (name, own) in
        ["git status", "diff, with patches", "snapshot", "snapshot, with no edit"].iter().zip(medians)
    {
        println!("  {name:28}{own:9.2} ms {:6.2}x", own / medians[0]);
    }
    scene.output("holdpen destroy box", &[]).map(drop)
}
