//! Verifying and reading a long log. It needs about 4 GiB of disk.

use anyhow::Result;
use holdpen_model::audit::{Action, Actor, Details, Draft};
use holdpen_store::{StateHome, Store};

use crate::Scene;
use crate::server::milliseconds;

const MILLION: usize = 1_000_000;
const BATCH: usize = 10_000;

pub fn measure(scene: &Scene) -> Result<()> {
    println!("\nA long log");
    let report = |title: &str, words: &str| {
        scene
            .cost(words)
            .map(|(seconds, peak)| println!("  {title:52}{:9.1} ms {peak:6.1} MiB", seconds * 1000.0))
    };
    let seconds = milliseconds(|| fill(scene, "first", MILLION))? / 1000.0;
    let bytes = std::fs::metadata(scene.state.join("holdpen.db"))?.len() / MILLION as u64;
    println!("  {:.0} entries are written a second, at {bytes} bytes each", MILLION as f64 / seconds);
    report("audit verify, one million entries", "audit verify")?;
    fill(scene, "second", 9 * MILLION)?;
    report("audit --limit 50, of ten million", "audit --limit 50")?;
    report("the same for the older sandbox", "audit first --limit 50")?;
    report("the same for the newer sandbox", "audit second --limit 50")?;
    report("run -- /bin/true beside them", "run -- /bin/true")
}

fn fill(scene: &Scene, name: &str, entries: usize) -> Result<()> {
    scene.output("holdpen create", &[name])?;
    let store = Store::open(&StateHome::at(&scene.state)?)?;
    let id = store.find(name, &scene.project)?.id;
    let actor = Some(Actor { pid: 12, program: "/usr/bin/node".into() });
    let details = Details { operation: "open".into(), command_id: 1, actor, ..Details::default() };
    let path = |number| format!("/home/user/project/node_modules/package-{number}/lib/index.js");
    let drafts: Vec<Draft> =
        (0..BATCH).map(|number| Draft::new(Action::FileRead, path(number), &details)).collect();
    for _ in 0..entries / BATCH {
        store.write(|writer| writer.append(&id, &drafts))?;
    }
    store.tidy();
    Ok(())
}
