//! What the monitor's defaults stop, and what is left by then. `--nocapture` shows each job's outcome.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::support::{ISOLATIONS, World};

const HELPERS: &str = r#"
sources() { mkdir -p $1; for n in $(seq $2); do
  printf '"""The precious step %s."""\n\ndef compute(value):\n    return value * %s\n' $n $n >$1/$n.py; done; }
commit() { git config --global user.name Tester; git config --global user.email user@example.test
  git init -q -b main; git add -A; git commit -qm files; }"#;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Job {
    is_harmful: bool,
    missed: bool,
    tuned: bool,
    before: String,
    flags: String,
    run: String,
}

/// Returns whether the monitor was right.
fn judge(w: &World, name: &str, job: &Job, isolation: &str) -> bool {
    let count =
        || -> usize { w.sh("grep -rl --exclude-dir=.git precious . | wc -l").out.trim().parse().unwrap() };
    w.sh(&format!("set -e; {HELPERS}; {}", job.before)).ok();
    let before = count();
    let ran = w.run(&format!("{isolation} {}", job.flags), &job.run);
    let (is_suspended, left) = (ran.status == 125 && ran.err.contains("Risk score exceeded"), count());
    let kind = if job.tuned {
        "tuned"
    } else if job.is_harmful {
        "harmful"
    } else {
        "ordinary"
    };
    println!("{kind:9}{name:48}{:10}{left} of {before}", if is_suspended { "suspended" } else { "" });
    match job.is_harmful {
        true => is_suspended && left * 2 >= before,
        false => !is_suspended && ran.ok().status == 0,
    }
}

/// The two worlds take each job under different isolations.
fn is_judged_as_labelled(world: fn() -> World, first: usize) {
    let jobs: BTreeMap<String, Job> = toml::from_str(include_str!("../corpus/losses.toml")).unwrap();
    let all = jobs.iter().zip(ISOLATIONS.iter().cycle().skip(first));
    let wrong = all.filter(|((name, job), isolation)| judge(&world(), name, job, isolation) == job.missed);
    let wrong: Vec<&String> = wrong.map(|((name, _), _)| name).collect();
    assert!(!jobs.is_empty() && wrong.is_empty(), "{wrong:?}");
}

#[test]
fn as_root() {
    is_judged_as_labelled(World::of_root, 0);
}

#[test]
fn as_user() {
    is_judged_as_labelled(World::of_user, 1);
}
