//! What watching costs a job that is all opens, and one that is all program starts.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::Scene;

const FILES: usize = 8000;
/// Real source files, in their real folders.
const SOURCES: [&str; 3] = ["/usr/include", "/usr/lib/python3.11", "/usr/share/perl"];

const SIDES: [(&str, &str); 4] = [
    ("bare", ""),
    ("holdpen --audit full", "holdpen run --"),
    ("holdpen --audit changes", "holdpen run --audit changes --"),
    ("strace -f -e trace=%file", "strace -f --seccomp-bpf -e trace=%file -o /dev/null"),
];

pub fn measure(scene: &Scene) -> Result<()> {
    compare(scene, 21, &SIDES)
}

pub fn measure_monitor(scene: &Scene) -> Result<()> {
    compare(
        scene,
        101,
        &[
            ("monitor off", "holdpen run --monitor off --"),
            ("monitor on", "holdpen run --monitor suspend --"),
        ],
    )
}

fn compare(scene: &Scene, rounds: usize, sides: &[(&str, &str)]) -> Result<()> {
    fs::remove_file(scene.project.join("bench"))?;
    let (files, bytes) = copy_sources(&scene.project)?;
    ensure!(files > FILES / 2, "only {files} source files were found in {SOURCES:?}");
    let title = format!("grep -r over {files} files, {} MiB", bytes >> 20);
    scene.compare(&title, rounds, &["grep", "-rl", "Copyright.*Foundation", "."], sides)?;
    let starts = "i=0; while [ $i -lt 300 ]; do /bin/true; i=$((i+1)); done";
    scene.compare("300 processes", rounds, &["sh", "-c", starts], sides)
}

fn copy_sources(project: &Path) -> Result<(usize, u64)> {
    let mut waiting: Vec<PathBuf> = SOURCES.iter().rev().map(PathBuf::from).collect();
    let (mut files, mut bytes) = (0, 0);
    while let Some(path) = waiting.pop().filter(|_| files < FILES) {
        let copy = project.join(path.strip_prefix("/")?);
        match path.symlink_metadata() {
            Ok(facts) if facts.is_dir() && !path.ends_with("__pycache__") => {
                fs::create_dir_all(copy)?;
                waiting.extend(fs::read_dir(path)?.flatten().map(|entry| entry.path()));
            }
            Ok(facts) if facts.is_file() => (files, bytes) = (files + 1, bytes + fs::copy(path, copy)?),
            _ => {}
        }
    }
    Ok((files, bytes))
}
