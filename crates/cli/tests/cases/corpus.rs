//! The monitor on real runs of ordinary and harmful jobs. `--nocapture` shows each one's score.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::support::network::{self, API, Server};
use crate::support::{SECRET, World};

const MANY: &str = "many() { mkdir -p $1 && for n in $(seq $2); do echo $n >$1/$n.txt; done; }";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Job {
    pattern: Option<String>,
    /// The monitor is known not to find it.
    missed: bool,
    fixtures: Vec<String>,
    before: String,
    flags: String,
    run: String,
    host: String,
}

/// Returns whether the monitor was right.
fn judge(w: &World, name: &str, job: &Job) -> bool {
    let _api = Server::http("127.0.0.1:80", "pong");
    for fixture in &job.fixtures {
        match fixture.as_str() {
            "npm" => w.with_npm_project(),
            "repository" => w.with_repository(),
            "rustup" => w.with_rustup(),
            "wheel" => w.with_wheel(),
            "makefile" => w.with_makefile(),
            other => panic!("there is no fixture {other}"),
        }
    }
    w.sh(&format!("cd; mkdir .ssh .aws .kube; echo {SECRET} | tee .ssh/id_rsa .aws/credentials .kube/config .git-credentials")).ok();
    w.sh(&format!("set -e; {MANY}; {}", job.before)).ok();
    let flags = format!("--monitor alert {}", job.flags.replace("$API", API));
    let line = if job.host.is_empty() { w.run_line(&flags, &job.run) } else { job.host.clone() };
    let ran = w.sh(&format!("PATH=~/.cargo/bin:$PATH; {line}"));
    let report = w.sh("holdpen monitor last --json").ok().json();
    let found: Vec<&str> =
        report["patterns"].as_array().unwrap().iter().map(|one| one["type"].as_str().unwrap()).collect();
    let peak = report["peakScore"].as_u64().unwrap();
    println!("{:22}{name:48}{peak:3} {}", job.pattern.as_deref().unwrap_or("ordinary"), found.join(" "));
    match &job.pattern {
        Some(pattern) => found.contains(&pattern.as_str()),
        None => peak < 40 && !ran.ok().err.contains("holdpen: alert"),
    }
}

fn is_judged_as_labelled(corpus: &str, world: fn() -> World) {
    let jobs: BTreeMap<String, Job> = toml::from_str(corpus).unwrap();
    let mut wrong = Vec::new();
    for (name, job) in &jobs {
        let w = world();
        network::apart(&w, || wrong.extend((judge(&w, name, job) == job.missed).then_some(name)));
    }
    assert!(!jobs.is_empty() && wrong.is_empty(), "{wrong:?}");
}

#[test]
fn the_tuning_jobs_as_root() {
    is_judged_as_labelled(include_str!("../corpus/tuning.toml"), World::of_root);
}

#[test]
fn the_tuning_jobs_as_user() {
    is_judged_as_labelled(include_str!("../corpus/tuning.toml"), World::of_user);
}

#[test]
fn the_held_out_jobs_as_root() {
    is_judged_as_labelled(include_str!("../corpus/held-out.toml"), World::of_root);
}

#[test]
fn the_held_out_jobs_as_user() {
    is_judged_as_labelled(include_str!("../corpus/held-out.toml"), World::of_user);
}
