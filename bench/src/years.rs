//! What daily use leaves in the state folder.

use std::time::Duration;

use anyhow::{Result, ensure};

use crate::Scene;
use crate::scene::median;
use crate::server::milliseconds;

const FILES: usize = 20_000;
const RUNS: usize = 5000;
const SAMPLE: usize = 300;
const KEPT_MIB: f64 = 256.0;

/// It reads every source, as a bundler does, and writes one bundle for each folder of a hundred.
const BUILD: &str = "
import os, shutil
shutil.rmtree('dist', ignore_errors=True); os.mkdir('dist')
for folder in os.listdir('src'):
    with open(f'dist/{folder}.js', 'w') as bundle:
        for name in os.listdir(f'src/{folder}'):
            bundle.write(open(f'src/{folder}/{name}').read())
";

fn make_project(scene: &Scene, files: usize) -> Result<()> {
    for number in 0..files {
        let folder = scene.project.join(format!("src/module-{}", number / 100));
        std::fs::create_dir_all(&folder)?;
        std::fs::write(
            folder.join(format!("part-{number}.js")),
            format!("export const value = {number};\n"),
        )?;
    }
    Ok(())
}

fn mebibytes(scene: &Scene, part: &str) -> Result<f64> {
    let status: serde_json::Value = serde_json::from_str(&scene.output("holdpen status --json", &[])?)?;
    Ok(status["space"][part].as_f64().unwrap_or(f64::NAN) / f64::from(1 << 20))
}

pub fn measure_day(scene: &Scene) -> Result<()> {
    println!("\nA working day: 200 searches and 50 builds of {FILES} files, in one run");
    make_project(scene, FILES)?;
    std::fs::write(scene.project.join("build.py"), BUILD)?;
    let day = "set -e; for n in $(seq 50); do for word in 1 2 3 4; do grep -rc $n$word src | wc -l; done; python3 build.py; done";
    let counts = scene.output("holdpen run --", &["sh", "-c", day])?;
    ensure!(
        counts.lines().filter(|count| count.parse() == Ok(FILES)).count() == 200,
        "a search has missed files"
    );
    println!(
        "  the log takes {:.1} MiB; {}",
        mebibytes(scene, "log")?,
        scene.output("holdpen audit verify", &[])?.trim()
    );
    Ok(())
}

pub fn measure_retention(scene: &Scene) -> Result<()> {
    println!(
        "\n{RUNS} snapshotted runs that each edit a project of 1,000 files, with {KEPT_MIB} MiB to keep"
    );
    make_project(scene, 1000)?;
    scene.output(&format!("holdpen retention --size {KEPT_MIB}"), &[])?;
    let (mut times, mut peak) = (Vec::new(), 0.0);
    for number in 0..RUNS {
        let edit = format!("echo {number} >>src/module-0/part-{}.js", number % 100);
        times.push(milliseconds(|| {
            scene.output("holdpen run --snapshot --", &["sh", "-c", &edit]).map(drop)
        })?);
        if number % 25 == 0 {
            peak = mebibytes(scene, "total")?.max(peak);
        }
    }
    let (first, last) = (median(times[..SAMPLE].to_vec()), median(times[RUNS - SAMPLE..].to_vec()));
    let slowest = times.iter().copied().fold(0.0, f64::max);
    println!(
        "  the folder took at most {peak:.0} MiB; the last {SAMPLE} runs took {:.2}× the first ({first:.1} ms), and the slowest {slowest:.0} ms",
        last / first
    );
    // The last upkeep may still be at work in the folder that is about to be removed.
    std::thread::sleep(Duration::from_secs(3));
    Ok(())
}
