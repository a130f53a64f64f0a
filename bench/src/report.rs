//! `report` of an agent's session with a million entries, against reading the same log to verify it.

use anyhow::{Result, ensure};
use holdpen_model::audit::{Action, Actor, Details, Draft};
use holdpen_model::rules::Refusal;
use holdpen_store::{StateHome, Store};

use crate::Scene;
use crate::scene::median;

const ENTRIES: u32 = 1_000_000;
const BATCH: u32 = 10_000;
const ROUNDS: usize = 5;

fn make_long_sandbox(scene: &Scene) -> Result<()> {
    scene.output("holdpen create long", &[])?;
    let store = Store::open(&StateHome::at(&scene.state)?)?;
    let sandbox = store.find("long", &scene.project)?;
    for start in (0..ENTRIES).step_by(BATCH as usize) {
        let drafts: Vec<Draft> =
            (start..start + BATCH).map(|number| entry(number, &sandbox.root_path.to_string())).collect();
        store.write(|writer| writer.append(&sandbox.id, &drafts))?;
    }
    store.tidy();
    Ok(())
}

pub fn measure_console(scene: &Scene) -> Result<()> {
    println!("\nThe console, with one million entries and 5,000 changed files");
    make_long_sandbox(scene)?;
    let write = |text| {
        format!(
            "for n in $(seq 100); do mkdir -p src/$n; for m in $(seq 50); do echo {text} >>src/$n/$m.js; done; done"
        )
    };
    scene.output("holdpen exec long -- sh -c", &[&write("old")])?;
    scene.output("holdpen snapshot long", &[])?;
    scene.output("holdpen exec long -- sh -c", &[&write("new")])?;
    scene.output("holdpen stop long", &[])?;
    let program = concat!(env!("CARGO_MANIFEST_DIR"), "/console.mjs");
    print!("{}", scene.output("node", &[program, &scene.holdpen.to_string_lossy()])?);
    Ok(())
}

pub fn measure(scene: &Scene) -> Result<()> {
    println!("\nA report of one million entries");
    make_long_sandbox(scene)?;
    let screen = scene.output("holdpen report long", &[])?;
    ensure!(
        screen.contains("Commands: 10000") && screen.lines().count() <= 40,
        "the report is wrong: {screen}"
    );
    let (mut reports, mut checks, mut peak) = (Vec::new(), Vec::new(), 0.0);
    for _ in 0..ROUNDS {
        let (seconds, memory) = scene.cost("report long")?;
        reports.push(seconds);
        checks.push(scene.cost("audit verify")?.0);
        peak = memory.max(peak);
    }
    let (report, check) = (median(reports), median(checks));
    println!(
        "  report {:.0} ms and {peak:.1} MiB, which is {:.2}× audit verify",
        report * 1000.0,
        report / check
    );
    Ok(())
}

/// Of each hundred: one command of the agent, 2 programs that it starts, 3 refusals, 10 writes, 2 deletions and 82 reads.
fn entry(number: u32, workspace: &str) -> Draft {
    let (shell, file) = (10 + number / 100 * 3, format!("{workspace}/src/module-{}/index.js", number % 7919));
    let by = |pid: u32| Details {
        command_id: 1,
        actor: Some(Actor { pid, program: "/usr/bin/node".into() }),
        ..Details::default()
    };
    let start = |pid: u32, parent: u32, argv: &[&str]| {
        let argv = argv.iter().map(ToString::to_string).collect();
        Draft::new(Action::Spawn, "/usr/bin/bash", &Details { parent: Some(parent), argv, ..by(pid) })
    };
    let refused = |probe: bool| {
        let (target, words) = (format!("/home/user/.tool-{}", number % 300), "no rule allows it".to_owned());
        let refusal = Refusal {
            kind: "file:read".into(),
            target: target.clone(),
            message: words.clone(),
            reason: words,
            hint: format!("--allow-read {target}"),
        };
        Draft::new(
            Action::PermissionDenied,
            target,
            &Details { probe, refusal: Some(Box::new(refusal)), ..by(shell) },
        )
    };
    match number % 100 {
        _ if number == 0 => start(2, 1, &["claude"]),
        1 => start(
            shell,
            2,
            &[
                "bash",
                "-c",
                &format!("source snapshot.sh && eval 'npm test -- {number}' && pwd -P >| /tmp/cwd"),
            ],
        ),
        2 | 3 => start(shell + number % 100 - 1, shell, &["node", &file]),
        4..=6 => refused(number % 100 != 4),
        7..=16 => Draft::new(Action::FileWrite, file, &by(shell)),
        17 | 18 => Draft::new(Action::FileDelete, file, &by(shell)),
        _ => Draft::new(Action::FileRead, file, &by(shell)),
    }
}
