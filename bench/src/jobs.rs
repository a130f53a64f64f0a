//! The jobs that are timed. Each prepares its project, and returns its command.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::Scene;

const FILES: usize = 8000;
/// Real source files, in their real folders.
const SOURCES: [&str; 3] = ["/usr/include", "/usr/lib/python3.11", "/usr/share/perl"];

type Job = Result<&'static [&'static str]>;
pub type SetUp = fn(&Scene) -> Job;

pub fn bubblewrap(scene: &Scene) -> String {
    let project = scene.project.display();
    format!(
        "bwrap --unshare-all --ro-bind / / --dev /dev --proc /proc --tmpfs /tmp --bind {project} {project}"
    )
}

/// 24,000 committed files.
pub fn repository(scene: &Scene) -> Result<()> {
    fs::remove_file(scene.project.join("bench"))?;
    ["a", "b", "c"].iter().try_for_each(|part| copy_sources(&scene.project.join(part)))?;
    let commit = "git -c user.name=bench -c user.email=bench@example.com -c gc.auto=0 commit -qm sources";
    // git reads a file again at each `status` while it is as new as the index.
    scene
        .output("sh -c", &[&format!("sleep 1 && git init -q && git add . && {commit} && git gc -q")])
        .map(drop)
}

/// A bundle of 640 modules.
pub fn webpack(scene: &Scene) -> Job {
    fs::write(scene.project.join("index.js"), "import * as all from 'lodash-es';\nconsole.log(all);\n")?;
    scene.output("sh -c", &["echo {} >package.json && npm install webpack@5 webpack-cli@5 lodash-es@4"])?;
    Ok(&["node", "node_modules/.bin/webpack", "./index.js", "--mode", "development"])
}

pub fn grep(scene: &Scene) -> Job {
    fs::remove_file(scene.project.join("bench"))?;
    copy_sources(&scene.project)?;
    Ok(&["grep", "-rl", "Copyright.*Foundation", "."])
}

pub fn processes(_: &Scene) -> Job {
    Ok(&["sh", "-c", "i=0; while [ $i -lt 300 ]; do /bin/true; i=$((i+1)); done"])
}

pub fn cargo(scene: &Scene) -> Job {
    let manifest =
        "[package]\nname = 'a'\nedition = '2021'\n[lib]\npath = 'a.rs'\n[dependencies]\nserde_json = '1'\n";
    fs::write(scene.project.join("Cargo.toml"), manifest)?;
    scene.output(
        "sh -c",
        &["touch a.rs && mkdir .cargo && cargo vendor >vendor.toml && mv vendor.toml .cargo/config.toml"],
    )?;
    Ok(&["sh", "-c", "rm -rf target && cargo build --quiet --offline"])
}

/// From a cache, so that no side waits for the network.
pub fn npm(scene: &Scene) -> Job {
    scene.output(
        "sh -c",
        &["echo {} >package.json && npm install --cache cache --omit-lockfile-registry-resolved=false express@4 lodash@4"],
    )?;
    Ok(&[
        "sh",
        "-c",
        "rm -rf node_modules && npm install --cache cache --offline --no-audit --no-fund --no-update-notifier \
         --omit-lockfile-registry-resolved=false",
    ])
}

/// The tests that come with toolz.
pub fn pytest(scene: &Scene) -> Job {
    scene.output(
        "sh -c",
        &["/usr/bin/python3 -m venv venv && venv/bin/pip install --quiet pytest toolz==0.12.1"],
    )?;
    Ok(&["venv/bin/pytest", "--quiet", "--pyargs", "toolz", "-k", "not inspect and not version"])
}

fn copy_sources(project: &Path) -> Result<()> {
    let mut waiting: Vec<PathBuf> = SOURCES.iter().rev().map(PathBuf::from).collect();
    let mut files = 0;
    while let Some(path) = waiting.pop().filter(|_| files < FILES) {
        let copy = project.join(path.strip_prefix("/")?);
        match path.symlink_metadata() {
            Ok(metadata) if metadata.is_dir() && !path.ends_with("__pycache__") => {
                fs::create_dir_all(copy)?;
                waiting.extend(fs::read_dir(path)?.flatten().map(|entry| entry.path()));
            }
            Ok(metadata) if metadata.is_file() => files += fs::copy(path, copy).map(|_| 1)?,
            _ => {}
        }
    }
    ensure!(files == FILES, "only {files} source files were found in {SOURCES:?}");
    Ok(())
}
